#include "bench/cli/job_flags.hpp"

#include "bench/runtime/exit_codes.hpp"
#include "reporting/results/input_error.hpp"

namespace gpuaccept::cli {

std::vector<Flag> job_flags() {
  return {{"device", "auto|cuda|cpu", "auto uses the CPU, with a warning, when no rank has a GPU (auto)"},
          {"no-bind", "", "keep the launcher's CPU binding, in place of the CPUs near each GPU"},
          {"no-graph", "", "launch each op by itself, in place of one CUDA graph for each step"},
          {"timeout", "SECONDS", "the longest that the job may go without progress (600)"}};
}

JobSpec job_spec(const Arguments& arguments) {
  constexpr double longest_timeout_seconds = 24 * 3600;
  const std::string device = arguments.choice("device", {"auto", "cuda", "cpu"}).value_or("auto");
  JobSpec spec{.bind = !arguments.has("no-bind"), .use_graph = !arguments.has("no-graph")};
  if (device != "auto") spec.device = device == "cuda" ? JobSpec::Device::cuda : JobSpec::Device::cpu;
  spec.timeout_seconds = arguments.duration_seconds("timeout", longest_timeout_seconds).value_or(spec.timeout_seconds);
  return spec;
}

Flag inject_flag() {
  return {"inject", "DRILL", "a fault on purpose: slow:rank=R,factor=F or corrupt:rank=R. Never a pass", true};
}

std::vector<runtime::Drill> drills_of(const Arguments& arguments) {
  std::vector<runtime::Drill> drills;
  for (const std::string& text : arguments.texts("inject")) drills.push_back(runtime::parse_drill(text));
  return drills;
}

int as_job(const std::function<int(runtime::Job&)>& work) {
  runtime::Job job;
  try {
    const int exit_code = work(job);
    return job.leads() ? exit_code : exit_ok;
  } catch (const runtime::AgreedError& error) {
    if (!job.leads()) return exit_ok;
    if (error.bad_input) throw InputError(error.what());
    throw;
  }
}

}  // namespace gpuaccept::cli
