#include "bench/cli/job_flags.hpp"

#include <cstdio>

#include "bench/runtime/exit_codes.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/utf8.hpp"

namespace gpuaccept::cli {

std::vector<Flag> job_flags() {
  return {{"device", "auto|cuda|cpu", "auto uses the CPU, with a warning, when no rank has a GPU (auto)"},
          {"no-bind", "", "keep the launcher's CPU binding, in place of the CPUs near each GPU"},
          {"no-graph", "", "launch each op by itself, in place of one CUDA graph for each step"},
          {"share-gpu", "", "rehearse: all ranks use one GPU, each as a host of its own. Never a pass"},
          {"timeout", "SECONDS", "the longest that the job may go without progress (600)"}};
}

JobSpec job_spec(const Arguments& arguments) {
  constexpr double longest_timeout_seconds = 24 * 3600;
  const std::string device = arguments.choice("device", {"auto", "cuda", "cpu"}).value_or("auto");
  JobSpec spec{.bind = !arguments.has("no-bind"),
               .use_graph = !arguments.has("no-graph"),
               .share_gpu = arguments.has("share-gpu")};
  if (spec.share_gpu && device == "cpu") throw InputError("--share-gpu needs a GPU, so it cannot go with --device cpu");
  if (device != "auto") spec.device = device == "cuda" ? JobSpec::Device::cuda : JobSpec::Device::cpu;
  spec.timeout_seconds = arguments.duration_seconds("timeout", longest_timeout_seconds).value_or(spec.timeout_seconds);
  return spec;
}

Flag root_flag() { return {"root", "DIR", "read proc, sys, dev and etc under DIR (/)"}; }

std::filesystem::path root_folder(const Arguments& arguments) {
  std::filesystem::path root = arguments.text("root").value_or("/");
  if (std::error_code error; !std::filesystem::is_directory(root, error)) {
    throw InputError("--root " + root.string() + " is not a folder");
  }
  return root;
}

Flag expect_gpus_flag() { return {"expect-gpus", "N", "the GPUs that were ordered, in all the hosts together"}; }

OptionalCount expected_gpus(const Arguments& arguments) { return arguments.integer("expect-gpus", 1, 1'000'000); }

Flag inject_flag() {
  return {"inject", "DRILL",
          "a fault on purpose: slow:rank=R,factor=F, corrupt:rank=R, hang:rank=R or kill:rank=R. Never a pass", true};
}

std::vector<runtime::Drill> drills_of(const Arguments& arguments) {
  std::vector<runtime::Drill> drills;
  for (const std::string& text : arguments.texts("inject")) drills.push_back(runtime::parse_drill(text));
  return drills;
}

int as_job(const JobSpec& spec, const std::function<int(runtime::Job&)>& work) {
  runtime::Job job(spec.timeout_seconds, spec.share_gpu ? runtime::pose_as_own_host() : runtime::host_name());
  int exit_code = exit_ok;
  const auto complain = [&](const std::exception& error, int code) {
    // Now, since other ranks may be ended as soon as MPI is.
    if (job.leads()) std::fprintf(stderr, "gpuaccept: %s\n", terminal_safe(error.what()).c_str());
    exit_code = code;
  };
  try {
    exit_code = work(job);
  } catch (const runtime::AgreedError& error) {
    complain(error, error.bad_input ? exit_bad_input : exit_broken);
  } catch (const InputError& error) {
    complain(error, exit_bad_input);
  }
  if (!job.leads()) exit_code = exit_ok;
  job.close(exit_code);
  return exit_code;
}

}  // namespace gpuaccept::cli
