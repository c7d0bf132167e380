#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>

#include <fmt/format.h>

#include "reporting/render/formats.hpp"
#include "reporting/render/tables.hpp"
#include "reporting/render/text_page.hpp"
#include "reporting/render/wording.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::render {
namespace {

void add_summary(Page& page, const Verdict& verdict) {
  constexpr std::size_t most_faults = 20;
  if (verdict.nodes.empty()) return;
  page.paragraph(summary_of(verdict) + ".");
  if (!verdict.headline.empty()) page.paragraph("Measured: " + joined(verdict.headline, "; ") + ".");
  if (verdict.nodes.size() > 1 && verdict.coverage && verdict.coverage->largest_job_nodes > 0)
    page.paragraph(describe(*verdict.coverage) + ".");
  if (const std::string ruled_out = what_was_ruled_out(verdict); !ruled_out.empty()) page.paragraph(ruled_out);
  std::vector<Culprit> faults = verdict.culprits;
  std::erase_if(faults, [](const Culprit& culprit) { return culprit.status != Status::fail && !culprit.waived; });
  for (const Culprit& fault : std::span(faults).first(std::min(faults.size(), most_faults))) {
    const std::string serial = serial_of(fault).empty() ? "" : ", serial " + serial_of(fault);
    page.paragraph(fmt::format("{} {}{}: {}", fault.waived ? "Waived:" : "Fault:", fault.name, serial,
                               joined(keys_of(fault.checks), ", ")));
    if (!fault.effects.empty()) page.paragraph("It also caused: " + joined(keys_of(fault.effects), ", "), "  ");
  }
  if (faults.size() > most_faults)
    page.paragraph(fmt::format("The report lists {}.", counted(faults.size() - most_faults, "more fault")));
  page.blank_line();
}

void add_tests(Page& page, const std::vector<TestFigures>& tests) {
  std::vector<Row> rows{{"Test", "Ranks", "Batch", "Repeats", "Samples/s", "Step ms", "Efficiency", "Precision", "On"}};
  for (const TestFigures& test : tests) {
    rows.push_back({test.name,
                    fmt::format("{}{}", test.groups > 1 ? fmt::format("{} x ", test.groups) : "", test.world_size),
                    std::to_string(test.workload.batch_size_per_gpu), std::to_string(test.repeats),
                    fmt::format("{:.{}f}", test.samples_per_second, test.samples_per_second < 100 ? 3 : 1),
                    fmt::format("{:.2f}", 1000 * test.step_seconds), quantity(test.scaling_efficiency, "fraction"),
                    test.workload.precision, test.gpu_name});
  }
  const bool metered = std::ranges::any_of(tests, [](auto& test) { return test.joules_per_sample.has_value(); });
  for (std::size_t row = 0; metered && row < rows.size(); ++row) {
    const std::optional<double> joules = row == 0 ? std::nullopt : tests[row - 1].joules_per_sample;
    rows[row].insert(rows[row].end() - 2, row == 0 ? "J/sample" : joules ? fmt::format("{:.4g}", *joules) : "");
  }
  if (!tests.empty()) page.table(rows, metered ? "<>>>>>>><<" : "<>>>>>><<");
}

/// Only a run of this program knows these; the playbook's summaries do not.
void add_rates(Page& page, const std::vector<TestFigures>& tests) {
  std::vector<Row> rows{{"Test", "TFLOP/s per rank", "Of peak", "Exposed communication"}};
  const bool of_tokens =
      std::ranges::any_of(tests, [](const TestFigures& test) { return test.workload.seq_length > 0; });
  if (of_tokens) rows[0].emplace_back("Tokens/s per rank");
  for (const TestFigures& test : tests) {
    if (!test.tflops) continue;
    const std::optional<double> exposed = test.exposed_communication_seconds;
    rows.push_back(
        {test.name, fmt::format("{:.4g}", *test.tflops), quantity(test.share_of_peak, "fraction"),
         exposed ? fmt::format("{:.2f} ms, {}", 1000 * *exposed, quantity(*exposed / test.step_seconds, "fraction"))
                 : ""});
    const std::optional<double> tokens = test.tokens_per_second_per_gpu();
    if (of_tokens) rows.back().push_back(tokens ? grouped(*tokens) : "");
  }
  if (rows.size() == 1) return;
  page.blank_line();
  page.table(rows, of_tokens ? "<>>>>" : "<>>>");
  for (const TestFigures& test : tests) {
    if (test.dropped_share)
      page.paragraph(fmt::format("In {}, full experts dropped {:.2f}% of the tokens that chose them.", test.name,
                                 100 * *test.dropped_share));
  }
}

void add_goodput(Page& page, const Goodput& goodput) {
  constexpr std::size_t most_losses = 5;
  constexpr double least_share = 0.0005;
  page.blank_line();
  page.paragraph(fmt::format("Goodput: {}. Of {} of timed training, {} was lost.",
                             quantity(goodput.share(), "fraction"), duration_of(goodput.seconds),
                             duration_of((1 - goodput.share()) * goodput.seconds)));
  for (const LostTime& lost : std::span(goodput.lost).first(std::min(goodput.lost.size(), most_losses))) {
    if (lost.seconds < least_share * goodput.seconds) break;
    page.paragraph(
        fmt::format("{} to {}{}{}{}", duration_of(lost.seconds), cause_of(lost), lost.part.empty() ? "" : ": ",
                    lost.part, lost.serial.empty() ? "" : ", serial " + lost.serial),
        "  ");
  }
}

void add_reliability(Page& page, const Reliability& reliability) {
  if (!is_worth_telling(reliability)) return;
  page.blank_line();
  page.paragraph(time_run(reliability) + " " + how_often_interrupted(reliability));
  for (const auto& [cause, count] : reliability.counts_by_cause()) {
    std::vector<std::string> hosts;
    for (const Interruption& each : reliability.interruptions) {
      if (each.cause == cause) append(hosts, each.hosts);
    }
    page.paragraph(
        fmt::format("{} x {}{}{}", count, describe(cause), hosts.empty() ? "" : ": ", slurm_host_list(hosts)), "  ");
  }
}

/// A ladder's many tests would bury its few faults, so three or more like results of one rule share a row.
std::vector<Check> folded(const std::vector<Check>& checks) {
  const auto likeness = [](const Check& check) {
    return std::tuple<std::string_view, Status, std::string_view>(
        check.id, check.status, check.status == Status::pass ? std::string_view() : check.detail);
  };
  struct Like {
    int count = 0;
    std::optional<std::size_t> row;
  };
  std::map<decltype(likeness({})), Like> likes;
  for (const Check& check : checks) likes[likeness(check)].count += check.test.empty() ? 0 : 1;
  std::vector<Check> rows;
  for (const Check& check : checks) {
    Like& like = likes[likeness(check)];
    if (check.test.empty() || falls_short(check.status) || check.listed_singly || like.count < 3) {
      rows.push_back(check);
      continue;
    }
    const auto margin = [](const Check& each) {
      return std::abs(each.value.value_or(INFINITY) - each.threshold.value_or(0));
    };
    if (like.row && !(margin(check) < margin(rows[*like.row]))) continue;
    like.row = like.row.value_or(rows.size());
    Check& row = *like.row < rows.size() ? rows[*like.row] : rows.emplace_back();
    row = check;
    row.test = fmt::format("{} tests", like.count);
    if (check.threshold) row.detail = check.test + " is the nearest to its limit";
    if (!check.threshold) row.value.reset();
  }
  return rows;
}

void add_checks(Page& page, const Verdict& verdict) {
  std::vector<Row> rows{{"Check", "Test", "Value", "Threshold", "Status", ""}};
  for (const Check& check : folded(verdict.checks)) {
    std::string threshold = threshold_of(check);
    if (check.threshold && check.source != Source::playbook) threshold += fmt::format(" ({})", name_of(check.source));

    // What needs attention is told in full under the table.
    rows.push_back({check.id, check.test, quantity(check.value, check.unit), threshold,
                    std::string(name_of(check.status)), falls_short(check.status) ? "" : check.detail});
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

void add_advice(Page& page, const Verdict& verdict) {
  std::set<std::string> given;
  for (const Finding& finding : verdict.findings) given.insert(finding.advice);  // it stands with the finding
  for (const Check* each : most_urgent_first(verdict)) {
    const Check& check = *each;
    const Status status = check.status;
    const bool repeated = given.contains(check.advice);
    const bool faulty = falls_short(status);
    if (status == Status::pass || check.explained || (!faulty && (check.advice.empty() || repeated))) continue;
    page.blank_line();
    const std::string value = check.unit.empty() || !faulty ? "" : quantity(check.value, check.unit) + ", ";
    page.paragraph(fmt::format("{} [{}]: {}{}", title_of(check), name_of(status), value, check.detail));
    if (!check.hosts().empty()) page.paragraph("Hosts: " + short_list(check.hosts()), "  ");
    if (!check.ranks().empty()) page.paragraph("Ranks: " + short_list(check.ranks()), "  ");
    const bool has_named_faults =
        std::ranges::any_of(check.faults, [&](const std::string& id) { return id != check.id; });
    if (status == Status::fail && has_named_faults)
      page.paragraph("Faults: " + short_list(to_vector(check.faults)), "  ");
    if (!check.advice.empty() && !repeated) page.paragraph(check.advice, "  ");
    given.insert(check.advice);
  }
}

void add_replacements(Page& page, const std::vector<Replacement>& replacements) {
  if (!replacements.empty()) page.blank_line();
  for (const Replacement& change : replacements) {
    page.paragraph(fmt::format(
        "{} {}{} [{}] of {} on {}{} {}: {}", change.replaced ? "Replaced:" : "Stands:", change.id,
        change.test.empty() ? "" : " of " + change.test, name_of(change.before), change.file,
        slurm_host_list(change.hosts), change.replaced ? ", by" : ", despite", change.retest_file, change.reason));
  }
}

void add_drain_advice(Page& page, const DrainAdvice& advice) {
  if (advice.option.empty() && advice.commands.empty()) return;
  page.blank_line();
  page.paragraph("To keep jobs off the hosts that failed (nothing has been run):");
  if (!advice.option.empty()) page.unbroken_line("  " + advice.option);
  for (const std::string& command : advice.commands) page.unbroken_line("  " + command);
}

void add_findings(Page& page, std::vector<Finding> findings) {
  // In a log, the first fault is the likeliest cause of the others.
  std::ranges::stable_sort(findings, {}, [](const Finding& each) {
    const bool in_a_log = each.line_number > 0;
    return std::tuple(in_a_log && !each.fails, in_a_log ? each.file : "", each.line_number);
  });
  for (const Finding& finding : findings) {
    page.blank_line();
    page.paragraph(fmt::format("{} (x{}): {}", finding.id, finding.count, finding.cause));
    if (!finding.hosts.empty()) page.paragraph("Hosts: " + short_list(finding.hosts), "  ");
    if (!finding.ranks.empty()) page.paragraph("Ranks: " + short_list(finding.ranks), "  ");
    if (!finding.parts.empty()) page.paragraph("Parts: " + short_list(labels_of(finding.parts)), "  ");
    if (!finding.reporters.empty()) page.paragraph("Reported by: " + short_list(finding.reporters), "  ");
    const std::string number = finding.line_number > 0 ? fmt::format(":{}", finding.line_number) : "";
    if (!finding.line.empty()) page.paragraph(fmt::format("{}{}: {}", finding.file, number, finding.line), "  ");
    page.paragraph(finding.advice, "  ");
  }
}

}  // namespace

std::string to_drain_reason(const Verdict& verdict) {
  constexpr std::size_t most_bytes = 240;
  const Status status = verdict.outcome == Outcome::fail   ? Status::fail
                        : verdict.outcome == Outcome::warn ? Status::warn
                                                           : Status::not_measured;
  std::vector<std::string> ids = ids_with(verdict, status);
  if (ids.size() > 1) std::erase(ids, "evidence");  // it follows from the others
  std::string line = fmt::format("{}: ", name_of(verdict.outcome));
  if (ids.empty()) return line + joined(verdict.headline, "; ");
  const auto first = std::ranges::find_if(
      verdict.checks, [&](const Check& check) { return check.id == ids.front() && check.status == status; });
  const bool waived = status == Status::warn && std::ranges::any_of(verdict.culprits, &Culprit::waived);
  line += fmt::format("{}{}: {}", joined(ids, ", "), waived ? " (with a waiver)" : "", first->detail);
  line = terminal_safe(line);
  // It is cut between words, and so never inside a character.
  return line.size() <= most_bytes ? line : line.substr(0, line.rfind(' ', most_bytes - 4)) + " ...";
}

std::string to_terminal(const Verdict& verdict, bool colour) {
  Page page(colour);
  add_summary(page, verdict);
  add_tests(page, verdict.tests);
  add_rates(page, verdict.tests);
  if (verdict.goodput) add_goodput(page, *verdict.goodput);
  if (verdict.reliability) add_reliability(page, *verdict.reliability);
  add_checks(page, verdict);
  add_advice(page, verdict);
  add_findings(page, verdict.findings);
  add_replacements(page, verdict.replacements);
  add_drain_advice(page, drain_advice(verdict));
  if (!verdict.retest_commands.empty()) {
    page.blank_line();
    page.paragraph("After the repairs, retest with:");
    for (const std::string& command : verdict.retest_commands) page.unbroken_line("  " + command);
  }
  if (!verdict.waivers.empty()) page.blank_line();
  for (const WaiverUse& waiver : verdict.waivers) {
    page.paragraph(describe(waiver));
    if (waiver.state != WaiverUse::State::ambiguous) continue;
    for (const std::string& fault : waiver.faults) page.unbroken_line(fmt::format("  fault = \"{}\"", fault));
  }
  if (!verdict.overrides.empty() || !verdict.notes.empty()) page.blank_line();
  for (const Override& changed : verdict.overrides) {
    page.paragraph(
        fmt::format("Policy overridden: {} = {} (built in: {})", changed.key, changed.value, changed.built_in));
  }
  for (const std::string& note : verdict.notes) page.paragraph(note);
  page.blank_line();
  if (verdict.nodes.size() > 1) page.paragraph(summary_of(verdict) + ".");
  page.verdict_line(verdict.outcome, remarks_on(verdict));
  std::string profiles;
  for (const EnergyFigures& figures : verdict.energy) profiles += energy_tables(figures) + "\n";
  return profiles + page.text();
}

}  // namespace gpuaccept::render
