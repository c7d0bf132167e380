#include "bench/cli/provenance.hpp"

#include <algorithm>
#include <array>
#include <ctime>
#include <filesystem>
#include <fstream>

#include <fmt/format.h>
#include <unistd.h>

#include "bench/cli/devices.hpp"

namespace gpuaccept::cli {
namespace {

std::string shell_word(const std::string& word) {
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-./=:,+@%").find(static_cast<char>(letter)) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + "'";
}

std::string own_command_line() {
  std::ifstream words("/proc/self/cmdline");
  std::string line;
  for (std::string word; std::getline(words, word, '\0');) line += (line.empty() ? "" : " ") + shell_word(word);
  return line;
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &parts));
  return text.data();
}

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

Provenance provenance_of(const runtime::Job& job, const std::string& command) {
  Provenance provenance{
      .command = command, .command_line = own_command_line(), .start_time = utc_now(), .versions = library_versions()};
  for (const auto& [variable, value] : job.environment()) {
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

}  // namespace gpuaccept::cli
