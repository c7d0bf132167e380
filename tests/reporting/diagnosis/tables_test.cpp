#include "tests/reporting/diagnosis/diagnosing.hpp"

namespace gpuaccept::testing {
namespace {

TelemetryTable table_in(const std::string& text) { return diagnose(text).inputs.at(0).telemetry.value(); }
NcclTestsTable tests_in(const std::string& text) { return diagnose(text).inputs.at(0).nccl_tests.value(); }

GpuSummary gpu_with(const std::string& column, const Words& cells) {
  std::string text = "index, " + column + "\n";
  for (const std::string& cell : cells) text.append("0, ").append(cell).append("\n");
  return table_in(text).gpus.at(0);
}

const std::string tests_header = "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n";
const std::string tests_footer = "# Out of bounds values : 0 OK\n";

TEST_CASE("the columns of nccl-tests are taken from its header") {
  const NcclTestsTable gather = tests_in(
      "# size count type time algbw busbw error time algbw busbw error\n"
      "8 2 float 14.0 2.00 1.50 0e+00 14.0 9.00 9.00 0e+00\n# Out of bounds values : 3 FAILED\n");
  CHECK(gather.peak_busbw_gbps == 1.5);
  CHECK(gather.wrong == 3);
  const NcclTestsTable timed = tests_in(
      " 0: # size count type redop root time algbw busbw #wrong i_min i_max i_p99 i_cv time algbw busbw #wrong i_min "
      "i_max i_p99 i_cv\n"
      " 0: 8 2 float sum -1 14 2 3.5 2.5e+06 1 2 2 0.1 14 2 4 7 1 2 2 0.1\n");
  CHECK(timed.peak_busbw_gbps == 3.5);
  CHECK(timed.wrong == 2'500'007);
}

TEST_CASE("a run of nccl-tests without checks has not checked") {
  CHECK_FALSE(tests_in(tests_header + "8 2 float sum -1 14 2 3 N/A 14 2 3 N/A\n" + tests_footer).checked);
}

TEST_CASE("a row that an NCCL line cuts after its first half keeps its wrong values") {
  const std::string hello = "n1:5:5 [0] NCCL INFO Bootstrap : Using eth0:192.0.2.1<0>\n";
  const NcclTestsTable table =
      tests_in(hello + tests_header + "8 2 float sum -1 14 2 3     12n1:5:6 [0] NCCL INFO Connected\n  14 2 3 5\n");
  CHECK(table.rows == 1);
  CHECK(table.wrong == 17);
}

TEST_CASE("nccl-tests output is unfinished wherever it is cut before its verdict") {
  const std::string whole = sample_case("nccl-tests/wrong-values.txt");
  for (std::size_t size = whole.find('\n'); size < whole.find("FAILED") + 6; ++size) {
    std::string why = "refused";
    try {
      why = diagnose(whole.substr(0, size)).inputs.at(0).unfinished;
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
      // A number that is cut in the middle may be no number.
    }
    if (why.empty()) FAIL("cut at byte " << size);
  }
  CHECK(diagnose(whole).inputs.at(0).unfinished.empty());
  CHECK_FALSE(diagnose(sample_case("nccl-tests/truncated.txt") + "\n" + whole).inputs.at(0).unfinished.empty());
}

TEST_CASE("impossible numbers are refused with their line") {
  for (const char* cell : {"nan", "NaN", "-5", "inf", "hot", "1e99", "6 5 x"}) {
    INFO(cell);
    CHECK_THROWS_WITH(gpu_with("temperature.gpu", {"60", cell}), contains_text("job.log, line 3"));
  }
  CHECK_THROWS_WITH(gpu_with("utilization.gpu [%]", {"101 %"}), contains_text("utilization.gpu"));
  CHECK_THROWS_WITH(diagnose(tests_header + "8 2 float sum -1 14 2 -nan 0 14 2 3 0\n"), contains_text("line 2"));
  CHECK_THROWS_WITH(diagnose(tests_header + "8 2 float sum -1 14 2 1e300 0 14 2 3 0\n"), contains_text("1e300"));
  CHECK_THAT(diagnose("index, temperature.gpu\n").inputs.at(0).unfinished, contains_text("no complete row"));
}

TEST_CASE("a table that a spreadsheet saved reads like nvidia-smi's own") {
  const TelemetryTable table = table_in(
      "Burn-in of rack 4;;;\n\n\"Index\";Temperature GPU;Power Draw (W);Memory Used\n"
      "0;71;\"650,5\";61.204\n;;;\n1;86;649,5;61.204\nTotal;157;1300;\n");
  CHECK(table.samples == 2);
  CHECK(table.max_temp_c == 86);
  CHECK(table.mean_power_w == 650);
}

TEST_CASE("a margin or a memory temperature is not the GPU's temperature") {
  CHECK(table_in("temperature.gpu.tlimit, temperature.memory, temperature.gpu\n90, 95, 40\n").max_temp_c == 40);
}

TEST_CASE("a row that is cut short is left out, and the table is unfinished") {
  for (const char* name : {"telemetry/smi-units.csv", "telemetry/energy-framework-dcgmi_profile.csv"}) {
    const std::string whole = sample_case(name);
    const std::size_t last_row = whole.rfind(whole[0] == '#' ? "GPU 0" : "2025/");
    for (const std::size_t kept : {8, 40, 75}) {
      INFO(name << " with " << kept);
      const InputSummary input = diagnose(whole.substr(0, last_row + kept)).inputs.at(0);
      CHECK(input.telemetry->samples == table_in(whole).samples - 1);
      CHECK_THAT(input.unfinished, contains_text("truncated"));
    }
  }
}

TEST_CASE("a table that stops inside its last cell is unfinished, and that cell is not judged") {
  struct Case {
    std::string column, above, last;
  };
  for (const auto& [column, above, last] : std::vector<Case>{
           {"temperature.gpu", "60", "105"},
           {"utilization.gpu", "99", "100"},
           {"memory.used", "70100", "70200"},
           {"pcie.link.width.current", "16", "16"},
           {"ecc.errors.corrected.volatile.total", "0", "2500"},
           {"clocks_event_reasons.active", "0x0000000000000000", "0x0000000000000040"},
           {"clocks_event_reasons.hw_slowdown", "Not Active", "Not Active"},
           {"gpu_recovery_action", "N/A", "N/A"},
           {"fabric.state", "Completed", "Completed"},
           {"power.draw", "600.00 W", "[GPU is lost]"},
           {"hostname", "n12", "n12"},
       }) {
    const std::string start = fmt::format("index, temperature.memory, {}\n0, 50, {}\n1, 50, ", column, above);
    for (std::size_t size = 0; size < last.size(); ++size) {
      INFO(start + last.substr(0, size));
      const InputSummary input = diagnose(start + last.substr(0, size)).inputs.at(0);
      CHECK_THAT(input.unfinished, contains_text("line 3 is truncated"));
      CHECK(input.telemetry.value().gpus.back().health.flags.empty());
    }
    INFO(start + last);
    CHECK(diagnose(start + last + "\n").inputs.at(0).unfinished.empty());
    // A spreadsheet may save no end to its last line. Only a count could then have been longer.
    CHECK(diagnose(start + last).inputs.at(0).unfinished.empty() == !column.starts_with("ecc."));
  }
}

TEST_CASE("the monitors' tables and the boxed summary are read") {
  const TelemetryTable dmon = table_in(
      "# gpu    pwr  gtemp  mtemp     sm  tviol\n# Idx      W      C      C      %   bool\n"
      "    0    600     70      -     99      0\n    1    400     88      -     98      1\n");
  CHECK(dmon.mean_power_w == 500);
  CHECK(dmon.gpus.at(1).slowdown_reasons == slowdown::software_thermal);
  CHECK(table_in("# Entity  TMPTR  POWER\n      Id     C      W\n    GPU 0    47  115.5\n    GPU 1    81  120.5\n")
            .max_temp_c == 81);

  const TelemetryTable boxed = table_in(
      "| NVIDIA-SMI 550.90.07      Driver Version: 550.90.07      CUDA Version: 12.4     |\n"
      "| GPU  Name           Persistence-M | Bus-Id          Disp.A | Volatile Uncorr. ECC |\n"
      "| Fan  Temp   Perf    Pwr:Usage/Cap |           Memory-Usage | GPU-Util  Compute M. |\n"
      "|   3  NVIDIA A100-SXM4-80GB    On  |   00000000:18:00.0 Off |                    2 |\n"
      "| N/A   34C    P0       69W /  400W |       0MiB /  81559MiB |      0%      Default |\n"
      "|                                   |                        |             Disabled |\n");
  CHECK(boxed.mean_power_w == 69);
  const GpuSummary& gpu = boxed.gpus.at(0);
  CHECK((gpu.label == "GPU 3" && gpu.name == "NVIDIA A100-SXM4-80GB" && gpu.max_temp_c == 34 &&
         gpu.uncorrected_ecc == 2));
}

TEST_CASE("hosts' tables that pdsh joined keep their GPUs apart") {
  const TelemetryTable table =
      table_in("n1: index, temperature.gpu\nn1: 0, 60\nn2: index, temperature.gpu\nn2: 0, 90\n");
  REQUIRE(table.gpus.size() == 2);
  CHECK((table.gpus[1].host == "n2" && table.gpus[1].max_temp_c == 90));
}

TEST_CASE("utilisation leaves out the idle time around the work, but not the gaps in it") {
  CHECK(gpu_with("utilization.gpu", {"0", "40", "100", "100", "30", "0"}).utilization == 1);
  CHECK(gpu_with("utilization.gpu", {"90", "0", "90"}).utilization.value() == Approx(0.6));
  CHECK_FALSE(gpu_with("utilization.gpu", {"0", "1", "0"}).utilization);
  CHECK_FALSE(gpu_with("utilization.gpu", {"[N/A]", "[N/A]"}).utilization);
}

TEST_CASE("only steady growth of memory is a leak") {
  Words leaking;
  Words stepping;
  for (int sample = 0; sample < 1000; ++sample) {
    leaking.push_back(std::to_string(1000 + sample) + " MiB");
    stepping.emplace_back(sample < 600 ? "1000 MiB" : "2000 MiB");
  }
  CHECK(gpu_with("memory.used [MiB]", leaking).memory_growth.value() == Approx(0.6).margin(0.02));
  CHECK(gpu_with("memory.used [MiB]", stepping).memory_growth == 0);
}

TEST_CASE("a lifetime counter counts only what it gains") {
  CHECK(gpu_with("ecc.errors.corrected.aggregate.total", {"5", "5"}).corrected_ecc == 0);
  CHECK(gpu_with("ecc.errors.corrected.aggregate.total", {"5", "7"}).corrected_ecc == 2);
  CHECK(gpu_with("ecc.errors.uncorrected.volatile.total", {"5", "5"}).uncorrected_ecc == 5);
  CHECK(gpu_with("clocks_throttle_reasons.hw_slowdown", {"Not Active", "Active"}).slowdown_reasons ==
        slowdown::hardware);
  CHECK(gpu_with("temperature.gpu", {"60", "[GPU requires reset]"}).lost);
}

}  // namespace
}  // namespace gpuaccept::testing
