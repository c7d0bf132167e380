#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "reporting/rules/rules.hpp"
#include "reporting/verdict/judge.hpp"

namespace gpuaccept::acceptance {
namespace {

/// Folds an item into its check, which shows the precision and rank that came nearest to failing.
void add_item(Check& check, const SelfTestItem& item, const Results& results) {
  if (item.outcome == SelfTestItem::Outcome::skipped) {
    if (check.status != Status::not_measured) return;
    check.status = Status::not_applicable;
    check.detail = item.detail;
    return;
  }
  const bool passed = item.outcome == SelfTestItem::Outcome::passed;
  const bool nearer = !check.value || item.error * check.threshold.value_or(0) > *check.value * item.tolerance;
  if (passed && (check.status == Status::fail || !nearer)) return;
  if (check.status != Status::fail) {
    check.value =
        std::isfinite(item.error) ? std::optional(std::stod(fmt::format("{:.2g}", item.error))) : std::nullopt;
    check.threshold = check.value ? std::optional(item.tolerance) : std::nullopt;
    check.detail = passed ? item.precision + ", " + item.detail : "";
    check.status = passed ? Status::pass : Status::fail;
  }
  if (passed) return;
  blame(check, results, {item.rank});
  if (check.ranks.front() == item.rank) check.detail += (check.detail.empty() ? "" : "; ") + item.describe();
}

Checks checks_of_items(const Results& results) {
  Checks checks;
  for (const SelfTestItem& item : results.self_test) {
    auto check = std::ranges::find(checks, item.name, &Check::test);
    if (check == checks.end()) {
      check = checks.insert(
          check, {.id = "selftest", .test = item.name, .required = true, .comparison = "<=", .source = Source::ours});
    }
    add_item(*check, item, results);
  }
  for (Check& check : checks) {
    if (check.status != Status::fail) continue;
    check.advice = check.ranks.size() < results.ranks.size()
                       ? "Other ranks pass with the same build, so suspect these GPUs or their hosts' libraries."
                       : "If other GPUs of this model fail too, the fault is in this build or its libraries. Report it "
                         "with the output of 'gpuaccept --version'.";
  }
  return checks;
}

Check check_of_cause(const Event& cause) {
  Check check{.id = cause.kind == EventKind::communication_error ? "communication" : "completion",
              .status = cause.kind == EventKind::stopped_by_signal ? Status::not_measured : Status::fail,
              .required = true,
              .detail = cause.message};
  if (cause.rank >= 0) {
    check.ranks = {cause.rank};
    check.hosts = {cause.host};
  }
  return check;
}

}  // namespace

Verdict judge_self_test(const Results& results) {
  Checks checks = checks_of_items(results);
  if (!results.ranks.empty()) {
    const Evidence evidence{.runs = {{"", results}}};
    Check& present = *checks.insert(checks.begin(), check_gpu_present({evidence, {}, {}}).at(0));
    present.id = "gpu_present";
    present.required = true;
  }
  if (!results.events.empty()) checks.push_back(check_of_cause(results.events.front()));
  return {.outcome = outcome_of(checks),
          .scope = Scope::partial,
          .checks = checks,
          .not_checked = {"speed", "stability", "the GPUs' health"}};
}

}  // namespace gpuaccept::acceptance
