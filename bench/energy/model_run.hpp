#pragma once

#include "bench/training/trainer.hpp"

namespace gpuaccept::energy {

/// One run of a built-in model, in a process of its own and with no MPI: it plans, tunes and warms up, and then tells
/// the profiler through `descriptor` when its timed steps ran. Throws if a loss is not finite.
void train_for_profile(const runtime::Device& device, const training::ResolvedWorkload& workload,
                       const training::Timing& timing, int descriptor);

}  // namespace gpuaccept::energy
