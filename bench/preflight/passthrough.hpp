#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bench/telemetry/gpu_driver.hpp"
#include "bench/telemetry/host_files.hpp"
#include "reporting/results/verdict.hpp"

// The checks of a KVM host that hands GPUs to guests, and of such a guest. Each says what it saw, and the fix.

namespace gpuaccept::preflight {

/// What a libvirt domain or an OpenNebula template says of a guest.
struct GuestDefinition {
  bool libvirt = false;
  bool uefi = false;
  std::string machine;                 ///< empty where it is left to the default
  std::string cpu_mode;                ///< likewise
  std::vector<std::string> addresses;  ///< of the host's PCI devices that it names: "0000:18:00.0"
  bool any_nvidia_device = false;      ///< it asks for one by vendor, and leaves the choice to the scheduler
  bool cpus_pinned = false;
  bool memory_pinned = false;
  std::vector<std::string> cpu_sets;  ///< the host's CPUs, where it names them: "0-7,^3"
};

inline constexpr std::size_t most_definition_bytes = std::size_t{1} << 20U;

/// Tells the kind from the content. Throws InputError.
GuestDefinition parse_guest_definition(const std::string& bytes, const std::string& file);

using Findings = std::vector<SetupFinding>;

inline SetupFinding finding(std::string id, Status status, std::string detail, std::string advice = "") {
  return {std::move(id), std::string(name_of(status)), std::move(detail),
          status == Status::pass ? "" : std::move(advice)};
}

Findings check_hypervisor(const HostFiles& files);
Findings check_guest_definition(const GuestDefinition& guest, const HostFiles& files);

/// What only the running guest can tell.
struct GuestProbes {
  telemetry::GpuListing listing;
  int build_cuda_major = 0;                 ///< 0 in a build without CUDA
  std::function<std::string()> try_kernel;  ///< returns what went wrong
  std::string container_image;              ///< empty to start no container
  double container_seconds = 0;
};

Findings check_guest(const HostFiles& files, const GuestProbes& probes);

}  // namespace gpuaccept::preflight
