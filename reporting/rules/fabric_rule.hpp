#pragma once

#include <string>
#include <string_view>

#include "reporting/analysis/fabric.hpp"
#include "reporting/criteria/policy.hpp"

namespace gpuaccept::acceptance {

/// The policy's, for these ranks' hardware.
analysis::FabricLimits fabric_limits(const Policy& policy, const std::vector<Rank>& ranks);

/// For a link's shortfall.
Thresholds link_thresholds(const Policy& policy, bool shared_cpus);

/// "46.1 GB/s"
std::string rate_text(double bytes_per_second);

/// "node09's adapter on rail 3"
std::string subject_of(const analysis::LinkFault& fault, const FabricTest& test, const std::vector<Rank>& ranks);

/// "node09's link runs at a quarter of its rate (11.5 GB/s, where its peers reach 46.1 GB/s)"
std::string describe_fault(const analysis::LinkFault& fault, const FabricTest& test, const std::vector<Rank>& ranks);
std::string_view advice_on(analysis::LinkFault::Kind kind);

}  // namespace gpuaccept::acceptance
