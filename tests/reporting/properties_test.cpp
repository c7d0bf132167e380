// What must hold of every verdict, on deliveries with defects of mixed severity on several hosts.
#include <random>

#include "reporting/render/formats.hpp"
#include "reporting/store/results_file.hpp"
#include "tests/reporting/judging.hpp"
#include "tests/support/defects.hpp"
#include "tests/support/scratch_folder.hpp"

namespace gpuaccept::testing {
namespace {

using HostList = std::vector<std::string>;
using Statuses = std::map<std::string, Node::Status>;

Statuses statuses_of(const acceptance::Evidence& evidence) {
  Statuses statuses;
  for (const Node& node : acceptance::judge(evidence, {}).nodes) statuses[node.name] = node.status;
  return statuses;
}

/// Eight hosts, of which three have one or two defects. The seeds take each defect in turn, and the rest by chance.
struct FaultySite : Site {
  explicit FaultySite(std::size_t seed) : Site(8), random(seed), faulty(hosts()) {
    std::ranges::shuffle(faulty, random);
    faulty.resize(3);
    const std::vector<Defect>& all = all_defects();
    // A defect's neighbour in the list is often the same one at another severity.
    defects[faulty[0]] = {all[seed % all.size()]};
    defects[faulty[1]] = {all[(seed + 1) % all.size()]};
    defects[faulty[2]] = {all[random() % all.size()], all[random() % all.size()]};
  }

  std::string story() {
    std::string text;
    for (const std::string& host : faulty)
      text += fmt::format("{}: {}\n", host, joined(transformed(defects[host], &Defect::name), " and "));
    const Verdict verdict = acceptance::judge(evidence, {});
    for (const Check& check : verdict.checks) {
      if (severity(check.status) > severity(Status::pass))
        text += fmt::format("{} {} {}: {:.200}\n", check.id, check.test, name_of(check.status), check.detail);
    }
    return text + summary_of(verdict);
  }

  /// Some of the faulty hosts, with up to two others.
  HostList some_to_retest() {
    HostList some(faulty.begin(), faulty.begin() + 1 + static_cast<std::ptrdiff_t>(random() % faulty.size()));
    HostList others = hosts();
    std::erase_if(others, [&](const std::string& host) { return std::ranges::count(faulty, host) > 0; });
    some.insert(some.end(), others.begin(), others.begin() + static_cast<std::ptrdiff_t>(random() % 3));
    return some;
  }

  std::mt19937 random;
  HostList faulty;
};

std::size_t seeds() {
  const char* wanted = std::getenv("SEEDS");
  return wanted == nullptr ? all_defects().size() : std::stoul(wanted);
}

TEST_CASE("each defect is found by its check, at its severity, and on its own host alone") {
  for (const Defect& defect : all_defects()) {
    Site site(8);
    site.defects["n3"] = {defect};
    site.submit(site.hosts());
    const Verdict verdict = acceptance::judge(site.evidence, {});
    INFO(defect.name << '\n' << render::to_terminal(verdict, false));
    CHECK(std::ranges::any_of(verdict.checks, [&](const Check& check) {
      return check.id == defect.check && check.status == defect.status && check.hosts() == HostList{"n3"};
    }));
    CHECK(drain_advice(verdict).exclude == (defect.status == Status::fail ? "n3" : ""));
  }
}

TEST_CASE("a fault on one host never rejects another, and a retest with the same readings clears nothing") {
  for (std::size_t seed = 0; seed < seeds(); ++seed) {
    FaultySite site(seed);
    site.submit(site.hosts());
    const Statuses first = statuses_of(site.evidence);
    for (int retest = 0; retest < 3; ++retest) {
      if (retest > 0) site.submit(site.some_to_retest());
      INFO("seed " << seed << ", retest " << retest << '\n' << site.story());
      for (const auto& [host, status] : statuses_of(site.evidence)) {
        INFO(host);
        const bool has_failing_defect = std::ranges::count(site.defects[host], Status::fail, &Defect::status) > 0;
        if (has_failing_defect) CHECK(status >= Node::Status::untested);
        if (!has_failing_defect) CHECK(status != Node::Status::rejected);
        if (first.at(host) == Node::Status::rejected) CHECK(status == Node::Status::rejected);
      }
    }
  }
}

TEST_CASE("a stored file gives the live verdict, in any order of the files and under any names of the hosts") {
  for (std::size_t seed = 0; seed < seeds(); seed += 3) {
    FaultySite site(seed);
    site.submit(site.hosts());
    site.defects.erase(site.faulty[0]);
    site.submit(site.some_to_retest());
    site.submit(site.some_to_retest());
    INFO("seed " << seed << '\n' << site.story());
    const Verdict live = acceptance::judge(site.evidence, {});

    acceptance::Evidence stored;
    const ScratchFolder folder;
    for (const acceptance::Run& run : site.evidence.runs) {
      store::PendingFile file(folder.path / run.file, false);
      store::write_results(file, run.results, {});
      stored.add({run.file, store::read_results(file.path()).results});
    }
    std::ranges::shuffle(stored.runs, site.random);
    Verdict from_files = acceptance::judge(stored, {});
    from_files.inputs = live.inputs;  // they are listed as they were given
    CHECK(render::to_json(from_files) == render::to_json(live));

    const auto other_name = [](const std::string& host) {
      return fmt::format("{:c}-rack.example", 'z' + '0' - host[1]);
    };
    for (acceptance::Run& run : stored.runs) Site::rename_hosts(run.results, other_name);
    const Statuses renamed = statuses_of(stored);
    for (const Node& node : live.nodes) CHECK(renamed.at(other_name(node.name)) == node.status);
  }
}

/// Ways to lose what was measured on the host that begins at a rank.
std::map<std::string, std::function<void(Results&, int)>> losses() {
  const auto on_each_gpu = [](const std::function<void(RankTelemetry&)>& lose) {
    return [=](Results& results, int first) {
      std::ranges::for_each(std::span(results.telemetry).subspan(first, 8), lose);
    };
  };
  const auto sensor = [&](float GpuSample::*reading) {
    return on_each_gpu([=](RankTelemetry& gpu) {
      for (GpuSample& sample : gpu.samples) sample.*reading = not_read;
    });
  };
  const auto counter = [&](GpuCounters::Count GpuCounters::*count) {
    return on_each_gpu([=](RankTelemetry& gpu) { gpu.after.*count = std::nullopt; });
  };
  const auto on_host = [](int first) { return [=](const auto& test) { return test.rank / 8 == first / 8; }; };
  return {
      {"telemetry", [](Results& results, int /*first*/) { results.telemetry.clear(); }},
      {"samples", on_each_gpu([](RankTelemetry& gpu) { gpu.samples.clear(); })},
      {"temperature", sensor(&GpuSample::temperature_c)},
      {"utilization", sensor(&GpuSample::utilization)},
      {"memory in use", sensor(&GpuSample::memory_used_bytes)},
      {"corrected errors", counter(&GpuCounters::corrected_ecc)},
      {"uncorrected errors", counter(&GpuCounters::uncorrected_ecc)},
      {"PCIe replays", counter(&GpuCounters::pcie_replays)},
      {"CRC errors", counter(&GpuCounters::nvlink_crc_errors)},
      {"probes", [](Results& results, int /*first*/) { results.probes.rounds.clear(); }},
      {"rechecks",
       [](Results& results, int /*first*/) {
         std::erase_if(results.probes.rounds, [](const ProbeRound& round) { return round.recheck > 0; });
       }},
      {"digests", [](Results& results, int /*first*/) { results.probes.digests.clear(); }},
      {"memory pattern",
       [=](Results& results, int first) { std::erase_if(results.probes.memory_tests, on_host(first)); }},
      {"storage", [=](Results& results, int first) { std::erase_if(results.probes.storage_tests, on_host(first)); }},
      {"fabric", [](Results& results, int /*first*/) { results.fabric.clear(); }},
      {"sweeps", [](Results& results, int /*first*/) { results.fabric[0].sweeps.clear(); }},
      {"pairs",
       [](Results& results, int first) {
         std::erase_if(results.fabric[0].pairs, [=](const PairTest& pair) {
           return pair.ranks[0] / 8 == first / 8 || pair.ranks[1] / 8 == first / 8;
         });
       }},
      {"port counters",
       [](Results& results, int first) {
         std::erase_if(results.fabric[0].counters,
                       [&](const PortCounter& each) { return each.host == results.ranks[first].host; });
       }},
      {"inventory",
       [](Results& results, int first) { results.inventory.hosts.erase(results.inventory.hosts.begin() + first / 8); }},
      {"the first test", [](Results& results, int /*first*/) { results.training.erase(results.training.begin()); }}};
}

TEST_CASE("taking a measurement away never gets a node accepted") {
  const auto all_losses = losses();
  for (const Defect& defect : all_defects()) {
    if (defect.status != Status::fail) continue;
    Site site(4);
    site.defects["n1"] = {defect};
    const Results whole = site.measure(site.hosts());
    const Results retest = site.measure({"n0", "n1", "n2"});
    for (const auto& [name, lose] : all_losses) {
      INFO(defect.name << ", without " << name);
      acceptance::Evidence evidence{.runs = {{"0.h5", whole}}};
      lose(evidence.runs[0].results, Site::gpus);
      CHECK(statuses_of(evidence).at("n1") >= Node::Status::untested);
      evidence = {.runs = {{"0.h5", whole}, {"1.h5", retest}}};
      lose(evidence.runs[1].results, Site::gpus);
      CHECK(statuses_of(evidence).at("n1") >= Node::Status::untested);
    }
  }
}

}  // namespace
}  // namespace gpuaccept::testing
