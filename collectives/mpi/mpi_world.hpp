#pragma once

#include "collectives/control_plane.hpp"

namespace gpuaccept::collectives {

/// Starts MPI, which a process can do once in its life. MPI ends when the result is dropped.
std::unique_ptr<World> start_mpi();

std::string mpi_version();

}  // namespace gpuaccept::collectives
