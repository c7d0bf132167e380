#pragma once

#include <future>

#include "reporting/results/results.hpp"

namespace gpuaccept::acceptance {

/// For work that only reads these results. A large run's gets a thread; for a small one, that would cost more than it
/// saves.
inline std::launch launch_for(const Results& results) {
  constexpr std::size_t least_ranks_for_a_thread = 1024;
  return results.ranks.size() >= least_ranks_for_a_thread ? std::launch::async : std::launch::deferred;
}

}  // namespace gpuaccept::acceptance
