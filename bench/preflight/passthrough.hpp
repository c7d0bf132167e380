#pragma once

#include <functional>

#include "bench/preflight/guest_definition.hpp"
#include "bench/telemetry/gpu_listing.hpp"
#include "bench/telemetry/host_files.hpp"
#include "reporting/results/verdict.hpp"

// The checks of a KVM host that hands GPUs to guests, and of such a guest. Each says what it saw, and the fix.

namespace gpuaccept::preflight {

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
