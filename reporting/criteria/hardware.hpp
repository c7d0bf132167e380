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
  double ring_gb_per_second = 0;  ///< the published bus bandwidth of a ring through a host's 8 GPUs, or 0
  double fp8_tflops = 0;

  /// Nothing for a precision that the table does not have.
  std::optional<double> tflops_in(std::string_view precision) const {
    const double tflops = precision == "bf16" || precision == "fp16" ? bf16_tflops
                          : precision == "tf32"                      ? tf32_tflops
                          : precision == "fp32"                      ? fp32_tflops
                          : precision == "fp8"                       ? fp8_tflops
                                                                     : 0;
    return tflops > 0 ? std::optional(tflops) : std::nullopt;
  }
};

/// Bus bandwidths in GB/s, by the message's bytes.
using RatesBySize = std::map<std::int64_t, double>;

/// The entry of the largest size that is at most `bytes`, since a larger message is no slower. 0 without one.
double rate_at(const RatesBySize& rates, std::int64_t bytes);

/// What the GPUs of one host reach together.
struct HostCollectives {
  int gpus = 0;
  std::map<Collective, RatesBySize> rates;
  RatesBySize all_reduce_without_nvls;  ///< empty where the model has no NVLink SHARP
};

struct GpuModel {
  std::string row;  ///< its title, which is the playbook's where that has one
  std::vector<std::string> names;
  std::optional<Peak> peak;
  std::optional<double> share_of_h100;  ///< for the GPUs that have no table
  int least_batch = 0;                  ///< the recommended range, for the same GPUs
  int most_batch = 0;
  bool in_playbook = true;
  int nvlinks = 0;    ///< 0 where it has none, or only bridges
  int power_w = 0;    ///< its default limit; 0 where unknown
  int memory_gb = 0;  ///< as it is sold; 0 where unknown
  // For full-size probes, by ProbeKind::rate_key.
  std::map<std::string, double> sustained;  ///< what others have measured
  std::map<std::string, double> floors;     ///< pass marks, which have a margin in them already
  HostCollectives collectives;
};

/// Null for a GPU that hardware.toml does not list. "H100" is short for the 80 GB model, but "NVIDIA H100" is what
/// another card's driver says.
const GpuModel* find_gpu(std::string_view name);

/// For a name that cannot have come from a device. "NVIDIA H100" is then a short name too, and gives "H100 80GB HBM3".
/// Any other name is kept.
std::string typed_gpu_name(const std::string& name);

bool same_gpu(std::string_view one, std::string_view other);

/// By the model alone: links that are down must not earn a cluster the easier minimums.
bool has_nvlink(std::string_view name);

bool is_a100(std::string_view name);

/// The top of the playbook's range for a smaller card; use the lesser of it and the model's default.
std::optional<int> recommended_batch(std::string_view name);

std::optional<Peak> peak_of(std::string_view name);

/// Whether the playbook's scaling minimums were set for this workload.
bool is_playbook_workload(const Workload& workload);
/// Whether its steps wait for all-to-alls, however sound the network is.
bool has_experts(const Workload& workload);

/// Fills in what a summary or a baseline leaves unsaid, taking it to be the model's default.
Workload with_defaults(Workload stated);

}  // namespace gpuaccept::acceptance
