#include "bench/commands/commands.hpp"
#include "bench/commands/jobs/launch.hpp"
#include "bench/stages/stages.hpp"
#include "reporting/verdict/judge.hpp"

namespace gpuaccept::cli {
namespace {

int execute_selftest(const Arguments& arguments) {
  const JobSpec spec = job_spec(arguments);
  session::Spec job{.provenance = devices::provenance_of("selftest")};
  job.open_reporter = [=](const std::string& /*path*/, const auto& /*inherited*/) {
    const VerdictOutput output(arguments, {});
    return session::Reporter{
        .report = [=](const Results& results) { return output.report(acceptance::judge_self_test(results)); }};
  };
  job.assign_devices = [=](runtime::Job& ranks) { return devices::assign(ranks, spec.devices); };
  job.schedule = [guarded = !arguments.has("no-guard-bytes")](const auto& /*allocation*/, const auto& /*plan*/) {
    return session::Schedule{{stages::full_self_test(guarded)}};
  };
  return launch(spec, job);
}

}  // namespace

Command selftest_command() {
  const Flags flags{{"no-guard-bytes", "", "for compute-sanitizer: give each buffer an allocation of its exact size"}};
  return {.name = "selftest",
          .summary = "Check every op, a training step, graph replay and an all-reduce against the reference.",
          .example = "mpirun -np 2 gpuaccept selftest --device cuda",
          .flags = job_flags() + flags + only(verdict_flags(), {"json", "exit-zero"}),
          .execute = execute_selftest,
          .parallel = true};
}

}  // namespace gpuaccept::cli
