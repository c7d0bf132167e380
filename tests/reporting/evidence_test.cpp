// What it takes for a node to be accepted, where runs, boards, waivers and orders meet.
#include "reporting/render/formats.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/text/words.hpp"
#include "tests/reporting/judging.hpp"
#include "tests/support/defects.hpp"

namespace gpuaccept::testing {
namespace {

/// "FAIL: 7 of 8 nodes accepted; 1 rejected (n3)"
std::string result_of(const Site& site, const acceptance::Criteria& criteria = {}) {
  const Verdict verdict = acceptance::judge(site.evidence, criteria);
  UNSCOPED_INFO(render::to_terminal(verdict, false));
  return fmt::format("{}: {}", name_of(verdict.outcome), summary_of(verdict));
}

/// Those of the first printed retest.
std::vector<std::string> hosts_to_retest(const Site& site) {
  std::string list = split(split(acceptance::judge(site.evidence, {}).retest_commands.at(0), ' ').at(1), '=').at(1);
  std::erase(list, '\'');
  return expand_host_list(list);
}

/// Makes the run's last test a soak of that many seconds.
void make_soak(Results& results, double seconds) {
  const std::string name = results.training.back().name;
  for (ProbeRound& round : results.probes.rounds) round.test += round.test == name ? "-soak" : "";
  for (DigestRound& round : results.probes.digests) round.test += round.test == name ? "-soak" : "";
  results.plan.tests.back() = {results.training.back().name += "-soak", "soak", "", seconds};
  results.plan.flags = fmt::format("--soak={}", seconds);
}

/// An order is for a 1:1 network, which no run shows without a topology.
acceptance::Topology one_switch_for(const std::string& hosts) {
  return acceptance::parse_topology("SwitchName=leaf Nodes=" + hosts, "");
}

acceptance::Criteria with_waiver(const std::string& lines) {
  return {.waivers = acceptance::parse_waivers("[[waiver]]\nreason = 'known'\n" + lines, "w.toml")};
}

TEST_CASE("five slow hosts of eight stay rejected until they are repaired") {
  Site site(8);
  const std::vector<std::string> slow{"n0", "n1", "n2", "n3", "n4"};
  for (const std::string& host : slow)
    site.defects[host] = {slow_gpus(GpuPart::compute, 0.87, Status::fail, Site::gpus)};
  site.submit(site.hosts());
  CHECK_THAT(result_of(site), contains_text("5 rejected (n[0-4])"));
  for (int retest = 0; retest < 3; ++retest) site.submit(slow);
  CHECK_THAT(result_of(site), contains_text("5 rejected (n[0-4])"));
  site.defects.clear();
  site.submit(hosts_to_retest(site));
  CHECK(result_of(site) == "PASS: 8 of 8 nodes accepted");
}

TEST_CASE("hosts that ran one at a time are not accepted until the network has been tested") {
  Site site(4);
  for (const std::string& host : site.hosts()) site.submit({host});
  const acceptance::Criteria ordered{.order = {.adapters_per_host = 8, .adapter_gbps = 400, .oversubscription = 1},
                                     .topology = one_switch_for("n[0-3]")};
  CHECK(result_of(site) == "INCOMPLETE: 0 of 4 nodes accepted; 4 untested (n[0-3])");
  CHECK(acceptance::judge(site.evidence, ordered).not_checked == std::vector<std::string>{"order", "fabric"});
  site.submit(hosts_to_retest(site));
  CHECK(result_of(site, ordered) == "PASS: 4 of 4 nodes accepted");
}

TEST_CASE("two halves of a cluster need one run together") {
  Site site(8);
  site.submit({"n0", "n1", "n2", "n3"});
  site.submit({"n4", "n5", "n6", "n7"});
  CHECK(result_of(site) == "INCOMPLETE: 8 of 8 nodes accepted");
  CHECK(acceptance::judge(site.evidence, {}).coverage.value_or(Coverage{}).largest_job_nodes == 4);
  site.submit(hosts_to_retest(site));
  CHECK(result_of(site) == "PASS: 8 of 8 nodes accepted");
}

TEST_CASE("an order that states no ratio still needs the links of most hosts to be loaded at once") {
  Site site(6);
  site.submit({"n0", "n1", "n2"});
  site.submit({"n3", "n4", "n5"});
  site.submit(site.hosts()).fabric[0].bisection.clear();
  const acceptance::Criteria ordered{.order = {.gpus_per_host = Site::gpus}, .topology = one_switch_for("n[0-5]")};
  CHECK(acceptance::judge(site.evidence, ordered).not_checked == std::vector<std::string>{"order"});
}

TEST_CASE("a late node owes the soak") {
  Site site(10);
  make_soak(site.submit(site.hosts()), 3600);
  site.add_host("late");
  site.submit({"late", "n0", "n1"});
  CHECK(result_of(site) == "INCOMPLETE: 10 of 11 nodes accepted; 1 untested (late)");
  CHECK_THAT(acceptance::judge(site.evidence, {}).retest_commands.at(0), contains_text("--soak=3600"));
  site.submit(site.hosts());
  CHECK(result_of(site) == "INCOMPLETE: 10 of 11 nodes accepted; 1 untested (late)");
  make_soak(site.submit(hosts_to_retest(site)), 3600);
  CHECK(result_of(site) == "PASS: 11 of 11 nodes accepted");
  CHECK(acceptance::judge(site.evidence, {}).coverage.value_or(Coverage{}).soak_seconds == 3600);
}

TEST_CASE("an unchecked soak does not stand in for the checked one that the others had") {
  Site site(3);
  const auto soak = [&](bool checked) {
    Results& results = site.submit(site.hosts());
    make_soak(results, 3600);
    TrainingTest& test = results.training.back();
    test.workload.checked = checked;
    if (checked) test.checked_ranks.assign(test.ranks.size(), {.checked_steps = 1000});
  };
  soak(true);
  site.boards["n1"][1] = "NEW";
  soak(false);
  CHECK(result_of(site) == "INCOMPLETE: 2 of 3 nodes accepted; 1 untested (n1)");
  soak(true);
  CHECK(result_of(site) == "PASS: 3 of 3 nodes accepted");
}

TEST_CASE("a job that resumes without its soak does not pass") {
  Site site(3);
  Results stopped = site.measure(site.hosts());
  make_soak(stopped, 86'400);
  stopped.training.pop_back();
  stopped.complete = false;
  stopped.events.push_back({.kind = EventKind::stopped_by_signal});
  Results resumed = site.measure(site.hosts());
  resumed.earlier_attempts = {stopped};
  site.evidence.add({"run.h5", resumed});
  CHECK(result_of(site) == "INCOMPLETE: 0 of 3 nodes accepted; 3 untested (n[0-2])");
}

TEST_CASE("a new machine under an old name must have its own links tested") {
  Site site(12);
  site.defects["n5"] = {counted_errors("uncorrected errors", &GpuCounters::uncorrected_ecc, 3, Status::fail)};
  site.submit(site.hosts());
  site.defects.clear();
  site.add_host("n5");
  site.submit({"n5"});
  CHECK(result_of(site) == "INCOMPLETE: 11 of 12 nodes accepted; 1 untested (n5)");
  CHECK(hosts_to_retest(site).size() == 3);
  site.submit(hosts_to_retest(site));
  CHECK(result_of(site) == "PASS: 12 of 12 nodes accepted");
}

TEST_CASE("a board is in one host only") {
  Site site(4);
  site.defects["n2"] = {counted_errors("uncorrected errors", &GpuCounters::uncorrected_ecc, 3, Status::fail)};
  site.submit(site.hosts());
  site.defects.clear();
  std::swap(site.boards["n2"][1], site.boards["n0"][1]);
  site.submit({"n2"});
  CHECK(result_of(site) == "INCOMPLETE: 3 of 4 nodes accepted; 1 untested (n0)");
  CHECK(acceptance::judge(site.evidence, {}).nodes.at(0).serials.size() == 7);
  site.submit(hosts_to_retest(site));
  CHECK(result_of(site) == "FAIL: 3 of 4 nodes accepted; 1 rejected (n0)");
}

TEST_CASE("a waiver covers one fault, and not the graver ones that follow it") {
  Site site(4);
  const Defect corrected = counted_errors("corrected errors", &GpuCounters::corrected_ecc, 1, Status::fail);
  const Defect uncorrected = counted_errors("uncorrected errors", &GpuCounters::uncorrected_ecc, 9, Status::fail);
  const std::string of_board = "check = 'hardware_errors'\nserial = '" + site.boards["n1"][1] + "'\n";
  site.defects["n1"] = {corrected};
  SECTION("they come later") {
    site.submit(site.hosts());
    CHECK(result_of(site, with_waiver(of_board)) == "WARN: 3 of 4 nodes accepted; 1 waived (n1)");
    site.defects["n1"] = {uncorrected};
    site.submit({"n1"});
    CHECK(result_of(site, with_waiver(of_board)) == "FAIL: 3 of 4 nodes accepted; 1 rejected (n1)");
    CHECK(result_of(site, with_waiver(of_board + "fault = 'ECC.uncorrected'")) ==
          "WARN: 3 of 4 nodes accepted; 1 waived (n1)");
  }
  SECTION("they come together") {
    site.defects["n1"].push_back(uncorrected);
    site.submit(site.hosts());
    const Verdict verdict = acceptance::judge(site.evidence, with_waiver(of_board));
    CHECK(verdict.waivers.at(0).state == WaiverUse::State::ambiguous);
    CHECK_THAT(render::to_terminal(verdict, false),
               contains_text("  fault = \"ecc.corrected\"\n  fault = \"ecc.uncorrected\"\n"));
    CHECK(result_of(site, with_waiver(of_board + "fault = 'ecc.corrected'")) ==
          "FAIL: 3 of 4 nodes accepted; 1 rejected (n1)");
  }
}

TEST_CASE("an absent host cannot be waived") {
  Site site(3);
  site.submit(site.hosts());
  acceptance::Criteria criteria = with_waiver("check = 'order'\nhost = 'n3'");
  criteria.order.hosts = {"n0", "n1", "n2", "n3"};
  criteria.topology = one_switch_for("n[0-3]");
  CHECK(result_of(site, criteria) == "FAIL: 3 of 4 nodes accepted; 1 untested (n3)");
  CHECK(acceptance::judge(site.evidence, criteria).waivers.at(0).state == WaiverUse::State::refused);
}

TEST_CASE("a node that Slurm knows by its short name is cleared by a retest under its full one") {
  Site site(0);
  for (const char* host : {"n1.hall2", "n2.hall2", "n3.hall2", "n4.hall2"}) site.add_host(host);
  site.submit({"n1.hall2", "n2.hall2", "n4.hall2"}).set_aside = {{"n3", "it did not start"}};
  CHECK(result_of(site) == "FAIL: 3 of 4 nodes accepted; 1 rejected (n3)");
  site.submit(site.hosts());
  CHECK(result_of(site) == "PASS: 4 of 4 nodes accepted");
}

TEST_CASE("an ordered NVLink domain that the runs cannot show never passes") {
  Fleet trays(platforms().at("gb200_nvl72"), 6);
  trays.platform.trays_in_a_rack = 3;
  CHECK(status_of(trays.judge(1, {.order = {.gpus_per_nvlink_domain = 12}}), "order") == "pass");
  const Verdict verdict =
      trays.judge(1, {.order = {.gpus_per_nvlink_domain = 72}, .topology = one_switch_for("node[0000-0005]")});
  CHECK(verdict.outcome == Outcome::incomplete);
  CHECK(verdict.not_checked == std::vector<std::string>{"order"});
}

TEST_CASE("two trays alone have no peers") {
  CHECK(status_of(Fleet(platforms().at("gb200_nvl72"), 2).judge(1, {}), "nvlink_domain") == "not_measured");
}

TEST_CASE("a waiver for a tray's IMEX channel does not cover its leaving the fabric") {
  const Fleet trays(platforms().at("gb200_nvl72"), 4);
  Site site(0);
  Results& first = site.evidence.add({"1.h5", trays.accept(1)}).results;
  first.paths.at(0).imex_channels = 0;
  const std::string host = first.ranks.front().host;
  const acceptance::Criteria waived = with_waiver(fmt::format("check = 'nvlink_domain'\nhost = '{}'", host));
  CHECK(acceptance::judge(site.evidence, waived).waivers.front().state == WaiverUse::State::applied);
  Results& later = site.evidence.add({"2.h5", trays.accept(1)}).results;
  later.provenance.start_time = "2099-01-01T00:00:00Z";
  later.ranks.front().nvlink_fabric_problem = "it is not registered";
  CHECK(acceptance::judge(site.evidence, waived).outcome == Outcome::fail);
}

TEST_CASE("one degraded tray does not turn off the ordered size of a domain") {
  Fleet trays(platforms().at("gb200_nvl72"), 6);
  trays.platform.trays_in_a_rack = 3;
  acceptance::Evidence evidence;
  Results& results = evidence.add({"r.h5", trays.accept(1)}).results;
  results.ranks.front().nvlink_fabric_problem = "it is degraded";
  const acceptance::Criteria criteria{.order = {.hosts = to_vector(hosts_of(results)), .gpus_per_nvlink_domain = 72}};
  CHECK(std::ranges::count(acceptance::judge(evidence, criteria).not_checked, "order") == 1);
}

TEST_CASE("a fault that is too small to have slowed the job does not excuse it") {
  Site site(8);
  Results& first = site.submit(site.hosts());
  for (float& seconds : first.training.back().step_seconds) seconds *= 2;
  first.telemetry[Site::gpus].samples.back().temperature_c = 95;
  CHECK_THAT(result_of(site), contains_text("FAIL: 0 of 8 nodes accepted"));
  site.submit({"n1"});
  CHECK_THAT(result_of(site), contains_text("FAIL: 0 of 8 nodes accepted"));
  site.submit(hosts_to_retest(site));
  CHECK(result_of(site) == "PASS: 8 of 8 nodes accepted");
}

/// Makes a rank's loss NaN from that step of the first repeat.
void spoil_loss(TrainingTest& test, int rank, int step) {
  const auto at = test.row(test.loss, 0, rank).data() - test.loss.data();
  std::fill(test.loss.begin() + at + step, test.loss.begin() + at + test.steps_run[0], NAN);
}

TEST_CASE("one group's NaN hides no other group's corruption") {
  Site site(8);
  Results& first = site.submit(site.hosts());
  REQUIRE(first.training.front().groups == 8);
  spoil_loss(first.training.front(), 1 * Site::gpus, 1);
  SECTION("a later NaN") { spoil_loss(first.training.front(), 5 * Site::gpus, 3); }
  SECTION("weights that differ") {
    for (DigestRound& round : first.probes.digests) {
      if (round.subject == probe::weights) ++round.values.at(5 * std::size_t{Site::gpus});
    }
  }
  CHECK_THAT(result_of(site), contains_text("2 rejected (n[1,5])"));
}

TEST_CASE("a retest that leaves out the measurement that failed clears nothing") {
  Site site(4);
  Results& first = site.submit(site.hosts());
  std::function<void(Results&)> leave_out;
  SECTION("a collective") {
    Sweep& sweep = first.fabric.front().sweeps.emplace_back(first.fabric.front().sweeps.front());
    sweep.collective = Collective::broadcast;
    sweep.cells[Site::gpus].wrong_values = 5;
    leave_out = [](Results& retest) {
      std::erase_if(retest.fabric.front().sweeps,
                    [](const Sweep& each) { return each.collective == Collective::broadcast; });
    };
  }
  SECTION("large messages") {
    for (PairTest& pair : first.fabric.front().pairs) {
      for (float& seconds : pair.seconds) seconds *= 2;
    }
    leave_out = [](Results& retest) { retest.fabric.front().pair_bytes = 128 << 20; };
  }
  SECTION("a probe") {
    const auto is_tf32 = [](const ProbeRound& round) { return round.probe == "gemm_tf32"; };
    for (ProbeRound& round : first.probes.rounds) round.work /= is_tf32(round) ? 2 : 1;
    leave_out = [=](Results& retest) { std::erase_if(retest.probes.rounds, is_tf32); };
  }
  SECTION("a workload") {
    spoil_loss(first.training.back(), Site::gpus, 1);
    leave_out = [](Results& retest) {
      for (TrainingTest& test : retest.training) test.workload.precision = "fp16";
    };
  }
  leave_out(site.submit(site.hosts()));
  const Verdict verdict = acceptance::judge(site.evidence, {});
  CHECK(verdict.outcome == Outcome::fail);
  CHECK(std::ranges::any_of(verdict.replacements,
                            [](const Replacement& each) { return each.reason.starts_with("the retest left out"); }));
}

TEST_CASE("a lone retest does not drain a host for what the whole fleet lacks") {
  Site site(4);
  const auto halve_gemm = [](Results& results) {
    for (ProbeRound& round : results.probes.rounds) round.work /= round.probe == "gemm_tf32" ? 2 : 1;
  };
  halve_gemm(site.submit(site.hosts()));
  halve_gemm(site.submit({"n1"}));
  CHECK(result_of(site) == "FAIL: 0 of 4 nodes accepted; 4 untested (n[0-3])");
}

TEST_CASE("a brief trial does not lower the soak that a late node owes") {
  Site site(10);
  make_soak(site.submit(site.hosts()), 30);
  make_soak(site.submit(site.hosts()), 600);
  site.add_host("n10");
  make_soak(site.submit({"n8", "n9", "n10"}), 30);
  CHECK_THAT(result_of(site), contains_text("1 untested (n10)"));
}

TEST_CASE("a host that only ran alone is untested, even with no 'accept' among the files") {
  Site site(10);
  site.submit(site.hosts());
  site.add_host("n10");
  site.submit({"n10"});
  for (acceptance::Run& run : site.evidence.runs) {
    run.results.provenance.command = "run";
    run.results.plan = {};
    run.results.fabric.clear();
    run.results.inventory = {};
  }
  CHECK_THAT(result_of(site), contains_text("1 untested (n10)"));
}

TEST_CASE("a lone pair is not its own peer") {
  Site site(2);
  for (int run = 0; run < 2; ++run) {
    for (Adapter& adapter : site.submit(site.hosts()).fabric.front().adapters) adapter.rate_gbps = 0;
  }
  CHECK_THAT(result_of(site), contains_text("INCOMPLETE: 0 of 2"));
}

TEST_CASE("an ordered storage rate is shown only by nearly all the hosts at once") {
  Site site(4);
  for (const std::string& host : site.hosts()) site.submit({host});
  site.submit(site.hosts()).probes.storage_tests.clear();
  acceptance::Criteria criteria;
  criteria.order.hosts = {"n0", "n1", "n2", "n3"};
  criteria.order.storage_write_gb_per_second = 30;
  const Verdict verdict = acceptance::judge(site.evidence, criteria);
  CHECK(std::ranges::count(verdict.not_checked, "order") == 1);
}

TEST_CASE("a run that takes no inventory does not undo what an inventory has shown") {
  Site site(4);
  acceptance::Criteria criteria{.topology = one_switch_for("n[0-3]")};
  criteria.order.driver = site.submit(site.hosts()).inventory.hosts.front().driver;
  Results& later = site.submit(site.hosts());
  later.provenance.command = "collectives";
  later.training.clear();
  later.plan = {};
  later.probes = {};
  later.inventory = {};
  CHECK(result_of(site, criteria) == "PASS: 4 of 4 nodes accepted");
  site.evidence.runs.erase(site.evidence.runs.begin());
  CHECK(acceptance::judge(site.evidence, criteria).outcome == Outcome::incomplete);
}

TEST_CASE("a host with two idle GPUs does not hide the single ones of other hosts") {
  Site site(4);
  Results& first = site.submit(site.hosts());
  for (const int rank : {0, 8, 16, 17}) {
    for (GpuSample& sample : first.telemetry[rank].samples) sample.utilization = 0.3F;
  }
  site.submit({"n2"});
  CHECK(acceptance::judge(site.evidence, {}).outcome == Outcome::fail);
}

TEST_CASE("a warning of NCCL drains no host of a job that was stopped in order") {
  Site site(4);
  Results& first = site.submit(site.hosts());
  first.findings = {
      {.id = "nccl.error", .check = "communication", .count = 1, .hosts = {"n2"}, .file = std::string(own_nccl_log)}};
  first.complete = false;
  first.events.push_back({.kind = EventKind::stopped_by_signal});
  CHECK(result_of(site) == "INCOMPLETE: 0 of 4 nodes accepted; 4 untested (n[0-3])");
}

TEST_CASE("each host is held to the allowed rate of corrected PCIe errors by its own count") {
  Site site(4);
  const auto errors_on = [](const std::string& host, int count) {
    return Finding{.id = "pcie.aer_corrected", .check = "hardware_errors", .count = count, .hosts = {host}};
  };
  site.submit(site.hosts()).findings = {errors_on("n1", 1), errors_on("n3", 50'000)};
  acceptance::Criteria criteria;
  criteria.policy = acceptance::parse_policy("hardware_errors.corrected_pcie_per_hour = 1000", "p.toml");
  CHECK(result_of(site, criteria) == "FAIL: 3 of 4 nodes accepted; 1 rejected (n3)");
}

TEST_CASE("a soak is judged on the time that it lost") {
  const auto verdict_at = [](double goodput) {
    Results results = example_results({.steps = 20'000});
    TrainingTest& test = results.training[0];
    test.name += "-soak";
    // The middle 40% of each repeat is slow, which neither drift nor the repeats' range can see.
    const auto factor = static_cast<float>((1 / goodput - 0.6) / 0.4);
    for (std::size_t step = 0; step < test.step_seconds.size(); ++step)
      test.step_seconds[step] *= step % 20'000 >= 6'000 && step % 20'000 < 14'000 ? factor : 1;
    return judge_run(results);
  };
  check_sides("goodput", {{0.96, "pass"}, {0.94, "warn"}, {0.86, "warn"}, {0.84, "fail"}, {0.71, "fail"}}, verdict_at);
}

TEST_CASE("a GPU whose clock was always low is not blamed for a soak that slows") {
  Results results = example_results({.steps = 20'000});
  TrainingTest& test = results.training[0];
  test.name += "-soak";
  for (std::size_t at = 0; at < test.step_seconds.size(); ++at)
    test.step_seconds[at] *= at >= 20'000 * test.ranks.size() ? 1.23F : 1;
  const double end_seconds = test.repeat_end_seconds.back();
  results.telemetry.assign(results.ranks.size(), {});
  for (std::size_t rank = 0; rank < results.ranks.size(); ++rank) {
    const float mhz = rank == 3 ? 1770 : 1980;
    results.telemetry[rank].samples = {{.start_seconds = -2, .end_seconds = -1, .sm_clock_mhz = mhz},
                                       {.start_seconds = 0, .end_seconds = 2 * end_seconds, .sm_clock_mhz = mhz}};
  }
  const auto blamed = [&] { return judge_run(results).goodput.value_or(Goodput{}).lost.at(0).part; };
  CHECK(blamed().empty());
  results.telemetry[3].samples[0].sm_clock_mhz = 1980;
  CHECK_THAT(blamed(), contains_text("GPU 3"));
}

TEST_CASE("a baseline that fits no GPU is not credited, with or without a retest") {
  Site site(3);
  const acceptance::Criteria other{.site = {.probes = {{"NVIDIA B200", "full", {{"gemm_bf16_tflops", 900}}}}}};
  for (int run = 0; run < 2; ++run) {
    site.submit(site.hosts());
    const Verdict verdict = acceptance::judge(site.evidence, other);
    CHECK(!verdict.built_in_outcome);
    CHECK_THAT(joined(verdict.notes, " "), contains_text("The site baseline was not used"));
  }
}

}  // namespace
}  // namespace gpuaccept::testing
