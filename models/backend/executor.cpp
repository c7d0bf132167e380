#include "models/backend/executor.hpp"

#include <numeric>

#include "models/backend/transfer.hpp"
#include "models/plan/program.hpp"

namespace gpuaccept::models {

Launch in_order(std::vector<Launch> launches) {
  std::erase(launches, nullptr);
  return [all = std::move(launches)] {
    for (const Launch& launch : all) launch();
  };
}

Executor::Executor(Backend& backend, Program program) : backend_(backend), program_(std::move(program)) {
  // A race would show as a wrong number now and then, which is just what a faulty GPU looks like.
  if (const auto hazard = find_hazard(program_)) throw std::logic_error("the step's schedule is unsafe: " + *hazard);
  arena_ = backend_.allocate(program_.arena_bytes);
  for (const Index offset : program_.buffer_offsets) addresses_.buffers.push_back(arena_.get() + offset);
  addresses_.workspace = program_.workspace;
  for (int event = 0; event < program_.event_count; ++event) events_.push_back(backend_.make_event(false));
}

void Executor::tune(const std::function<bool()>& go_on) {
  reset(0, false, 1);
  step_launcher({})();  // zeros would draw less power, and flatter every algorithm
  for (const Op& op : program_.graph.ops) {
    if (!go_on()) return;
    backend_.tune(op, addresses_);
  }
}

void Executor::prepare() {
  reset_kernels_.clear();
  for (const Op& op : program_.reset) reset_kernels_.push_back(backend_.prepare(op, addresses_));
  step_kernels_.clear();
  for (const Instruction& instruction : program_.step) {
    const Op* op = std::get_if<Op>(&instruction.action);
    const auto* collective = instruction.op<CollectiveOp>();
    const bool runs_alone = op != nullptr && (collective == nullptr || collective->has_stand_in());
    step_kernels_.push_back(runs_alone ? backend_.prepare(*op, addresses_) : Kernel{});
  }
}

Kernel Executor::bind(const CollectiveOp& op, const Communicate& communicate) const {
  return [=, from = addresses_.of(op.from), to = addresses_.of(op.to)](void* stream) {
    communicate(op, from, to, stream);
  };
}

std::vector<Launch> Executor::launches(const Communicate& communicate) const {
  std::vector<Launch> all(program_.step.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    const Instruction& instruction = program_.step[i];
    const Lane lane = instruction.lane;
    const auto* collective = instruction.op<CollectiveOp>();
    if (const auto* signal = std::get_if<Signal>(&instruction.action)) {
      all[i] = [event = events_[signal->event].get(), lane] { event->signal(lane); };
    } else if (const auto* await = std::get_if<Await>(&instruction.action)) {
      all[i] = [event = events_[await->event].get(), lane] { event->await(lane); };
    } else if (step_kernels_.at(i) || communicate) {
      // Shared, since a queued kernel must stay where it is however the launch is copied.
      const auto kernel = std::make_shared<Kernel>(collective != nullptr && communicate ? bind(*collective, communicate)
                                                                                        : step_kernels_[i]);
      all[i] = [this, kernel, lane] { backend_.launch(lane, *kernel); };
    }
  }
  return all;
}

std::function<void()> Executor::step_launcher(const Communicate& communicate,
                                              const std::function<void(const Op&)>& after_op) {
  std::vector<Launch> all = launches(communicate);
  for (std::size_t i = 0; after_op && i < all.size(); ++i) {
    const Op* op = std::get_if<Op>(&program_.step[i].action);
    if (op != nullptr && program_.step[i].lane == Lane::compute)
      all[i] = in_order({all[i], [after_op, op] { after_op(*op); }});
  }
  return in_order(std::move(all));
}

void Executor::reset(std::uint64_t data_key, bool fixed_batch, int ranks) {
  const Graph& graph = program_.graph;
  const StepState state{.data_key = data_key,
                        .batch_stride = fixed_batch ? 0U : 1U,
                        .gradient_scale = 1 / (graph.loss_scale * static_cast<float>(ranks * program_.passes)),
                        .ranks = static_cast<float>(ranks)};
  backend_.upload(addresses_.of(graph.state), &state, sizeof state);
  for (const Constant& constant : graph.constants)
    write_tensor(backend_, addresses_, constant.tensor, constant.values());
  for (const Kernel& kernel : reset_kernels_) backend_.launch(Lane::compute, kernel);
}

void Executor::go_to_batch(std::uint64_t batch_number) {
  backend_.upload(&addresses_.of<StepState>(program_.graph.state)->batch_number, &batch_number, sizeof batch_number);
}

void Executor::clear() {
  const Tensor arena{.buffer = 0, .count = program_.arena_bytes / size_of(DType::f32)};
  clear_kernel_ = backend_.prepare(RandomUniform{.out = arena}, {{arena_.get()}, {}});
  backend_.launch(Lane::compute, clear_kernel_);
}

double Executor::dropped_choices() {
  if (!program_.graph.dropped_choices) return 0;
  const std::vector<float> by_expert = read(program_.graph.dropped_choices);
  return std::accumulate(by_expert.begin(), by_expert.end(), 0.0);
}

std::vector<float> Executor::read(const Tensor& tensor) { return read_tensor(backend_, addresses_, tensor); }

}  // namespace gpuaccept::models
