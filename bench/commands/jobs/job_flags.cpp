#include "bench/commands/jobs/job_flags.hpp"

#include "reporting/text/input_error.hpp"

namespace gpuaccept::cli {

Flags job_flags() {
  return {{"device", "auto|cuda|cpu", "auto uses the CPU, with a warning, when no rank has a GPU (auto)"},
          {"no-bind", "", "keep the launcher's CPU binding, in place of the CPUs near each GPU"},
          {"no-graph", "", "launch each op by itself, in place of one CUDA graph for each step"},
          {"share-gpu", "", "rehearse: all ranks use one GPU, each as a host of its own. Never a pass"},
          {"timeout", "SECONDS", "the longest that the job may go without progress (600)"}};
}

JobSpec job_spec(const Arguments& arguments) {
  constexpr double longest_timeout_seconds = 24 * 3600;
  const std::string device = arguments.choice("device", {"auto", "cuda", "cpu"}).value_or("auto");
  JobSpec spec{.devices = {.bind = !arguments.has("no-bind"),
                           .use_graph = !arguments.has("no-graph"),
                           .share_gpu = arguments.has("share-gpu")}};
  if (arguments.has("share-gpu") && device == "cpu")
    throw InputError("--share-gpu needs a GPU, so it cannot go with --device cpu");
  if (device != "auto")
    spec.devices.kind = device == "cuda" ? devices::Request::Kind::cuda : devices::Request::Kind::cpu;
  spec.timeout_seconds = arguments.duration_seconds("timeout", longest_timeout_seconds).value_or(spec.timeout_seconds);
  return spec;
}

Flags output_flags() {
  return {{"output", "FILE.h5", "the results (a new name, with the time and the job's id)"},
          {"overwrite", "", "replace the output if it exists"},
          {"checkpoint-interval", "SECONDS", "the longest pause between checkpoints (30)"}};
}

session::OutputSpec output_spec(const Arguments& arguments) {
  session::OutputSpec spec{.path = arguments.text("output").value_or(""), .overwrite = arguments.has("overwrite")};
  if (const auto seconds = arguments.duration_seconds("checkpoint-interval", 3600))
    spec.checkpoint_interval_seconds = *seconds;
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

}  // namespace gpuaccept::cli
