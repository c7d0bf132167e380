#pragma once

#include "collectives/mpi/control_plane.hpp"

namespace gpuaccept::testing {

/// MPI starts only once in a process, so its test cases share it.
inline collectives::ControlPlane& control_plane() {
  static collectives::ControlPlane control;
  return control;
}

}  // namespace gpuaccept::testing
