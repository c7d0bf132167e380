#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace gpuaccept::collectives {

/// NCCL or MPI reported an error. The cause may lie on another rank.
class CommunicationError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Some of the job's ranks. Every member gives the same list; a rank that sits out gives an empty one.
struct Group {
  std::vector<int> ranks;  ///< by their numbers in the job. The first is the root of a broadcast or a reduce
  bool ring_only = false;  ///< so that every byte crosses each link, which no switch may then save
  /// For a ring with one GPU on each host: the network devices that this rank must use, and its GPU, by the numbers in
  /// NCCL's log. With no devices, NCCL chooses.
  std::vector<int> network_devices;
  int gpu_number = 0;
  int most_sms = 0;  ///< of each GPU, that a collective may take; 0 leaves that to the library
  /// If above 0, NCCL's work must end this long after the communicator was made. Otherwise it throws, and to destroy
  /// it then frees the stream.
  double deadline_seconds = 0;
};

/// With n ranks, and blocks of `count` floats:
enum class Operation : std::uint8_t {
  all_reduce,      ///< one block in; their sum out
  all_gather,      ///< one block in; every rank's out
  reduce_scatter,  ///< n blocks in; the sum of every rank's i-th out on rank i
  broadcast,       ///< one block in; the root's out
  reduce,          ///< one block in; their sum out on the root alone
  all_to_all,      ///< n blocks in; every rank's i-th out on rank i
  send_receive,    ///< one block in; the previous rank's out
};

/// The type of the values that a collective sums.
enum class Element : std::uint8_t { fp32, bf16, fp16 };

/// Moves device buffers between the ranks of a group. Every one makes the same calls in the same order.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// "nccl" or "mpi".
  virtual std::string name() const = 0;
  /// Sums in place. With a stream it is only queued; with none it has finished on return.
  virtual void all_reduce(float* values, std::int64_t count, void* stream) = 0;
  /// The same for bf16 values, which only GPUs have.
  virtual void all_reduce_bf16(void* /*values*/, std::int64_t /*count*/, void* /*stream*/) {
    throw std::logic_error(name() + " cannot sum bf16");
  }
  /// Gives each place of `to` the largest value that any rank has there in `from`. Only GPUs need it, for FP8's scales.
  virtual void all_max(const float* /*from*/, float* /*to*/, std::int64_t /*count*/, void* /*stream*/) {
    throw std::logic_error(name() + " cannot take maxima");
  }
  /// Queued likewise. The buffers must not overlap, and `from` is left as it was.
  virtual void exchange(Operation operation, const float* from, float* to, std::int64_t count, void* stream) = 0;
  /// The same for blocks of `count` values of any type. Only GPUs have it.
  virtual void exchange_as(Element /*element*/, Operation /*operation*/, const void* /*from*/, void* /*to*/,
                           std::int64_t /*count*/, void* /*stream*/) {
    throw std::logic_error(name() + " exchanges only floats");
  }
  /// An all-to-all whose blocks lie `stride` floats apart, and have these lengths for each rank. Some may be empty.
  virtual void exchange_unequal(const float* /*from*/, float* /*to*/, std::int64_t /*stride*/,
                                std::span<const std::int64_t> /*sent*/, std::span<const std::int64_t> /*received*/,
                                void* /*stream*/) {
    throw std::logic_error(name() + " exchanges only equal blocks");
  }
  /// Throws if queued work has failed. Such work never ends, so whoever waits for it must keep asking.
  virtual void check_queued_work() = 0;
};

}  // namespace gpuaccept::collectives
