#pragma once

#include "reporting/analysis/fabric.hpp"
#include "reporting/criteria/policy.hpp"

namespace gpuaccept::acceptance {

/// The policy's, for these ranks' hardware.
analysis::FabricLimits fabric_limits(const Policy& policy, const std::vector<Rank>& ranks);

/// For a link's shortfall.
Thresholds link_thresholds(const Policy& policy, bool shared_cpus);

}  // namespace gpuaccept::acceptance
