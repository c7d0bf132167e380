#pragma once

#include <memory>

#include "collectives/mpi/control_plane.hpp"

namespace gpuaccept::collectives {

/// NCCL over all ranks, each on its thread's current GPU. It blocks until they have all joined.
/// CUDA graphs that captured its calls must be destroyed before it is.
std::unique_ptr<Communicator> make_nccl_communicator(ControlPlane& control);

/// Empty in a build without CUDA.
std::string nccl_version();

}  // namespace gpuaccept::collectives
