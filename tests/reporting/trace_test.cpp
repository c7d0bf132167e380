#include "reporting/render/trace/trace.hpp"

#include <map>

#include <nlohmann/json.hpp>

#include "tests/support/catch.hpp"
#include "tests/support/example_profile.hpp"
#include "tests/support/example_results.hpp"
#include "tests/support/example_telemetry.hpp"

namespace gpuaccept::testing {
namespace {

using Json = nlohmann::json;

Results traced_run(int ranks, const OpSlowdown& slowdown = {}) {
  const models::Model model = models::transformer();
  Results results = with_healthy_telemetry(example_results({.ranks = ranks}));
  add_example_profile(results.training[0], models::build_program({.model = model, .shape = model.full}), 1, slowdown);
  return results;
}

/// By the name of their process, without its board. It also checks that no track's slices overlap.
std::map<std::string, std::vector<Json>> events_in(const render::Trace& trace) {
  std::map<int, std::string> names;
  std::vector<std::array<std::int64_t, 3>> slices;  // the track, the start and the length
  std::map<std::string, std::vector<Json>> events;
  const Json whole = Json::parse(trace.json);
  for (const Json& event : whole.at("traceEvents")) {
    const int process = event.at("pid");
    if (event.at("name") == "process_name") {
      const std::string name = event.at("args").at("name");
      names[process] = name.substr(0, name.find(',', name.find(',') + 1));
    }
    if (event.at("ph") == "X")
      slices.push_back({event.at("tid").get<int>(), event.at("ts").get<std::int64_t>(), event.at("dur").get<int>()});
    if (event.at("ph") != "M") events[names.at(process)].push_back(event);
  }
  std::ranges::sort(slices);
  const auto overlap = [](const auto& one, const auto& next) { return one[0] == next[0] && one[1] + one[2] > next[1]; };
  const bool any_overlap = std::ranges::adjacent_find(slices, overlap) != slices.end();
  CHECK(!any_overlap);
  return events;
}

std::vector<Json> named(const std::vector<Json>& events, const std::string& name) {
  std::vector<Json> found;
  for (const Json& event : events) {
    if (event.at("name") == name) found.push_back(event);
  }
  return found;
}

TEST_CASE("a rank's sensors and faults are moved to the job's clock") {
  Results results = traced_run(2);
  RankProfile& late = results.training[0].profile.ranks[1];
  late.clock_offset_seconds = 0.5;
  late.step_start_seconds = {20.5, 23, 26, 29, 32};
  results.telemetry[1].xids = {{10, 63}, {40, 79}};
  results.telemetry[1].samples = {{.start_seconds = 30, .temperature_c = 88}};
  results.events = {{EventKind::hang, 1, "node0", 50, "a \"quoted\"\n\xff message"}};
  const std::vector<Json> events = events_in(render::TraceWriter({&results}).write({})).at("rank 1: node0, GPU 1");
  CHECK(named(events, "Xid 63").at(0).at("ts") == 10'250'000);  // half of the drift so far
  CHECK(named(events, "Xid 79").at(0).at("ts") == 40'500'000);
  CHECK(named(events, "GPU").at(0).at("ts") == 30'500'000);
  CHECK(named(events, "GPU").at(0).at("args") == Json{{"temperature_c", 88}});
  CHECK(named(events, "hang").at(0).at("args").at("detail") == "a \"quoted\"\n\uFFFD message");
  CHECK(named(events, "resnet50-2").size() == 60);
}

TEST_CASE("a GPU keeps its tracks from one attempt to the next") {
  const Results first = example_results({.ranks = 16, .repeats = 1, .steps = 1});
  Results second = example_results({.ranks = 8, .repeats = 1, .steps = 1});
  second.provenance.start_time = "2025-01-01T00:01:00Z";
  for (Rank& rank : second.ranks) rank.host = "node1";
  const auto events = events_in(render::TraceWriter({&first, &second}).write({}));
  CHECK(events.at("set aside: node0, GPU 2").size() == 1);
  CHECK(named(events.at("rank 2: node1, GPU 2"), "resnet50-16").at(0).at("ts") == 10'000'000);
  CHECK(named(events.at("rank 2: node1, GPU 2"), "resnet50-8").at(0).at("ts") == 70'000'000);
}

TEST_CASE("a trace that must shrink keeps every rank, the slow GPU's ops, a spike, and each GPU's first fault") {
  Results results =
      traced_run(24, [](int rank, const ProfiledOp& op) { return rank == 23 && op.kind == "matmul" ? 2 : 1; });
  results.telemetry[5].samples[333].temperature_c = 93;
  results.telemetry[0].xids.assign(5000, {1, 13});
  results.telemetry[7].xids = {{2, 79}};
  constexpr std::size_t most_bytes = 600'000;
  const render::Trace trace = render::TraceWriter({&results}).write({.most_bytes = most_bytes});
  CHECK(trace.json.size() <= most_bytes);
  CHECK(trace.notes.size() == 4);
  const auto events = events_in(trace);
  CHECK(named(events.at("rank 23: node2, GPU 7"), "attention").size() == 12);
  CHECK(named(events.at("rank 22: node2, GPU 6"), "attention").empty());
  CHECK(!named(events.at("rank 22: node2, GPU 6"), "ncclKernel all-reduce").empty());
  CHECK(named(events.at("rank 7: node0, GPU 7"), "Xid 79").size() == 1);
  CHECK(std::ranges::any_of(named(events.at("rank 5: node0, GPU 5"), "GPU"),
                            [](const Json& event) { return event.at("args").at("temperature_c") == 93; }));
}

TEST_CASE("the trace of 512 GPUs stays under 100 MB") {
  const models::Model model = GENERATE(models::llama(), models::lstm());
  const bool is_llama = model.has_fp8;
  Results results = with_healthy_telemetry(example_results({.ranks = 512, .steps = 100}));
  add_example_profile(results.training[0],
                      models::build_program({.model = model,
                                             .shape = model.full,
                                             .precision = is_llama ? models::Precision::fp8 : models::Precision::bf16,
                                             .shards = {is_llama ? 512 : 1},
                                             .checked = true}),
                      1);
  const render::Trace trace = render::TraceWriter({&results}).write({});
  CAPTURE(model.name, results.training[0].profile.ops.size(), trace.notes);
  CHECK(trace.json.size() < 100'000'000);
  // Its last GPU has ops on both streams.
  CHECK(trace.json.rfind(R"("pid":5130,"tid":5131,"ts")") > trace.json.find(R"("cat":"kernel")"));
  CHECK(trace.json.rfind(R"("pid":5130,"tid":5132,"ts")") > trace.json.find(R"("cat":"kernel")"));
}

}  // namespace
}  // namespace gpuaccept::testing
