// The mixture of experts on one device: its routing, its plan and its budgets. ranks_test trains it on several.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "models/backend/cpu/cpu_backend.hpp"
#include "models/plan/cost.hpp"
#include "models/verify/case_run.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/checked_steps.hpp"
#include "tests/support/program_specs.hpp"

using namespace gpuaccept::models;
using gpuaccept::testing::divided;
using gpuaccept::testing::full_spec;
using gpuaccept::testing::sharded;
using gpuaccept::testing::tiny_spec;

namespace {

Program experts_on_16_gpus(Precision precision) {
  return build_program(sharded(full_spec(qwen3_30b(), precision), 16));
}

std::map<std::string, Cost> costs_by_kind(const Program& program) {
  std::map<std::string, Cost> costs;
  for (const Cost& row : count_cost(program).by_kind) costs[row.kind] = row;
  return costs;
}

bool is_all_to_all(const Instruction& instruction) {
  const auto* collective = instruction.op<CollectiveOp>();
  return collective != nullptr && collective->kind == CollectiveOp::Kind::all_to_all;
}

}  // namespace

TEST_CASE("the router gives a tie to the lower expert, and a full expert drops the later tokens") {
  // 20 tokens choose 2 of 8 experts, which have 16 rows each. All prefer expert 5, and then find 2 and 6 equal.
  constexpr Index tokens = 20;
  Builder net(Precision::fp32, true, {.expert_ranks = 2});
  const Value logits{net.activations(tokens * 8), 1, tokens, 8};
  const Routes routes = net.route(logits, 2);
  const auto cpu = make_cpu_backend(1);
  CaseRun run(*cpu, {.graph = net.graph()}, 0);
  std::vector<float> values;
  for (Index token = 0; token < tokens; ++token) values.insert(values.end(), {0, 0, 1, 0, 0, 1 + std::log(3.0F), 1, 0});
  run.write(logits.tensor, values);
  run.run();

  const std::vector<float> rows = run.read(routes.rows);
  const std::vector<float> weights = run.read(routes.weights);
  for (Index token = 0; token < tokens; ++token) {
    CAPTURE(token);
    // The rows are [2 ranks, 16 places, 4 experts].
    CHECK(rows[2 * token] == static_cast<float>(token < 16 ? 64 + 4 * token + 1 : unrouted));
    CHECK(rows[2 * token + 1] == static_cast<float>(token < 16 ? 4 * token + 2 : unrouted));
    CHECK(weights[2 * token] == Approx(0.75));
  }
  CHECK(std::ranges::count(run.read(routes.choices), unrouted) == 128 - 32);
  CHECK(run.read(net.graph().dropped_choices) == std::vector<float>{0, 0, 4, 0, 0, 4, 0, 0});
}

TEST_CASE("a token of the full model costs the 23.0 GFLOP of NVIDIA's count, with or without recomputation") {
  ProgramSpec spec = sharded(full_spec(qwen3_30b(), Precision::bf16), 16);
  const Index flops = build_program(spec).model_flops();
  CHECK(static_cast<double>(flops) / 4096 == Approx(23.0e9).epsilon(0.005));
  spec.recompute = true;
  CHECK(build_program(spec).model_flops() == flops);
}

TEST_CASE("the full model fits 16 GPUs of 80 GB") {
  for (const Precision precision : {Precision::bf16, Precision::fp8}) {
    ProgramSpec spec = sharded(full_spec(qwen3_30b(), precision), 16);
    CHECK(build_program(spec).arena_bytes >> 30 < 66);  // of an H100's 79
    spec.passes = 2;
    CHECK(build_program(spec).arena_bytes >> 30 < 73);
  }
}

TEST_CASE("a layer has one pass to permute and one to combine, and only the router's work grows with the experts") {
  const Program program = experts_on_16_gpus(Precision::bf16);
  const std::map<std::string, Cost> costs = costs_by_kind(program);
  for (const char* kind : {"permute", "permute, backward", "combine", "combine, backward"})
    CHECK(costs.at(kind).launches == 48);
  CHECK(costs.at("random data").launches == 2);  // the tokens and their labels; nothing is zeroed
  CHECK_FALSE(costs.contains("copy"));
  CHECK(std::ranges::count_if(program.step, is_all_to_all) == Index{4} * 48);
  CHECK(count_cost(program).all_to_all_bytes == Index{4} * 48 * 128 * 288 * 2048 * 2);

  ProgramSpec doubled = sharded(full_spec(qwen3_30b(), Precision::bf16), 16);
  doubled.shape.sizes["experts"] *= 2;
  std::set<std::string> grown;
  for (const auto& [kind, cost] : costs_by_kind(build_program(doubled))) {
    if (cost.bytes != costs.at(kind).bytes) grown.insert(kind);
  }
  CHECK(grown == std::set<std::string>{"route", "route, backward", "matmul", "optimiser"});  // the last two by weights
}

TEST_CASE("modelled on 16 H100s, an adapter at half rate slows the experts' step by 25% or more") {
  // Far slower than the roofline, which is what would hide a slow adapter best.
  const Peaks third_of_peaks{330e12, 1100e9, 660e12};
  for (const Precision precision : {Precision::bf16, Precision::fp8}) {
    const Program program = experts_on_16_gpus(precision);
    // Each collective goes at the pace of its slowest adapter.
    const auto seconds_at = [&](double adapter) {
      return model_step(program, third_of_peaks, {16, 8 * adapter}).together_seconds;
    };
    CHECK(seconds_at(23e9) > 1.25 * seconds_at(46e9));
  }
}

TEST_CASE("the model of a collective in a smaller group agrees with one that is worked by hand") {
  const Tensor bytes{0, DType::u8, 16'000'000'000};
  const Cluster cluster{32, 8e9};  // so each adapter moves 1 GB/s
  const auto all_to_all_among = [&](int ranks) {
    return cluster.seconds_of({CollectiveOp::Kind::all_to_all, bytes, bytes, RankGroup::neighbours(ranks), ranks});
  };
  CHECK(all_to_all_among(8) == Approx(14.0 / 8).epsilon(1e-4));  // all by NVLink
  CHECK(all_to_all_among(16) == Approx(8).epsilon(1e-4));        // half by the GPU's own adapter
  CHECK(cluster.seconds_of(all_reduce_of(bytes, RankGroup::across(16))) == Approx(16).epsilon(1e-4));
}

TEST_CASE("a missing wait before or after any all-to-all is a hazard") {
  for (const int shard_group : {1, 4}) {
    const Program whole = build_program(divided(tiny_spec(qwen3_30b(), Precision::bf16), 4, 1, shard_group, 2));
    REQUIRE_FALSE(find_hazard(whole));
    int found = 0;
    for (std::ptrdiff_t at = 0; at < std::ssize(whole.step); ++at) {
      if (!is_all_to_all(whole.step[at])) continue;
      for (const std::ptrdiff_t wait : {at - 1, at + 2}) {
        REQUIRE(std::holds_alternative<Await>(whole.step[wait].action));
        Program broken = whole;
        broken.step.erase(broken.step.begin() + wait);
        found += find_hazard(broken).value_or("").find("all-to-all") != std::string::npos ? 1 : 0;
      }
    }
    CHECK(found == 2 * 4 * 2);
  }
}

TEST_CASE("two collectives that nothing orders are a hazard, though they share no memory") {
  Program program{.step = {{Lane::compute, all_reduce_of({0, DType::f32, 1}, RankGroup::neighbours(2))},
                           {Lane::communication, all_reduce_of({1, DType::f32, 1}, RankGroup::across(2))}},
                  .buffer_offsets = {0, 256}};
  CHECK(find_hazard(program) == "all-reduce races with all-reduce");
  program.step.front().lane = Lane::communication;
  CHECK_FALSE(find_hazard(program));
}

TEST_CASE("in any layout, all ranks order their collectives alike, and none has a hazard") {
  constexpr int ranks = 8;
  std::set<std::uint64_t> orders;
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    auto draw = [&, draws = 0](int limit) mutable { return random_below(seed, draws++, limit); };
    ProgramSpec spec = tiny_spec(qwen3_30b(), draw(2) == 0 ? Precision::bf16 : Precision::fp8);
    spec.bucket_type = draw(2) == 0 ? DType::f32 : DType::bf16;
    spec.recompute = draw(2) == 0;
    spec.passes = 1 + draw(3);
    spec.checked = spec.passes == 1 && draw(2) == 0;
    const int shard_group = 1 << draw(4);
    const int expert_group = 1 << draw(4);
    CAPTURE(seed, shard_group, expert_group);
    std::set<std::uint64_t> of_ranks;
    for (int place = 0; place < ranks; ++place) {
      const Program program = build_program(divided(spec, ranks, place, shard_group, expert_group));
      CHECK(find_hazard(program).value_or("none") == "none");
      of_ranks.insert(order_of_collectives(program));
    }
    CHECK(of_ranks.size() == 1);
    orders.merge(of_ranks);
  }
  CHECK(orders.size() > 16);

  Program program = build_program(sharded(tiny_spec(qwen3_30b()), 2));
  const std::uint64_t sound = order_of_collectives(program);
  const auto is_collective = [](const Instruction& instruction) { return instruction.op<CollectiveOp>() != nullptr; };
  std::iter_swap(std::ranges::find_if(program.step, is_collective), std::ranges::find_if(program.step, is_all_to_all));
  CHECK(order_of_collectives(program) != sound);
}

TEST_CASE("a rank's groups are its neighbours, and those with its place among theirs") {
  const std::vector<int> ranks{10, 11, 12, 13, 14, 15};
  CHECK(RankGroup{}.members(ranks, 4) == ranks);
  CHECK(RankGroup::neighbours(3).members(ranks, 4) == std::vector{13, 14, 15});
  CHECK(RankGroup::across(3).members(ranks, 4) == std::vector{11, 14});
  CHECK(RankGroup::across(2).members(ranks, 3) == std::vector{11, 13, 15});
}

TEST_CASE("a checked step of divided experts can be replayed alone, and shows a flipped bit wherever it is") {
  const auto cpu = make_cpu_backend(1);
  for (const int expert_group : {2, 4})
    gpuaccept::testing::check_a_checked_step(*cpu, divided(tiny_spec(qwen3_30b()), 4, 3, 2, expert_group));
}
