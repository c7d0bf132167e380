#include <cmath>
#include <future>

#include <fcntl.h>
#include <unistd.h>

#include "bench/telemetry/host_files.hpp"
#include "bench/telemetry/host_paths.hpp"
#include "bench/telemetry/nccl_capture.hpp"
#include "bench/telemetry/sampler.hpp"
#include "reporting/diagnosis/job/job_log_reader.hpp"
#include "reporting/text/lists.hpp"
#include "tests/bench/telemetry/test_host.hpp"
#include "tests/reporting/judging.hpp"
#include "tests/support/example_telemetry.hpp"

namespace gpuaccept::testing {
namespace {

using Names = std::vector<std::string>;

const std::string version_line = "node0:1:1 [0] NCCL INFO NCCL version 2.27.7+cuda12.9\n";
const std::string start_lines =
    "node0:1:2 [0] NCCL INFO Using network IB\n"
    "node0:1:2 [0] NCCL INFO 24 coll channels, 24 collnet channels, 16 nvls channels, 32 p2p channels\n"
    "node0:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0/GDRDMA\n"
    "node0:1:2 [0] NCCL INFO comm 0x5 rank 0 nranks 16 cudaDev 0 busId 10000 - Init COMPLETE\n";
const std::string warning_lines = "\nnode0:1:2 [0] a.cc:1 NCCL WARN Call to ibv_reg_mr failed\nand its second line\n";

/// Writes as NCCL does: to the file that the environment names when it starts.
void log_as_nccl(const std::string& text) { std::ofstream(std::getenv("NCCL_DEBUG_FILE")) << text; }

struct Captured {
  RankTelemetry record;
  std::string console;
  std::string subsystems;  ///< as NCCL saw them
};

Captured capture_on(const TestHost& host, const std::optional<std::string>& level,
                    const std::optional<std::string>& file = {}, const std::optional<std::string>& subsystems = {}) {
  const ScopedVariable variables[]{
      {"NCCL_DEBUG", level}, {"NCCL_DEBUG_FILE", file}, {"NCCL_DEBUG_SUBSYS", subsystems}, {"NCCL_CONF_FILE", {}}};
  const int console = ::creat((host.root() / "console").c_str(), 0600);
  Captured captured;
  {
    const telemetry::NcclCapture capture(host.root(), console);
    if (const char* seen = std::getenv("NCCL_DEBUG_SUBSYS")) captured.subsystems = seen;
    log_as_nccl(version_line + warning_lines + start_lines);
    capture.report(captured.record);
  }
  ::close(console);
  const char* restored = std::getenv("NCCL_DEBUG");
  CHECK((restored == nullptr ? std::nullopt : std::optional<std::string>(restored)) == level);
  captured.console = host.read("console");
  return captured;
}

TEST_CASE("the user sees of NCCL's log what they asked for, and the evidence is the same") {
  const TestHost host;
  const std::string version = "NCCL version 2.27.7+cuda12.9\n";
  const std::vector<std::pair<std::optional<std::string>, std::string>> levels{
      {std::nullopt, ""},
      {"VERSION", version},
      {"warn", version + warning_lines},
      {"INFO", version_line + warning_lines + start_lines}};
  for (const auto& [level, expected] : levels) {
    const Captured captured = capture_on(host, level);
    CHECK(captured.console == expected);
    CHECK(captured.subsystems == (level == "INFO" ? "" : "INIT,BOOTSTRAP,ENV,DESTROY"));
    CHECK(captured.record.transport ==
          NcclTransport{.network = "IB", .started = true, .rdma = true, .gpu_direct = true, .nvls = true});
    CHECK_THAT(captured.record.nccl_log, contains_text("ibv_reg_mr"));
  }
}

TEST_CASE("the user's NCCL_DEBUG_FILE and subsystems hold, and are what is recorded") {
  const TestHost host;
  const Captured captured = capture_on(host, "INFO", host.root() / "nccl.%p.%%.log", "COLL");
  CHECK(host.read("nccl." + std::to_string(::getpid()) + ".%.log") == version_line + warning_lines + start_lines);
  CHECK(captured.console.empty());
  CHECK(captured.subsystems == "COLL");
  CHECK_THAT(captured.record.nccl_variables, contains_text("nccl.%p.%%.log\nNCCL_DEBUG_SUBSYS=COLL\n"));
}

TEST_CASE("a level in nccl.conf counts as the user's, unless the environment has one") {
  const TestHost host;
  host.append("etc/nccl.conf", "# site\nNCCL_DEBUG=WARN\n");
  CHECK_THAT(capture_on(host, std::nullopt).console, contains_text("NCCL WARN"));
  CHECK_THAT(capture_on(host, "VERSION").console, !contains_text("NCCL WARN"));
}

TEST_CASE("a flood in NCCL's log neither blocks it nor hides the warning that follows") {
  const TestHost host;
  const ScopedVariable quiet("NCCL_DEBUG", std::nullopt);
  telemetry::RankMonitor monitor(double_gpu(0), {}, {.root = host.root()});
  std::string flood;
  for (int line = 0; line < 5000; ++line)
    flood += start_lines + "node0:1:2 [0] ib.cc:9 NCCL WARN Got async event : GID table change\n";
  log_as_nccl(flood + "node0:1:2 [0] ib.cc:9 NCCL WARN Got async event : port error\n");
  auto from_watchdog = std::async(std::launch::async, [&] { return monitor.stop(); });
  const std::string log = monitor.stop().telemetry.nccl_log;
  CHECK(from_watchdog.get().telemetry.nccl_log == log);
  CHECK(log.size() < 2000);
  CHECK_THAT(log, contains_text("port error"));
}

TEST_CASE("ranks' logs are diagnosed together, and a silent rank is recorded as one") {
  Results results{.ranks = {{.host = "node0.example"}, {.host = "node1.example"}, {.host = "node2.example"}}};
  const RankTelemetry victim{.nccl_log =
                                 "node0:1:2 [0] a.cc:1 NCCL WARN Connect to 192.0.2.9<1> failed : No route to host\n"};
  const RankTelemetry culprit{.nccl_log = "node1:1:1 [0] NCCL INFO Bootstrap: Using eth0:192.0.2.9<0>\n"};
  telemetry::merge_into(results, {to_wire(telemetry::RankEvidence{victim}), to_wire(telemetry::RankEvidence{culprit})});
  const Results stored = TestHost().through_a_file(results);
  CHECK(stored.findings == results.findings);
  CHECK(stored.findings.at(0).hosts == Names{"node1.example"});
  CHECK(stored.findings.at(0).reporters == Names{"node0.example"});
  CHECK(stored.telemetry.at(2).problem == "the rank sent no telemetry");
}

/// A healthy run on two hosts, but for this warning on the first, and these findings in the second's kernel log.
Results run_with_warning(const std::string& warning, const std::vector<Finding>& in_kernel_log = {}) {
  Results results = with_healthy_telemetry(example_results({.ranks = 16, .step_seconds = 0.25F}));
  std::vector<telemetry::RankEvidence> ranks =
      transformed(results.telemetry, [](const RankTelemetry& rank) { return telemetry::RankEvidence{rank}; });
  ranks.front().telemetry.nccl_log = start_lines + "node0:1:2 [0] transport/nvls.cc:621 NCCL WARN " + warning + "\n";
  ranks.back().kernel_findings = in_kernel_log;
  telemetry::merge_into(results, transformed(ranks, [](const telemetry::RankEvidence& rank) { return to_wire(rank); }));
  return results;
}

Names drained_hosts(const Results& results) {
  Names hosts;
  for (const Culprit& culprit : judge_run(results).culprits) {
    if (culprit.is_drained()) append(hosts, culprit.hosts);
  }
  return hosts;
}

TEST_CASE("in a run that finished, no warning of NCCL's rejects a host by its wording") {
  Names warnings{"A wording of the future", "Cuda failure 1 'invalid argument'"};
  for (const logs::Signature* each : logs::warning_table().signatures())
    warnings.push_back(fmt::format("{} {}", each->also, each->phrase));
  for (const std::string& warning : warnings) {
    Results results = run_with_warning(warning);
    for (const char* command : {"accept", "check-node"}) {
      INFO(command << ": " << warning);
      results.provenance.command = command;
      const Verdict verdict = judge_run(results);
      CHECK(std::ranges::none_of(verdict.findings, &Finding::fails));
      for (const Check& check : verdict.checks) {
        if (std::ranges::count(counts_under::all, check.id) > 0) CHECK(check.status != Status::fail);
      }
      CHECK(std::ranges::none_of(verdict.culprits, &Culprit::is_drained));
    }
  }
  Results stopped = run_with_warning("async fatal event");
  stopped.complete = false;
  CHECK(drained_hosts(stopped) == Names{"node0"});
}

TEST_CASE("such a warning does not join the same fault's proof on another host") {
  Finding proof = describe_finding("net.link_down");
  proof.count = 1;
  CHECK(drained_hosts(run_with_warning("Got non-fatal async event: port error(10)", {proof})) == Names{"node1"});
  Results results = run_with_warning("Cuda failure 'uncorrectable ECC error encountered'");
  results.telemetry.back().after.uncorrected_ecc = 1;
  CHECK(drained_hosts(results) == Names{"node1"});
}

TEST_CASE("a rank's devices are those that it receives through") {
  telemetry::ConnectionLog log;
  log.add("Channel 00/0 : 8[0] -> 1[5] [receive] via NET/AWS Libfabric/11/GDRDMA\n");
  log.add("Channel 01/0 : 8[0] -> 1[5] [receive] via NET/AWS Libfabric/2\n");
  log.add("Channel 02/0 : 1[5] -> 8[0] [send] via NET/AWS Libfabric/3(2)/GDRDMA\n");
  log.add("Channel 03/0 : 8[1000] -> 1[1000] [receive] via NET/IB/4/GDRDMA\n");
  const telemetry::Connections first = log.take();
  CHECK(first.devices == std::vector{2, 11});
  CHECK(first.gpu_number == 5);
  const telemetry::Connections next = log.take();
  CHECK((next.route == Route::unknown && next.devices.empty() && next.known_devices == std::vector{11}));
}

TEST_CASE("a run that is stopped while NCCL starts has no finding of a hang") {
  Results results{.ranks = {{.host = "node0"}}};
  telemetry::merge_into(results,
                        {to_wire(telemetry::RankEvidence{{.nccl_log = "node0:1:2 [0] NCCL INFO Using network IB\n"}})});
  CHECK(results.findings.empty());
}

TEST_CASE("bytes that are cut short give an empty record") {
  const std::string bytes =
      to_wire(telemetry::RankEvidence{{.samples = {{}, {}}, .nccl_log = "text"}, {describe_finding("xid.79")}});
  CHECK(from_wire<telemetry::RankEvidence>(bytes).kernel_findings.at(0) == describe_finding("xid.79"));
  Results results{.ranks = {{.host = "node0"}}};
  for (std::size_t size = 0; size <= bytes.size(); ++size) {
    telemetry::merge_into(results, {bytes.substr(0, size)});
    if (results.telemetry.at(0).samples.empty() != (size < bytes.size())) FAIL("cut at " << size);
  }
}

TEST_CASE("the kernel log counts from the start of the run, once for each host, and an Xid for its own rank") {
  const TestHost host;
  host.append(
      "dev/kmsg",
      "4,1,5,-;NVRM: Xid (PCI:0000:10:00): 13, of an earlier job\n6,2,6,-;mlx5_core 0000:5e:00.0 eth0: Link up\n");
  telemetry::RankMonitor first(double_gpu(0), {}, {.root = host.root()});
  telemetry::RankMonitor second(double_gpu(1), {}, {.root = host.root()});
  host.append(
      "dev/kmsg",
      "4,3,7,-;NVRM: Xid (PCI:0000:11:00): 79, gone\n4,4,8,-;NVRM: Xid (PCI:0000:17:00): 31, of a neighbour's job\n"
      "6,5,9,-;mlx5_core 0000:5e:00.0 eth0: Link down\n");
  telemetry::RankEvidence of_second = second.stop();
  of_second.telemetry.xids = {{1, 79}};
  Results results = example_results({.ranks = 2});
  telemetry::merge_into(results, {to_wire(first.stop()), to_wire(of_second)});
  const Verdict verdict = judge_run(host.through_a_file(results));
  REQUIRE(verdict.findings.size() == 2);
  CHECK((verdict.findings[0].id == "net.link_down" && verdict.findings[0].count == 1));
  CHECK((verdict.findings[1].id == "xid.79" && verdict.findings[1].count == 1 &&
         verdict.findings[1].ranks == std::vector{1}));
  CHECK(check_named(verdict, "communication").hosts() == Names{"node0"});
}

TEST_CASE("a failed NVLink discovery, which names no GPU, is the host's") {
  const TestHost host;
  host.append("dev/kmsg", "6,1,5,-;Linux\n");
  telemetry::RankMonitor monitor(double_gpu(0), {}, {.root = host.root()});
  host.append("dev/kmsg",
              "4,2,6,-;NVRM: knvlinkDiscoverPostRxDetLinks_GH100: Getting peer0's postRxDetLinkMask failed!\n"
              "4,3,7,-;NVRM: Xid (PCI:0000:17:00): 74, NVLink: of a neighbour's GPU\n");
  CHECK(transformed(monitor.stop().kernel_findings, &Finding::id) == Names{"nvlink.discovery"});
}

TEST_CASE("a kernel log that is missing or empty counts as unread") {
  const TestHost host;
  const auto was_read = [&] {
    return telemetry::RankMonitor(double_gpu(0), {}, {.root = host.root()}).stop().telemetry.kernel_log_read;
  };
  CHECK_FALSE(was_read());
  host.append("dev/kmsg", "");
  CHECK_FALSE(was_read());
  host.append("dev/kmsg", "6,1,5,-;Linux version 6.8.0\n");
  CHECK(was_read());
}

TEST_CASE("RDMA ports and physical interfaces are read from sysfs, and kept once for each host") {
  const TestHost host;
  host.append("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n");
  host.append("sys/class/infiniband/mlx5_0/ports/1/rate", "400 Gb/sec (4X NDR)\n");
  host.append("sys/class/infiniband/mlx5_1/ports/1/state", "1: DOWN\n");
  host.append("sys/class/net/eth0/device/vendor", "0x15b3\n");
  host.append("sys/class/net/eth0/speed", "25000\n");
  host.append("sys/class/net/veth1/speed", "10000\n");
  Results results = example_results({.ranks = 2});
  const std::string bytes =
      to_wire(telemetry::RankEvidence{{.ports = telemetry::network_ports(HostFiles(host.root()))}});
  telemetry::merge_into(results, {bytes, bytes});
  const Results stored = host.through_a_file(results);
  const std::vector<NetworkPort>& ports = stored.telemetry.at(0).ports;
  REQUIRE(ports.size() == 3);
  CHECK((ports[0].name == "mlx5_0:1" && ports[0].rdma && ports[0].active && ports[0].rate_gbps == 400));
  CHECK((!ports[1].active && std::isnan(ports[1].rate_gbps)));
  CHECK((ports[2].name == "eth0" && !ports[2].rdma && ports[2].rate_gbps == 25));
  CHECK(stored.telemetry.at(1).ports.empty());
}

TEST_CASE("a day of readings fits in bounded memory, and keeps its mean, its peak and its slowdown") {
  constexpr int day_of_readings = 864'000;
  telemetry::SampleSeries series(1024);
  for (int tick = 0; tick < day_of_readings; ++tick) {
    const bool spike = tick == 123'457;
    series.add({.start_seconds = tick / 10.0,
                .end_seconds = tick / 10.0,
                .slowdown_reasons = spike ? 0x20 : 0,
                .utilization = tick % 4 == 0 ? 0.0F : 1.0F,
                .temperature_c = spike ? 91.0F : 60.0F});
  }
  double busy = 0;
  std::vector<GpuSample> hot;
  for (const GpuSample& sample : series.samples()) {
    busy += static_cast<double>(sample.utilization) * sample.readings;
    if (sample.temperature_c > 60) hot.push_back(sample);
  }
  CHECK(series.samples().size() <= 1024);
  CHECK(busy / day_of_readings == Approx(0.75));
  REQUIRE(hot.size() == 1);
  CHECK((hot[0].temperature_c == 91 && hot[0].slowdown_reasons == 0x20 && std::isnan(hot[0].power_w)));
  CHECK((hot[0].start_seconds <= 12'345.7 && hot[0].end_seconds >= 12'345.7));
}

}  // namespace
}  // namespace gpuaccept::testing
