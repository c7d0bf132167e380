#include <algorithm>

#include "bench/cli/verdict_output.hpp"
#include "bench/commands/commands.hpp"
#include "reporting/diagnosis/diagnosis.hpp"
#include "reporting/store/pending_file.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/verdict/judge.hpp"

namespace gpuaccept::cli {
namespace {

int execute_diagnose(const Arguments& arguments) {
  const std::vector<std::string>& paths = arguments.operands();
  if (paths.empty()) throw InputError("no file was given; name one or more, or - for standard input");
  const VerdictOutput output(arguments, paths);
  Diagnoser diagnoser;
  for (auto path = paths.begin(); path != paths.end(); ++path) {
    // One table given twice would show one slow GPU as two.
    const auto is_same = [&](const std::string& other) { return store::same_file(other, *path); };
    if (std::any_of(paths.begin(), path, is_same)) continue;
    diagnoser.read_file(*path);
  }
  const acceptance::Evidence evidence{.logs = diagnoser.diagnosis(), .gpu_name = arguments.text("gpu").value_or("")};
  return output.report(acceptance::judge(evidence, output.criteria().choose()));
}

}  // namespace

Command diagnose_command() {
  return {.name = "diagnose",
          .operands = "FILE...",
          .summary = "Find causes and fixes in NCCL logs, kernel logs, nccl-tests output and GPU tables",
          .example = "dmesg | gpuaccept diagnose slurm-4821.out -",
          .flags = offline_verdict_flags(),
          .execute = execute_diagnose};
}

}  // namespace gpuaccept::cli
