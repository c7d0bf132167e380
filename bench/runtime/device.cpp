#include "bench/runtime/device.hpp"

#include <chrono>
#include <thread>

#include "collectives/waiting.hpp"

namespace gpuaccept::runtime {

// Sleeping costs the GPU nothing, since several steps are queued behind the one that is awaited.
void wait_for(models::Event& event, collectives::Communicator& communicator) {
  while (!event.happened()) {
    communicator.check_queued_work();
    collectives::note_poll();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

models::Index Device::own_free_bytes(Job& job) const {
  job.control().barrier();
  const models::Index bytes = backend->free_bytes() / memory_sharers;
  job.control().barrier();
  return bytes;
}

void Device::wait_for(models::Event& event) const {
  if (communicator) return runtime::wait_for(event, *communicator);
  while (!event.happened()) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

}  // namespace gpuaccept::runtime
