#pragma once

#include <memory>

#include "collectives/control_plane.hpp"

namespace gpuaccept::collectives {

/// NCCL over a group, each rank on its thread's current GPU. It blocks until they have all joined. Every rank of the
/// job calls this together, each with its own group, and one that sits out gets null.
///
/// CUDA graphs that captured its calls must be destroyed before it is. A process's first should be over all ranks:
/// NCCL copies its configuration files into the environment only then, and skips what is being forced.
std::unique_ptr<Communicator> make_nccl_communicator(ControlPlane& control, const Group& group);

/// Empty in a build without CUDA.
std::string nccl_version();

}  // namespace gpuaccept::collectives
