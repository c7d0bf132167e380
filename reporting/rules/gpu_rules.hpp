#pragma once

#include "reporting/criteria/policy.hpp"

namespace gpuaccept::acceptance {

/// The temperature at which this model of GPU fails.
Threshold temperature_threshold(const Policy& policy, std::string_view gpu_name);

}  // namespace gpuaccept::acceptance
