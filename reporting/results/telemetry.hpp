#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "reporting/results/finding.hpp"

// What a rank saw of its GPU, its host and NCCL during a run. The tables at the end name each field once, for the
// sampler, the gather and the results file alike.

namespace gpuaccept {

/// Stands wherever a sensor could not be read.
inline constexpr float not_read = std::numeric_limits<float>::quiet_NaN();

/// One reading of a GPU's sensors or, in a long run, several in a row. `sample_fields` tells how those are combined.
struct GpuSample {
  double start_seconds = 0;  ///< of the first reading, on the run's clock
  double end_seconds = 0;    ///< of the last
  std::int32_t readings = 1;
  std::int32_t slowdown_reasons = -1;  ///< NVML's mask, with every bit that any reading had; -1 when not read
  float utilization = not_read;        ///< a fraction
  float temperature_c = not_read;
  float memory_temperature_c = not_read;
  float sm_clock_mhz = not_read;
  float memory_clock_mhz = not_read;
  float power_w = not_read;
  float peak_power_w = not_read;
  float energy_joules = not_read;  ///< by the GPU's own counter, since the sampler started
  float memory_used_bytes = not_read;
  float pcie_generation = not_read;
  float pcie_width = not_read;
};

/// Running totals, which mean something only as a difference.
struct GpuCounters {
  using Count = std::optional<std::int64_t>;

  Count corrected_ecc;
  Count uncorrected_ecc;
  Count corrected_remaps;  ///< memory rows replaced after corrected errors
  Count uncorrected_remaps;
  Count remap_pending;  ///< 0 or 1
  Count remap_failed;   ///< 0 or 1
  Count pcie_replays;
  Count nvlinks_active;
  Count nvlink_crc_errors;
  Count nvlink_replays;
  Count nvlink_recoveries;

  bool operator==(const GpuCounters&) const = default;
};

struct XidEvent {
  double time_seconds = 0;  ///< on the run's clock
  int xid = 0;

  bool operator==(const XidEvent&) const = default;
};

struct NetworkPort {
  std::string name;  ///< "mlx5_0:1", "eth0"
  bool rdma = false;
  bool active = false;
  float rate_gbps = not_read;  ///< Gbit/s
};

struct RankTelemetry {
  std::string problem;  ///< why the GPU was not watched to the end; empty when it was
  std::vector<GpuSample> samples;
  GpuCounters before;
  GpuCounters after;
  std::vector<XidEvent> xids;
  bool xid_events_watched = false;
  bool kernel_log_read = false;
  bool without_ecc = false;  ///< the GPU has none, or has it turned off
  bool mig = false;
  bool nvls_capable = false;  ///< Hopper or newer, on an NVSwitch
  bool lost = false;          ///< NVML said that the GPU is lost or needs a reset

  NcclTransport transport;
  std::string nccl_variables;      ///< "NAME=value" lines, as the user set them
  std::string nccl_log;            ///< its warnings, and the first line of each telling kind
  std::vector<NetworkPort> ports;  ///< the host's; in Results, only its first rank that reported has them
  std::string serial;              ///< the board's; in Results, it has moved to the Rank
};

enum class Combine { mean, highest, last };

struct SampleField {
  const char* name;
  const char* units;
  float GpuSample::*member;
  Combine combine;
};

inline constexpr std::array sample_fields{
    SampleField{"utilization", "1", &GpuSample::utilization, Combine::mean},
    SampleField{"temperature_c", "degC", &GpuSample::temperature_c, Combine::highest},
    SampleField{"memory_temperature_c", "degC", &GpuSample::memory_temperature_c, Combine::highest},
    SampleField{"sm_clock_mhz", "MHz", &GpuSample::sm_clock_mhz, Combine::mean},
    SampleField{"memory_clock_mhz", "MHz", &GpuSample::memory_clock_mhz, Combine::mean},
    SampleField{"power_w", "W", &GpuSample::power_w, Combine::mean},
    SampleField{"peak_power_w", "W", &GpuSample::peak_power_w, Combine::highest},
    SampleField{"energy_joules", "J", &GpuSample::energy_joules, Combine::last},
    SampleField{"memory_used_bytes", "byte", &GpuSample::memory_used_bytes, Combine::highest},
    // An idle link slows down to save power, so only its best tells of a fault.
    SampleField{"pcie_generation", "1", &GpuSample::pcie_generation, Combine::highest},
    SampleField{"pcie_width", "1", &GpuSample::pcie_width, Combine::highest},
};

inline constexpr std::array counter_fields{
    std::pair{"corrected_ecc", &GpuCounters::corrected_ecc},
    std::pair{"uncorrected_ecc", &GpuCounters::uncorrected_ecc},
    std::pair{"corrected_remaps", &GpuCounters::corrected_remaps},
    std::pair{"uncorrected_remaps", &GpuCounters::uncorrected_remaps},
    std::pair{"remap_pending", &GpuCounters::remap_pending},
    std::pair{"remap_failed", &GpuCounters::remap_failed},
    std::pair{"pcie_replays", &GpuCounters::pcie_replays},
    std::pair{"nvlinks_active", &GpuCounters::nvlinks_active},
    std::pair{"nvlink_crc_errors", &GpuCounters::nvlink_crc_errors},
    std::pair{"nvlink_replays", &GpuCounters::nvlink_replays},
    std::pair{"nvlink_recoveries", &GpuCounters::nvlink_recoveries},
};

inline constexpr std::array telemetry_flags{
    std::pair{"xid_events_watched", &RankTelemetry::xid_events_watched},
    std::pair{"kernel_log_read", &RankTelemetry::kernel_log_read},
    std::pair{"without_ecc", &RankTelemetry::without_ecc},
    std::pair{"mig", &RankTelemetry::mig},
    std::pair{"nvls_capable", &RankTelemetry::nvls_capable},
    std::pair{"lost", &RankTelemetry::lost},
};

inline constexpr std::array transport_flags{
    std::pair{"started", &NcclTransport::started},
    std::pair{"peer_to_peer", &NcclTransport::peer_to_peer},
    std::pair{"shared_memory", &NcclTransport::shared_memory},
    std::pair{"sockets", &NcclTransport::sockets},
    std::pair{"rdma", &NcclTransport::rdma},
    std::pair{"gpu_direct", &NcclTransport::gpu_direct},
    std::pair{"nvls", &NcclTransport::nvls},
    std::pair{"nvls_unavailable", &NcclTransport::nvls_unavailable},
};

}  // namespace gpuaccept
