#include "reporting/results/run_settings.hpp"

#include <algorithm>
#include <array>

namespace gpuaccept {

std::map<std::string, std::string> tuning_variables(const Provenance& provenance) {
  constexpr std::array without_effect{"SLURM_", "CUDA_VISIBLE_DEVICES", "NCCL_DEBUG", "NCCL_HOSTID"};
  std::map<std::string, std::string> variables = provenance.environment;
  std::erase_if(variables, [&](const auto& variable) {
    return std::ranges::any_of(without_effect, [&](const char* prefix) { return variable.first.starts_with(prefix); });
  });
  return variables;
}

bool have_same_settings(const Provenance& one, const Provenance& other) {
  return one.versions == other.versions && tuning_variables(one) == tuning_variables(other);
}

}  // namespace gpuaccept
