// Runs on four ranks: steps whose collectives have groups of their own.
#include <algorithm>
#include <string>
#include <vector>

#include "bench/runtime/device.hpp"
#include "models/backend/cpu/cpu_backend.hpp"
#include "models/verify/checks.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/program_specs.hpp"
#include "tests/support/shared_control_plane.hpp"

using namespace gpuaccept;
using namespace gpuaccept::models;

namespace {

/// One rank's step, with all its communicators.
struct RankOfFour {
  RankOfFour(const ProgramSpec& whole, int shard_group, int expert_group)
      : spec(testing::divided(whole, 4, control.rank(), shard_group, expert_group)),
        executor(*cpu, build_program(spec)),
        links(runtime::connect_groups([&](const collectives::Group& group) { return control.make_communicator(group); },
                                      spec, control.everyone(), control.rank())) {
    REQUIRE(control.size() == 4);
    executor.prepare();
    executor.reset(spec.checked ? 1 : control.rank(), false, control.size());
  }

  /// Returns each step's loss.
  std::vector<float> train(int steps) {
    const auto step = executor.step_launcher(runtime::communicate_by(*team, &links));
    std::vector<float> losses(steps);
    for (float& loss : losses) {
      step();
      loss = executor.read(executor.program().graph.loss)[0];
    }
    return losses;
  }

  collectives::ControlPlane& control = testing::control_plane();
  std::unique_ptr<Backend> cpu = make_cpu_backend(1);
  std::unique_ptr<collectives::Communicator> team = control.make_communicator(control.everyone());
  ProgramSpec spec;
  Executor executor;
  runtime::GroupLinks links;
};

/// How far the weights that `part` keeps are from the same weights of `whole`, which keeps them all.
double error_in_weights(RankOfFour& part, RankOfFour& whole) {
  const Program& program = part.executor.program();
  const std::vector<float> own = part.executor.read(program.weights);
  const std::vector<float> all = whole.executor.read(whole.executor.program().weights);
  std::vector<float> expected(own.size());
  for (std::size_t i = 0; i < program.shares.size(); ++i) {
    const Parameter& parameter = program.graph.parameters[i];
    const auto [first, count, place] = program.shares[i];
    const Index of_part = parameter.is_divided() ? part.spec.experts.own_part * parameter.master.count : 0;
    std::copy_n(all.begin() + whole.executor.program().shares[i].place + of_part + first, count,
                expected.begin() + place);
  }
  return vector_error(own, expected);
}

}  // namespace

TEST_CASE("experts on 1, 2 and 4 ranks train alike, with shards in any groups, accumulated or recomputed", "[four]") {
  for (const int passes : {1, 2}) {
    ProgramSpec spec = testing::tiny_spec(qwen3_30b());
    spec.shape.classes = 13;  // which leaves padding
    spec.passes = passes;
    RankOfFour whole(spec, 1, 1);
    const std::vector<float> losses = whole.train(3);
    spec.recompute = passes == 2;
    for (const int shard_group : {1, 2, 4}) {
      for (const int expert_group : {1, 2, 4}) {
        CAPTURE(passes, shard_group, expert_group);
        RankOfFour part(spec, shard_group, expert_group);
        CHECK(largest_error(part.train(3), losses) < 1e-5);
        CHECK(error_in_weights(part, whole) < 1e-4);
        CHECK(part.executor.dropped_choices() == whole.executor.dropped_choices());
      }
    }
  }
}

TEST_CASE("in a checked step all ranks have the same gradients and the right sums, in any groups", "[four]") {
  ProgramSpec spec = testing::tiny_spec(qwen3_30b());
  spec.checked = true;
  for (const int shard_group : {1, 2, 4}) {
    for (const int expert_group : {1, 2, 4}) {
      CAPTURE(shard_group, expert_group);
      RankOfFour rank(spec, shard_group, expert_group);
      rank.train(2);
      const StepChecks checks = *rank.executor.addresses().of<StepChecks>(rank.executor.program().checks);
      CHECK(checks.wrong_sums == 0);
      const std::string own = std::to_string(checks.gradients) + " " + std::to_string(checks.replica);
      CHECK(testing::control_plane().all_gather(own) == std::vector<std::string>(4, own));
    }
  }
}
