#include <fstream>
#include <random>

#include "bench/health/brake.hpp"
#include "bench/health/memory.hpp"
#include "bench/health/outputs.hpp"
#include "reporting/diagnosis/diagnosis.hpp"
#include "reporting/text/input_error.hpp"
#include "tests/reporting/judging.hpp"
#include "tests/support/node_in_service.hpp"
#include "tests/support/scratch_folder.hpp"

namespace gpuaccept::testing {
namespace {

using Faults = std::set<std::string>;

Faults faults_with(const Verdict& verdict, Status status) {
  Faults faults;
  for (const PartResult& row : verdict.parts) {
    if (row.status == status) faults.insert(row.fault);
  }
  return faults;
}

bool tells(const Verdict& verdict, const std::string& words) {
  return check_named(verdict, "hardware_errors").detail.find(words) != std::string::npos;
}

TEST_CASE("a month of hourly checks, with reboots, a reset, a driver upgrade and a board swap, fails no healthy node") {
  for (const int seed : {1, 2, 3}) {
    std::mt19937_64 random(seed);
    NodeInService node;
    for (int hour = 1; hour <= 30 * 24; ++hour) {
      INFO("seed " << seed << ", hour " << hour);
      node.work_for_an_hour(random);
      if (hour == 300 + seed) node.load_driver("590.44.01");
      if (hour == 200 + seed) node.reset_gpu(1);
      if (hour == 500 + seed) node.swap_board(0);
      if (hour == 500 + seed || hour % 170 == seed) {
        node.reboot();
        REQUIRE(node.check().outcome == Outcome::incomplete);
        node.finish_booting();
      }
      const Verdict verdict = node.check();
      REQUIRE(faults_with(verdict, Status::fail).empty());
      REQUIRE(verdict.outcome != Outcome::incomplete);
    }
    node.ports[0].counters["link_downed"] += 1;
    CHECK(faults_with(node.check(), Status::fail) == Faults{"port.link_downed@mlx5_0:1"});
  }
}

TEST_CASE("each check judges what rose since the last one, once") {
  struct Rise {
    GpuCounters::Count GpuCounters::*counter;
    int errors;
    Status status;
    std::string fault;
  };
  for (const auto& [counter, errors, status, fault] :
       {Rise{&GpuCounters::lifetime_corrected_ecc, 1, Status::warn, "ecc.corrected"},
        {&GpuCounters::lifetime_corrected_ecc, 1000, Status::warn, "ecc.corrected"},
        {&GpuCounters::lifetime_corrected_ecc, 1001, Status::fail, "ecc.corrected"},
        {&GpuCounters::lifetime_uncorrected_ecc, 1, Status::fail, "ecc.uncorrected"},
        {&GpuCounters::corrected_remaps, 1, Status::warn, "ecc.remap_pending"},
        {&GpuCounters::uncorrected_remaps, 1, Status::fail, "ecc.uncorrected"},
        {&GpuCounters::pcie_replays, 31 * 60 + 1, Status::warn, "pcie.replays"},
        {&GpuCounters::pcie_replays, 1000 * 60 + 1, Status::fail, "pcie.replays"},
        {&GpuCounters::nvlink_crc_errors, 100 * 3600 + 1, Status::fail, "nvlink.crc"},
        {&GpuCounters::nvlink_recoveries, 1, Status::fail, "nvlink.error"}}) {
    INFO(fault << " " << errors);
    NodeInService node;
    node.criteria.site.gpus.clear();
    REQUIRE(node.check().outcome == Outcome::pass);
    *(node.gpus[1].counters.*counter) += errors;
    node.wait(3599);
    const Verdict verdict = node.check();
    CHECK(faults_with(verdict, status).contains(fault));
    CHECK(verdict.culprits.at(0).boards.at(0).serial == node.gpus[1].serial);
    CHECK(health::has_hard_fault(verdict) == (status == Status::fail));
    const Verdict next = node.check();
    CHECK(next.outcome != Outcome::fail);
    CHECK(!faults_with(next, Status::warn).contains(fault));
  }
}

TEST_CASE("the host's counters are remembered like a GPU's") {
  const ScratchFolder root;
  const auto write = [&](const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root.path / name).parent_path());
    std::ofstream(root.path / name) << text << '\n';
  };
  const std::string gpu = "sys/bus/pci/devices/0000:11:00.0/";
  write(gpu + "vendor", "0x10de");
  write(gpu + "class", "0x030200");
  NodeInService node;
  const auto check_with = [&](int fatal, int corrected) {
    write(gpu + "aer_dev_fatal", fmt::format("TOTAL_ERR_FATAL {}", fatal));
    write("sys/devices/system/edac/mc/mc0/ce_count", std::to_string(corrected));
    node.host_counters = health::read_host_counters(HostFiles(root.path), {});
    return node.check();
  };
  CHECK(check_with(1, 40).outcome == Outcome::pass);
  CHECK(faults_with(check_with(1, 41), Status::warn) == Faults{"host.memory_corrected@mc0"});
  const Verdict verdict = check_with(2, 41);
  CHECK(faults_with(verdict, Status::fail) == Faults{"pcie.aer_uncorrected"});
  CHECK(verdict.culprits.at(0).boards.at(0).serial == node.gpus[1].serial);
}

TEST_CASE("a driver that is rolled back with no reboot is not blamed for what the loads made the links count") {
  NodeInService node;
  node.criteria.site.gpus.clear();
  for (const char* version : {"580.65.06", "590.44.01", "580.65.06"}) {
    node.load_driver(version);
    node.wait(3600);
    CHECK(faults_with(node.check(), Status::fail).empty());
  }
  *node.gpus[0].counters.nvlink_recoveries += 1;
  CHECK(faults_with(node.check(), Status::fail) == Faults{"nvlink.error"});
}

TEST_CASE("a few errors between two checks that are seconds apart make no rate") {
  NodeInService node;
  node.check();
  *node.gpus[0].counters.pcie_replays += 20;
  node.ports[0].counters["symbol_error"] += 100;
  CHECK(node.check().outcome == Outcome::pass);
  node.ports[0].counters["symbol_error"] = 65535;
  CHECK(tells(node.check(), "counted 65,435 errors"));
  CHECK(tells(node.check(), "stuck at its highest value"));
}

TEST_CASE("an uncorrected error is found after the reboot that it caused, and after a check without a driver") {
  NodeInService node;
  node.criteria.site.gpus.clear();
  node.check();
  *node.gpus[0].counters.lifetime_uncorrected_ecc += 1;
  node.reboot();
  node.check();
  node.finish_booting();
  CHECK(faults_with(node.check(), Status::fail) == Faults{"ecc.uncorrected"});
}

TEST_CASE("a waiver for a board's uncorrected error does not cover its next one") {
  NodeInService node;
  node.criteria.waivers = {
      {.check = "hardware_errors", .serial = node.gpus[0].serial, .reason = "x", .fault = "ecc.uncorrected"}};
  node.gpus[0].counters.lifetime_uncorrected_ecc = 1;
  CHECK(node.check().outcome == Outcome::warn);
  node.gpus[0].counters.lifetime_uncorrected_ecc = 2;
  node.gpus[0].counters.uncorrected_ecc = 1;
  CHECK(faults_with(node.check(), Status::fail) == Faults{"ecc.uncorrected_again"});
}

TEST_CASE("a soft fault does not take a hard one's place in the drain reason") {
  NodeInService node;
  node.check();
  node.ports[0] = {false, {{"link_downed", 1}}};
  node.log_xid(1, 119);
  const Verdict verdict = health::with_hard_fault_first(node.check());
  CHECK(verdict.checks.front().id == "hardware_errors");
  CHECK(verdict.checks.front().detail.find("logged xid.119") != std::string::npos);
}

TEST_CASE("a drain reason names each error that the drain acknowledges") {
  NodeInService node;
  node.check();
  node.log_xid(1, 119);
  node.log_xid(2, 74);
  const Verdict verdict = node.check();
  const std::string reason = "FAIL: n1, GPU 1, serial 1654922000002, logged xid.119 since the last check. The ...";
  CHECK(health::errors_left_out_of(reason, verdict) == "; also xid.74 on 1654922000003");
}

TEST_CASE("a board that changes its slot keeps its open rise") {
  NodeInService node;
  node.check();
  node.log_xid(1, 119);
  node.only_look();
  std::swap(node.gpus[1], node.gpus[2]);
  CHECK(tells(node.only_look(), "GPU 2, serial 1654922000002, logged xid.119"));
}

TEST_CASE("a driver that does not answer is a fault only once the boot is over") {
  const auto outcome_at = [](double uptime_seconds) {
    Results results{.provenance = {.command = "check-node"}, .ranks = {{.host = "n1"}}};
    results.events = {{.kind = EventKind::hang, .rank = 0, .host = "n1"}};
    results.node_check = NodeCheck{uptime_seconds};
    return acceptance::judge({.standalone = {{"", results}}}, {}).outcome;
  };
  CHECK(outcome_at(100) == Outcome::incomplete);
  CHECK(outcome_at(700) == Outcome::fail);
}

TEST_CASE("a PCIe error earns one status, whether a check logs it, counts it, or finds that it rose before") {
  for (const auto& [counter, fault, status] : {std::tuple{"pcie_corrected", "pcie.aer_corrected", Status::warn},
                                               {"pcie_nonfatal", "pcie.aer_nonfatal", Status::warn},
                                               {"pcie_fatal", "pcie.aer_uncorrected", Status::fail}}) {
    INFO(counter);
    const Results sound{
        .provenance = {.command = "check-node"}, .ranks = {{.host = "n1", .device = "cuda:0"}}, .complete = true};
    const auto faults_of = [&](const Results& results) {
      return faults_with(acceptance::judge({.standalone = {{"", results}}}, {}), status);
    };
    Results logged = sound;
    Finding& finding = logged.findings.emplace_back(describe_finding(fault));
    finding.hosts = {"n1"};
    finding.count = 1;
    finding.fails = true;
    CHECK(faults_of(logged) == Faults{fault});
    Results counted = sound;
    counted.telemetry.push_back({.host_counters = {{CountedPart::pcie_device, "0000:01:00.0", counter, 0, 1}}});
    Results risen = sound;
    risen.node_check = NodeCheck{.period = "since then", .rises = {{"0000:01:00.0", counter, 0, 1, 3600}}};
    for (const Results& results : {counted, risen})
      CHECK(faults_of(results) == Faults{std::string(fault) + "@0000:01:00.0"});
  }
}

TEST_CASE("a rise is reported, with its job, until it is acknowledged") {
  NodeInService node;
  node.check({.job_begins = "7"});
  node.ports[1].counters["link_downed"] += 1;
  CHECK(tells(node.only_look({.job_ended = "7"}), "went down 1 time during job 7"));
  node.memory = health::memory_in(health::to_text(node.memory)).value();
  CHECK(node.memory.acknowledge(true) == 0);
  CHECK(tells(node.only_look({.job_begins = "8"}), "went down 1 time during job 7"));
  node.ports[1].counters["link_downed"] += 2;
  CHECK(tells(node.check(), "went down 3 times since an earlier check"));
  CHECK(node.check().outcome == Outcome::pass);

  *node.gpus[0].counters.lifetime_corrected_ecc += 1;
  CHECK(node.only_look().outcome == Outcome::warn);
  CHECK(node.check().outcome == Outcome::warn);
  CHECK(node.check().outcome == Outcome::pass);
}

TEST_CASE("a flap that nobody acts on lapses in a day, and a hard fault only with its GPU") {
  NodeInService node;
  node.check();
  node.ports[0].counters["link_downed"] += 1;
  node.log_xid(1, 119);
  CHECK(faults_with(node.only_look(), Status::fail) == Faults{"port.link_downed@mlx5_0:1", "xid.119"});
  node.reboot();
  node.only_look();
  node.finish_booting();
  CHECK(faults_with(node.only_look(), Status::fail).size() == 2);
  node.wait(24 * 3600);
  node.swap_board(0);
  CHECK(faults_with(node.only_look(), Status::fail) == Faults{"xid.119"});
  node.swap_board(1);
  CHECK(node.only_look().outcome == Outcome::pass);
}

TEST_CASE("a burst of errors is diluted neither by the quiet days after it nor by a change of the date") {
  NodeInService node;
  node.check();
  node.set_date_by(1e7);
  for (const int errors : {2000, 1, 1}) {
    *node.gpus[0].counters.lifetime_corrected_ecc += errors;
    CHECK(node.only_look().outcome == Outcome::fail);
    node.wait(20 * 3600);
  }
}

TEST_CASE("a waiver covers one port of a node in service, and only if it names that") {
  const auto outcome = [](const std::string& fault, int flapping) {
    NodeInService node;
    node.criteria.waivers = {{.check = "hardware_errors", .host = "n1", .reason = "x", .fault = fault}};
    node.check();
    node.ports[flapping].counters["link_downed"] += 1;
    const Outcome first = node.check().outcome;
    CHECK(node.check().outcome == Outcome::pass);
    return first;
  };
  CHECK(outcome("port.link_downed@mlx5_0:1", 0) == Outcome::warn);
  CHECK(outcome("port.link_downed@mlx5_0:1", 1) == Outcome::fail);
  for (const char* vague : {"port.link_downed", ""}) CHECK(outcome(vague, 0) == Outcome::fail);

  NodeInService node;
  node.criteria.waivers = {{.check = "inventory", .host = "n1", .reason = "x", .fault = "port.down@1-left"}};
  node.ports[0].active = false;
  CHECK(node.check().outcome == Outcome::warn);
  node.ports[1].active = false;
  CHECK(node.check().outcome == Outcome::fail);
}

TEST_CASE("what links count while they start is no fault, unless a job had begun on them") {
  const auto after_boot = [](const health::Occasion& occasion, const std::string& fabric_problem) {
    NodeInService node;
    node.check();
    node.reboot();
    node.driver_runs = true;
    for (NodeInService::Port& port : node.ports) port.active = true;
    node.gpus[0].fabric_problem = fabric_problem;
    node.check(occasion);
    node.gpus[0].fabric_problem.clear();
    *node.gpus[0].counters.nvlink_recoveries += 18;
    node.wait(3600);
    const Outcome outcome = node.check().outcome;
    *node.gpus[0].counters.nvlink_recoveries += 1;
    CHECK(node.check().outcome == Outcome::fail);
    return outcome;
  };
  CHECK(after_boot({}, "") == Outcome::pass);
  CHECK(after_boot({.job_begins = "1"}, "is still registering") == Outcome::pass);
  CHECK(after_boot({.job_begins = "1"}, "") == Outcome::fail);
}

TEST_CASE("a reset is no fault where no error counter falls, and hides no other fault") {
  NodeInService node;
  node.wait(3600);
  node.check();
  node.reset_gpu(0);
  CHECK(node.check().outcome == Outcome::pass);
  node.wait(3600);
  node.check();
  node.reset_gpu(0);
  *node.gpus[0].counters.lifetime_uncorrected_ecc += 1;
  *node.gpus[1].counters.nvlink_recoveries += 1;
  CHECK(faults_with(node.check(), Status::fail) == Faults{"ecc.uncorrected", "nvlink.error"});
}

TEST_CASE("two GPUs of one board are not compared with each other") {
  NodeInService node;
  node.gpus[1].serial = node.gpus[0].serial;
  node.gpus[0].counters.nvlink_recoveries = 3;
  node.gpus[0].counters.corrected_remaps = 1;
  node.check();
  CHECK(node.check().outcome == Outcome::pass);
}

TEST_CASE("wrong products on all of a node's GPUs fail it as the brake allows, and on one of them always") {
  for (const auto wrong : {&ProductTally::wrong_exact, &ProductTally::unrepeated}) {
    for (const int bad_gpus : {1, 8}) {
      Results results{.provenance = {.command = "check-node"}, .complete = true};
      results.probes.burn.planned_turns = 1;
      for (int rank = 0; rank < 8; ++rank) {
        results.ranks.push_back({.host = "n1", .local_rank = rank});
        ProductTally& tally =
            results.probes.burn.products.emplace_back(ProductTally{.rank = rank, .format = "bf16", .products = 100});
        tally.exact = 50;
        tally.*wrong = rank < bad_gpus ? 1 : 0;
      }
      const Verdict verdict = acceptance::judge({.standalone = {{"", results}}}, {});
      CHECK(verdict.outcome == Outcome::fail);
      CHECK(health::has_hard_fault(verdict) == (bad_gpus == 1));
    }
  }
}

TEST_CASE("only new Xids count, and only those that a program cannot cause") {
  NodeInService node;
  node.log_xid(0, 79);
  CHECK(node.check().outcome == Outcome::pass);
  node.log_xid(0, 31);
  CHECK(node.check().outcome == Outcome::pass);
  node.log_xid(0, 69);
  CHECK(node.check().outcome == Outcome::warn);
  node.log_xid(1, 119);
  const Verdict verdict = node.check();
  CHECK(faults_with(verdict, Status::fail) == Faults{"xid.119"});
  CHECK(verdict.culprits.at(0).boards.at(0).serial == node.gpus[1].serial);
  CHECK(node.check().outcome == Outcome::pass);
  node.reboot();
  node.finish_booting();
  node.log_xid(0, 79);
  CHECK(faults_with(node.check(), Status::fail) == Faults{"xid.79"});
}

TEST_CASE("a rise is put down to the jobs that ran, by whichever check sees it") {
  NodeInService node;
  const auto flap_before = [&](const health::Occasion& occasion) {
    node.ports[1].counters["link_downed"] += 1;
    return node.check(occasion);
  };
  node.check({.job_begins = "1"});
  CHECK(tells(flap_before({.job_begins = "2"}), "since the last check"));  // no epilog has shown that job 1 still runs
  CHECK(tells(flap_before({.job_ended = "2"}), "during job 2 "));
  CHECK(tells(flap_before({.job_begins = "3"}), "since the last check"));
  CHECK(tells(flap_before({.job_begins = "4"}), "during job 3 "));
  CHECK(tells(flap_before({.job_ended = "4"}), "during jobs 4, 3 "));
  CHECK(tells(flap_before({.job_ended = "5"}), "before job 5 ended"));
  CHECK(!health::has_hard_fault(flap_before({})));
  node.reboot();
  node.finish_booting();
  node.check();
  CHECK(tells(flap_before({}), "since the last check"));
}

TEST_CASE("a port or a driver that is late is a fault only once the boot is over") {
  NodeInService node;
  node.reboot();
  CHECK(node.check().outcome == Outcome::incomplete);
  node.wait(600);
  CHECK(faults_with(node.check(), Status::fail) == Faults{"driver.broken", "port.down@0-left"});
  node.gpus.pop_back();
  node.reboot();
  node.driver_runs = true;
  CHECK(health::has_hard_fault(node.check()));
}

TEST_CASE("any damage to a state file is noticed") {
  NodeInService node;
  node.check({.job_begins = "7"});
  const std::string text = health::to_text(node.memory);
  CHECK(health::to_text(health::memory_in(text).value()) == text);
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::string damaged = text;
    const std::size_t at = random() % text.size();
    damaged[at] = static_cast<char>(damaged[at] ^ (1U << random() % 8));
    CHECK(!health::memory_in(damaged));
    CHECK(!health::memory_in(text.substr(0, at)));
  }
}

TEST_CASE("the brake counts the nodes with GPUs, and those that it let go") {
  std::string listing = "bad|gpu:8|drained|gpuaccept FAIL: temperature: hot\nlogin|(null)|idle|none\n";
  for (int node = 0; node < 500; ++node) listing += fmt::format("cpu{}|(null)|idle|none\n", node);
  for (int node = 0; node < 57; ++node) listing += fmt::format("n{0}|gpu:8|idle|none\nn{0}|gpu:8|idle|none\n", node);
  for (const char* line :
       {"s1|gpu:8|drained|a|b [soft]\n", "s1|gpu:8|drained|a|b [soft]\n", "s2|gpu:8|down*|c [soft]\n"})
    listing += line;
  const health::Brake brake = health::brake_of(listing, "5%");
  CHECK(std::tuple(brake.nodes, brake.drained, brake.limit) == std::tuple(60, 2, 3));
  CHECK(brake.allows_another());
  CHECK(!health::brake_of(listing, "2").allows_another());
  CHECK(health::brake_of("n1|(null)|idle|none", "5%").allows_another());
  CHECK(!health::brake_of("n1|(null)|idle|none", "0%").allows_another());
  for (const char* limit : {"", "%", "0.05", "-1", "101%", "nan", "nan%", "five"})
    CHECK_THROWS_AS(health::brake_of(listing, limit), InputError);
  CHECK_THROWS_AS(health::brake_of("sinfo: error", "5%"), InputError);
}

TEST_CASE("a passive check replaces only its own metrics") {
  using enum health::CheckKind;
  const auto family = [](const std::string& name, const std::string& series) {
    return fmt::format("# HELP {0} Text.\n# TYPE {0} gauge\n{1}", name, series);
  };
  const auto times = [](const std::string& series) {
    return "# HELP gpuaccept_check_timestamp_seconds When the node was last checked.\n"
           "# TYPE gpuaccept_check_timestamp_seconds gauge\n" +
           series;
  };
  std::string file = health::updated_metrics("", family("a", "a{x=\"1 {\"} 1\n") + family("b", "b 2\n"), loaded, 10);
  const std::string after_load = file;
  for (const char* series : {"a{x=\"2\"} 1\n", "a{x=\"3\"} 1\n"})
    file = health::updated_metrics(file, family("a", series), passive, 20);
  CHECK(file == family("a", "a{passive=\"true\",x=\"3\"} 1\na{x=\"1 {\"} 1\n") +
                    times("gpuaccept_check_timestamp_seconds{passive=\"true\"} 20\n"
                          "gpuaccept_check_timestamp_seconds 10\n") +
                    family("b", "b 2\n"));
  CHECK(health::updated_metrics(file, family("a", "a{x=\"1 {\"} 1\n") + family("b", "b 2\n"), loaded, 10) ==
        after_load);
}

}  // namespace
}  // namespace gpuaccept::testing
