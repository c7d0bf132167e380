#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "reporting/results/finding.hpp"
#include "reporting/results/host.hpp"

// What a rank saw of its GPU, its host and NCCL during a run.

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

  static constexpr void fields(auto& field);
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
  Count c2c_errors;  ///< CRC errors on the links to a Grace CPU
  Count lifetime_corrected_ecc;
  Count lifetime_uncorrected_ecc;
  // NVLink 5 corrects errors as they arrive, so it counts only those that got past that.
  Count nvlink_uncorrected_errors;
  Count nvlinks_with_symbol_errors;  ///< no total, but the links whose symbol error rate is above 0

  bool operator==(const GpuCounters&) const = default;
  static constexpr void fields(auto& field) {
    constexpr Storage total{.range = Range{.least = 0, .most = 4e18, .allows_nan = true}};
    field("corrected_ecc", &GpuCounters::corrected_ecc, total);
    field("uncorrected_ecc", &GpuCounters::uncorrected_ecc, total);
    field("corrected_remaps", &GpuCounters::corrected_remaps, total);
    field("uncorrected_remaps", &GpuCounters::uncorrected_remaps, total);
    field("remap_pending", &GpuCounters::remap_pending, total);
    field("remap_failed", &GpuCounters::remap_failed, total);
    field("pcie_replays", &GpuCounters::pcie_replays, total);
    field("nvlinks_active", &GpuCounters::nvlinks_active, total);
    field("nvlink_crc_errors", &GpuCounters::nvlink_crc_errors, total);
    field("nvlink_replays", &GpuCounters::nvlink_replays, total);
    field("nvlink_recoveries", &GpuCounters::nvlink_recoveries, total);
    constexpr Storage newer_total{.range = total.range, .may_be_absent = true};
    field("c2c_errors", &GpuCounters::c2c_errors, newer_total);
    field("lifetime_corrected_ecc", &GpuCounters::lifetime_corrected_ecc, newer_total);
    field("lifetime_uncorrected_ecc", &GpuCounters::lifetime_uncorrected_ecc, newer_total);
    field("nvlink_uncorrected_errors", &GpuCounters::nvlink_uncorrected_errors, newer_total);
    field("nvlinks_with_symbol_errors", &GpuCounters::nvlinks_with_symbol_errors, newer_total);
  }
};

struct XidEvent {
  double time_seconds = 0;  ///< on the run's clock
  int xid = 0;

  bool operator==(const XidEvent&) const = default;
  static constexpr void fields(auto& field) {
    field("time_seconds", &XidEvent::time_seconds, {.units = "s"});
    field("xid", &XidEvent::xid);
  }
};

struct NetworkPort {
  std::string name;  ///< "mlx5_0:1", "eth0"
  bool rdma = false;
  bool active = false;
  float rate_gbps = not_read;  ///< Gbit/s
  std::string link_layer;      ///< of an RDMA port: "InfiniBand", "Ethernet", "Slingshot"...
  std::string pci_address;
  std::string board;  ///< the maker's id for the adapter's model
  std::string firmware;
  std::string guid;
  std::string serial;  ///< only root may read it, and only the inventory does

  static constexpr void fields(auto& field) {
    field("name", &NetworkPort::name);
    field("rdma", &NetworkPort::rdma);
    field("active", &NetworkPort::active);
    field("rate_gbps", &NetworkPort::rate_gbps, {.units = "Gbit/s"});
    field("link_layer", &NetworkPort::link_layer, {.may_be_absent = true});
    field("pci_address", &NetworkPort::pci_address, {.may_be_absent = true});
    field("board", &NetworkPort::board, {.may_be_absent = true});
    field("firmware", &NetworkPort::firmware, {.may_be_absent = true});
    field("guid", &NetworkPort::guid, {.may_be_absent = true});
    field("serial", &NetworkPort::serial, {.may_be_absent = true});
  }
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
  std::string nccl_variables;             ///< "NAME=value" lines, as the user set them
  std::string nccl_log;                   ///< its warnings, and the first line of each telling kind
  std::vector<NetworkPort> ports;         ///< the host's; in Results, only its first rank that reported has them
  std::string serial;                     ///< the board's; in Results, it has moved to the Rank
  float latest_temperature_c = not_read;  ///< for the job's progress; it is not stored

  // Signs of wear. Unlike counters, each means something by itself.
  float least_thermal_margin_c = not_read;       ///< to the nearest temperature at which the GPU slows down
  float nvlink_bit_error_rate = not_read;        ///< after error correction; the worst of its links
  GpuCounters::Count banks_short_of_spare_rows;  ///< of its memory: those with "low" or no rows left for remapping

  // Only one rank of a host has these. A job on several hosts leaves out the counters that stand at 0.
  std::vector<HostCounter> host_counters;
  GpuCounters::Count counted_pcie_devices;  ///< those that have counters
  GpuCounters::Count counted_memory_parts;

  static constexpr void fields(auto& field) {
    field("problem", &RankTelemetry::problem);
    field("xid_events_watched", &RankTelemetry::xid_events_watched);
    field("kernel_log_read", &RankTelemetry::kernel_log_read);
    field("without_ecc", &RankTelemetry::without_ecc);
    field("mig", &RankTelemetry::mig);
    field("nvls_capable", &RankTelemetry::nvls_capable);
    field("lost", &RankTelemetry::lost);
    constexpr Range degrees{.least = -1000, .most = 1000, .allows_nan = true};
    field("least_thermal_margin_c", &RankTelemetry::least_thermal_margin_c,
          {.units = "degC", .range = degrees, .may_be_absent = true});
    field("nvlink_bit_error_rate", &RankTelemetry::nvlink_bit_error_rate,
          {.range = sensor_reading, .may_be_absent = true});
    field("banks_short_of_spare_rows", &RankTelemetry::banks_short_of_spare_rows, {.may_be_absent = true});
    field("counted_pcie_devices", &RankTelemetry::counted_pcie_devices, {.may_be_absent = true});
    field("counted_memory_parts", &RankTelemetry::counted_memory_parts, {.may_be_absent = true});
    field.others(&RankTelemetry::host_counters);
    field.others(&RankTelemetry::samples, &RankTelemetry::before, &RankTelemetry::after, &RankTelemetry::xids,
                 &RankTelemetry::transport, &RankTelemetry::nccl_variables, &RankTelemetry::nccl_log,
                 &RankTelemetry::ports, &RankTelemetry::serial, &RankTelemetry::latest_temperature_c);
  }
};

enum class Combine { mean, highest, last };

struct SampleField {
  const char* name;
  const char* units;
  float GpuSample::*member;
  Combine combine;
  Range range = sensor_reading;
};

inline constexpr std::array sample_fields{
    SampleField{
        "utilization", "1", &GpuSample::utilization, Combine::mean, {.least = 0, .most = 1, .allows_nan = true}},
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

constexpr void GpuSample::fields(auto& field) {
  field("start_seconds", &GpuSample::start_seconds, {.units = "s", .range = finite_number});
  field("end_seconds", &GpuSample::end_seconds, {.units = "s", .range = finite_number});
  field("readings", &GpuSample::readings, {.range = above_zero});
  field("slowdown_reasons", &GpuSample::slowdown_reasons, {.range = Range{.least = -1}});
  for (const SampleField& sensor : sample_fields) field(sensor.name, sensor.member, {sensor.units, sensor.range});
}

}  // namespace gpuaccept
