#include <cmath>
#include <ctime>

#include "bench/cli/verdict_output.hpp"
#include "bench/commands/commands.hpp"
#include "reporting/loading/evidence_files.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::cli {
namespace {

int execute_judge(const Arguments& arguments) {
  const VerdictOutput output(arguments, arguments.operands());
  const LoadedEvidence loaded = load_evidence(arguments.operands(), arguments.text("gpu"));
  return output.report(judge_loaded(loaded, output.criteria().choose_for(loaded)));
}

std::optional<Since> since_of(const Arguments& arguments) {
  const std::optional<std::string> text = arguments.text("since");
  if (!text) return std::nullopt;
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  ::localtime_r(&now, &local);
  Since since{.now = now + local.tm_gmtoff, .utc_offset = local.tm_gmtoff};
  const std::optional<std::int64_t> date = parse_local_time(*text, since.utc_offset);
  const bool has_unit = text->ends_with('s') || text->ends_with('m') || text->ends_with('h');
  if (!date && !has_unit) {
    throw InputError(
        "--since takes a date such as 2026-03-10 or '2026-03-10 08:14', or an age such as 90m or 48h, not '" + *text +
        "'");
  }
  constexpr double ten_years = 3650 * 86'400.0;
  since.time = date ? *date : since.now - std::llround(arguments.duration_seconds("since", ten_years).value_or(0));
  if (since.time > since.now) throw InputError("--since is in the future, so it would leave out every dated line");
  return since;
}

int execute_diagnose(const Arguments& arguments) {
  const VerdictOutput output(arguments, arguments.operands());
  LoadedEvidence loaded = load_logs(arguments.operands(), since_of(arguments));
  loaded.evidence.gpu_name = arguments.text("gpu").value_or("");
  return output.report(judge_loaded(loaded, output.criteria().choose_for(loaded)));
}

}  // namespace

Command judge_command() {
  return {.name = "judge",
          .operands = "FILE...",
          .summary = "Give the verdict on results (HDF5, or the playbook's JSON), with any logs as further evidence",
          .example = "gpuaccept judge one-gpu.json 32-gpus.json --gpu H100",
          .flags = offline_verdict_flags(),
          .execute = execute_judge};
}

Command diagnose_command() {
  return {.name = "diagnose",
          .operands = "FILE...",
          .summary = "Find causes and fixes in a job's output, kernel logs, nccl-tests, nvidia-smi, dcgmi and ibstat",
          .example = "dmesg | gpuaccept diagnose slurm-4821.out -",
          .flags = Flags{{"since", "TIME",
                          "Leave out the lines dated before this: '2026-03-10 08:14', or an age such as 48h"}} +
                   offline_verdict_flags(),
          .execute = execute_diagnose};
}

}  // namespace gpuaccept::cli
