#pragma once

#include <memory>

#include <mpi.h>

#include "collectives/communicator.hpp"

namespace gpuaccept::collectives::mpi {

/// Where a group's messages travel.
struct Channel {
  MPI_Comm job = MPI_COMM_NULL;  ///< of all ranks
  int job_size = 0;
  int own_rank = 0;
  int tag = 0;  ///< keeps them apart from those of the rank's other groups
};

/// Every MPI call that makes a communicator of some ranks blocks, for ever if one of them has died. So a group's
/// collectives are built here from sends and receives, as rings and binomial trees.
std::unique_ptr<Communicator> make_communicator(const Channel& channel, const Group& group);

}  // namespace gpuaccept::collectives::mpi
