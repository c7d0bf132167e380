#pragma once

#include "models/backend/backend.hpp"
#include "models/backend/instruments.hpp"

namespace gpuaccept::models::cpu {

inline constexpr Index huge_page_bytes = Index{2} << 20;

/// Zeroed, aligned as a device's memory is, and on huge pages where it is large and Linux has them. Throws OutOfMemory.
Memory allocate_on_host(Index bytes);

/// What Linux can give without swapping, or the container's limit if that is lower.
Index available_host_bytes();

std::unique_ptr<Instruments> make_instruments();
std::unique_ptr<BurnKernels> make_burn_kernels();

}  // namespace gpuaccept::models::cpu
