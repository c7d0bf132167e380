#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "reporting/results/fields.hpp"

// The raw record of a host beside its GPUs: its error counters, its disks and its own speeds.

namespace gpuaccept {

/// The names of the counters that are not a network port's. A port's have their names in sysfs.
namespace host_counter {
inline constexpr std::string_view pcie_corrected = "pcie_corrected";
inline constexpr std::string_view pcie_nonfatal = "pcie_nonfatal";
inline constexpr std::string_view pcie_fatal = "pcie_fatal";
inline constexpr std::string_view memory_corrected = "memory_corrected";
inline constexpr std::string_view memory_uncorrected = "memory_uncorrected";
}  // namespace host_counter

enum class CountedPart : std::uint8_t { pcie_device, memory, port };
inline constexpr std::array<std::string_view, 3> counted_part_names{"pcie_device", "memory", "port"};

/// A running total of errors that the host's kernel keeps. It starts from 0 at each boot.
struct HostCounter {
  CountedPart kind = CountedPart::pcie_device;
  std::string part;  ///< "0000:16:00.0", "mc0/dimm2", "mlx5_0:1"
  std::string name;
  std::int64_t before = 0;
  std::int64_t after = 0;
  std::string label;  ///< "above GPU 0000:18:00.0", or a memory module's label; it may be empty

  /// A counter that fell was cleared in between, so all that it holds is new.
  std::int64_t rise() const { return after >= before ? after - before : after; }
  bool operator==(const HostCounter&) const = default;
  static constexpr void fields(auto& field) {
    constexpr Storage total{.range = Range{.least = 0, .most = 4e18}};
    field("part", &HostCounter::part);
    field("kind", &HostCounter::kind, {.words = counted_part_names});
    field("name", &HostCounter::name);
    field("before", &HostCounter::before, total);
    field("after", &HostCounter::after, total);
    field("label", &HostCounter::label);
  }
};

enum class DiskKind : std::uint8_t { nvme, scsi, raid, file_system };
inline constexpr std::array<std::string_view, 4> disk_kind_names{"nvme", "scsi", "raid", "file_system"};

/// A local drive, a software RAID, or a file system on one of those.
struct Disk {
  using Count = std::optional<std::int64_t>;

  std::string name;  ///< "nvme0", "sda", "md0", or where a file system is mounted
  DiskKind kind = DiskKind::nvme;
  std::string model;
  std::string serial;
  std::string state;  ///< the kernel's word: "live" or "dead" for NVMe, "running" or "offline" for SCSI
  Count pcie_width;
  Count temperature_alarm;  ///< 0 or 1
  Count missing_members;    ///< of a RAID
  Count errors;             ///< that a file system has recorded since it was last checked
  Count bytes;              ///< of a file system
  Count free_bytes;

  bool operator==(const Disk&) const = default;
  static constexpr void fields(auto& field) {
    field("name", &Disk::name);
    field("kind", &Disk::kind, {.words = disk_kind_names});
    field("model", &Disk::model);
    field("serial", &Disk::serial);
    field("state", &Disk::state);
    field("pcie_width", &Disk::pcie_width);
    field("temperature_alarm", &Disk::temperature_alarm);
    field("missing_members", &Disk::missing_members);
    field("errors", &Disk::errors);
    field("bytes", &Disk::bytes, {.units = "byte"});
    field("free_bytes", &Disk::free_bytes, {.units = "byte"});
  }
};

enum class HostProbe : std::uint8_t { memory, launch };
inline constexpr std::array<std::string_view, 2> host_probe_names{"memory", "launch"};

/// The fastest of many passes: of copies in one NUMA node's memory, or of kernel launches on one rank's GPU.
struct HostTest {
  int rank = 0;
  HostProbe probe = HostProbe::memory;
  bool tiny = false;
  int numa_node = -1;
  int threads = 1;
  double work = 0;  ///< in one pass: bytes read and written, or launches
  double seconds = 0;
  double other_load = 0;  ///< the share of the CPUs that other work had
  std::string problem;    ///< why it was not timed; empty if it was

  /// In GB/s, or in launches a millisecond. 0 if it was not timed.
  double rate() const { return seconds > 0 ? work / seconds / (probe == HostProbe::memory ? 1e9 : 1e3) : 0; }
  bool operator==(const HostTest&) const = default;
  static constexpr void fields(auto& field) {
    field("rank", &HostTest::rank, {.range = rank_of_job});
    field("probe", &HostTest::probe, {.words = host_probe_names});
    field("tiny", &HostTest::tiny);
    field("numa_node", &HostTest::numa_node);
    field("threads", &HostTest::threads, {.range = not_negative});
    field("work", &HostTest::work, {.range = not_negative});
    field("seconds", &HostTest::seconds, {.units = "s", .range = not_negative});
    field("other_load", &HostTest::other_load, {.range = Range{0, 1}});
    field("problem", &HostTest::problem);
  }
};

}  // namespace gpuaccept
