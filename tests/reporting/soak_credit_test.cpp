// A soak that is interrupted: what each node is credited with, what is left to run, and what the report says of it.
#include <numeric>
#include <random>

#include "reporting/render/formats.hpp"
#include "reporting/text/words.hpp"
#include "tests/reporting/judging.hpp"
#include "tests/support/interrupted_soak.hpp"

namespace gpuaccept::testing {
namespace {

constexpr double soak_hour = 3600;
constexpr double soak_day = 24 * soak_hour;

Verdict verdict_of_site(const Site& site) {
  Verdict verdict = acceptance::judge(site.evidence, {});
  UNSCOPED_INFO(render::to_terminal(verdict, false));
  return verdict;
}

std::string soak_standing_of(const Site& site) {
  const Verdict verdict = verdict_of_site(site);
  return fmt::format("{}: {}", name_of(verdict.outcome), summary_of(verdict));
}

double credit_of(const Verdict& verdict, const std::string& host) {
  return std::ranges::find(verdict.nodes, host, &Node::name)->soak_seconds;
}

/// The hosts and the length of the soak in the first printed retest.
std::pair<std::vector<std::string>, double> printed_retest(const Site& site) {
  std::string command = verdict_of_site(site).retest_commands.at(0);
  std::erase(command, '\'');
  const auto value_of = [&](const std::string& flag) {
    return split(command.substr(command.find(flag) + flag.size()), ' ').at(0);
  };
  return {expand_host_list(value_of("--nodelist=")), std::stod(value_of("--soak="))};
}

void soak_in_one_go(Site& site, const std::vector<std::string>& hosts, double seconds) {
  InterruptedSoak job(site, seconds);
  job.attempt(hosts);
  job.hand_in(fmt::format("retest-{}.h5", site.evidence.runs.size()));
}

/// Makes 40% of each repeat's steps this much longer.
void slow_the_soak(Results& results, float factor) {
  TrainingTest& soak = results.training.back();
  for (std::size_t step = 0; step < soak.step_seconds.size(); ++step)
    soak.step_seconds[step] *= step % 100 >= 40 && step % 100 < 80 ? factor : 1;
}

TEST_CASE("however a soak is interrupted, it ends in its planned time, and no node is credited with more than it ran") {
  const int seed = GENERATE(range(0, 12));
  INFO("seed " << seed);
  std::mt19937 random(seed);
  const auto below = [&](std::size_t count) { return static_cast<int>(random() % count); };
  Site site(6);
  std::vector<std::string> hosts = site.hosts();
  std::set<std::string> lost;
  InterruptedSoak job(site, soak_day);
  double wasted_seconds = 0;
  int unplanned = 0;
  const int interruptions = 1 + below(4);
  for (int count = 0; count < interruptions; ++count) {
    Cut cut{static_cast<Cut::By>(below(3)), below(InterruptedSoak::soak_steps + 1)};
    cut.unchecked = below(std::min(cut.steps, 5) + 1);
    const bool loses_a_node = cut.by == Cut::By::hang || (cut.by == Cut::By::kill && below(2) == 0);
    if (loses_a_node) cut.node = *lost.insert(hosts[below(hosts.size())]).first;
    const Results& results = job.attempt(hosts, cut);
    CHECK(results.training.size() == (count == 0 ? 2 : 1));
    wasted_seconds += cut.unchecked * results.plan.tests.back().seconds / InterruptedSoak::soak_steps;
    unplanned += cut.by == Cut::By::signal ? 0 : 1;
    std::erase(hosts, cut.node);
  }
  job.attempt(hosts);
  job.hand_in("soak.h5");

  const Verdict verdict = verdict_of_site(site);
  for (const Node& node : verdict.nodes) {
    INFO(node.name);
    CHECK(node.status == (lost.contains(node.name) ? Node::Status::rejected : Node::Status::accepted));
    const double truth = job.true_seconds.at(site.boards.at(node.name).front());
    CHECK((node.soak_seconds <= truth + 1e-6 && node.soak_seconds >= 0.99 * truth));
  }
  CHECK(verdict.coverage.value_or(Coverage{}).soak_seconds >= soak_day);
  CHECK(job.seconds_spent <= 1.01 * soak_day + wasted_seconds + interruptions * acceptance::shortest_soak_seconds);
  const Reliability reliability = verdict.reliability.value_or(Reliability{});
  CHECK(std::ssize(reliability.interruptions) == interruptions);
  CHECK(reliability.mean_seconds_between().value_or(0) == Approx(unplanned > 0 ? job.seconds_spent / unplanned : 0));
  if (lost.empty()) return;

  // The printed retest is enough, even if it is interrupted too.
  const auto [retested, seconds] = printed_retest(site);
  CHECK(seconds <= soak_day);
  InterruptedSoak retest(site, seconds);
  retest.attempt(retested, Cut{Cut::By::signal, below(InterruptedSoak::soak_steps)});
  retest.attempt(retested);
  retest.hand_in("retest.h5");
  CHECK(soak_standing_of(site) == "PASS: 6 of 6 nodes accepted");
  CHECK(verdict_of_site(site).coverage.value_or(Coverage{}).soak_seconds >= soak_day);
}

TEST_CASE("hours earn nothing without evidence") {
  Site site(3);
  InterruptedSoak job(site, soak_day);
  Results& stopped = job.attempt(site.hosts(), Cut{Cut::By::signal, 150});
  TrainingTest& soak = stopped.training.back();
  double left_hours = 24;
  SECTION("with it, half the soak is left") { left_hours = 12; }
  SECTION("steps that were not compared") { soak.checked_ranks.assign(soak.ranks.size(), {}); }
  SECTION("one GPU that was not compared") { soak.checked_ranks[9] = {}; }
  SECTION("one GPU that was not watched") { stopped.telemetry[9].samples.clear(); }
  SECTION("a board that has been replaced") { site.boards["n1"][3] = "NEW"; }
  SECTION("two boards that have changed hosts") { std::swap(site.boards["n1"][3], site.boards["n2"][0]); }
  SECTION("a node that has joined") { site.add_host("n3"); }
  SECTION("another workload") { soak.workload.batch_size_per_gpu = 1; }
  SECTION("steps that were lost with the journal") {
    soak.windows = {{0, 0, 100, 0, 1}, {1, 0, 50, 1, 2}};
    soak.steps_run = {25, 0, 0};
    left_hours = 22;
  }
  SECTION("a hang's wait for the time-out") {
    stopped.events = {{.kind = EventKind::communication_error, .time_seconds = 20 * soak_hour}};
    left_hours = 12;
  }
  SECTION("time that slow steps lost") {
    slow_the_soak(stopped, 2);
    left_hours = 24 - 12 * 150.0 / 200;
  }
  CHECK(job.attempt(site.hosts()).plan.tests.back().seconds / soak_hour == Approx(left_hours).margin(0.5));
}

TEST_CASE("an old checkpoint beside the results earns nothing more") {
  Site site(4);
  InterruptedSoak job(site, soak_day);
  job.attempt(site.hosts(), Cut{Cut::By::signal, 150});
  job.hand_in("copy.h5");
  job.attempt({"n0", "n1", "n2"});
  job.hand_in("soak.h5");
  const Verdict verdict = verdict_of_site(site);
  CHECK(credit_of(verdict, "n3") == Approx(12 * soak_hour).epsilon(0.01));
  CHECK(credit_of(verdict, "n0") == soak_day);
  CHECK(verdict.nodes.back().status == Node::Status::untested);
  const Reliability reliability = verdict.reliability.value_or(Reliability{});
  CHECK(reliability.interruptions.size() == 1);
  CHECK(reliability.node_seconds == Approx(7 * 12 * soak_hour).epsilon(0.01));
}

TEST_CASE("another job finishes a soak that was stopped, and a briefer one does not") {
  Site site(3);
  InterruptedSoak job(site, soak_day);
  job.attempt(site.hosts(), Cut{Cut::By::signal, 225});
  job.hand_in("soak.h5");
  CHECK(printed_retest(site).second == Approx(6 * soak_hour).epsilon(0.02));
  soak_in_one_go(site, site.hosts(), 2 * soak_hour);
  CHECK(soak_standing_of(site) == "INCOMPLETE: 0 of 3 nodes accepted; 3 untested (n[0-2])");
  const auto [hosts, seconds] = printed_retest(site);
  CHECK(seconds == Approx(4 * soak_hour).epsilon(0.03));
  soak_in_one_go(site, hosts, seconds);
  CHECK(soak_standing_of(site) == "PASS: 3 of 3 nodes accepted");
}

TEST_CASE("a node that was lost late must outlast the time that it took, and a new board owes it all") {
  Site site(4);
  InterruptedSoak job(site, soak_day);
  job.attempt(site.hosts(), Cut{GENERATE(Cut::By::hang, Cut::By::kill), 250, 0, "n3"});
  job.attempt({"n0", "n1", "n2"});
  job.hand_in("soak.h5");
  const auto [hosts, seconds] = printed_retest(site);
  CHECK(seconds == Approx(20 * soak_hour).epsilon(0.01));
  SECTION("the four hours that it missed are too few") {
    soak_in_one_go(site, site.hosts(), 4 * soak_hour);
    CHECK(soak_standing_of(site) == "FAIL: 3 of 4 nodes accepted; 1 rejected (n3)");
  }
  SECTION("a new board") {
    site.boards["n3"][0] = "NEW";
    soak_in_one_go(site, site.hosts(), seconds);
    CHECK(credit_of(verdict_of_site(site), "n3") == seconds);
    CHECK(soak_standing_of(site) == "INCOMPLETE: 3 of 4 nodes accepted; 1 untested (n3)");
    CHECK(printed_retest(site).second == Approx(4 * soak_hour).epsilon(0.02));
  }
}

TEST_CASE("a node that hung is not cleared by staying in the job for the last hour") {
  Site site(3);
  InterruptedSoak job(site, soak_day);
  job.attempt(site.hosts(), Cut{Cut::By::hang, 288, 0, "n1"});
  job.attempt(site.hosts()).set_aside.clear();
  job.hand_in("soak.h5");
  CHECK(soak_standing_of(site) == "FAIL: 2 of 3 nodes accepted; 1 rejected (n1)");
}

TEST_CASE("a node that lost its power, and is taken back by a resumed job, must do what a retest does") {
  Site site(3);
  InterruptedSoak job(site, soak_day);
  std::string standing = "FAIL: 2 of 3 nodes accepted; 1 rejected (n1)";
  SECTION("at once") { job.attempt(site.hosts(), Cut{Cut::By::kill, 288}).set_aside = {{"n1", "it hung or died"}}; }
  SECTION("after an attempt without it") {
    job.attempt(site.hosts(), Cut{Cut::By::kill, 288, 0, "n1"});
    job.attempt({"n0", "n2"}, Cut{Cut::By::signal, 10});
  }
  SECTION("which one that had never started does") {
    job.attempt({"n0", "n2"}, Cut{Cut::By::signal, 150}).set_aside = {{"n1", "it could not start the program"}};
    standing = "PASS: 3 of 3 nodes accepted";
  }
  REQUIRE(job.attempt(site.hosts()).set_aside.empty());
  job.hand_in("soak.h5");
  CHECK(soak_standing_of(site) == standing);
}

TEST_CASE("a rejected node is not cleared by a resumed job that trains a tiny model") {
  Site site(3);
  Results first = site.measure(site.hosts());
  first.complete = false;
  first.inventory.hosts[1].gpus[0].remap_failed = 1;
  Results next = site.measure(site.hosts());
  const bool is_tiny = GENERATE(false, true);
  for (TrainingTest& test : next.training) test.workload.size = is_tiny ? "tiny" : "full";
  next.earlier_attempts = {first};
  site.evidence.add({"r.h5", next});
  CHECK((verdict_of_site(site).nodes.at(1).status == Node::Status::rejected) == is_tiny);
}

TEST_CASE("a late node owes the soak that the others had, and no lighter one") {
  Site site(3);
  soak_in_one_go(site, site.hosts(), soak_day);
  site.add_host("n3");
  InterruptedSoak late(site, soak_day);
  Workload& work = late.attempt(site.hosts()).training.back().workload;
  std::string standing = "INCOMPLETE: 3 of 4 nodes accepted; 1 untested (n3)";
  SECTION("another model") { work.model = "lstm"; }
  SECTION("a smaller batch") { work.batch_size_per_gpu /= 2; }
  SECTION("the same") { standing = "PASS: 4 of 4 nodes accepted"; }
  late.hand_in("late.h5");
  CHECK(soak_standing_of(site) == standing);
  if (standing.starts_with("PASS")) return;
  CHECK(credit_of(verdict_of_site(site), "n3") == 0);
  const auto [hosts, seconds] = printed_retest(site);
  soak_in_one_go(site, hosts, seconds);
  CHECK(soak_standing_of(site) == "PASS: 4 of 4 nodes accepted");
}

TEST_CASE("a node is not accepted unless each of its GPUs was tested") {
  Site site(3);
  std::vector<HostInventory>& hosts = site.submit(site.hosts()).inventory.hosts;
  GpuInventory ninth = hosts[0].gpus.back();  // every host gets one, so that none stands out by its count
  ninth.uuid = ninth.serial = "NINTH";
  ninth.in_job = 0;
  SECTION("no rank drives it") {}
  SECTION("the scheduler keeps it from the job") { ninth.access = GpuAccess::withheld; }
  for (HostInventory& host : hosts) host.gpus.push_back(ninth);
  const Verdict verdict = verdict_of_site(site);
  CHECK(summary_of(verdict) == "0 of 3 nodes accepted; 3 untested (n[0-2])");
  CHECK(verdict.outcome == Outcome::incomplete);
}

TEST_CASE("comparisons that a hang cut off are made by the next attempt") {
  Site site(3);
  Results first = site.measure(site.hosts());
  first.complete = false;
  first.plan.tests[0].row_number = 1;
  first.plan.tests[1].row_number = 2;
  std::vector<int> all(24);
  std::iota(all.begin(), all.end(), 0);
  const Workload& work = first.training[0].workload;
  const std::vector<acceptance::WantedTest> tests{
      {1, work, {{0, 1, 2, 3, 4, 5, 6, 7}}}, {2, work, {all}}, {3, {.model = "lstm"}, {all}}};
  std::size_t finished = 2;
  bool trains_again = true;
  SECTION("none was") { trains_again = false; }
  SECTION("the fingerprint") {
    first.probes.digests.pop_back();
    first.training.back().collective_checks = 1;
  }
  SECTION("the last test's own") {
    first.probes.digests.resize(first.probes.digests.size() - 2);
    finished = 1;
  }
  Results next = site.measure(site.hosts());
  next.earlier_attempts = {first};
  const acceptance::WorkDone done = acceptance::work_done(next, {});
  CHECK(done.tests.size() == finished);
  const auto left = acceptance::work_left(tests, done, all.size());
  CHECK((!left[0] && left[1].has_value() == trains_again && left[2]));
}

TEST_CASE("a hang with no culprit remains a warning, though the resumed job was given a node less") {
  Site site(4);
  InterruptedSoak job(site, soak_day);
  job.attempt(site.hosts(), Cut{Cut::By::kill, 150}).events = {{.kind = EventKind::communication_error}};
  job.attempt({"n0", "n1", "n2"});
  job.hand_in("soak.h5");
  const auto tells_of_it = [](const PartResult& row) { return row.fault == "job.unexplained_ending" && !row.replaced; };
  CHECK(std::ranges::any_of(verdict_of_site(site).parts, tells_of_it));
}

TEST_CASE("attempts keep their order, though rank 0 has moved to a host whose clock is behind") {
  Site site(4);
  InterruptedSoak job(site, soak_day);
  job.attempt(site.hosts(), Cut{Cut::By::hang, 50, 0, "n0"});
  job.attempt({"n1", "n2", "n3"}, Cut{Cut::By::kill, 50}).provenance.start_time = "2026-12-31T20:00:00Z";
  job.attempt({"n1", "n2", "n3"}).provenance.start_time = "2026-12-31T16:00:00Z";
  job.hand_in("soak.h5");
  CHECK(soak_standing_of(site) == "FAIL: 3 of 4 nodes accepted; 1 rejected (n0)");
  const Reliability reliability = verdict_of_site(site).reliability.value_or(Reliability{});
  CHECK(transformed(reliability.interruptions, &Interruption::file) ==
        std::vector<std::string>{"soak.h5 (attempt 1)", "soak.h5 (attempt 2)"});
}

TEST_CASE("the hours of a tiny model do not pass for those of a full one") {
  Site site(3);
  InterruptedSoak job(site, soak_day);
  job.attempt(site.hosts(), Cut{Cut::By::signal, 290}).training.back().workload.size = "tiny";
  job.attempt(site.hosts(), Cut{Cut::By::signal, 1});
  job.hand_in("soak.h5");
  soak_in_one_go(site, site.hosts(), soak_hour);
  CHECK(verdict_of_site(site).outcome == Outcome::incomplete);
}

TEST_CASE("time that an earlier attempt lost is judged, unless the loss left with a node") {
  Site site(4);
  InterruptedSoak job(site, soak_day);
  const bool loses_a_node = GENERATE(false, true);
  slow_the_soak(job.attempt(site.hosts(), Cut{Cut::By::kill, 290, 0, loses_a_node ? "n3" : ""}), 3);
  job.attempt(loses_a_node ? std::vector<std::string>{"n0", "n1", "n2"} : site.hosts());
  job.hand_in("soak.h5");
  CHECK(soak_standing_of(site) == (loses_a_node ? "FAIL: 3 of 4 nodes accepted; 1 rejected (n3)"
                                                : "FAIL: 0 of 4 nodes accepted; 4 untested (n[0-3])"));
}

TEST_CASE("steps that grew slower before a soak was stopped fail it, unless a node was lost with them") {
  Site site(4);
  InterruptedSoak job(site, soak_day);
  const bool loses_a_node = GENERATE(false, true);
  TrainingTest& soak = job.attempt(site.hosts(), Cut{Cut::By::kill, 290, 0, loses_a_node ? "n3" : ""}).training.back();
  for (std::size_t at = 0; at < soak.step_seconds.size(); ++at) {
    const std::size_t step = at / (100 * soak.ranks.size()) * 100 + at % 100;
    soak.step_seconds[at] *= step >= 260 ? 130 : 100;
  }
  job.attempt(loses_a_node ? std::vector<std::string>{"n0", "n1", "n2"} : site.hosts());
  job.hand_in("soak.h5");
  CHECK(verdict_of_site(site).nodes.front().checks.contains("step_drift") == !loses_a_node);
}

TEST_CASE("a test is run again where it failed beside a node that is now lost") {
  Site site(4);
  const bool is_slow = GENERATE(false, true);
  const auto slow_down = [](Fleet& fleet, int /*host*/, int rank) { fleet.gpu_shares[{rank, GpuPart::compute}] = 0.5; };
  if (is_slow) site.defects["n3"] = {{.slow_down = slow_down}};
  Results first = site.measure(site.hosts());
  first.complete = false;
  first.plan.tests[0].row_number = 1;
  first.plan.tests[1].row_number = 2;
  Results next = site.measure({"n0", "n1", "n2"});
  next.earlier_attempts = {first};
  const acceptance::WorkDone done = acceptance::work_done(next, {});
  CHECK(next.earlier_attempts.size() == 1);
  CHECK(done.tests.at(0).ranks.size() == 24);
  CHECK(done.tests.at(1).ranks.size() == (is_slow ? 0 : 24));
}

TEST_CASE("a new attempt leaves out what each GPU has had with any partners, and still trains every rank") {
  using Left = std::vector<std::optional<double>>;
  const Workload work{.model = "resnet50", .precision = "tf32"};
  const std::vector<acceptance::WantedTest> tests{{1, work, {{0, 1, 2}}, 60},
                                                  {2, work, {{0, 1}}, 50},
                                                  {2, work, {{1, 2}}, 50},
                                                  {3, work, {}, 40},
                                                  {4, work, {{0}, {1}, {2}}, 30}};
  CHECK(acceptance::work_left(tests, {}, 3) == Left{60, 50, 50, {}, 30});
  acceptance::WorkDone done{.tests = {{1, work, 60, 4, true, {0, 1, 2}}, {2, work, 50, 2, false, {0, 1}}}};
  CHECK(acceptance::work_left(tests, done, 3) == Left{{}, {}, 50, {}, 30});
  done.tests[0].planned_seconds = 6;
  CHECK(acceptance::work_left(tests, done, 3) == Left{60, {}, 50, {}, 30});
  done.tests = {
      {1, work, 60, 4, true, {0, 1, 2}}, {2, work, 50, 2, false, {0, 1, 2}}, {4, work, 30, 1, false, {0, 1, 2}}};
  CHECK(acceptance::work_left(tests, done, 3) == Left{{}, {}, 50, {}, 30});
}

TEST_CASE("the verdict gives node-hours, and the interruptions by cause") {
  Site site(5);
  InterruptedSoak job(site, 30 * soak_hour);
  job.attempt(site.hosts(), Cut{Cut::By::hang, 100, 0, "n4"});
  job.attempt({"n0", "n1", "n2", "n3"}, Cut{Cut::By::signal, 75});
  job.attempt({"n0", "n1", "n2", "n3"}, Cut{Cut::By::kill, 100, 0, "n3"});
  job.attempt({"n0", "n1", "n2"});
  job.hand_in("soak.h5");
  const Verdict verdict = verdict_of_site(site);
  const std::string text = joined(split(render::to_terminal(verdict, false), '\n'), " ");
  CHECK_THAT(text, contains_text("The jobs ran for 30.0 h, or 120 node-hours."));
  CHECK_THAT(text, contains_text("interruptions was 15.0 h, or 60 node-hours (2 unplanned interruptions)"));
  CHECK_THAT(text, contains_text("1 x a rank hung or stopped answering: n4 1 x a node was lost: n3 1 x a request"));
  CHECK_THAT(render::to_json(verdict), contains_text("\"node_lost\": 1"));
}

}  // namespace
}  // namespace gpuaccept::testing
