#pragma once

#include <optional>
#include <string>

#include "reporting/results/results.hpp"

namespace gpuaccept {

/// One result in the playbook's JSON form. What it does not state is empty, or 0.
struct Summary {
  std::string file;
  Workload workload;
  int world_size = 0;
  double samples_per_second = 0;
  std::optional<double> step_seconds;
  std::optional<double> total_seconds;
  std::string device;
  std::string backend;
  std::string gpu_name;
  std::string verdict;  ///< when the summary is this program's own `--json` output

  bool on_gpu() const { return device.empty() ? backend != "gloo" : device.starts_with("cuda") || device == "gpu"; }
};

}  // namespace gpuaccept
