#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "bench/runtime/drill.hpp"
#include "collectives/communicator.hpp"
#include "models/backend/executor.hpp"

namespace gpuaccept::runtime {

/// Makes a communicator over some of the ranks. Every rank of the job calls it together, each with its own group, so
/// disjoint groups are made at once. Null for a rank that sits out.
using Connect = std::function<std::unique_ptr<collectives::Communicator>(const collectives::Group&)>;

/// A rank's communicators with some of the ranks that it trains with.
using GroupLinks = std::map<models::RankGroup, std::unique_ptr<collectives::Communicator>>;

/// One for each of the step's smaller groups. `team` is all the ranks that train with `rank`. Every rank of the job
/// calls this together. One whose team is too small for the step sits out, and gets none.
GroupLinks connect_groups(const Connect& connect, const models::ProgramSpec& spec, const collectives::Group& team,
                          int rank);

/// Runs each of a step's collectives on the communicator of its group. Both arguments must outlive the result.
models::Communicate communicate_by(collectives::Communicator& team, const GroupLinks* smaller_groups = nullptr);

/// What one rank computes and communicates with.
struct Device {
  std::unique_ptr<models::Backend> backend;
  std::unique_ptr<collectives::Communicator> communicator;  ///< with all the ranks that it works with
  GroupLinks group_links;                                   ///< while it trains a step that has smaller groups
  Connect connect;
  /// A second back end on the same device that is deterministic, and fuses no epilogue.
  std::function<std::unique_ptr<models::Backend>()> make_plain_backend;
  /// One that is deterministic, and otherwise as fast as `backend`. Empty where that one is deterministic itself.
  std::function<std::unique_ptr<models::Backend>()> make_deterministic_backend;
  /// The CPU, to check a GPU against. Empty when the device is the CPU itself.
  std::function<std::unique_ptr<models::Backend>()> make_reference;
  Drills drills;
  std::string name;  ///< the GPU's, or "2 threads of AMD EPYC, 256-bit vectors"
  /// Its name and libraries. Devices of one kind have the same algorithms, and the same deterministic results.
  std::string kind;
  int cpu_threads = 1;
  int memory_sharers = 1;  ///< the ranks that draw on this memory: a host's CPU ranks, or those that share a GPU

  /// This rank's share of the free memory. Every rank calls this together, so that none is allocating or freeing.
  models::Index own_free_bytes(Job& job) const;
  models::Communicate communicate() const { return communicate_by(*communicator, &group_links); }

  /// Returns when the event has happened. Throws if the device or a queued collective has failed.
  void wait_for(models::Event& event) const;
};

/// The same, for collectives that were queued on another communicator than the device's own.
void wait_for(models::Event& event, collectives::Communicator& communicator);

}  // namespace gpuaccept::runtime
