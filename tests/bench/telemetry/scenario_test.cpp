// The NVML double's scenarios, through the real sampler, gather, results file and rules.

#include <cmath>
#include <list>
#include <thread>

#include "tests/bench/telemetry/test_host.hpp"
#include "tests/reporting/judging.hpp"

namespace gpuaccept::testing {
namespace {

using namespace std::chrono_literals;

/// Watches four GPUs through one repeat, whose first second has passed before they start.
Results run_on_double(const std::string& scenario, std::chrono::milliseconds patience = 30s) {
  const ScopedVariable variable("NVML_DOUBLE", scenario);
  const TestHost host;
  const auto origin = std::chrono::steady_clock::now() - 2s;
  Results results = example_results({.ranks = 4, .repeats = 1});
  std::vector<std::string> bytes;
  // A busy machine may leave a sampler few turns, so it is run again, for longer, until each has had enough.
  for (auto length = 40ms; bytes.size() < 4; length *= 2) {
    REQUIRE(length < 20s);
    bytes.clear();
    std::list<telemetry::Sampler> samplers;
    for (int gpu = 0; gpu < 4; ++gpu)
      samplers.emplace_back(double_gpu(gpu), origin, telemetry::Sampling{.interval = 2ms});
    std::this_thread::sleep_for(length);
    for (telemetry::Sampler& sampler : samplers) {
      const RankTelemetry record = sampler.stop(patience);
      if (record.samples.size() >= 10 || !record.problem.empty())
        bytes.push_back(to_wire(telemetry::RankEvidence{record}));
    }
  }
  results.training[0].repeat_start_seconds.assign(4, 0);
  results.training[0].repeat_end_seconds.assign(4, 1000);
  telemetry::merge_into(results, bytes);
  return host.through_a_file(results);
}

/// "id=status[ranks]" for each rule on telemetry that does not pass.
std::string troubles_of(const Results& results) {
  const Verdict verdict = judge_run(results);
  std::string text;
  for (const char* id : {"utilization", "temperature", "hardware_errors", "memory_growth"}) {
    const Check check = check_named(verdict, id);
    if (check.status == Status::pass) continue;
    text.append(text.empty() ? "" : " ").append(id).append("=").append(name_of(check.status));
    for (const int rank : check.ranks()) text += "[" + std::to_string(rank) + "]";
  }
  return text;
}

TEST_CASE("each scenario troubles only its own rules, and blames only its own GPU") {
  const std::vector<std::pair<std::string, std::string>> scenarios{
      {"healthy", ""},
      {"hot:2", "temperature=fail[2]"},
      {"throttled:1", "temperature=fail[1]"},
      {"idle:3", "utilization=warn[3]"},
      {"idle:0,idle:3", "utilization=fail[0][3]"},
      {"leaking:2", "memory_growth=fail[2]"},
      {"ecc:1", "hardware_errors=fail[1]"},
      {"xid:3", "hardware_errors=fail[3]"},
      {"replays:0", "hardware_errors=warn[0]"},
      {"one_replay:0", ""},
      {"crc:1", "hardware_errors=fail[1]"},
      {"used:2", "hardware_errors=warn[2]"},
      {"hot_memory:3", "temperature=fail[3]"},
      {"nvlink:2", "hardware_errors=fail[2]"},
      {"nvlink5", ""},
      {"nvlink5,bad_packet:1", "hardware_errors=fail[1]"},
      {"nvlink5,bad_burst:2", "hardware_errors=fail[2]"},
      {"nvlink5,bad_symbol:3", "hardware_errors=fail[3]"},
      {"nvlink5,symbol_rate:0", "hardware_errors=fail[0]"},
      {"nvlink5,bit_error_rate:1", "hardware_errors=fail[1]"},
      {"nvlink5,at_the_limit:1", ""},
      {"worn:3", "hardware_errors=warn[3]"},
      {"thin_margin:2", "temperature=warn[2]"},
      {"lost:2",
       "utilization=not_measured temperature=not_measured hardware_errors=fail[2] memory_growth=not_measured"},
      {"mig", "utilization=not_measured"},
      {"mig,ecc:1", "utilization=not_measured hardware_errors=fail[1]"},
      {"geforce", ""},
      {"old_driver", ""},
      {"old_driver,throttled:2", "temperature=fail[2]"},
      {"renumbered,hot:1", "temperature=fail[1]"},
      {"no_events:1", "hardware_errors=not_measured"},
      {"no_driver",
       "utilization=not_measured temperature=not_measured hardware_errors=not_measured memory_growth=not_measured"},
  };
  for (const auto& [scenario, expected] : scenarios) {
    INFO(scenario);
    CHECK(troubles_of(run_on_double(scenario)) == expected);
  }
}

TEST_CASE("every sensor reaches the file in its own units, on the caller's clock") {
  const RankTelemetry rank = run_on_double("healthy").telemetry.at(2);
  const GpuSample& last = rank.samples.back();
  CHECK((rank.samples.front().start_seconds >= 2 && last.end_seconds < 60));
  CHECK((last.utilization == 0.99F && last.temperature_c == 57 && last.memory_temperature_c == 68));
  CHECK((last.sm_clock_mhz == 1980 && last.memory_clock_mhz == 2619 && last.slowdown_reasons == 0x4));
  CHECK((last.power_w == 600 && last.memory_used_bytes == 256 << 20 && last.pcie_generation == 5 &&
         last.pcie_width == 16));
  CHECK((last.energy_joules > 6 && last.energy_joules < 600 * 60));
  CHECK(rank.before == GpuCounters{3, 0, 1, 0, 0, 0, 7, 18, 36, 36, 36, std::nullopt, 3, 0});
  CHECK((rank.after == rank.before && rank.nvls_capable && rank.xid_events_watched && !rank.without_ecc));
}

TEST_CASE("what a GPU or a driver lacks is missing, not zero") {
  const RankTelemetry geforce = run_on_double("geforce").telemetry.at(0);
  CHECK((geforce.without_ecc && !geforce.after.corrected_ecc && !geforce.after.nvlinks_active));
  CHECK((std::isnan(geforce.samples.back().energy_joules) && std::isnan(geforce.samples.back().memory_temperature_c)));
  const RankTelemetry old = run_on_double("old_driver").telemetry.at(0);
  CHECK((!old.after.remap_failed && old.after.nvlink_replays == 36));
}

TEST_CASE("the listing tells where each GPU's NVLinks end, and counts a sleeping one as up") {
  const auto links_in = [](const char* scenario) {
    const ScopedVariable variable("NVML_DOUBLE", scenario);
    const telemetry::GpuListing listing = telemetry::list_gpus();
    std::string text;
    for (const auto& [end, links] : listing.nvlinks.at("0000:10:00.0")) text += end + "=" + std::to_string(links) + " ";
    return text;
  };
  CHECK(links_in("healthy") == "switch=18 ");
  CHECK(links_in("asleep") == "switch=18 ");
  CHECK(links_in("link_down") == "switch=17 ");
  CHECK(links_in("no_switch") == "0000:11:00.0=6 0000:12:00.0=6 0000:13:00.0=6 ");
}

TEST_CASE("a GPU is asked only about the NVLinks that it has") {
  const ScopedVariable variable("NVML_DOUBLE", "a100");
  const GpuInventory gpu = telemetry::list_gpus().gpus.at(0);
  CHECK((gpu.nvlinks == 12 && gpu.nvlinks_active == 12));
}

TEST_CASE("an Xid is stored with its time, and judged with NVIDIA's class and action") {
  const Results results = run_on_double("xid:3");
  CHECK(results.telemetry.at(3).xids.at(0).time_seconds > 2);
  const Verdict verdict = judge_run(results);
  CHECK(verdict.findings.at(0).id == "xid.79");
  CHECK_THAT(check_named(verdict, "hardware_errors").advice, contains_text("RESTART_BM"));
}

TEST_CASE("a GPU is found by its PCI address when NVML does not know its UUID") {
  const ScopedVariable variable("NVML_DOUBLE", "renumbered");
  const auto record_of = [](const telemetry::GpuAddress& gpu) { return telemetry::Sampler(gpu, {}).stop(30s); };
  CHECK(record_of({"GPU-unknown", "0000:13:00.0"}).samples.at(0).temperature_c == 58);
  CHECK_THAT(record_of({"GPU-unknown", "0000:99:00.0"}).problem, contains_text("does not find the GPU"));
}

TEST_CASE("a hung driver does not hang the caller, and is no pass") {
  const Results results = run_on_double("hung:3", 1s);
  CHECK(results.telemetry.at(3).problem == "NVML stopped answering");
  CHECK(results.telemetry.at(3).samples.size() == 2);
  CHECK(status_of(judge_run(results), "hardware_errors") == "not_measured");
}

}  // namespace
}  // namespace gpuaccept::testing
