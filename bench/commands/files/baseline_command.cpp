#include <cstdio>

#include <fmt/format.h>

#include "bench/cli/criteria_flags.hpp"
#include "bench/cli/verdict_output.hpp"
#include "bench/commands/commands.hpp"
#include "reporting/loading/evidence_files.hpp"
#include "reporting/text/utf8.hpp"
#include "reporting/verdict/judge.hpp"

namespace gpuaccept::cli {
namespace {

std::string baseline_heading(const Verdict& verdict) {
  std::string heading = fmt::format("# A site baseline, for --baseline. Made from results that were judged {}:\n",
                                    name_of(verdict.outcome));
  for (const Input& input : verdict.inputs) heading += fmt::format("#   {:.90}\n", terminal_safe(input.file));
  return heading;
}

int execute_baseline(const Arguments& arguments) {
  const std::string output = arguments.text("output").value_or("-");
  const bool overwrite = arguments.has("overwrite");
  const CriteriaFlags criteria_flags(arguments);
  refuse_overwriting_inputs(arguments, "output", arguments.operands());
  if (output != "-") store::check_writable(output, overwrite);

  const LoadedEvidence loaded = load_evidence(arguments.operands(), arguments.text("gpu"));
  const acceptance::Criteria criteria = criteria_flags.choose(loaded.criteria);
  const Verdict verdict = acceptance::judge(loaded.evidence, criteria);
  const std::string text =
      baseline_heading(verdict) + acceptance::make_site_baseline(loaded.evidence, criteria, verdict).to_toml();
  if (output == "-") {
    print_result(text);
  } else {
    store::write_file(output, text, overwrite);
    fmt::print(stderr, "Baseline: {}\n", terminal_safe(output));
  }
  if (verdict.outcome != Outcome::pass) {
    fmt::print(stderr,
               "Warning: these results are {}, not PASS. See 'gpuaccept judge' before holding others to them.\n",
               name_of(verdict.outcome));
  }
  return exit_ok;
}

}  // namespace

Command baseline_command() {
  const Flags flags = Flags{{"output", "FILE.toml", "where to write it (standard output)"},
                            {"overwrite", "", "replace an existing file"}} +
                      imported_gpu_flag + CriteriaFlags::flags();
  return {.name = "baseline",
          .operands = "FILE...",
          .summary = "Turn accepted results into the site's own expected figures",
          .example = "gpuaccept baseline accepted.h5 --output site.toml",
          .flags = flags,
          .execute = execute_baseline};
}

}  // namespace gpuaccept::cli
