#include "reporting/render/profile.hpp"

#include <cmath>
#include <future>
#include <map>
#include <regex>

#include "bench/runtime/clock_offset.hpp"
#include "bench/training/op_profiler.hpp"
#include "reporting/analysis/op_times.hpp"
#include "reporting/store/results_file.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/example_profile.hpp"
#include "tests/support/example_results.hpp"
#include "tests/support/scratch_folder.hpp"
#include "tests/support/thread_world.hpp"

namespace gpuaccept::testing {
namespace {

models::Program full_step(const models::Model& model, models::Precision precision = models::Precision::bf16,
                          int shards = 1, bool checked = false) {
  const models::Division experts{model.full.experts() > 0 ? shards : 1};
  return models::build_program({.model = model,
                                .shape = model.full,
                                .precision = precision,
                                .shards = {shards},
                                .experts = experts,
                                .checked = checked});
}

TEST_CASE("like layers get equal shares of the products, and no product is without a layer") {
  using models::Precision;
  const auto step = GENERATE(
      +[] { return full_step(models::transformer()); },
      +[] { return full_step(models::transformer(), Precision::fp8); }, +[] { return full_step(models::lstm()); },
      +[] { return full_step(models::llama(), Precision::bf16, 8); },
      +[] { return full_step(models::llama(), Precision::fp8, 8, true); },
      +[] { return full_step(models::qwen3_30b(), Precision::fp8, 16); });
  std::map<std::string, models::Index> flops;
  for (const models::OpLabel& op : models::label_ops(step())) flops[op.layer] += op.traits.flops;
  CHECK(flops[""] == 0);
  CHECK(flops.at("head") > 0);
  CHECK(flops.at("layer0") > 0);
  for (const auto& [layer, count] : flops) {
    if (layer.starts_with("layer")) CHECK(count == flops.at("layer0"));
  }
}

TEST_CASE("a sharded layer has its own attention, gathers, reduction and update") {
  std::map<std::string, int> counts;
  for (const models::OpLabel& op : models::label_ops(full_step(models::llama(), models::Precision::fp8, 8))) {
    if (op.layer == "layer7") ++counts[std::string(op.traits.kind)];
  }
  CHECK(counts["attention"] == 1);
  CHECK(counts["attention, backward"] == 1);
  CHECK(counts["SwiGLU, backward"] == 1);
  CHECK(counts["all-gather"] == 2);
  CHECK(counts["reduce-scatter"] == 1);
  CHECK(counts["optimiser"] == 1);
}

TEST_CASE("a layer of experts has its own all-to-alls, and the passes around them") {
  std::map<std::string, int> counts;
  for (const models::OpLabel& op : models::label_ops(full_step(models::qwen3_30b(), models::Precision::bf16, 16))) {
    if (op.layer == "layer7") ++counts[std::string(op.traits.kind)];
  }
  CHECK(counts["all-to-all"] == 4);
  for (const char* kind : {"route", "permute", "combine", "SwiGLU", "head norm"}) {
    CAPTURE(kind);
    CHECK(counts[kind] == 1);
    CHECK(counts[std::string(kind) + ", backward"] == 1);
  }
}

TEST_CASE("each block of ResNet has its own convolutions") {
  std::map<std::string, int> convolutions;
  for (const models::OpLabel& op : models::label_ops(full_step(models::resnet50())))
    convolutions[op.layer] += op.traits.kind == "convolution" ? 1 : 0;
  CHECK(convolutions.at("stem") == 1);
  CHECK(convolutions.at("stage2.block0") == 4);
  CHECK(convolutions.at("stage2.block5") == 3);
}

TEST_CASE("a rank's clock is placed within the stated error of its true offset") {
  const std::vector<double> ahead_seconds{100, 103.5, -7};
  ThreadJob job(3);
  std::vector<std::future<runtime::ClockOffset>> offsets;
  offsets.reserve(ahead_seconds.size());
  for (int rank = 0; rank < 3; ++rank) {
    offsets.push_back(std::async(std::launch::async, [&, rank] {
      ThreadWorld world(job, rank);
      return runtime::measure_clock_offset(
          world, [&] { return runtime::seconds_since(runtime::Clock::time_point{}) + ahead_seconds[rank]; });
    }));
  }
  for (int rank = 0; rank < 3; ++rank) {
    const runtime::ClockOffset offset = offsets[rank].get();
    CHECK(std::abs(offset.seconds - (ahead_seconds[0] - ahead_seconds[rank])) <= offset.error_seconds + 1e-8);
    CHECK(offset.error_seconds < 0.5);
  }
}

training::OwnProfile one_step(const std::vector<ProfiledOp>& ops, const std::vector<float>& starts,
                              const std::vector<float>& seconds) {
  return {ops,
          {.flops = std::vector<double>(ops.size()),
           .bytes = std::vector<double>(ops.size(), 8),
           .roofline_seconds = seconds,
           .step_start_seconds = {0},
           .step_seconds = {starts.back() + seconds.back()},
           .plain_step_seconds = {1},
           .start_seconds = starts,
           .seconds = seconds,
           .solo_seconds = seconds}};
}

TEST_CASE("a collective is exposed only while nothing computes, on whichever stream it runs") {
  const ProfiledOp product{"matmul"};
  const ProfiledOp reduction{"all-reduce", "", Stream::communication, true};
  // Products run from 0 to 4, 6 to 7 and 12 to 13.
  const OpProfile profile = training::join_profiles({one_step({product,
                                                               reduction,
                                                               reduction,
                                                               product,
                                                               {"optimiser", "", Stream::communication},
                                                               {"all-to-all", "", Stream::compute, true},
                                                               product},
                                                              {0, 1, 3, 6, 9, 10, 12}, {4, 2, 6, 1, 1, 2, 1})});
  const auto exposed = transformed(analysis::usual_step(profile, 0).ops, &analysis::OpTime::exposed_seconds);
  CHECK(exposed == std::vector<double>{4, 0, 4, 1, 1, 2, 1});
}

TEST_CASE("ranks with different ops share one list of them") {
  const OpProfile profile = training::join_profiles({one_step({{"cast"}, {"matmul"}}, {0, 1}, {1, 2}),
                                                     one_step({{"cast"}, {"cast"}, {"matmul"}}, {0, 3, 7}, {3, 4, 5})});
  CHECK(transformed(profile.ops, &ProfiledOp::kind) == std::vector<std::string>{"cast", "matmul", "cast"});
  CHECK(profile.ranks[1].seconds == std::vector<float>{3, 5, 4});
  CHECK(std::isnan(profile.ranks[0].seconds[2]));
  CHECK(analysis::usual_step(profile, 0).ops[2].count == 0);
}

Results profiled_run(int ranks, unsigned seed, const OpSlowdown& slowdown = {}) {
  static const models::Program step = full_step(models::transformer());
  Results results = example_results({.ranks = ranks});
  add_example_profile(results.training[0], step, seed, slowdown);
  return results;
}

TEST_CASE("no op is named among healthy GPUs") {
  for (unsigned seed = 0; seed < 12; ++seed) {
    const Results results = profiled_run(2 << (seed % 6), seed);
    CHECK(analysis::find_slow_ops(results.training[0], results.ranks).empty());
  }
}

TEST_CASE("a slow GPU's op is named, with its layer if the loss lies in one") {
  const std::string text = render::profile_tables(profiled_run(16, 1, [](int rank, const ProfiledOp& op) {
    if (rank == 3 && op.kind == "attention, backward") return 1.3;
    if (rank == 9 && op.kind == "matmul" && op.layer == "layer4") return 2.0;
    if (rank != 12 && op.is_collective) return 5.0;  // they wait for it
    return rank == 12 ? 1.2 : 1.0;
  }));
  CAPTURE(text);
  const auto says = [&](const char* pattern) { return std::regex_search(text, std::regex(pattern)); };
  CHECK(says(R"(Slow on rank 3 \(node0, GPU 3.*\), in \d+% of its work: attention, backward takes)"));
  CHECK(says(R"(Slow on rank 9 \(node1, GPU 1.*\), in \d% of its work: matmul in layer4 takes)"));
  CHECK(says(R"(Slow on rank 12 \(node1, GPU 4.*\), in [7-9]\d% of its work: matmul takes)"));
  CHECK(text.find("Slow on rank 0") == std::string::npos);
}

TEST_CASE("a GPU's ops are compared only with those of its own model") {
  Results results = profiled_run(8, 2, [](int rank, const ProfiledOp& /*op*/) { return rank < 3 ? 2.0 : 1.0; });
  CHECK(analysis::find_slow_ops(results.training[0], results.ranks).size() == 3);
  for (int rank = 0; rank < 3; ++rank) results.ranks[rank].gpu_name = "NVIDIA A100-SXM4-80GB";
  CHECK(analysis::find_slow_ops(results.training[0], results.ranks).empty());
}

TEST_CASE("a profile comes back from the file") {
  Results results = profiled_run(3, 3);
  for (RankProfile& rank : results.training[0].profile.ranks) {
    rank.roofline_source = Roofline::Source::probes;
    rank.clock_offset_seconds = -0.25;
    rank.peak_flops_per_second = rank.peak_fp8_flops_per_second = rank.peak_bytes_per_second = 1e12;
  }
  const ScratchFolder folder;
  store::PendingFile file(folder.path / "run.h5", false);
  store::write_results(file, results, {});
  file.publish();
  CHECK(store::read_results(folder.path / "run.h5").results.training.at(0).profile == results.training[0].profile);
}

}  // namespace
}  // namespace gpuaccept::testing
