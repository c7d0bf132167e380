#include <map>

#include "reporting/render/formats.hpp"
#include "reporting/render/wording.hpp"

namespace gpuaccept::render {
namespace {

/// The element that marks a test case; empty for one that passed.
std::string junit_mark(const Check& check, bool strict) {
  if (check.status == Status::fail || (strict && check.status == Status::warn)) return "failure";
  if (check.status == Status::not_measured && check.required) return "error";
  return check.status == Status::pass || check.status == Status::warn ? "" : "skipped";
}

std::string junit_text(const Check& check, const std::vector<Finding>& findings) {
  std::string text;
  const auto line = [&](std::string_view label, const std::string& value) {
    if (!value.empty()) text += fmt::format("{}: {}\n", label, markup_safe(value));
  };
  line("Status", std::string(name_of(check.status)));
  line("Value", quantity(check.value, check.unit));
  if (check.threshold) line("Threshold", fmt::format("{} ({})", threshold_of(check), name_of(check.source)));
  line("Seen", check.detail);
  line("Hosts", short_list(check.hosts(), SIZE_MAX));
  line("Ranks", short_list(check.ranks(), SIZE_MAX));
  line("Next", check.advice);
  for (const Finding& finding : findings) {
    if (falls_short(check.status) && finding.check == check.id)
      line("Found", finding.id + ": " + finding.cause + " " + finding.advice);
  }
  return text;
}

}  // namespace

std::string to_junit(const Verdict& verdict, bool strict) {
  std::map<std::string, int> marks;
  std::map<std::string, int> uses;
  std::string cases;
  for (const Check& check : verdict.checks) {
    // CI servers merge cases of one name, and a pass could then hide a failure.
    std::string name = markup_safe(title_of(check));
    if (const int use = ++uses[name]; use > 1) name += fmt::format(" ({})", use);
    const std::string mark = junit_mark(check, strict);
    ++marks[mark];
    const std::string attributes =
        mark.empty() ? "" : fmt::format(R"( type="{}" message="{}")", name_of(check.status), markup_safe(check.detail));
    cases += fmt::format("    <testcase classname=\"gpuaccept.{0}\" name=\"{1}\">\n      <{2}{3}>{4}</{2}>\n",
                         name_of(verdict.scope), name, mark.empty() ? "system-out" : mark, attributes,
                         junit_text(check, verdict.findings));
    cases += "    </testcase>\n";
  }
  const std::string counts = fmt::format(R"(tests="{}" failures="{}" errors="{}" skipped="{}")", verdict.checks.size(),
                                         marks["failure"], marks["error"], marks["skipped"]);
  return fmt::format(R"({0} {1}>
  <testsuite name="gpuaccept.{2}" {1}>
    <properties>
      <property name="verdict" value="{3}"/>
      <property name="scope" value="{2}"/>
    </properties>
{4}    <system-out>Verdict: {3}{5}</system-out>
  </testsuite>
</testsuites>
)",
                     junit_opening, counts, name_of(verdict.scope), name_of(verdict.outcome), cases,
                     markup_safe(remarks_on(verdict)));
}

}  // namespace gpuaccept::render
