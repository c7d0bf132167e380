#pragma once

#include "collectives/mpi/mpi_world.hpp"

namespace gpuaccept::testing {

/// MPI starts only once in a process, so its test cases share it.
inline collectives::World& control_plane() {
  static const std::unique_ptr<collectives::World> world = collectives::start_mpi();
  return *world;
}

}  // namespace gpuaccept::testing
