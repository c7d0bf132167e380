#include <cmath>
#include <random>

#include "models/backend/cpu/cpu_backend.hpp"
#include "models/plan/cost.hpp"
#include "tests/support/checked_steps.hpp"
#include "tests/support/program_specs.hpp"

using namespace gpuaccept::models;
using gpuaccept::testing::full_spec;
using gpuaccept::testing::sharded;
using gpuaccept::testing::tiny_spec;

namespace {

double share_added_by_checks(ProgramSpec spec) {
  const auto plain = static_cast<double>(count_cost(build_program(spec)).total.bytes);
  spec.checked = true;
  return static_cast<double>(count_cost(build_program(spec)).total.bytes) / plain - 1;
}

}  // namespace

TEST_CASE("a checked step can be replayed alone, and shows a flipped bit wherever it is") {
  const auto cpu = make_cpu_backend(1);
  for (const Model& model : all_models()) {
    CAPTURE(model.name);
    gpuaccept::testing::check_a_checked_step(*cpu, tiny_spec(model));
  }
}

TEST_CASE("a checked step has no hazard, and reads each gradient once") {
  for (const Model& model : all_models()) {
    for (const int shards : {1, 3}) {
      if (shards > 1 && !model.can_be_sharded()) continue;
      ProgramSpec spec =
          sharded(tiny_spec(model, model.has_fp8 ? Precision::fp8 : Precision::bf16), shards, shards / 2);
      spec.checked = spec.can_glitch = true;
      const Program program = build_program(spec);
      CAPTURE(model.name, shards);
      CHECK(find_hazard(program).value_or("none") == "none");
      Index summed = 0;
      Index checked = 0;
      for (const Instruction& instruction : program.step) {
        const Op* op = std::get_if<Op>(&instruction.action);
        const auto* checksum = std::get_if<Checksum>(op);
        if (checksum != nullptr && checksum->words.type == DType::f32) checked += checksum->words.bytes();
        if (const auto* update = std::get_if<CheckedUpdate>(op)) checked += update->gradients.bytes();
      }
      for (const Index bytes : count_cost(program).bucket_bytes) summed += bytes;
      CHECK(checked == summed);
    }
  }
}

TEST_CASE("checking adds under 3% to the Transformer's bytes, and under 12% to llama's") {
  CHECK(share_added_by_checks(full_spec(transformer(), Precision::bf16)) < 0.03);
  for (const Precision precision : {Precision::bf16, Precision::fp8}) {
    for (const int shards : {2, 8, 16'384}) {
      CAPTURE(name_of(precision), shards);
      CHECK(share_added_by_checks(sharded(full_spec(llama(), precision), shards)) < 0.12);
    }
  }
}

TEST_CASE("equal gradients are allowed their sum in any order, and no value that is further off") {
  std::mt19937 random(3);
  for (int trial = 0; trial < 300; ++trial) {
    const std::size_t ranks = trial % 100 == 0 ? 16'384 : 1 + random() % 64;
    const float gradient = std::ldexp(random_signed(1, trial), -static_cast<int>(random() % 60));
    std::vector<float> partial_sums(ranks, gradient);
    const bool as_a_ring = trial % 2 == 0;
    while (partial_sums.size() > 1) {
      const float last = partial_sums.back();
      partial_sums.pop_back();
      partial_sums[as_a_ring ? partial_sums.size() - 1 : random() % partial_sums.size()] += last;
    }
    CAPTURE(ranks, gradient);
    CHECK(is_sum_of_copies(partial_sums[0], gradient, static_cast<float>(ranks)));
    CHECK_FALSE(is_sum_of_copies(partial_sums[0] * 1.01F, gradient, static_cast<float>(ranks)));
    CHECK_FALSE(is_sum_of_copies(NAN, gradient, static_cast<float>(ranks)));
  }
  CHECK_FALSE(is_sum_of_copies(std::nextafter(0.6F, 1.0F), 0.3F, 2));
}
