#pragma once

#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "collectives/communicator.hpp"

namespace gpuaccept::collectives {

/// How some ranks coordinate: everything but the GPUs' own traffic. Every one of them makes each collective call
/// together, from one thread.
class ControlPlane {
 public:
  virtual ~ControlPlane() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  virtual void barrier() = 0;
  virtual std::string broadcast(std::string bytes_of_rank_0) = 0;
  /// Every rank's bytes, by rank. `gather` gives them to rank 0 alone.
  virtual std::vector<std::string> all_gather(const std::string& bytes) = 0;
  virtual std::vector<std::string> gather(const std::string& bytes) = 0;
  virtual double largest(double value) = 0;

  /// The ranks that give the same `colour` get a control plane of their own, in which they keep their order. It must
  /// not outlive this one. MPI can split only by blocking, and then no watchdog can talk: call it under a Deadline.
  virtual std::unique_ptr<ControlPlane> split(int colour) = 0;

  /// For buffers in the host's memory. Each rank gives its own group, so disjoint groups are made at once. Null for a
  /// rank that sits out.
  virtual std::unique_ptr<Communicator> make_communicator(const Group& group) = 0;

  Group everyone() const {
    Group group{std::vector<int>(size())};
    std::iota(group.ranks.begin(), group.ranks.end(), 0);
    return group;
  }
};

/// The control plane of all the job's ranks, with what it takes to end the job when one of them fails. Any thread may
/// make these further calls, whatever the others wait for.
class World : public ControlPlane {
 public:
  /// Whether this rank is waiting in a collective, of the world or of a part of it.
  virtual bool waiting() const = 0;

  struct Message {
    int sender = 0;
    int kind = 0;
    std::string bytes;
  };
  /// Neither of these waits for the other rank, which may be dead.
  virtual void post(int receiver, int kind, std::string bytes) = 0;
  virtual std::optional<Message> take_message() = 0;

  /// Every rank calls this together, while no watchdog runs. Those that stay are the world from now on, in their order.
  /// The others may only call wait_for_the_rest(), which returns when those have left in good order.
  virtual void keep_only(bool stays) = 0;
  virtual void wait_for_the_rest() = 0;

  // These three never return.
  /// Ends this rank in good order. It hangs unless every rank does the same.
  virtual void leave(int exit_code) = 0;
  /// Ends every rank of the job.
  virtual void abort(int exit_code) = 0;
  /// Ends this rank at once, with no word to the others.
  virtual void quit(int exit_code) = 0;
};

}  // namespace gpuaccept::collectives
