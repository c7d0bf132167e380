// The tables of `dcgmi diag` and `dcgmi health --check`.
#include "reporting/diagnosis/health/dcgm_diag.hpp"

#include <fmt/format.h>

#include "reporting/diagnosis/dcgm_boards.hpp"
#include "reporting/diagnosis/health/table_reader.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::logs {
namespace {

constexpr std::string_view dcgm_phrases[] = {"| Diagnostic ", "| Overall Health",
                                             "Error: Unable to complete diagnostic", "Error: Diagnostic c"};

bool opens_dcgm_table(std::string_view text) {
  return std::ranges::any_of(dcgm_phrases, [&](std::string_view phrase) { return begins(text, phrase); });
}

DcgmTests& dcgm_tests_of(Name origin, Learnt& learnt) {
  const Names& names = learnt.job.names;
  return learnt.summary.dcgm_by_host[names.is_host(origin) ? names.text(origin) : ""];
}

/// Null once the host has too many.
DcgmTest* dcgm_entry(const std::string& key, Name origin, Learnt& learnt) {
  constexpr std::size_t most_entries = 128;
  DcgmTests& tests = dcgm_tests_of(origin, learnt);
  return tests.size() >= most_entries && !tests.contains(key) ? nullptr : &tests[key];
}

/// An order's `dcgm_level` is shown by which tests ran.
void note_test_that_ran(const DcgmResult& result, Name origin, Learnt& learnt) {
  constexpr int most_gpus = 128;
  DcgmTest* test = dcgm_entry(plain_name(result.test), origin, learnt);
  if (test == nullptr) return;
  for (int gpu = 0; gpu < std::min(result.all_gpus, most_gpus); ++gpu) test->gpus.insert(gpu);
  if (!begins(result.entity, "GPU")) return;
  // The entity is "GPU0", "GPU 1" or "GPUs 0, 2, 3".
  for (const std::string& word : words_of(result.entity.substr(3))) {
    const std::optional<int> gpu = leading_integer(word);
    if (gpu && std::ssize(test->gpus) < most_gpus) test->gpus.insert(*gpu);
  }
}

/// DCGM 3 writes "| PCIe | Fail - GPU: 1 |". DCGM 4 writes "| pcie | Fail |", and under it "| | GPU1: Fail |".
class DcgmTableReader : public BlockReader {
 public:
  DcgmTableReader(Learnt& input, const Line& first) : BlockReader(input, first) { input.note_kind("dcgmi"); }

  bool read(const Line& line) override {
    const std::string_view text = trim(line.text);
    if (begins(text, "Error: ") && opens_dcgm_table(text)) {
      record_dcgm_unfinished("dcgmi did not run its tests: " + printable(text, 200), origin(), learnt());
      close();
      return true;
    }
    if (begins(text, "+-") && std::ranges::none_of(text, is_letter)) close();
    if (!text.starts_with('|')) return text.starts_with('+');
    split_cells(text, '|', cells_);
    if (cells_.size() != 4) return true;
    const std::string_view title = cells_[1];
    const std::string_view result = cells_[2];
    if (title == "Overall Health") {
      record_dcgm_result({title, result == "Healthy"   ? "Pass"
                                 : result == "Warning" ? "Warn"
                                                       : "Fail"},
                         origin(), line, learnt());
      close();
    } else if (title == "GPU Device IDs Detected") {
      constexpr std::ptrdiff_t most_ids_in_a_cell = 8;  // a longer list may have been cut
      const std::ptrdiff_t ids = std::ssize(words_of(result));
      tested_gpus_ = ids <= most_ids_in_a_cell ? static_cast<int>(ids) : 0;
      test_passed_ = false;
    } else if (begins(title, "Warning") || begins(title, "Error")) {
      // DCGM may pass a test that it could not do in full, and say so only here.
      if (test_passed_) record_dcgm_result({test_, "Warn"}, origin(), line, learnt());
    } else if (!begins(title, "Info")) {
      if (!title.empty()) test_ = title.substr(0, 40);
      test_passed_ = title.empty() ? test_passed_ && !contains(result, "Fail") : begins(result, "Pass");
      read_result(result, line);
    }
    return true;
  }

  void cut_off() override {
    record_dcgm_unfinished("the table of dcgmi diag stops before its last line", origin(), learnt());
  }

 private:
  /// The cell may also be a version, or the rest of a message.
  void read_result(std::string_view cell, const Line& line) {
    if (const std::string_view entity = before(cell, ": "); entity == first_word(entity) && entity != cell) {
      if (!entity.empty() && is_digit(entity.back()))
        record_dcgm_result({test_, after(cell, ": "), entity}, origin(), line, learnt());
      return;
    }
    std::string entity(after(cell, " - "));
    std::erase(entity, ':');
    const bool of_all = entity == "All";
    record_dcgm_result({test_, before(cell, " - "), of_all ? "all GPUs" : entity, of_all ? tested_gpus_ : 0}, origin(),
                       line, learnt());
  }

  std::vector<std::string_view> cells_;
  std::string test_;
  bool test_passed_ = false;
  int tested_gpus_ = 0;  ///< 0 where the table does not tell
};

}  // namespace

bool record_dcgm_result(const DcgmResult& result, Name origin, const Line& line, Learnt& learnt) {
  constexpr std::size_t most_skipped = 32;
  if (result.status == "Pass" || result.status == "Fail" || result.status == "Warn")
    note_test_that_ran(result, origin, learnt);
  if (result.status == "Pass") {
    learnt.summary.passed_diagnostics = true;
  } else if (result.status == "Skip" || result.status == "Not Run") {
    if (learnt.summary.skipped.size() < most_skipped) learnt.summary.skipped.insert(printable(result.test, 40));
  } else if (result.status == "Fail" || result.status == "Warn") {
    const std::string part =
        fmt::format("{} test{}{}", result.test, result.entity.empty() ? "" : " of ", result.entity);
    const bool fails = result.status == "Fail";
    const std::string_view id = fails ? "dcgm.failure" : "dcgm.warning";
    learnt.job.ledger.add({{.id = id, .fails = fails}, origin, no_name, part}, line);
    dcgm_tests_of(origin, learnt).try_emplace(dcgm_finding_key(id));
  } else {
    return false;
  }
  return true;
}

void record_dcgm_board(std::string_view serial, Name origin, Learnt& learnt) {
  if (!plain_name(serial).empty()) dcgm_entry(dcgm_board_key(serial.substr(0, 64)), origin, learnt);
}

void record_dcgm_unfinished(const std::string& why, Name origin, Learnt& learnt) {
  const Names& names = learnt.job.names;
  if (!names.is_host(origin)) return learnt.note_unfinished(why);
  learnt.summary.silent_hosts.try_emplace(names.text(origin), why);
}

const BlockKind blocks::dcgm_diag{dcgm_phrases, opens_dcgm_table, make_reader<DcgmTableReader>};

}  // namespace gpuaccept::logs
