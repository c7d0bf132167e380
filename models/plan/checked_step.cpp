#include "models/plan/checked_step.hpp"

#include <cstddef>
#include <map>
#include <utility>

namespace gpuaccept::models {
namespace {

constexpr Index word_bytes = sizeof(std::uint32_t);

template <typename Wanted>
const Wanted* op_in(const Instruction& instruction) {
  return std::get_if<Wanted>(std::get_if<Op>(&instruction.action));
}

Tensor member_of_checks(const Program& program, std::size_t offset_bytes) {
  return program.checks.slice(static_cast<Index>(offset_bytes) / word_bytes, sizeof(std::uint64_t) / word_bytes);
}

/// The position of its first word in its buffer.
Index first_word_of(const Tensor& tensor) { return tensor.first_byte() / word_bytes; }

/// Copies a step, instruction by instruction. Each update follows the collective that brings its sums.
class CheckedStepWriter {
 public:
  CheckedStepWriter(Program& program, int own_shard) : program_(program), own_shard_(own_shard) {}

  void write() {
    const std::vector<Instruction> plain = std::exchange(program_.step, {});
    sums_ = program_.graph.add_tensor(DType::f32, largest_all_reduce_in(plain), true);
    program_.step.push_back({Lane::compute, RandomUniform{.out = program_.checks}});
    for (const Instruction& instruction : plain) {
      const auto* collective = std::get_if<CollectiveOp>(&instruction.action);
      if (collective != nullptr && collective->from.type == DType::e4m3) ++fp8_gathers_left_[collective->from.buffer];
    }
    for (const Instruction& instruction : plain) add(instruction);
  }

 private:
  static Index largest_all_reduce_in(const std::vector<Instruction>& step) {
    Index count = 0;
    for (const Instruction& instruction : step) {
      const auto* collective = std::get_if<CollectiveOp>(&instruction.action);
      if (collective != nullptr && collective->kind == CollectiveOp::Kind::all_reduce)
        count = std::max(count, collective->to.count);
    }
    return count;
  }

  void add(const Instruction& instruction) {
    if (const auto* collective = std::get_if<CollectiveOp>(&instruction.action)) return add_collective(*collective);
    if (const auto* sgd = op_in<Sgd>(instruction)) return add_update(*sgd, {});
    if (const auto* adam = op_in<AdamW>(instruction)) return add_update(*adam, adam->variance);
    if (op_in<Rescale>(instruction) != nullptr) return;
    // The update reads this rank's part of the slot of gradients, so only after it is that slot free.
    if (awaits_update_ && std::holds_alternative<Signal>(instruction.action))
      return after_update_.push_back(instruction);
    // bf16 would round a small error away.
    const auto* convert = op_in<Convert>(instruction);
    if (convert != nullptr && instruction.lane == Lane::communication && convert->to.type == DType::bf16)
      add_checksum(convert->from);
    program_.step.push_back(instruction);
  }

  void add_checksum(const Tensor& gradients) {
    if (gradients.count == 0) return;
    const Tensor total = member_of_checks(program_, offsetof(StepChecks, gradients));
    program_.step.push_back({Lane::communication, Checksum{gradients, first_word_of(gradients), total}});
  }

  /// Each gradient is read once: by the update if it is this rank's to apply, and otherwise by a Checksum.
  void add_collective(CollectiveOp op) {
    const bool is_all_reduce = op.kind == CollectiveOp::Kind::all_reduce;
    awaits_update_ = is_all_reduce || op.kind == CollectiveOp::Kind::reduce_scatter;
    update_ = {.replicated = is_all_reduce};
    if (op.kind == CollectiveOp::Kind::reduce_scatter) {
      const Index first = own_shard_ * op.to.count;
      update_.gradients = op.from.slice(first, op.to.count);
      add_checksum(op.from.slice(0, first));
      add_checksum(op.from.from(first + op.to.count));
    } else if (is_all_reduce && op.from.type == DType::f32) {
      update_.gradients = op.from;
      op.to = sums_.slice(0, op.from.count);
    } else if (is_all_reduce) {
      add_checksum(op.from);
    }
    update_.sums = op.to;
    program_.step.push_back({Lane::communication, op});
    if (op.from.type == DType::e4m3 && --fp8_gathers_left_[op.from.buffer] == 0) add_fp8_shard(op.from);
  }

  /// No update reads a shard's FP8 form. It is cast from the same weights in each step, and so counts as state.
  void add_fp8_shard(const Tensor& shard) {
    for (const std::size_t member : {offsetof(StepChecks, state_read), offsetof(StepChecks, state_written)})
      program_.step.push_back({Lane::communication, Checksum{shard, 0, member_of_checks(program_, member)}});
  }

  template <typename Update>
  void add_update(const Update& plain, const Tensor& variance) {
    update_.learning_rate = plain.learning_rate;
    update_.state = plain.state;
    update_.velocity = plain.velocity;
    update_.variance = variance;
    update_.weights = plain.weights;
    update_.narrow_weights = plain.narrow_weights;
    update_.checks = program_.checks;
    program_.step.push_back({Lane::communication, update_});
    for (const Instruction& signal : std::exchange(after_update_, {})) program_.step.push_back(signal);
    awaits_update_ = false;
  }

  Program& program_;
  Index own_shard_;
  Tensor sums_;  ///< where each all-reduce of fp32 leaves its result, so that the rank keeps its own gradients
  CheckedUpdate update_;
  bool awaits_update_ = false;
  std::vector<Instruction> after_update_;
  std::map<int, int> fp8_gathers_left_;  ///< by the buffer of each shard
};

}  // namespace

void add_step_checks(Program& program, int own_shard) {
  program.checks = program.graph.add_tensor(DType::f32, sizeof(StepChecks) / word_bytes, true);
  CheckedStepWriter(program, own_shard).write();
}

void add_reset_checks(Program& program, const Tensor& narrow_weights) {
  program.reset.emplace_back(RandomUniform{.out = program.checks});
  const Tensor written = member_of_checks(program, offsetof(StepChecks, state_written));
  for (const Tensor& weights : {program.weights, narrow_weights}) {
    if (weights) program.reset.emplace_back(Checksum{weights, 0, written});
  }
  for (const Instruction& instruction : program.step) {
    const auto* checksum = op_in<Checksum>(instruction);
    const bool casts_a_shard = instruction.lane == Lane::communication && op_in<Quantise>(instruction) != nullptr;
    if (casts_a_shard || (checksum != nullptr && checksum->total.first == written.first))
      program.reset.push_back(std::get<Op>(instruction.action));
  }
}

void add_glitch(Program& program) {
  const std::vector<Parameter>& parameters = program.graph.parameters;
  const Tensor gradient = parameters[parameters.size() / 2].written_gradient;
  const auto writes_it = [&](const Instruction& instruction) {
    const Op* op = std::get_if<Op>(&instruction.action);
    return op != nullptr && std::ranges::count(traits_of(*op).writes, gradient.buffer, &Tensor::buffer) > 0;
  };
  const auto last_writer = std::find_if(program.step.rbegin(), program.step.rend(), writes_it);
  program.glitch_mask = program.graph.add_tensor(DType::i32, 1, true);
  const Glitch glitch{program.glitch_mask, gradient.slice(0, word_bytes / size_of(gradient.type))};
  program.step.insert(last_writer.base(), {Lane::compute, glitch});
}

}  // namespace gpuaccept::models
