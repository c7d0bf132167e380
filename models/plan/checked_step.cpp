#include "models/plan/checked_step.hpp"

#include <cstddef>
#include <map>
#include <utility>

namespace gpuaccept::models {
namespace {

constexpr Index word_bytes = sizeof(std::uint32_t);

Tensor member_of_checks(const Program& program, std::size_t offset_bytes) {
  return program.checks.slice(static_cast<Index>(offset_bytes) / word_bytes, sizeof(std::uint64_t) / word_bytes);
}

/// The position of its first word in its buffer.
Index first_word_of(const Tensor& tensor) { return tensor.first_byte() / word_bytes; }

/// Copies a step, instruction by instruction. Each update follows the collectives that bring its sums, if it has any.
class CheckedStepWriter {
 public:
  CheckedStepWriter(Program& program, const ProgramSpec& spec) : program_(program), spec_(spec) {}

  void write() {
    const std::vector<Instruction> plain = std::exchange(program_.step, {});
    sums_ = program_.graph.add_tensor(DType::f32, largest_all_reduce_in(plain), true);
    program_.step.push_back({Lane::compute, RandomUniform{.out = program_.checks}});
    for (const Instruction& instruction : plain) {
      const auto* collective = instruction.op<CollectiveOp>();
      if (collective != nullptr && collective->from.type == DType::e4m3) ++fp8_gathers_left_[collective->from.buffer];
    }
    for (const Instruction& instruction : plain) add(instruction);
  }

 private:
  static Index largest_all_reduce_in(const std::vector<Instruction>& step) {
    Index count = 0;
    for (const Instruction& instruction : step) {
      const auto* collective = instruction.op<CollectiveOp>();
      if (collective != nullptr && collective->kind == CollectiveOp::Kind::all_reduce)
        count = std::max(count, collective->to.count);
    }
    return count;
  }

  void add(const Instruction& instruction) {
    if (const auto* collective = instruction.op<CollectiveOp>()) return add_collective(*collective);
    if (const auto* sgd = instruction.op<Sgd>()) return add_update(*sgd, {});
    if (const auto* adam = instruction.op<AdamW>()) return add_update(*adam, adam->variance);
    if (instruction.op<Rescale>() != nullptr) return;
    // The update reads this rank's part of the slot of gradients, so only after it is that slot free.
    if (awaits_update_ && std::holds_alternative<Signal>(instruction.action))
      return after_update_.push_back(instruction);
    // bf16 would round a small error away.
    const auto* convert = instruction.op<Convert>();
    if (convert != nullptr && instruction.lane == Lane::communication && convert->to.type == DType::bf16)
      add_checksum(convert->from);
    program_.step.push_back(instruction);
  }

  void add_checksum(const Tensor& gradients) {
    if (gradients.count == 0) return;
    const Tensor total = member_of_checks(program_, offsetof(StepChecks, gradients));
    program_.step.push_back({Lane::communication, Checksum{gradients, first_word_of(gradients), total}});
  }

  void add_collective(const CollectiveOp& op) {
    using enum CollectiveOp::Kind;
    if (op.kind == all_to_all) return add_all_to_all(op);
    const bool sums_replicas_of_shard = op.kind == all_reduce && awaits_update_;
    if (op.kind == reduce_scatter || (op.kind == all_reduce && !sums_replicas_of_shard)) return add_reduction(op);
    program_.step.push_back({Lane::communication, op});
    if (op.from.type == DType::e4m3 && --fp8_gathers_left_[op.from.buffer] == 0) add_fp8_shard(op.from);
  }

  /// Each gradient is read once: by the update if it is this rank's to apply, and otherwise by a Checksum.
  void add_reduction(CollectiveOp op) {
    const bool is_all_reduce = op.kind == CollectiveOp::Kind::all_reduce;
    awaits_update_ = true;
    // Two groups of experts' replicas may sum in different orders, so only a sum over all the ranks is the same on all.
    update_ = {.replicated = is_all_reduce && op.group == RankGroup{}, .groups = op.group.stride};
    if (op.from.type != DType::f32) {
      add_checksum(op.from);
    } else if (is_all_reduce) {
      update_.gradients = op.from;
      op.to = sums_.slice(0, op.from.count);
    } else {
      const Index first = spec_.shards.own_part * op.to.count;
      update_.gradients = op.from.slice(first, op.to.count);
      add_checksum(op.from.slice(0, first));
      add_checksum(op.from.from(first + op.to.count));
    }
    update_.sums = op.to;
    program_.step.push_back({Lane::communication, op});
  }

  /// Of experts that no other rank has, whose gradients are their own sums.
  void begin_lone_update(const Tensor& gradients) {
    update_ = {.sums = gradients, .groups = spec_.experts.parts};
    if (gradients.type == DType::f32) {
      update_.gradients = gradients;
    } else {
      add_checksum(gradients);
    }
  }

  /// All ranks have the same tokens and the same experts, so each block that arrives must equal the one that this rank
  /// sends itself. The rank then goes on with its own rows. Otherwise one GPU's fault would spoil its peers' gradients,
  /// and they would be blamed for it.
  void add_all_to_all(const CollectiveOp& op) {
    const Tensor sent = op.from.as_words();
    const Tensor received = op.to.as_words();
    const Index block = sent.count / op.blocks;
    const CountDifferences count{received, sent.slice(spec_.experts.own_part * block, block),
                                 member_of_checks(program_, offsetof(StepChecks, wrong_sums))};
    for (const Op& each : {Op(op), Op(count), Op(Convert{sent, received})})
      program_.step.push_back({Lane::communication, each});
  }

  /// No update reads a shard's FP8 form. It is cast from the same weights in each step, and so counts as state.
  void add_fp8_shard(const Tensor& shard) {
    for (const std::size_t member : {offsetof(StepChecks, state_read), offsetof(StepChecks, state_written)})
      program_.step.push_back({Lane::communication, Checksum{shard, 0, member_of_checks(program_, member)}});
  }

  template <typename Update>
  void add_update(const Update& plain, const Tensor& variance) {
    if (!awaits_update_) begin_lone_update(plain.gradients);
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
  const ProgramSpec& spec_;
  Tensor sums_;  ///< where each all-reduce of fp32 leaves its result, so that the rank keeps its own gradients
  CheckedUpdate update_;
  bool awaits_update_ = false;
  std::vector<Instruction> after_update_;
  std::map<int, int> fp8_gathers_left_;  ///< by the buffer of each shard
};

}  // namespace

void add_step_checks(Program& program, const ProgramSpec& spec) {
  program.checks = program.graph.add_tensor(DType::f32, sizeof(StepChecks) / word_bytes, true);
  CheckedStepWriter(program, spec).write();
}

void add_reset_checks(Program& program, const Tensor& narrow_weights) {
  program.reset.emplace_back(RandomUniform{.out = program.checks});
  const Tensor written = member_of_checks(program, offsetof(StepChecks, state_written));
  for (const Tensor& weights : {program.weights, narrow_weights}) {
    if (weights) program.reset.emplace_back(Checksum{weights, 0, written});
  }
  for (const Instruction& instruction : program.step) {
    const auto* checksum = instruction.op<Checksum>();
    const bool casts_a_shard = instruction.lane == Lane::communication && instruction.op<Quantise>() != nullptr;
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
