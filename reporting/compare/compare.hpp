#pragma once

#include "reporting/evidence/evidence.hpp"
#include "reporting/results/comparison.hpp"

namespace gpuaccept::acceptance {

/// One of the files: a run, or imported summaries.
struct Side {
  const Evidence& evidence;
  const Criteria& criteria;
};

Comparison compare(const Side& before, const Side& after);

void add_column(SideBySide& table, const std::string& file, const Side& side);

// The parts of compare(), in compare_rates.cpp.
void compare_tests(const Side& before, const Side& after, Comparison& comparison);
void compare_energy(const EnergyFigures& before, const EnergyFigures& after, Comparison& comparison);
void compare_parts(const Evidence& before, const Evidence& after, Comparison& comparison);

}  // namespace gpuaccept::acceptance
