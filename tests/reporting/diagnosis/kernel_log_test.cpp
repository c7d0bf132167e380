#include "tests/reporting/diagnosis/diagnosing.hpp"

namespace gpuaccept::testing {
namespace {

TEST_CASE("every shape of an Xid gives its number and its GPU") {
  for (const char* shape : {"(0000:03:00): 31, Ch 3", "(PCI:0000:03:00): 31, pid=7, Ch 3",
                            "(PCI:0000:03:00 GPU-I:05 GPU-CI:00): 31, pid='<unknown>', name=<unknown>, Ch 3"}) {
    const Finding finding = diagnose(std::string("NVRM: Xid ") + shape).findings.at(0);
    CHECK(finding.id == "xid.31");
    CHECK(labels_of(finding.parts) == Words{"0000:03:00"});
    CHECK_THAT(finding.advice, contains_text("RESTART_APP"));
  }
  CHECK(blames("NVRM: Xid (PCI:0000:03:00): 45, pid=7, Ch 8 caused by previous Xid 79") == "xid.45@");
  CHECK(blames("NVRM: Xid (PCI:0000:03:00): 999, new") == "xid.999@");
}

TEST_CASE("each way to print the kernel log is recognised, with its host if it has one") {
  const std::vector<std::pair<std::string, std::string>> stamps{{"[    1.000000] ", ""},
                                                                {"[Tue Mar  4 08:02:11 2025] ", ""},
                                                                {"2025-03-04T08:02:11,123456+00:00 ", ""},
                                                                {"kern  :warn  : [    1.000000] ", ""},
                                                                {"<4>[    1.000000] ", ""},
                                                                {"4,339,5140900,-;", ""},
                                                                {"Jun 17 02:44:19 kernel: ", ""},
                                                                {"Jun 17 02:44:19 gpu7 kernel: ", "gpu7"},
                                                                {"gpu7: [    1.000000] ", "gpu7"},
                                                                {"\x1b[32m[    1.000000] \x1b[0m", ""}};
  for (const auto& [stamp, host] : stamps) {
    INFO(stamp);
    CHECK(diagnose(stamp + "usb 1-1: new device").inputs.at(0).kind == "kernel");
    CHECK(blames(stamp + "NVRM: Xid (PCI:0000:03:00): 79, gone") == "xid.79@" + host);
  }
}

TEST_CASE("the driver's faults without an Xid are found") {
  CHECK(blames("NVRM: fallen off the bus and is not responding to commands.") == "xid.79@");
  CHECK(blames("NVRM: API mismatch: the client has the version 550.54, but") == "cuda.driver_mismatch@");
  CHECK(blames("NVRM: GPU 0000:03:00.0: RmInitAdapter failed! (0x26:0x56:1474)") == "gpu.lost@");
}

TEST_CASE("an event of several lines counts once") {
  CHECK(diagnose(sample_case("kernel/aer-corrected-dmesg.log")).findings.at(0).count == 2);
  CHECK(diagnose(sample_case("kernel/xid-74-sxid-syslog.log")).findings.at(1).count == 1);
  CHECK(diagnose(sample_case("kernel/xid-79-aer-fatal-journalctl.log")).findings.at(2).count == 1);
}

TEST_CASE("PCIe errors are found in newer kernels' words and in the firmware's") {
  CHECK(blames("pcieport 0000:40:01.1: AER: Multiple Correctable error message received from 0000:41:00.0") ==
        "pcie.aer_corrected@");
  CHECK(blames("nvidia 0000:41:00.0: PCIe Bus Error: severity=Uncorrectable (Non-Fatal), type=x") ==
        "pcie.aer_uncorrected@");
  const std::string record = "{1}[Hardware Error]: event severity: corrected\n{1}[Hardware Error]:   section_type: ";
  CHECK(blames(record + "PCIe error") == "pcie.aer_corrected@");
  CHECK(blames(record + "memory error").empty());
}

TEST_CASE("a link is down only if it was up, on that host, since the last boot") {
  const auto line = [](const std::string& host, const std::string& text) {
    return "Aug 21 06:00:14 " + host + " kernel: " + text + "\n";
  };
  const std::string up = line("n1", "mlx5_core 0000:5e:00.0 eth0: Link up");
  const std::string down = "mlx5_core 0000:5e:00.0 enp94s0: Link down";
  CHECK(blames(up + line("n1", down)) == "net.link_down@n1");
  CHECK(blames(up + line("n2", down)).empty());
  CHECK(blames(up + line("n1", "mlx5_core 0000:5e:00.1 eth1: Link down")).empty());
  CHECK(blames(up + line("n1", "Linux version 6.8.0") + line("n1", down)).empty());
  CHECK(blames(line("n1", "e1000e: eno1 NIC Link is Up 1000 Mbps") + line("n1", "e1000e: eno1 NIC Link is Down")) ==
        "net.link_down@n1");
}

}  // namespace
}  // namespace gpuaccept::testing
