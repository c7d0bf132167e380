#pragma once

#include "reporting/evidence/evidence.hpp"
#include "reporting/results/comparison.hpp"

namespace gpuaccept::acceptance {

/// One of the two files: a run, or imported summaries.
struct Side {
  const Evidence& evidence;
  const Criteria& criteria;
};

Comparison compare(const Side& before, const Side& after);

/// The ranks of one GPU in the two runs.
struct RankMatch {
  int before = 0;
  int after = 0;
};

// The parts of compare(), in compare_rates.cpp.
void compare_tests(const Side& before, const Side& after, Comparison& comparison);
void compare_energy(const EnergyFigures& before, const EnergyFigures& after, Comparison& comparison);
void compare_parts(const Results& before, const Results& after, const std::vector<RankMatch>& matches,
                   Comparison& comparison);

}  // namespace gpuaccept::acceptance
