// A week of faults, repairs and retests on a simulated delivery.
#include <random>

#include <fmt/format.h>

#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"
#include "tests/reporting/judging.hpp"
#include "tests/support/fleet/fleet.hpp"

namespace gpuaccept::testing {
namespace {

enum class Fault : std::uint8_t { none, slow_gpu, slow_link, heat, ecc, wrong_words, failed_remap, hang, absent };
enum class Weakness : std::uint8_t { none, collectives_only, brief, unfinished, no_sensors };

/// What is really so of a node. All its faults are on its first GPU.
struct TrueNode {
  Fault fault = Fault::none;
  int board = 0;
};

class Week {
 public:
  explicit Week(int hosts) {
    for (int host = 0; host < hosts; ++host) nodes[fmt::format("n{}", host)].board = ++boards_;
  }

  std::map<std::string, TrueNode> nodes;
  acceptance::Evidence evidence;
  acceptance::Criteria criteria;

  void repair(const std::string& name) {
    TrueNode& node = nodes.at(name);
    if (node.fault == Fault::ecc || node.fault == Fault::wrong_words) node.board = ++boards_;
    node.fault = Fault::none;
  }

  /// As the job does, it goes on without the nodes that fail before the training, or hang in it.
  void submit(std::vector<std::string> hosts, Weakness weakness = Weakness::none) {
    std::erase_if(hosts, [&](const std::string& host) { return nodes.at(host).fault == Fault::absent; });
    if (hosts.empty()) return;
    std::vector<Results> attempts;
    Results last = measure(hosts, weakness);
    while (weakness == Weakness::none) {
      Results cut = last;
      cut.complete = false;
      cut.training.clear();
      std::erase_if(cut.probes.rounds, [](const ProbeRound& round) { return !round.test.empty(); });
      for (const SetAside& node : acceptance::nodes_to_set_aside(judge_run(cut), cut)) {
        std::erase(hosts, node.host);
        cut.set_aside.push_back(node);
      }
      if (cut.set_aside.size() == last.set_aside.size()) break;
      last = measure(hosts, weakness);
      last.set_aside = cut.set_aside;
      attempts.push_back(std::move(cut));
    }
    last.earlier_attempts = std::move(attempts);
    evidence.add({fmt::format("{}.h5", evidence.runs.size()), std::move(last)});
  }

  Verdict judge() const { return acceptance::judge(evidence, criteria); }

  void follow(const std::vector<std::string>& commands) {
    for (const std::string& command : commands) {
      std::string list = split(split(command, ' ').at(1), '=').at(1);
      std::erase(list, '\'');
      const std::size_t flag = command.find("--duration=");
      duration_seconds_ = flag == std::string::npos ? 0 : std::stod(split(command.substr(flag), '=').at(1));
      submit(expand_host_list(list));
      duration_seconds_ = 0;
    }
  }

 private:
  Results measure(const std::vector<std::string>& hosts, Weakness weakness) {
    static const Fleet like(platforms().at("gb200_network"));
    const int gpus = like.platform.gpus;
    Fleet fleet = like;
    fleet.platform.hosts = static_cast<int>(hosts.size());
    for (int at = 0; at < std::ssize(hosts); ++at) {
      if (nodes.at(hosts[at]).fault == Fault::slow_gpu) fleet.gpu_shares[{at * gpus, GpuPart::compute}] = 0.6;
      if (nodes.at(hosts[at]).fault == Fault::slow_link) fleet.adapter_shares[at * gpus] = 0.4;
    }
    Results results = fleet.accept(1);
    results.provenance.start_time =
        fmt::format("2027-01-{:02}T00:{:02}:00Z", evidence.runs.size() + 1, ++minutes_ % 60);
    results.plan.toml = "the plan";
    for (int rank = 0; rank < std::ssize(results.ranks); ++rank) describe(results, rank, hosts[rank / gpus], weakness);
    for (PortCounter& counter : results.fabric[0].counters) counter.host = hosts.at(std::stoi(counter.host.substr(4)));
    for (TrainingTest& test : results.training) {
      const double seconds = weakness == Weakness::brief ? 0.1 : duration_seconds_ / 3;
      for (std::size_t row = 0; row < test.repeat_end_seconds.size() && seconds > 0; ++row)
        test.repeat_end_seconds[row] = test.repeat_start_seconds[row] + seconds;
    }
    weaken(results, weakness);
    return results;
  }

  // The board's faults show in its first run alone, as rare ones do; and heat only under a long load.
  void describe(Results& results, int rank, const std::string& host, Weakness weakness) {
    const TrueNode& node = nodes.at(host);
    Rank& own = results.ranks[rank];
    HostInventory& inventory = results.inventory.hosts.at(std::stoi(own.host.substr(4)));
    GpuInventory& gpu = inventory.gpus[own.local_rank];
    own.host = inventory.host = host;
    own.serial = gpu.serial =
        own.local_rank == 0 ? fmt::format("B{}", node.board) : fmt::format("{}-{}", host, own.local_rank);
    own.gpu_uuid = gpu.uuid = "GPU-" + own.serial;
    if (own.local_rank > 0) return;
    const bool first_time = weakness == Weakness::none && boards_seen_.insert(node.board).second;
    if (node.fault == Fault::ecc && first_time) results.telemetry[rank].after.uncorrected_ecc = 3;
    if (node.fault == Fault::wrong_words && first_time) results.probes.memory_tests[rank].wrong_words = 1;
    if (node.fault == Fault::heat && weakness != Weakness::brief)
      results.telemetry[rank].samples.back().temperature_c = 95;
    if (node.fault == Fault::failed_remap) gpu.remap_failed = 1;
    if (node.fault == Fault::hang && weakness != Weakness::collectives_only) {
      results.events.push_back({EventKind::hang, rank, host, 1, "it hung"});
      results.complete = false;
    }
  }

  static void weaken(Results& results, Weakness weakness) {
    if (weakness == Weakness::unfinished) {
      results.complete = false;
      results.events.push_back({.kind = EventKind::stopped_by_signal});
    }
    if (weakness == Weakness::no_sensors) results.telemetry.clear();

    if (weakness != Weakness::collectives_only) return;
    results.provenance.command = "collectives";
    results.training.clear();
    results.probes = {};
    results.inventory = {};
    for (RankTelemetry& telemetry : results.telemetry) telemetry.samples.resize(1);
  }

  int boards_ = 0;
  int minutes_ = 0;
  double duration_seconds_ = 0;  ///< 0 for the plan's own
  std::set<int> boards_seen_;
};

std::string story_of(const Verdict& verdict) {
  std::string story = summary_of(verdict) + "\n" + joined(verdict.retest_commands, "\n");
  for (const Check& check : verdict.checks) {
    if (check.status == Status::fail || (check.required && check.status == Status::not_measured))
      story += fmt::format("\n{} {} {}: {:.150}", check.id, check.test, name_of(check.status), check.detail);
  }
  for (const Replacement& change : verdict.replacements) {
    if (!change.replaced)
      story += fmt::format("\n{} of {} despite {}: {}", change.id, change.file, change.retest_file, change.reason);
  }
  return story;
}

std::string standing_of(const Verdict& verdict, const std::string& name) {
  return std::string(name_of(std::ranges::find(verdict.nodes, name, &Node::name)->status));
}

TEST_CASE("a baseline gains a node with its retest, and never has the rate at which that node failed") {
  Week week(6);
  week.nodes.at("n2").fault = Fault::slow_gpu;
  week.submit(keys_of(week.nodes));
  const auto baseline = [&] { return acceptance::make_site_baseline(week.evidence, week.criteria, week.judge()); };
  CHECK(keys_of(baseline().hosts) == std::vector<std::string>{"n0", "n1", "n3", "n4", "n5"});
  CHECK(!baseline().gpus.contains("B3"));

  week.repair("n2");
  week.follow(week.judge().retest_commands);
  const acceptance::Baseline whole = baseline();
  CHECK(whole.hosts.size() == 6);
  const auto rate_of = [&](const char* board) { return whole.gpus.at(board).rates.at("gemm_bf16_tflops"); };
  CHECK(rate_of("B3") > 0.95 * rate_of("B1"));
}

TEST_CASE("no node is accepted with a fault, and every repaired node can be cleared by the printed lines") {
  const char* weeks = std::getenv("WEEKS");
  for (int seed = 0; seed < (weeks == nullptr ? 30 : std::atoi(weeks)); ++seed) {
    std::mt19937 random(seed);
    Week week(6);
    week.criteria.order = acceptance::parse_order("hosts = 'n[0-5]'", "");
    week.criteria.topology = acceptance::parse_topology("SwitchName=leaf Nodes=n[0-5]", "");
    const std::vector<std::string> all = keys_of(week.nodes);
    std::string events;
    for (int fault = 0; fault < 3; ++fault) week.nodes.at(all[random() % 6]).fault = static_cast<Fault>(random() % 9);
    for (const auto& [name, node] : week.nodes) events += fmt::format("{}:{} ", name, static_cast<int>(node.fault));
    week.submit(all);
    for (int day = 0; day < 4; ++day) {
      const Verdict verdict = week.judge();
      INFO("seed " << seed << ": " << events << '\n' << story_of(verdict));
      for (const auto& [name, node] : week.nodes) {
        if (node.fault != Fault::none) REQUIRE(standing_of(verdict, name) != "accepted");
        if (day == 0 && node.fault == Fault::none) REQUIRE(standing_of(verdict, name) == "accepted");
      }
      if (const std::string& name = all[random() % 6]; random() % 2 == 0) {
        week.repair(name);
        events += "; repair " + name;
      }
      std::vector<std::string> some = all;
      std::erase_if(some, [&](const std::string& /*name*/) { return random() % 2 == 0; });
      const auto weakness = static_cast<Weakness>(random() % 5);
      events += fmt::format("; retest {} with weakness {}", joined(some, ","), static_cast<int>(weakness));
      week.submit(some, weakness);
    }
    for (const std::string& name : all) week.repair(name);
    for (int round = 0; round < 2; ++round) week.follow(week.judge().retest_commands);
    std::ranges::reverse(week.evidence.runs);
    const Verdict verdict = week.judge();
    INFO("seed " << seed << ": " << events << '\n' << story_of(verdict));
    REQUIRE(summary_of(verdict) == "6 of 6 nodes accepted");
    REQUIRE(verdict.outcome <= Outcome::warn);
  }
}

TEST_CASE("a condemned board fails wherever it is put, until it is gone") {
  Week week(4);
  week.nodes.at("n1").fault = Fault::ecc;
  week.submit(keys_of(week.nodes));
  week.submit({"n0", "n1", "n2"});
  CHECK(standing_of(week.judge(), "n1") == "rejected");
  std::swap(week.nodes.at("n1"), week.nodes.at("n2"));
  week.submit({"n0", "n1", "n2"});
  CHECK(summary_of(week.judge()) == "3 of 4 nodes accepted; 1 rejected (n2)");
  week.repair("n2");
  week.follow(week.judge().retest_commands);
  const Verdict verdict = week.judge();
  CHECK(verdict.outcome == Outcome::pass);
  CHECK(verdict.nodes[2].history.back().what == "new GPU B5; cleared hardware_errors");
}

TEST_CASE("a new board that only ran collectives is not accepted, and a late node is counted") {
  Week week(4);
  week.submit({"n0", "n1", "n2"});
  week.evidence.runs[0].results.inventory.expected_gpus = 16;
  CHECK((week.judge().outcome == Outcome::fail && summary_of(week.judge()) == "3 of 3 nodes accepted"));
  week.submit({"n1", "n2", "n3"});
  CHECK(week.judge().outcome == Outcome::incomplete);  // the four have not yet run together
  week.follow(week.judge().retest_commands);
  CHECK(week.judge().outcome == Outcome::pass);
  week.nodes.at("n3").board = 99;
  week.submit({"n1", "n2", "n3"}, Weakness::collectives_only);
  CHECK(summary_of(week.judge()) == "3 of 4 nodes accepted; 1 untested (n3)");
}

TEST_CASE("a waiver gives WARN for its own part alone, and what became of it is told") {
  Week week(4);
  week.submit(keys_of(week.nodes));
  for (const int rank : {4, 8}) week.evidence.runs[0].results.telemetry[rank].after.uncorrected_ecc = 3;
  const auto waive = [&](const std::vector<std::string>& parts) {
    std::string text;
    for (const std::string& part : parts)
      text += "[[waiver]]\ncheck = 'Hardware errors'\nreason = 'ordered'\n" + part + "\n";
    week.criteria.waivers = acceptance::parse_waivers(text, "");
    REQUIRE(acceptance::parse_waivers(acceptance::to_toml(week.criteria.waivers), "") == week.criteria.waivers);
    const Verdict verdict = week.judge();
    const auto states = transformed(verdict.waivers, [](const WaiverUse& each) { return name_of(each.state); });
    return fmt::format("{} {} {} {}", status_of(verdict, "hardware_errors"), standing_of(verdict, "n1"),
                       drain_advice(verdict).exclude, joined(states, ","));
  };
  CHECK(waive({"serial = 'B2'"}) == "fail waived n2 applied");
  CHECK(waive({"serial = 'B2'", "host = 'N2.example'\nexpires = 2027-01-01"}) == "warn waived  applied,applied");
  CHECK(waive({"serial = 'n1-1'", "host = 'n2'\nexpires = '2026-12-31'"}) == "fail rejected n[1-2] unmatched,expired");
}

TEST_CASE("a bad waiver is refused with its line, and a damaged one is read or refused") {
  const std::string good = "[[waiver]]\ncheck = 'fabric'\nhost = 'n1'\nreason = 'known'\n";
  for (const auto& [text, words] : std::map<std::string, std::string>{
           {"", "is empty"},
           {good + "serial = 5", "a host or a serial, and not both"},
           {good + "expires = '2027-02-30'", "a date such as"},
           {good + "reasn = 'x'", "line 5: unknown key 'reasn'"},
           {"check = 'fabric'", "[[waiver]]"},
           {"[[waiver]]\ncheck = 'fabrik'\nhost = 'n1'\nreason = 'x'", "Did you mean 'fabric'"},
           {"[[waiver]]\ncheck = 'fabric'\nhost = 'n1'", "needs a check and a reason"}})
    CHECK_THROWS_WITH(acceptance::parse_waivers(text, "w.toml"), contains_text(words));
  std::mt19937 random(16);
  int refused = 0;
  for (int round = 0; round < 300; ++round) {
    std::string damaged = good;
    damaged[random() % damaged.size()] = static_cast<char>(random() % 128);
    try {
      const acceptance::Waivers read = acceptance::parse_waivers(damaged, "");
      REQUIRE(acceptance::parse_waivers(acceptance::to_toml(read), "") == read);
    } catch (const InputError&) {
      ++refused;
    }
  }
  CHECK(refused > 100);
}

}  // namespace
}  // namespace gpuaccept::testing
