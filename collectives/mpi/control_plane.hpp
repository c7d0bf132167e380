#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collectives/communicator.hpp"

namespace gpuaccept::collectives {

/// MPI, for everything but the GPUs' own traffic. A process has at most one in its life.
/// The collectives belong to one thread; another may use the rest at the same time.
class ControlPlane {
 public:
  ControlPlane();
  ~ControlPlane();
  ControlPlane(const ControlPlane&) = delete;
  ControlPlane& operator=(const ControlPlane&) = delete;

  int rank() const;
  int size() const;

  void barrier();
  std::string broadcast(std::string bytes_of_rank_0);
  /// Every rank's bytes, by rank. `gather` gives them to rank 0 alone.
  std::vector<std::string> all_gather(const std::string& bytes);
  std::vector<std::string> gather(const std::string& bytes);
  double largest(double value);
  /// Whether one of the collectives above is waiting for other ranks.
  bool waiting() const;

  struct Message {
    int sender = 0;
    int kind = 0;
    std::string bytes;
  };
  /// Neither of these waits for the other rank, which may be dead.
  void post(int receiver, int kind, std::string bytes);
  std::optional<Message> take_message();

  /// Ends this rank in good order, from any thread and whatever the others of this process wait for. It hangs unless
  /// every rank does the same.
  [[noreturn]] void leave(int exit_code);
  /// Ends every rank of the job.
  [[noreturn]] void abort(int exit_code);

  Group everyone() const;
  /// For buffers in the host's memory. Every rank of the job calls this together, each with its own group, so disjoint
  /// groups are made at once. Null for a rank that sits out.
  std::unique_ptr<Communicator> make_communicator(const Group& group);
  std::unique_ptr<Communicator> make_communicator() { return make_communicator(everyone()); }

 private:
  struct State;
  std::unique_ptr<State> state_;
};

std::string mpi_version();

}  // namespace gpuaccept::collectives
