#pragma once

#include <cstddef>

#include "reporting/results/results.hpp"

namespace gpuaccept {

/// The most steps that any repeat has run.
std::size_t longest_repeat(const TrainingTest& test);

/// Gives the `step` axis this length, in place. Steps that are added were never run.
void resize_steps(TrainingTest& test, std::size_t steps);

/// The length at which an unfinished test is stored: all of a small one, and of a large one only what was run.
std::size_t steps_worth_storing(const TrainingTest& test);

}  // namespace gpuaccept
