#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "reporting/results/results.hpp"

// Look-ups in hardware.toml. A GPU's name is as CUDA or NVML reports it, or as a user types it.

namespace gpuaccept::acceptance {

// The TOML files of this folder, which CMake compiles into the program.

extern const std::string_view baselines_toml;
extern const std::string_view hardware_toml;

/// Datasheet figures, dense. fp16 has bf16's peak.
struct Peak {
  double bf16_tflops = 0;
  double tf32_tflops = 0;
  double fp32_tflops = 0;
  double memory_gb_per_second = 0;
  double ring_gb_per_second = 0;  ///< the published bus bandwidth of a ring through a host's 8 GPUs

  /// Nothing for a precision that the table does not have.
  std::optional<double> tflops_in(std::string_view precision) const {
    if (precision == "bf16" || precision == "fp16") return bf16_tflops;
    return precision == "fp32" ? fp32_tflops : precision == "tf32" ? std::optional(tf32_tflops) : std::nullopt;
  }
};

/// A GPU that the playbook lists.
struct GpuModel {
  std::string row;  ///< the playbook's title for it
  std::vector<std::string> names;
  std::optional<Peak> peak;
  std::optional<double> share_of_h100;  ///< for the GPUs that have no table
  int least_batch = 0;                  ///< the recommended range, for the same GPUs
  int most_batch = 0;
  double all_reduce_of_8_gb_per_second = 0;  ///< a published floor for the bus bandwidth; 0 where there is none
  std::map<std::string, double> floors;      ///< what it sustains in full-size probes, by ProbeKind::rate_key
};

/// Null for a GPU that the playbook does not list.
const GpuModel* find_gpu(std::string_view name);

bool same_gpu(std::string_view one, std::string_view other);

/// By the model alone: links that are down must not earn a cluster the easier minimums.
bool has_nvlink(std::string_view name);

bool is_a100(std::string_view name);

/// The top of the playbook's range for a smaller card; use the lesser of it and the model's default.
std::optional<int> recommended_batch(std::string_view name);

std::optional<Peak> peak_of(std::string_view name);

/// Whether the playbook's scaling minimums were set for this workload.
bool is_playbook_workload(const Workload& workload);

/// Fills in what a summary or a baseline leaves unsaid, taking it to be the model's default.
Workload with_defaults(Workload stated);

}  // namespace gpuaccept::acceptance
