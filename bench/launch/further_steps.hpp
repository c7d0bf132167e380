#pragma once

#include "bench/launch/attempt.hpp"
#include "bench/launch/hang_search.hpp"
#include "bench/launch/supervisor.hpp"

// The job steps that an acceptance may need beside its own.

namespace gpuaccept::launching {

/// Short runs of the work in which this attempt hung. Of their results, it keeps the faults.
Trial trial_like(Attempt& attempt, Launcher& launcher, const Job& job);

/// Inside one NVLink rack, no traffic takes the network. If that is what keeps this finished acceptance from a pass, it
/// runs `collectives` with NVLink between hosts turned off, and returns the name of those results.
std::optional<std::string> test_network_if_bypassed(const Attempt& attempt, const Hosts& hosts, Launcher& launcher,
                                                    const Job& job);

}  // namespace gpuaccept::launching
