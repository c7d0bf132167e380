// What `launch` decides, with a launcher whose job steps end as each case says.
#include "bench/launch/supervisor.hpp"

#include <csignal>
#include <deque>

#include "bench/launch/crash.hpp"
#include "bench/launch/hang_search.hpp"
#include "reporting/loading/evidence_files.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/judge.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scratch_folder.hpp"
#include "tests/support/simulated_site.hpp"

namespace gpuaccept::launching {
namespace {

using Names = std::vector<std::string>;
constexpr int gpus = testing::Site::gpus;

Names names_in(const Hosts& hosts) { return transformed(hosts, &Host::name); }

/// It is given a healthy attempt that has been cut short in its last test.
using Ending = std::function<StepEnd(Results&)>;

int first_rank_on(const Results& results, const std::string& host) {
  return static_cast<int>(std::ranges::find(results.ranks, host, &Rank::host) - results.ranks.begin());
}

/// The second rank of each of these hosts dies, or else that of `local_rank`.
Ending crash_on(const Names& hosts, int signal = SIGKILL, int local_rank = 1) {
  return [=](Results& results) {
    results.progress.emplace();
    return StepEnd{128 + signal, transformed(hosts, [&](const std::string& host) {
                     return Death{host, first_rank_on(results, host) + local_rank, signal};
                   })};
  };
}

Ending with_event(const Event& event, int exit_code = 3) {
  return [=](Results& results) {
    results.events.push_back(event);
    if (!event.host.empty()) results.events.back().rank = first_rank_on(results, event.host);
    return StepEnd{exit_code};
  };
}

const Ending hang_of_all = with_event({.kind = EventKind::communication_error, .message = "none made progress"});

/// Each of these hosts has an event of that kind, worded as the ranks word it.
Ending events_on(const Names& hosts, EventKind kind, const std::string& message) {
  return [=](Results& results) {
    for (const std::string& host : hosts) {
      const int rank = first_rank_on(results, host) + 1;
      results.events.push_back({kind, rank, host, 0, fmt::format("rank {} on {}: {}", rank, host, message)});
    }
    return StepEnd{3};
  };
}

/// The attempt soaked for an hour of a day before it ended so.
Ending after_an_hour(const Ending& ending) {
  return [=](Results& results) {
    TrainingTest& soak = results.training.back();
    soak.name = results.plan.tests.back().name += "-soak";
    results.plan.tests.back().seconds = 3600.0 * static_cast<double>(24 - results.earlier_attempts.size());
    for (std::size_t rank = 0; rank < soak.ranks.size(); ++rank)
      soak.repeat_end_seconds[rank] = soak.repeat_start_seconds[rank] + 3600;
    return ending(results);
  };
}

class FakeLauncher final : public Launcher {
 public:
  /// Only whole results can get a node accepted, and they take far longer to store.
  enum class Detail : std::uint8_t { training, whole };

  explicit FakeLauncher(int hosts, Detail detail = Detail::training) : site_(hosts), detail_(detail) {}

  Hosts hosts() const override {
    return transformed(site_.hosts(), [&](const std::string& name) { return Host{name, alias + name, gpus}; });
  }
  Hosts able_to_start(const Hosts& hosts) override {
    Hosts able = hosts;
    for (Host& host : able) host.name = host.address;
    std::erase_if(able, [&](const Host& host) { return down.contains(host.name); });
    return able;
  }

  bool needs_network_to_reach(const Host& host) const override { return host.name != own_host; }

  StepEnd run(const Step& step) override {
    const std::string path = step.words.value("output").value();
    const bool is_whole = detail_ == Detail::whole && step.words.command() == "accept";
    Results results = is_whole ? site_.measure(names_in(step.hosts)) : training_on(step.hosts);
    StepEnd end;
    if (step.words.command() == "run") {
      results.provenance.command = "run";
      if (const auto ending = trial(names_in(step.hosts), step.words.has("alone"))) end = cut_short(results, *ending);
    } else {
      steps.push_back(slurm_host_list(names_in(step.hosts)));
      CHECK(step.words.has("plan") != step.words.has("resume"));  // its file may have been edited since
      if (step.words.has("resume")) resume(results, store::read_results(path).results);
      for (const std::string& node : expand_host_list(step.words.value("absent").value_or(""))) {
        if (std::ranges::count(results.set_aside, node, &SetAside::host) == 0)
          results.set_aside.push_back({node, "absent"});
      }
      if (!endings.empty()) end = cut_short(results, endings.front());
      if (!endings.empty()) endings.pop_front();
    }
    if (results.ranks.empty()) return end;
    store::PendingFile file(path, true);
    store::write_results(file, results, {});
    file.publish();
    return end;
  }

  /// Runs an acceptance, and judges what it leaves.
  Verdict accept(std::optional<int> most_restarts = {}) {
    const auto judge = [](const std::string& file) { return acceptance::judge(load_evidence({file}).evidence, {}); };
    const std::string output = folder_.path / "r.h5";
    const Job job{Names{"accept", "--output", output, "--plan=p"},
                  {},
                  most_restarts,
                  folder_.path,
                  judge,
                  [&] { return stopped; }};
    const JobEnd end = supervise(*this, job);
    return end.files.empty() ? Verdict{} : judge(end.files.at(0));
  }

  std::deque<Ending> endings;  ///< of the acceptance's steps. Any further one runs to its end
  std::function<std::optional<Ending>(const Names&, bool alone)> trial = [](const Names&, bool) {
    return std::nullopt;
  };
  std::set<std::string> down;
  std::string alias;     ///< before each host's name, until it has been asked for its own
  std::string own_host;  ///< on which `launch` runs
  bool stopped = false;
  Names steps;  ///< the hosts of each step of the acceptance

 private:
  Results training_on(const Hosts& hosts) const {
    Results results = testing::example_results({.ranks = gpus * static_cast<int>(hosts.size()), .gpu_name = ""});
    for (std::size_t rank = 0; rank < results.ranks.size(); ++rank)
      results.ranks[rank].host = hosts[rank / gpus].address;
    results.provenance.command = "accept";
    results.provenance.start_time = fmt::format("2027-02-{:02}T00:00:00Z", steps.size() + 1);
    results.training.push_back(results.training.front());
    results.training.back().name += ".2";
    for (const TrainingTest& test : results.training) results.plan.tests.push_back({test.name});
    return results;
  }

  static StepEnd cut_short(Results& results, const Ending& ending) {
    results.complete = false;
    results.training.back().steps_planned.back() += 100;
    return ending(results);
  }

  static void resume(Results& results, Results last) {
    REQUIRE_FALSE(last.progress);  // the ranks would take the job to be running still
    results.set_aside = last.set_aside;
    results.earlier_attempts = std::exchange(last.earlier_attempts, {});
    results.earlier_attempts.push_back(std::move(last));
  }

  testing::Site site_;
  Detail detail_;
  testing::ScratchFolder folder_;
};

std::string nodes_that_are(Node::Status status, const Verdict& verdict) {
  Names names;
  for (const Node& node : verdict.nodes) {
    if (node.status == status) names.push_back(node.name);
  }
  return slurm_host_list(names);
}

std::string rejected_by(const Verdict& verdict) { return nodes_that_are(Node::Status::rejected, verdict); }

TEST_CASE("a node that cannot start, one that crashes and one that hangs are left out in turn") {
  FakeLauncher launcher(5, FakeLauncher::Detail::whole);
  launcher.down = {"n1"};
  launcher.endings = {crash_on({"n2"}), with_event({.kind = EventKind::hang, .host = "n3"})};
  const Verdict verdict = launcher.accept();
  CHECK(launcher.steps == Names{"n[0,2-4]", "n[0,3-4]", "n[0,4]"});
  CHECK(summary_of(verdict) == "2 of 5 nodes accepted; 3 rejected (n[1-3])");
  const auto is_the_gpu = [](const Culprit& culprit) { return culprit.name.starts_with("n2, GPU 1"); };
  CHECK(std::ranges::any_of(verdict.culprits, is_the_gpu));
}

TEST_CASE("a crash that outlives its node is cleared, and the job stops") {
  FakeLauncher launcher(4);
  launcher.endings = {crash_on({"n2"}, SIGSEGV), crash_on({"n1"}, SIGSEGV), crash_on({"n3"}, SIGSEGV)};
  const Verdict verdict = launcher.accept();
  CHECK(launcher.steps == Names{"n[0-3]", "n[0-1,3]"});
  CHECK(verdict.outcome == Outcome::fail);
  CHECK(nodes_that_are(Node::Status::untested, verdict) == "n[0-3]");
  CHECK(drain_advice(verdict).exclude.empty());
}

TEST_CASE("a crash of most ranks at once rejects nobody, though the launcher's stop named a silent one") {
  FakeLauncher launcher(3);
  launcher.endings = {[](Results& results) {
    with_event({.kind = EventKind::hang, .host = "n1"})(results);
    return crash_on({"n1", "n0", "n2"}, SIGSEGV)(results);
  }};
  const Verdict verdict = launcher.accept();
  CHECK(launcher.steps.size() == 1);
  CHECK(verdict.outcome == Outcome::fail);
  CHECK(nodes_that_are(Node::Status::untested, verdict) == "n[0-2]");
}

TEST_CASE("ranks that die of another signal after the first are its victims") {
  FakeLauncher launcher(4);
  launcher.endings = {[](Results& results) {
    StepEnd end = crash_on({"n2"})(results);
    append(end.deaths, crash_on({"n0", "n1", "n3"}, SIGABRT)(results).deaths);
    return end;
  }};
  CHECK(rejected_by(launcher.accept()) == "n2");
}

TEST_CASE("restarts go on for as long as the soak does, and no count bounds them") {
  FakeLauncher launcher(9);
  for (int host = 8; host > 2; --host) launcher.endings.push_back(after_an_hour(crash_on({fmt::format("n{}", host)})));
  SECTION("by default") {
    CHECK(rejected_by(launcher.accept()) == "n[3-8]");
    CHECK(launcher.steps.back() == "n[0-2]");
  }
  SECTION("unless the user gives one") {
    CHECK(rejected_by(launcher.accept(1)) == "n[7-8]");
    CHECK(launcher.steps.size() == 2);
  }
}

TEST_CASE("rank 0, killed each hour as by a memory limit, costs no node") {
  FakeLauncher launcher(4);
  for (const char* host : {"n0", "n1", "n2"}) launcher.endings.push_back(after_an_hour(crash_on({host}, SIGKILL, 0)));
  CHECK(rejected_by(launcher.accept()).empty());
  CHECK(launcher.steps.size() == 2);
}

TEST_CASE("rank 0, stalled on one node after another as by a slow disk, costs no node") {
  FakeLauncher launcher(4);
  launcher.endings = {with_event({.kind = EventKind::hang, .host = "n0"})};
  SECTION("but once is that node's fault") { CHECK(rejected_by(launcher.accept()) == "n0"); }
  SECTION("twice") {
    launcher.endings.push_back(with_event({.kind = EventKind::hang, .host = "n1"}));
    CHECK(rejected_by(launcher.accept()).empty());
  }
  SECTION("the second time before it wrote anything") {
    launcher.endings.emplace_back([](Results& results) {
      results = {};
      return StepEnd{3};
    });
    CHECK(rejected_by(launcher.accept()).empty());
  }
}

TEST_CASE("a later step that fails to start is tried once more") {
  const Ending failed_start = [](Results& results) {
    results = {};
    return StepEnd{3};
  };
  FakeLauncher launcher(3);
  launcher.endings = {crash_on({"n2"}), failed_start, failed_start, failed_start};
  CHECK(rejected_by(launcher.accept()) == "n2");
  CHECK(launcher.steps == Names{"n[0-2]", "n[0-1]", "n[0-1]"});
}

TEST_CASE("a host that goes down is found, though the ranks only saw themselves stopped") {
  FakeLauncher launcher(4);
  const auto stop_by = [&](const std::string& signal, const std::set<std::string>& down) -> Ending {
    return [=, &launcher](Results& results) {
      launcher.down = down;
      return with_event({.kind = EventKind::stopped_by_signal, .message = "stopped by " + signal}, 1)(results);
    };
  };
  SECTION("and two in a row are both rejected") {
    launcher.endings = {stop_by("SIGTERM", {"n2"}), stop_by("SIGTERM", {"n2", "n3"})};
    CHECK(rejected_by(launcher.accept()) == "n[2-3]");
  }
  SECTION("but a stop that was asked for ends the job") {
    launcher.endings = {GENERATE_REF(stop_by("SIGUSR1", {"n2"}), stop_by("SIGTERM", {}))};
    CHECK(launcher.accept().outcome == Outcome::incomplete);
    CHECK(launcher.steps.size() == 1);
  }
  SECTION("and if none answers, none is blamed") {
    launcher.endings = {stop_by("SIGTERM", {"n0", "n1", "n2", "n3"})};
    CHECK(rejected_by(launcher.accept()).empty());
  }
}

TEST_CASE("a node with a fault is left out too when the job is stopped for the loss of another") {
  FakeLauncher launcher(4, FakeLauncher::Detail::whole);
  launcher.endings = {[&](Results& results) {
    launcher.down = {"n2"};
    results.findings = {{"xid.48", "hardware_errors", true, 1, {"n1"}, {first_rank_on(results, "n1")}}};
    return with_event({.kind = EventKind::stopped_by_signal, .message = "stopped by SIGTERM"}, 1)(results);
  }};
  CHECK(summary_of(launcher.accept()) == "2 of 4 nodes accepted; 2 rejected (n[1-2])");
  CHECK(launcher.steps.back() == "n[0,3]");
}

TEST_CASE("ranks that are killed as the job is cancelled blame nobody") {
  FakeLauncher launcher(3);
  launcher.endings = {[&](Results& results) {
    launcher.stopped = true;
    return crash_on({"n1"})(results);
  }};
  CHECK(rejected_by(launcher.accept()).empty());
  CHECK(launcher.steps.size() == 1);
}

TEST_CASE("a node that crashes before any results are written is absent") {
  FakeLauncher launcher(4);
  launcher.endings = {[](Results& results) {
    const StepEnd end = crash_on({"n2"})(results);
    results = {};
    return end;
  }};
  SECTION("if the others then run") { CHECK(rejected_by(launcher.accept()) == "n2"); }
  SECTION("and is cleared if they crash too") {
    launcher.endings.push_back([](Results& results) {
      results.training.clear();
      return crash_on({"n1"})(results);
    });
    CHECK(rejected_by(launcher.accept()).empty());
  }
}

TEST_CASE("after a hang with no culprit, each GPU trains alone, and then halves of the job") {
  FakeLauncher launcher(5);
  launcher.endings = {hang_of_all};
  SECTION("a GPU that hangs alone") {
    launcher.trial = [](const Names&, bool) { return with_event({.kind = EventKind::hang, .host = "n3"}); };
  }
  SECTION("a host that hangs only with others") {
    launcher.trial = [](const Names& hosts, bool alone) {
      const bool hangs = !alone && hosts.size() > 1 && std::ranges::count(hosts, "n3") > 0;
      return hangs ? std::optional(hang_of_all) : std::nullopt;
    };
  }
  SECTION("a rank that dies alone") {
    launcher.trial = [](const Names&, bool) { return crash_on({"n3"}, SIGBUS); };
  }
  CHECK(rejected_by(launcher.accept()) == "n3");
  CHECK(launcher.steps.back() == "n[0-2,4]");
}

TEST_CASE("a crash in a trial that a bug could cause blames nobody") {
  FakeLauncher launcher(5);
  launcher.endings = {hang_of_all};
  Ending crash = GENERATE(crash_on({"n3"}, SIGSEGV), crash_on({"n0"}, SIGKILL, 0), crash_on({"n1", "n3"}));
  launcher.trial = [&](const Names&, bool) { return crash; };
  CHECK(rejected_by(launcher.accept()).empty());
}

TEST_CASE("a fault that shows only in a trial rejects its node") {
  FakeLauncher launcher(4, FakeLauncher::Detail::whole);
  launcher.endings = {hang_of_all};
  const bool is_xid = GENERATE(true, false);
  launcher.trial = [&](const Names& hosts, bool alone) -> std::optional<Ending> {
    if (alone || hosts.back() != "n3") return std::nullopt;
    return [&](Results& results) {
      const int rank = first_rank_on(results, "n3") + 2;
      if (is_xid) results.findings = {{"xid.48", "hardware_errors", true, 1, {"n3"}, {rank}}};
      if (!is_xid) results.probes.memory_tests = {{rank, 1024, 1}};
      return StepEnd{};
    };
  };
  const Verdict verdict = launcher.accept();
  CHECK(summary_of(verdict) == "3 of 4 nodes accepted; 1 rejected (n3)");
  CHECK(launcher.steps.back() == "n[0-2]");
  CHECK(verdict.culprits.at(0).name.starts_with("n3, GPU 2"));
  CHECK(std::ranges::count(verdict.findings, "xid.48", &Finding::id) == (is_xid ? 1 : 0));
}

TEST_CASE("of two hosts, the one that launches blames the other only if it can show that its own link works") {
  FakeLauncher launcher(2);
  launcher.own_host = "n0";
  const Ending ending = GENERATE(events_on({"n1"}, EventKind::hang, "stopped answering"),
                                 with_event({.kind = EventKind::stopped_by_signal, .message = "SIGTERM"}, 1));
  launcher.endings = {[&](Results& results) {
    launcher.down = {"n1"};
    return ending(results);
  }};
  SECTION("nothing answers") { CHECK(nodes_that_are(Node::Status::untested, launcher.accept()) == "n[0-1]"); }
  SECTION("a third host launches") {
    launcher.own_host.clear();
    CHECK(rejected_by(launcher.accept()) == "n1");
  }
  SECTION("the hung host still answers") {
    launcher.endings = {events_on({"n1"}, EventKind::hang, "made no progress")};
    CHECK(rejected_by(launcher.accept()) == "n1");
  }
}

TEST_CASE("a hang that nothing explains is tried again only after progress, and never ends in a plain pass") {
  SECTION("twice at one test") {
    FakeLauncher launcher(3);
    launcher.endings = {hang_of_all, hang_of_all, hang_of_all};
    const Verdict verdict = launcher.accept();
    CHECK(launcher.steps.size() == 2);
    CHECK(verdict.outcome == Outcome::fail);
    CHECK(rejected_by(verdict).empty());
  }
  SECTION("once") {
    FakeLauncher launcher(3, FakeLauncher::Detail::whole);
    launcher.endings = {hang_of_all};
    const Verdict verdict = launcher.accept();
    CHECK(verdict.outcome == Outcome::warn);
    CHECK(summary_of(verdict) == "3 of 3 nodes accepted");
  }
}

TEST_CASE("a soak that can get no further is not begun again for ever") {
  FakeLauncher launcher(3);
  // The shortest soak is ten minutes, and one of so many steps has no length that credit could shorten.
  const double planned_seconds = GENERATE(600, 0);
  launcher.endings.assign(5, after_an_hour([=](Results& results) {
                            results.plan.tests.back().seconds = planned_seconds;
                            return hang_of_all(results);
                          }));
  CHECK(launcher.accept().outcome == Outcome::fail);
  CHECK(launcher.steps.size() == 2);
}

TEST_CASE("a bug that strikes any rank costs no node, however long it takes") {
  FakeLauncher launcher(5);
  for (const char* host : {"n3", "n1", "n4"}) launcher.endings.push_back(after_an_hour(crash_on({host}, SIGSEGV)));
  CHECK(nodes_that_are(Node::Status::untested, launcher.accept()) == "n[0-4]");
}

TEST_CASE("an error that ranks catch is a crash like any other") {
  FakeLauncher launcher(5);
  const auto error_on = [](const Names& hosts, const std::string& message = "std::bad_alloc") {
    return events_on(hosts, EventKind::rank_error, message);
  };
  std::string rejected;
  SECTION("on most nodes") { launcher.endings = {error_on({"n0", "n1", "n2", "n4"})}; }
  SECTION("on one node after another") { launcher.endings = {error_on({"n0"}), error_on({"n1"}), error_on({"n2"})}; }
  SECTION("but two different errors are two faults") {
    launcher.endings = {error_on({"n1"}), error_on({"n2"}, "launch failure")};
    rejected = "n[1-2]";
  }
  const Verdict verdict = launcher.accept();
  CHECK(verdict.outcome == Outcome::fail);
  CHECK(rejected_by(verdict) == rejected);
}

TEST_CASE("two nodes with one error are both left out if their GPUs show a fault") {
  FakeLauncher launcher(4, FakeLauncher::Detail::whole);
  for (const std::string host : {"n1", "n2"}) {
    launcher.endings.emplace_back([=](Results& results) {
      results.probes.memory_tests[first_rank_on(results, host)].wrong_words = 1;
      return events_on({host}, EventKind::rank_error, "launch failure")(results);
    });
  }
  CHECK(summary_of(launcher.accept()) == "2 of 4 nodes accepted; 2 rejected (n[1-2])");
}

TEST_CASE("to lose most of the hosts at once rejects none of them") {
  FakeLauncher launcher(5);
  SECTION("the launcher's own host is cut off") {
    launcher.endings = {[&](Results& results) {
      launcher.down = {"n1", "n2", "n3", "n4"};
      return hang_of_all(results);
    }};
  }
  SECTION("rank 0's switch is cut off") {
    launcher.endings = {events_on({"n2", "n3", "n4"}, EventKind::hang, "stopped answering")};
  }
  SECTION("a trial of the hang fails on them") {
    launcher.endings = {hang_of_all, hang_of_all};
    launcher.trial = [](const Names& hosts, bool) { return events_on(hosts, EventKind::rank_error, "out of memory"); };
  }
  CHECK(nodes_that_are(Node::Status::untested, launcher.accept()) == "n[0-4]");
}

TEST_CASE("a crash is put down to a single node, whatever the scheduler calls it") {
  FakeLauncher launcher(1);
  launcher.alias = "slurms-";
  launcher.endings = {crash_on({"n0"})};
  CHECK(rejected_by(launcher.accept()) == "n0");
}

TEST_CASE("a death in a step that is not resumed, such as the test of a rack's network, is recorded") {
  FakeLauncher launcher(3);
  const testing::ScratchFolder folder;
  const std::string file = folder.path / "network.h5";
  const auto blamed_after = [&](const Ending& crash) {
    launcher.trial = [&](const Names&, bool) -> Ending {
      return [&](Results& results) {
        with_event({.kind = EventKind::hang, .host = "n0"})(results);  // it was slow to answer the launcher's stop
        return crash(results);
      };
    };
    const StepEnd end = launcher.run({launcher.hosts(), Names{"run", "--output", file}});
    Attempt attempt(file);
    record_deaths(end.deaths, attempt);
    attempt.save();
    const Verdict verdict = acceptance::judge(load_evidence({file}).evidence, {});
    CHECK(verdict.outcome == Outcome::fail);
    CHECK(std::ranges::count(verdict.nodes, Node::Status::accepted, &Node::status) == 0);
    return drain_advice(verdict).exclude;
  };
  CHECK(blamed_after(crash_on({"n1"}, SIGBUS)) == "n1");
  CHECK(blamed_after(crash_on({"n1"}, SIGSEGV)).empty());
  CHECK(blamed_after(crash_on({"n1", "n2"})).empty());
}

TEST_CASE("halving finds any one host that hangs with others, and blames no host for a path or for all") {
  using enum TrialResult::Outcome;
  for (int count = 3; count <= 17; ++count) {
    Hosts hosts;
    for (int host = 0; host < count; ++host) hosts.push_back({"", std::to_string(host)});
    const auto found_if = [&](const std::function<bool(const Hosts&)>& hangs) {
      const Trial trial = [&](const Hosts& job, bool alone) {
        return TrialResult{!alone && job.size() > 1 && hangs(job) ? hung : passed};
      };
      return transformed(search_for_hang(hosts, trial), &Suspect::host);
    };
    CAPTURE(count);
    CHECK(found_if([](const Hosts&) { return true; }).empty());
    for (const Host& bad : hosts) {
      CAPTURE(bad.name);
      CHECK(found_if([&](const Hosts& job) { return std::ranges::count(job, bad) > 0; }) == Names{bad.name});
      for (const Host& other : hosts) {
        const auto has_path = [&](const Hosts& job) {
          return std::ranges::count(job, bad) + std::ranges::count(job, other) == 2;
        };
        if (other != bad) CHECK(found_if(has_path).empty());
      }
    }
  }
}

}  // namespace
}  // namespace gpuaccept::launching
