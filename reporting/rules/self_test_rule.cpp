#include <algorithm>
#include <cmath>

#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/helpers.hpp"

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
  blame_gpus(check, results, {item.rank});
  if (check.parts.front().ranks.contains(item.rank))
    check.detail += (check.detail.empty() ? "" : "; ") + item.describe();
}

Checks checks_of_items(const Results& results) {
  Checks checks;
  for (const SelfTestItem& item : results.self_test) {
    auto check = std::ranges::find(checks, item.name, &Check::test);
    if (check == checks.end())
      check =
          checks.insert(check, {.test = item.name, .comparison = "<=", .source = Source::ours, .listed_singly = true});
    add_item(*check, item, results);
  }
  for (Check& check : checks) {
    if (check.status != Status::fail) continue;
    check.advice = check.ranks().size() < results.ranks.size()
                       ? "Other ranks pass with the same build, so suspect these GPUs or their hosts' libraries."
                       : "If other GPUs of this model fail too, the fault is in this build or its libraries. Report it "
                         "with the output of 'gpuaccept --version'.";
  }
  return checks;
}

}  // namespace

/// One check for each op and model.
const Rule rules::selftest{.id = "selftest",
                           .need = Need::wherever_given,
                           .retest = {Redo::never, Load::any},
                           .of_self_test = checks_of_items};

}  // namespace gpuaccept::acceptance
