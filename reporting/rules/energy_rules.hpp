#pragma once

#include "reporting/rules/rules.hpp"

namespace gpuaccept::acceptance {

/// The checks of one energy profile, with `id` and `required` set. `figures` are analysis::energy_figures(results).
Checks check_energy_profile(const Results& results, const EnergyFigures& figures, const Policy& policy);

}  // namespace gpuaccept::acceptance
