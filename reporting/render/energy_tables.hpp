#pragma once

#include <string>

#include "reporting/results/results.hpp"

namespace gpuaccept::render {

/// For a terminal: the runs, the cold start, and the clocks if several were tried.
std::string energy_tables(const EnergyFigures& figures);

/// Every run's figures, a row each.
std::string energy_runs_csv(const EnergyFigures& figures);

/// What one run's figures rest on: every GPU's samples from just before its process to just after.
std::string energy_profile_csv(const Results& results, const EnergyRun& run);

}  // namespace gpuaccept::render
