#pragma once

#include <functional>
#include <memory>

#include "bench/runtime/drill.hpp"
#include "collectives/communicator.hpp"
#include "models/backend/executor.hpp"

namespace gpuaccept::runtime {

/// Runs a step's collectives on the communicator of its data-parallel group.
models::Communicate communicate_by(collectives::Communicator& link);

/// What one rank computes and communicates with.
struct Device {
  std::unique_ptr<models::Backend> backend;
  std::unique_ptr<collectives::Communicator> communicator;
  /// A further communicator, over some of the ranks. Every rank of the job calls it together, each with its own group,
  /// so disjoint groups are made at once. Null for a rank that sits out.
  std::function<std::unique_ptr<collectives::Communicator>(const collectives::Group&)> connect;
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
  models::Communicate communicate() const { return communicate_by(*communicator); }

  /// Returns when the event has happened. Throws if the device or a queued collective has failed.
  void wait_for(models::Event& event) const;
};

/// The same, for collectives that were queued on another communicator than the device's own.
void wait_for(models::Event& event, collectives::Communicator& communicator);

}  // namespace gpuaccept::runtime
