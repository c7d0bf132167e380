#include "bench/cli/criteria_flags.hpp"
#include "bench/cli/verdict_output.hpp"
#include "bench/commands/commands.hpp"
#include "reporting/criteria/hardware.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::cli {
namespace {

int execute_policy(const Arguments& arguments) {
  const std::string shown = arguments.choice("show", {"policy", "baselines", "hardware"}).value_or("policy");
  std::vector<CriteriaInFile> stored;
  if (!arguments.operands().empty()) {
    stored = load_evidence(arguments.operands()).criteria;
    if (stored.empty()) throw InputError("only HDF5 results hold a policy; give a TOML file as --policy FILE.toml");
  }
  const acceptance::Criteria criteria = CriteriaFlags(arguments).choose(stored);
  if (shown == "policy") {
    print_result(acceptance::to_toml(criteria.policy));
  } else if (shown == "hardware") {
    print_result(acceptance::hardware_toml);
  } else if (criteria.site.empty()) {
    print_result(acceptance::baselines_toml);
  } else {
    print_result("# The site's baseline. The playbook's still applies to whatever this does not cover.\n" +
                 criteria.site.to_toml());
  }
  return exit_ok;
}

}  // namespace

Command policy_command() {
  return {
      .name = "policy",
      .operands = "[FILE.h5]",
      .summary = "Print the limits or the expected figures as TOML: the built-in ones, or those stored with results",
      .example = "gpuaccept policy > site-policy.toml",
      .flags = Flags{{"show", "policy|baselines|hardware", "what to print (policy)"}} + CriteriaFlags::flags(),
      .execute = execute_policy};
}

}  // namespace gpuaccept::cli
