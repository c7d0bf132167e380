#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace gpuaccept::collectives {

/// NCCL or MPI reported an error. The cause may lie on another rank.
class CommunicationError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Moves device buffers between all the ranks. Every rank makes the same calls in the same order.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// "nccl" or "mpi".
  virtual std::string name() const = 0;
  /// Sums in place. With a stream it is only queued; with none it has finished on return.
  virtual void all_reduce(float* values, std::int64_t count, void* stream) = 0;
  /// Throws if queued work has failed. Such work never ends, so whoever waits for it must keep asking.
  virtual void check_queued_work() = 0;
};

}  // namespace gpuaccept::collectives
