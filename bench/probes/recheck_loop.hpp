#pragma once

#include <utility>

namespace gpuaccept::probes {

/// Measures whatever `plan()` lists, and asks it again, until it lists nothing. It is apart from the job's machinery so
/// that the simulated fleets, which tell how small a fault is found, go through this very loop.
void recheck_until_settled(const auto& plan, const auto& measure_again) {
  decltype(plan()) previous;
  // The same list comes again if its rechecks could measure nothing.
  for (auto rechecks = plan(); !rechecks.empty() && rechecks != previous; previous = std::exchange(rechecks, plan())) {
    for (const auto& recheck : rechecks) measure_again(recheck);
  }
}

}  // namespace gpuaccept::probes
