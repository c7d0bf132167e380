#include <cmath>
#include <fstream>
#include <numeric>

#include <nlohmann/json.hpp>

#include "models/backend/cpu/cpu_backend.hpp"
#include "models/backend/transfer.hpp"
#include "models/verify/checks.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/program_specs.hpp"

using namespace gpuaccept::models;
using gpuaccept::testing::tiny_spec;

namespace {

bool is_padding(const Parameter& parameter, Index at) {
  return parameter.initial.padded_channels && at % image_channels == image_channels - 1;
}

/// As in tests/fixtures/pytorch/make_reference.py.
std::vector<float> reference_weights(const Parameter& parameter) {
  const auto key = std::accumulate(parameter.name.begin(), parameter.name.end(), std::uint64_t{0});
  std::vector<float> values(parameter.master.count);
  for (Index at = 0, drawn = 0; at < parameter.master.count; ++at) {
    if (!is_padding(parameter, at)) values[at] = parameter.initial.centre + random_signed(key, drawn++) / 4;
  }
  return values;
}

std::vector<double> reference_summary(const Parameter& parameter, const std::vector<float>& values) {
  std::vector<double> summary(4);
  for (Index at = 0, drawn = 0; at < std::ssize(values); ++at) {
    summary[0] += static_cast<double>(values[at]) * values[at];
    if (is_padding(parameter, at)) continue;
    for (int key = 0; key < 3; ++key) summary[key + 1] += static_cast<double>(values[at]) * random_signed(key, drawn);
    ++drawn;
  }
  summary[0] = std::sqrt(summary[0]);
  return summary;
}

std::vector<float> losses_of(Executor& executor, bool fixed_batch, int steps, std::uint64_t data_key = 0) {
  executor.reset(data_key, fixed_batch, 1);
  const auto launch_step = executor.step_launcher({});
  std::vector<float> losses;
  for (int step = 0; step < steps; ++step) {
    launch_step();
    losses.push_back(executor.read(executor.program().graph.loss)[0]);
  }
  return losses;
}

}  // namespace

TEST_CASE("every op's gradient agrees with finite differences") {
  const auto cpu = make_cpu_backend(1);
  for (const OpCase& op_case : op_cases()) {
    if (!op_case.build(Precision::fp32).has_gradient()) continue;
    const Discrepancy worst = check_gradients(op_case, *cpu);
    CAPTURE(op_case.name, worst.what, worst.error);
    CHECK((!worst.what.empty() && worst.acceptable()));
  }
}

TEST_CASE("the CPU's ops keep inside their buffers, and give the same on several threads") {
  const auto cpu = make_cpu_backend(2);
  for (const OpCase& op_case : op_cases()) {
    const Discrepancy worst = check_op(op_case, Precision::fp32, *cpu, *cpu);
    CAPTURE(op_case.name, worst.what, worst.error);
    CHECK(worst.acceptable());
  }
}

TEST_CASE("the table of op cases has every kind of op") {
  std::vector<bool> covered(std::variant_size_v<Op>);
  for (const OpCase& op_case : op_cases()) {
    for (const Op& op : op_case.build(op_case.takes(Precision::fp8) ? Precision::fp8 : Precision::bf16).graph.ops)
      covered[op.index()] = true;
  }
  CHECK(covered == std::vector<bool>(covered.size(), true));
}

TEST_CASE("the tiny models' losses and gradients are PyTorch's") {
  const auto reference = nlohmann::json::parse(std::ifstream(GPUACCEPT_FIXTURES "/pytorch/reference.json"));
  const auto cpu = make_cpu_backend(1);
  const bool fused_attention = GENERATE(false, true);
  for (const Model& model : all_models()) {
    ProgramSpec spec = tiny_spec(model);
    spec.fused_attention = fused_attention;
    Executor executor(*cpu, build_program(spec));
    executor.prepare();
    executor.reset(0, false, 1);
    const Graph& graph = executor.program().graph;
    for (const Parameter& parameter : graph.parameters) {
      write_tensor(*cpu, executor.addresses(), parameter.master, reference_weights(parameter));
    }
    const auto& expected = reference.at(model.name);
    REQUIRE(expected.at("first_gradients").size() == graph.parameters.size());

    const auto launch_step = executor.step_launcher({});
    for (std::size_t step = 0; step < expected.at("losses").size(); ++step) {
      launch_step();
      CAPTURE(model.name, fused_attention, step);
      CHECK(executor.read(graph.loss)[0] == Approx(expected.at("losses")[step].get<double>()).epsilon(2e-5));
      if (step > 0) continue;
      for (const Parameter& parameter : graph.parameters) {
        const auto wanted = expected.at("first_gradients").at(parameter.name).get<std::vector<double>>();
        const std::vector<double> found = reference_summary(parameter, executor.read(parameter.gradient));
        CAPTURE(parameter.name);
        for (std::size_t i = 0; i < found.size(); ++i) CHECK(std::abs(found[i] - wanted[i]) < 1e-4 * wanted[0]);
      }
    }
  }
}

TEST_CASE("the loss falls on a fixed batch, and stays near chance on fresh ones") {
  const auto cpu = make_cpu_backend(1);
  for (const Model& model : all_models()) {
    ProgramSpec spec = tiny_spec(model);
    if (model.name == "lstm") spec.learning_rate = 0.5F;  // with no normalisation, its gradients start far smaller
    Executor executor(*cpu, build_program(spec));
    executor.prepare();
    const double chance = std::log(model.tiny.classes);
    CAPTURE(model.name);
    CHECK(losses_of(executor, true, 80).back() < chance / 3);
    CHECK(losses_of(executor, false, 80).back() > chance * 0.8);
  }
}

TEST_CASE("a reset repeats the same training, and another rank's key gives other data") {
  const auto cpu = make_cpu_backend(1);
  for (const Model& model : all_models()) {
    Executor executor(*cpu, build_program(tiny_spec(model)));
    executor.prepare();
    const std::vector<float> first = losses_of(executor, false, 4);
    CHECK(losses_of(executor, false, 4) == first);
    CHECK(losses_of(executor, false, 4, 1) != first);
  }
}

TEST_CASE("a NaN in the first layer reaches the loss") {
  const auto cpu = make_cpu_backend(1);
  for (const Model& model : all_models()) {
    Executor executor(*cpu, build_program(tiny_spec(model)));
    executor.prepare();
    executor.reset(0, false, 1);
    const float poison = std::nanf("");
    cpu->upload(executor.addresses().of(executor.program().graph.parameters[1].master), &poison, sizeof poison);
    executor.step_launcher({})();
    CHECK(std::isnan(executor.read(executor.program().graph.loss)[0]));
  }
}

TEST_CASE("the error measures notice one wrong element, a NaN, and a reference that says nothing") {
  const std::vector<float> expected{1, -4, 2, std::nanf("")};
  CHECK(largest_error(std::vector<float>{1, -4, 3, 9}, expected) == 0.25);
  CHECK(std::isinf(largest_error(std::vector<float>{1, std::nanf(""), 2, 0}, expected)));
  CHECK(std::isinf(largest_error(std::vector<float>{0}, std::vector<float>{std::nanf("")})));
  CHECK(vector_error(std::vector<float>{3, 5}, std::vector<float>{3, 4}) == Approx(0.2));
  CHECK(std::isinf(vector_error(std::vector<float>{std::nanf("")}, std::vector<float>{1})));
}
