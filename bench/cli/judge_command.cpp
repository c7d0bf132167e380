#include "bench/cli/commands.hpp"
#include "bench/cli/evidence_files.hpp"
#include "bench/cli/verdict_output.hpp"
#include "reporting/acceptance/judge.hpp"

namespace gpuaccept::cli {
namespace {

int execute_judge(const Arguments& arguments) {
  const VerdictOutput output(arguments, arguments.operands());
  const LoadedEvidence loaded = load_evidence(arguments);
  Verdict verdict = acceptance::judge(loaded.evidence, output.criteria().choose(loaded.criteria));
  verdict.notes.insert(verdict.notes.end(), loaded.notes.begin(), loaded.notes.end());
  return output.report(verdict);
}

}  // namespace

Command judge_command() {
  std::vector<Flag> flags = verdict_flags();
  flags.push_back({"overwrite", "", "let --json replace a file that is not an earlier verdict"});
  return {.name = "judge",
          .operands = "FILE...",
          .summary = "Give the verdict on results (HDF5, or the playbook's JSON), with any logs as further evidence",
          .example = "gpuaccept judge one-gpu.json 32-gpus.json --gpu H100",
          .flags = flags,
          .execute = execute_judge};
}

}  // namespace gpuaccept::cli
