#pragma once

#include <filesystem>
#include <vector>

#include "reporting/results/telemetry.hpp"

namespace gpuaccept::telemetry {

/// The RDMA ports and the physical network interfaces in `root`/sys, by name. What cannot be read is left out.
std::vector<NetworkPort> network_ports(const std::filesystem::path& root = "/");

}  // namespace gpuaccept::telemetry
