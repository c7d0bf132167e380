#include "reporting/render/terminal.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>
#include <sstream>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "reporting/results/utf8.hpp"

namespace gpuaccept::render {
namespace {

constexpr std::size_t page_columns = 116;
constexpr std::size_t most_culprits_shown = 16;

using Row = std::vector<std::string>;

/// Text that is added here cannot move the cursor or start a line, whoever wrote it.
class Page {
 public:
  explicit Page(bool colour) : colour_(colour) {}

  void blank_line() {
    if (!text_.empty()) text_ += '\n';
  }

  /// `alignment` has '<' or '>' for each column, or '*' for a column of statuses.
  void table(std::vector<Row> rows, std::string_view alignment) {
    std::vector<std::size_t> widths(alignment.size());
    for (Row& row : rows) {
      for (std::size_t column = 0; column < row.size(); ++column) {
        row[column] = terminal_safe(row[column]);
        widths[column] = std::max(widths[column], row[column].size());
      }
    }
    for (const Row& row : rows) {
      for (std::size_t column = 0; column < row.size(); ++column) {
        const std::string cell = alignment[column] == '*' ? painted(row[column]) : row[column];
        const std::string padding(widths[column] - row[column].size(), ' ');
        text_.append(alignment[column] == '>' ? padding + cell : cell + padding).append("  ");
      }
      text_.erase(text_.find_last_not_of(' ') + 1).push_back('\n');
    }
  }

  void paragraph(std::string_view text, std::string_view indent = "") {
    std::istringstream words(terminal_safe(text));
    std::string line(indent);
    for (std::string word; words >> word;) {
      const bool first_word = line.size() == indent.size();
      if (!first_word && line.size() + 1 + word.size() > page_columns) {
        text_.append(line).push_back('\n');
        line = "  " + word;
      } else {
        line += first_word ? word : " " + word;
      }
    }
    text_.append(line).push_back('\n');
  }

  /// One line, however long, so that a script can find it.
  void verdict_line(Outcome outcome, std::string_view remarks) {
    text_ += fmt::format("Verdict: {}{}\n", painted(std::string(name_of(outcome))), remarks);
  }

  const std::string& text() const { return text_; }

 private:
  std::string painted(const std::string& status) const {
    const auto is = [&](Status one, Outcome other) { return status == name_of(one) || status == name_of(other); };
    if (!colour_) return status;
    if (is(Status::pass, Outcome::pass)) return "\x1b[32m" + status + "\x1b[0m";
    if (is(Status::fail, Outcome::fail)) return "\x1b[1;31m" + status + "\x1b[0m";
    const bool doubtful = is(Status::warn, Outcome::warn) || is(Status::not_measured, Outcome::incomplete);
    return doubtful ? "\x1b[33m" + status + "\x1b[0m" : status;
  }

  bool colour_;
  std::string text_;
};

std::string quantity(std::optional<double> value, std::string_view unit) {
  if (!value) return "";
  // Adding 0 turns -0 into 0.
  if (unit == "fraction") return fmt::format("{:.1f}%", std::round(1000 * *value) / 10 + 0.0);
  return fmt::format("{:g}{}{}", *value, unit.empty() ? "" : " ", unit);
}

template <typename Name>
std::string short_list(const std::vector<Name>& names) {
  const auto shown = std::span(names).first(std::min(names.size(), most_culprits_shown));
  const std::size_t rest = names.size() - shown.size();
  return fmt::format("{}{}", fmt::join(shown, ", "), rest == 0 ? "" : fmt::format(" and {} more", rest));
}

void add_tests(Page& page, const std::vector<TestFigures>& tests) {
  std::vector<Row> rows{{"Test", "Ranks", "Batch", "Repeats", "Samples/s", "Step ms", "Efficiency", "Precision", "On"}};
  for (const TestFigures& test : tests) {
    rows.push_back({test.name, std::to_string(test.world_size), std::to_string(test.workload.batch_size_per_gpu),
                    std::to_string(test.repeats),
                    fmt::format("{:.{}f}", test.samples_per_second, test.samples_per_second < 100 ? 3 : 1),
                    fmt::format("{:.2f}", 1000 * test.step_seconds), quantity(test.scaling_efficiency, "fraction"),
                    test.workload.precision, test.gpu_name});
  }
  if (!tests.empty()) page.table(rows, "<>>>>>><<");
}

void add_checks(Page& page, const Verdict& verdict) {
  std::vector<Row> rows{{"Check", "Test", "Value", "Threshold", "Status", ""}};
  for (const Check& check : verdict.checks) {
    std::string threshold;
    if (check.threshold) {
      threshold = check.comparison + " " + quantity(check.threshold, check.unit);
      if (check.source != Source::playbook) threshold += fmt::format(" ({})", name_of(check.source));
    }
    // What needs attention is told in full under the table.
    const bool told_below = check.status == Status::fail || check.status == Status::warn;
    rows.push_back({check.id, check.test, quantity(check.value, check.unit), threshold,
                    std::string(name_of(check.status)), told_below ? "" : check.detail});
  }
  const bool one_test = verdict.tests.size() <= 1 && std::ranges::all_of(verdict.checks, [&](const Check& check) {
                          return check.test.empty() || (!verdict.tests.empty() && check.test == verdict.tests[0].name);
                        });
  if (one_test) {
    for (Row& row : rows) row.erase(row.begin() + 1);
  }
  page.blank_line();
  page.table(rows, one_test ? "<><*<" : "<<><*<");
}

void add_advice(Page& page, const std::vector<Check>& checks, const std::vector<Finding>& findings) {
  std::set<std::string> given;
  for (const Finding& finding : findings) given.insert(finding.advice);  // it stands with the finding
  for (const Status status : {Status::fail, Status::warn, Status::not_measured, Status::not_applicable}) {
    for (const Check& check : checks) {
      const bool repeated = given.contains(check.advice);
      const bool faulty = status == Status::fail || status == Status::warn;
      if (check.status != status || (!faulty && (check.advice.empty() || repeated))) continue;
      page.blank_line();
      const std::string value = check.unit.empty() || !faulty ? "" : quantity(check.value, check.unit) + ", ";
      page.paragraph(fmt::format("{}{} [{}]: {}{}", check.id, check.test.empty() ? "" : " of " + check.test,
                                 name_of(status), value, check.detail));
      if (!check.hosts.empty()) page.paragraph("Hosts: " + short_list(check.hosts), "  ");
      if (!check.ranks.empty()) page.paragraph("Ranks: " + short_list(check.ranks), "  ");
      if (!check.advice.empty() && !repeated) page.paragraph(check.advice, "  ");
      given.insert(check.advice);
    }
  }
}

void add_findings(Page& page, const std::vector<Finding>& findings) {
  for (const Finding& finding : findings) {
    page.blank_line();
    page.paragraph(fmt::format("{} (x{}): {}", finding.id, finding.count, finding.cause));
    if (!finding.hosts.empty()) page.paragraph("Hosts: " + short_list(finding.hosts), "  ");
    if (!finding.ranks.empty()) page.paragraph("Ranks: " + short_list(finding.ranks), "  ");
    if (!finding.parts.empty()) page.paragraph("Parts: " + short_list(finding.parts), "  ");
    if (!finding.reporters.empty()) page.paragraph("Reported by: " + short_list(finding.reporters), "  ");
    const std::string number = finding.line_number > 0 ? fmt::format(":{}", finding.line_number) : "";
    if (!finding.line.empty()) page.paragraph(fmt::format("{}{}: {}", finding.file, number, finding.line), "  ");
    page.paragraph(finding.advice, "  ");
  }
}

std::string remarks_on(const Verdict& verdict) {
  std::vector<std::string> remarks;
  const auto list = [&](std::string_view title, auto belongs) {
    std::vector<std::string> ids;
    for (const Check& check : verdict.checks) {
      if (belongs(check) && std::ranges::find(ids, check.id) == ids.end()) ids.push_back(check.id);
    }
    if (!ids.empty()) remarks.push_back(fmt::format("{}: {}", title, fmt::join(ids, ", ")));
  };
  list("failed", [](const Check& check) { return check.status == Status::fail; });
  list("warned", [](const Check& check) { return check.status == Status::warn; });
  list("not measured", [](const Check& check) { return check.status == Status::not_measured && check.required; });
  if (verdict.scope != Scope::acceptance) {
    remarks.push_back(fmt::format("{} only, not checked: {}",
                                  verdict.scope == Scope::partial ? "a part" : "performance",
                                  fmt::join(verdict.not_checked, ", ")));
  }
  if (verdict.built_in_outcome) {
    remarks.push_back(fmt::format("by a site's own {}, where the built-in limits give {}",
                                  verdict.overrides.empty() ? "baseline" : "policy",
                                  name_of(*verdict.built_in_outcome)));
  }
  return remarks.empty() ? "" : fmt::format(" ({})", fmt::join(remarks, "; "));
}

}  // namespace

std::string to_terminal(const Verdict& verdict, bool colour) {
  Page page(colour);
  add_tests(page, verdict.tests);
  add_checks(page, verdict);
  add_advice(page, verdict.checks, verdict.findings);
  add_findings(page, verdict.findings);
  if (!verdict.overrides.empty() || !verdict.notes.empty()) page.blank_line();
  for (const Override& changed : verdict.overrides) {
    page.paragraph(
        fmt::format("Policy overridden: {} = {} (built in: {})", changed.key, changed.value, changed.built_in));
  }
  for (const std::string& note : verdict.notes) page.paragraph(note);
  page.blank_line();
  page.verdict_line(verdict.outcome, remarks_on(verdict));
  return page.text();
}

}  // namespace gpuaccept::render
