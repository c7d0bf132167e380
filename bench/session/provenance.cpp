#include "bench/session/provenance.hpp"

#include <algorithm>
#include <array>
#include <ctime>
#include <filesystem>

#include <fmt/chrono.h>
#include <unistd.h>

#include "reporting/text/host_list.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::session {
namespace {

std::string utc_now() { return fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr))); }

/// Named prefixes only: results are handed to vendors, and an environment can hold secrets.
bool bears_on_results(const std::string& variable) {
  constexpr std::array prefixes{"CUDA_",
                                "CUDNN_",
                                "CUBLAS",
                                "NCCL_",
                                "NVIDIA_TF32_OVERRIDE",
                                "SLURM_JOB_NODELIST",
                                "SLURM_GPUS",
                                "SLURM_CLUSTER_NAME",
                                "SLURM_JOB_PARTITION"};
  return std::ranges::any_of(prefixes, [&](const char* prefix) { return variable.starts_with(prefix); });
}

}  // namespace

Provenance with_launch(Provenance provenance, const runtime::Environment& environment) {
  provenance.command_line = joined(each_of(runtime::own_command_line(), shell_quoted), " ");
  provenance.start_time = utc_now();
  for (const auto& [variable, value] : environment) {
    if (variable == "SLURM_JOB_ID") provenance.job_id = value;
    if (bears_on_results(variable)) provenance.environment[variable] = value;
  }
  return provenance;
}

std::string default_output_name(const Provenance& provenance) {
  std::string time = provenance.start_time;
  std::erase_if(time, [](char letter) { return letter == '-' || letter == ':' || letter == 'Z'; });
  std::ranges::replace(time, 'T', '-');
  std::string job = provenance.job_id;
  std::erase_if(job, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  const std::string stem = fmt::format("gpuaccept-{}-{}", time, job.empty() ? std::to_string(getpid()) : "job" + job);
  std::string name = stem + ".h5";
  std::error_code unreadable;
  for (int number = 2; std::filesystem::exists(name, unreadable); ++number)
    name = fmt::format("{}-{}.h5", stem, number);
  return name;
}

}  // namespace gpuaccept::session
