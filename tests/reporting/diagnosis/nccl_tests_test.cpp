#include "tests/reporting/diagnosis/diagnosing.hpp"

namespace gpuaccept::testing {
namespace {

NcclTestsRun run_in(const std::string& text) { return diagnose(text).inputs.at(0).nccl_tests.value().runs.at(0); }

std::string table_of_four(const std::string& rows) {
  return "#  Rank  3 Group  0 Pid  7 on n1 device  3 [0x18] NVIDIA H200\n"
         "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n" +
         rows + "\n# Out of bounds values : 0 OK\n";
}

TEST_CASE("a table that does not name its collective shows it in its columns") {
  const std::vector<std::pair<std::string, std::optional<Collective>>> rows{
      {"sum -1 9 100 150 0 9 100 150 0", Collective::all_reduce},
      {"sum -1 9 100 75 0 9 100 75 0", Collective::reduce_scatter},
      {"none -1 9 100 75 0 9 100 75 0", Collective::all_gather},
      {"none -1 9 100 75 0 9 100 75 N/A", Collective::all_to_all},
      {"sum -1 9 100 100 0 9 100 100 N/A", Collective::send_receive},
      {"none 0 9 100 100 0 9 100 100 0", Collective::broadcast},
      {"sum 0 9 100 100 0 9 100 100 0", Collective::reduce},
      {"none 0 9 100 75 0 9 100 75 0", std::nullopt},       // gather or scatter
      {"none -1 9 100 75 N/A 9 100 75 N/A", std::nullopt},  // unchecked, so all-gather or all-to-all
  };
  for (const auto& [row, collective] : rows) {
    INFO(row);
    CHECK(run_in(table_of_four("1048576 8 float " + row)).collective == collective);
  }
}

TEST_CASE("a size's rate is the mean of its repeats, in the best of its types") {
  const auto row = [](const std::string& type, const std::string& rate) {
    return "1048576 8 " + type + " sum -1 9 1 " + rate + " 0 9 1 " + rate + " 0\n";
  };
  CHECK(run_in(table_of_four(row("int8", "20") + row("float", "90") + row("float", "10") + row("double", "30")))
            .curve.at(0)
            .bus_gb_per_second == 50);
}

TEST_CASE("launchers' tags inside a row are dropped") {
  for (const std::string tag :
       {"0: ", "[1,0]<stdout>:", "[1,0][n1:7]<stdout>: ", "Tue Mar 10 08:14:02 2026[1,0]<stdout>:",
        "Tue Mar 10 08:14:02 2026<stdout>:", "[0] ", " 0: ", "P1 00: ", "[0]<stdout>: ", "[prterun-n1-7@1,0]<stdout>: ",
        "[Tue Mar 10 08:14:02 2026][1,0]<stdout>: ", "[Tue Mar 10 08:14:02 2026]<stdout>: "}) {
    std::string text;
    for (const std::string& line : lines_of(table_of_four("1048576 8 float sum -1~ 9 100 150 0~ 9 100 150 3")))
      text += tag + (line.ends_with('3') ? with(with(line, "~", tag), "~", tag) : line) + "\n";
    INFO(text);
    const NcclTestsTable table = diagnose(text).inputs.at(0).nccl_tests.value();
    CHECK((table.rows == 1 && table.wrong == 3 && table.peak_busbw_gbps == 150));
  }
}

TEST_CASE("a tag of any pattern is learnt from the first line of a run") {
  for (const std::string tag : {"[n1:0] ", "nid001 0: ", "n1/0> "}) {
    std::string text = tag + "# nThread 1 nGpus 1\n";
    for (const std::string& line : lines_of(table_of_four("1048576 8 float sum -1@ 9 100 150 0 9 100 150 3")))
      text += tag + (line.ends_with('3') ? with(line, "@", tag) : line) + "\n";
    INFO(text);
    CHECK(diagnose(text).inputs.at(0).nccl_tests.value().wrong == 3);
  }
}

TEST_CASE("another rank's tagged line may land inside a row") {
  for (const auto& [own, other] : {std::pair<std::string, std::string>{"[0] ", "[3] "}, {"0: ", "3: "}}) {
    const std::string row = "1048576 8 float sum -1" + other + info("n1", "Trees") + " 9 100 150 0 9 100 150 3";
    std::string text;
    for (const std::string& line : lines_of(table_of_four(row))) text += own + line + "\n";
    INFO(text);
    CHECK(diagnose(text).inputs.at(0).nccl_tests.value().wrong == 3);
  }
}

TEST_CASE("only hypercube_perf, with several GPUs in a thread, may have wrong values") {
  const auto wrong = [](const std::string& title, const std::string& row) {
    return run_in(title + table_of_four("1048576 8 float " + row)).wrong;
  };
  const std::string hypercube = "none -1 9 100 100 7 9 100 100 7";
  CHECK_FALSE(wrong("# nThread 1 nGpus 4\n", hypercube));
  CHECK(wrong("# nThread 4 nGpus 1\n", hypercube));
  CHECK(wrong("# nThread 1 nGpus 4\n", "none -1 9 100 75 7 9 100 75 7"));
  CHECK(wrong("# Collective test starting: sendrecv_perf\n# nThread 1 nGpus 4\n", hypercube));
}

TEST_CASE("the JSON of nccl-tests gives what its table would") {
  const std::string whole = sample_case("field/5-nccl-tests-json.json");
  const NcclTestsRun run = run_in(whole);
  CHECK((run.collective == Collective::all_reduce && run.ranks == 4 && run.hosts == Words{"kestrel-01"}));
  CHECK(run.curve.back().bus_gb_per_second == 362.7);
  CHECK(run_in(with(whole, "\"ngpus\":1", "\"ngpus\":8")).ranks == 8);
  CHECK(run_in(with(whole, "\"nwrong\":0.0", "\"nwrong\":7.0")).wrong);
  CHECK(run_in(with(whole, "\"okay\":true", "\"okay\":false")).wrong);
  CHECK(run_in(with(whole, "\"unchecked\"", "false")).under_own_minimum);
  CHECK(run_in(with(whole, "NCCL_DEBUG=WARN", std::string(200'000, 'x') + "\xff")).curve.size() == 3);
  CHECK_THAT(diagnose(with(whole, "out_of_bounds", "other")).inputs.at(0).unfinished, contains_text("no summary"));
  CHECK_THAT(diagnose(whole.substr(0, 900)).inputs.at(0).unfinished, contains_text("truncated"));
  CHECK(diagnose(whole + "\n" + whole).inputs.at(0).nccl_tests->runs.size() == 2);
}

TEST_CASE("JSON that is damaged or outsize is refused, and other programs' JSON is passed over") {
  const std::string whole = sample_case("field/5-nccl-tests-json.json");
  CHECK_THROWS_WITH(diagnose(with(whole, "341.2", "\"nan\"")), contains_text("bus_bw"));
  CHECK_THROWS_WITH(diagnose(with(whole, "341.2", "3,,")), contains_text("damaged"));
  CHECK_THROWS_WITH(diagnose(with(whole, "341.2", std::string(100'000, '['))), contains_text("32 levels"));
  CHECK(blames("{\n\"a\": " + std::string(100, '[') + "\n{\n  \"lr\": 0.1\n}\nCUDA out of memory\n") ==
        "cuda.out_of_memory@");
}

}  // namespace
}  // namespace gpuaccept::testing
