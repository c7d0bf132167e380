// Runs on three ranks.
#include <cmath>

#include "bench/runtime/device.hpp"
#include "bench/runtime/messages.hpp"
#include "models/backend/cpu/cpu_backend.hpp"
#include "models/verify/checks.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/program_specs.hpp"
#include "tests/support/shared_control_plane.hpp"

using namespace gpuaccept;
using namespace gpuaccept::models;

TEST_CASE("the control plane moves bytes of any length") {
  collectives::World& control = testing::control_plane();
  REQUIRE(control.size() == 3);
  const std::vector<std::string> all{"", std::string(100'000, '\0'), "two"};
  CHECK(control.all_gather(all[control.rank()]) == all);
  CHECK(control.gather(all[control.rank()]) == (control.rank() == 0 ? all : std::vector<std::string>{}));
  CHECK(control.broadcast(std::to_string(control.rank())) == "0");
  CHECK(control.largest(control.rank() == 1 ? 2.5 : -1) == 2.5);

  control.post((control.rank() + 1) % 3, 7, all[control.rank()]);
  std::optional<collectives::World::Message> message;
  while (!message) message = control.take_message();
  CHECK((message->sender == (control.rank() + 2) % 3 && message->kind == 7 && message->bytes == all[message->sender]));
  control.barrier();
}

TEST_CASE("a part of the ranks goes on without the others") {
  collectives::ControlPlane& control = testing::control_plane();
  const bool left_out = control.rank() == 0;
  const auto part = control.split(left_out ? 1 : 0);
  CHECK(part->size() == (left_out ? 1 : 2));
  if (left_out) return;
  CHECK(part->all_gather(std::to_string(control.rank())) == std::vector<std::string>{"1", "2"});
  CHECK(part->broadcast(std::to_string(control.rank())) == "1");
  auto value = static_cast<float>(control.rank());
  part->make_communicator(part->everyone())->all_reduce(&value, 1, nullptr);
  CHECK(value == 3);
}

TEST_CASE("disjoint groups sum at once, and a rank may sit out") {
  collectives::ControlPlane& control = testing::control_plane();
  const bool middle = control.rank() == 1;
  const auto split = control.make_communicator({middle ? std::vector{1} : std::vector{2, 0}});
  std::vector<float> values(5, static_cast<float>(control.rank() + 1));
  split->all_reduce(values.data(), std::ssize(values), nullptr);
  CHECK(values == std::vector<float>(5, middle ? 2 : 4));
  CHECK((control.make_communicator({middle ? std::vector<int>{} : std::vector{0, 2}}) == nullptr) == middle);
}

TEST_CASE("the ranks' gradient, and their update, is the mean of the shards'") {
  collectives::ControlPlane& control = testing::control_plane();
  const auto communicator = control.make_communicator(control.everyone());
  const auto cpu = make_cpu_backend(1);
  const auto ranks = static_cast<float>(control.size());
  for (const Model& model : all_models()) {
    Executor executor(*cpu, build_program(testing::tiny_spec(model)));
    executor.prepare();
    const Program& program = executor.program();

    std::vector<float> mean(program.gradients.count);
    for (int shard = 0; shard < control.size(); ++shard) {
      executor.reset(shard, false, 1);
      executor.step_launcher({})();
      const std::vector<float> gradients = executor.read(program.gradients);
      for (std::size_t i = 0; i < mean.size(); ++i) mean[i] += gradients[i] / ranks;
    }

    executor.reset(control.rank(), false, control.size());
    const std::vector<float> before = executor.read(program.weights);
    executor.step_launcher(runtime::communicate_by(*communicator))();
    std::vector<float> reduced = executor.read(program.gradients);
    const std::vector<float> after = executor.read(program.weights);
    std::vector<float> applied(mean.size());
    for (std::size_t i = 0; i < mean.size(); ++i) {
      reduced[i] /= ranks;
      applied[i] = (before[i] - after[i]) / ProgramSpec{}.learning_rate;
    }
    CAPTURE(model.name);
    CHECK(largest_error(reduced, mean) < 1e-6);
    if (model.optimiser == Optimiser::sgd) CHECK(largest_error(applied, mean) < 1e-3);
    const std::vector<std::string> replicas = control.all_gather(to_wire(after));
    CHECK((replicas[0] == replicas[1] && replicas[1] == replicas[2]));
  }
}

TEST_CASE("sharded training on two and on three ranks equals replicated training") {
  collectives::ControlPlane& control = testing::control_plane();
  const auto cpu = make_cpu_backend(1);
  for (const std::vector<int>& group : {std::vector{0, 1}, std::vector{0, 1, 2}}) {
    const int size = static_cast<int>(group.size());
    const auto link = control.make_communicator({control.rank() < size ? group : std::vector<int>{}});
    for (const Model& model : {llama(), transformer(), lstm()}) {
      if (!link) break;
      ProgramSpec spec = testing::tiny_spec(model);
      spec.shape.classes = 13;  // which leaves padding
      spec.shape = testing::with_layers(spec.shape, 4);
      Executor whole(*cpu, build_program(spec));
      Executor part(*cpu, build_program(testing::sharded(spec, size, control.rank())));
      std::map<Executor*, std::vector<float>> losses;
      for (Executor* executor : {&whole, &part}) {
        executor->prepare();
        executor->reset(control.rank(), false, 1);
        executor->step_launcher({})();  // which must leave no trace
        CHECK(executor->read(executor->program().graph.loss)[0] == Approx(std::log(13)).epsilon(0.25));
        executor->reset(control.rank(), false, size);
        const auto step = executor->step_launcher(runtime::communicate_by(*link));
        for (int done = 0; done < 5; ++done) {
          step();
          losses[executor].push_back(executor->read(executor->program().graph.loss)[0]);
        }
      }
      CAPTURE(model.name, size);
      CHECK(largest_error(losses[&part], losses[&whole]) < 1e-5);
      std::vector<float> own_weights = part.read(part.program().weights);
      const std::vector<float> all_weights = whole.read(whole.program().weights);
      std::vector<float> expected(own_weights.size());
      for (std::size_t i = 0; i < part.program().shares.size(); ++i) {
        const auto [first, count, place] = part.program().shares[i];
        std::copy_n(all_weights.begin() + whole.program().shares[i].place + first, count, expected.begin() + place);
      }
      CHECK(vector_error(own_weights, expected) < 1e-4);
    }
  }
}
