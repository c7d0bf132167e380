#include "reporting/results/run_settings.hpp"

#include <algorithm>
#include <array>

#include "reporting/text/words.hpp"

namespace gpuaccept {

bool is_library_variable(std::string_view name) {
  constexpr std::array prefixes{"CUDA_", "CUDNN_",    "CUBLAS", "NVIDIA_TF32_OVERRIDE",
                                "NCCL_", "OFI_NCCL_", "FI_",    "UCX_"};
  return std::ranges::any_of(prefixes, [&](const char* prefix) { return name.starts_with(prefix); });
}

bool is_tuning_variable(std::string_view name) {
  constexpr std::array without_effect{"SLURM_",  "CUDA_VISIBLE_DEVICES", "NCCL_DEBUG", "NCCL_HOSTID", "FI_LOG_",
                                      "UCX_LOG_"};
  return std::ranges::none_of(without_effect, [&](const char* prefix) { return name.starts_with(prefix); });
}

std::map<std::string, std::string> tuning_variables(const Provenance& provenance) {
  std::map<std::string, std::string> variables = provenance.environment;
  std::erase_if(variables, [](const auto& variable) { return !is_tuning_variable(variable.first); });
  return variables;
}

std::map<std::string, std::string> tuning_variables(const Results& results, const std::string& test) {
  std::map<std::string, std::string> variables = variables_of_point(results, test);
  variables.merge(tuning_variables(results.provenance));
  return variables;
}

std::map<std::string, std::string> variables_of_point(const Results& results, const std::string& test) {
  const auto point = std::ranges::find(results.points, test, &BenchmarkPoint::test);
  if (point == results.points.end()) return {};
  const auto assignments = assignments_in(point->variables);
  return {assignments.begin(), assignments.end()};
}

std::vector<std::pair<std::string, std::string>> assignments_in(const std::string& lines) {
  std::vector<std::pair<std::string, std::string>> assignments;
  for (const std::string& line : split(lines, '\n')) {
    if (const std::size_t equals = line.find('='); equals != std::string::npos)
      assignments.emplace_back(line.substr(0, equals), line.substr(equals + 1));
  }
  return assignments;
}

std::vector<std::string> tuning_flags(const Provenance& provenance) {
  const std::vector<std::string> words = split(provenance.command_line, ' ');
  std::vector<std::string> flags{"--no-bind", "--no-graph"};
  std::erase_if(flags, [&](const std::string& flag) { return std::ranges::count(words, flag) == 0; });
  return flags;
}

bool have_same_settings(const Provenance& one, const Provenance& other) {
  return one.versions == other.versions && tuning_variables(one) == tuning_variables(other) &&
         tuning_flags(one) == tuning_flags(other);
}

}  // namespace gpuaccept
