#pragma once

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace gpuaccept::collectives {

/// Flushes this rank's output, and gives Open MPI 5's mpirun time to read it. That launcher moves a half-read line of
/// standard output onto the next line of standard error, and drops what is unread after an exit code other than 0.
/// Standard output is a terminal there, and a writer cannot ask a terminal whether it has been read.
inline void hand_over_output() {
  std::fflush(nullptr);
  if (std::getenv("PRTE_LAUNCHED") != nullptr) std::this_thread::sleep_for(std::chrono::milliseconds(250));
}

}  // namespace gpuaccept::collectives
