#include "bench/runtime/device.hpp"

#include <chrono>
#include <thread>

#include "collectives/waiting.hpp"

namespace gpuaccept::runtime {

models::Communicate communicate_by(collectives::Communicator& link) {
  return [&link](const models::CollectiveOp& op, const void* from, void* to, void* stream) {
    const auto exchange = [&](collectives::Operation operation, models::Index floats) {
      link.exchange(operation, static_cast<const float*>(from), static_cast<float*>(to), floats, stream);
    };
    switch (op.kind) {
      case models::CollectiveOp::Kind::all_reduce:
        if (op.to.type == models::DType::bf16) return link.all_reduce_bf16(to, op.to.count, stream);
        if (from != to) return exchange(collectives::Operation::all_reduce, op.to.count);
        return link.all_reduce(static_cast<float*>(to), op.to.count, stream);
      case models::CollectiveOp::Kind::all_gather:  // which only copies, so any four bytes can pass for a float
        return exchange(collectives::Operation::all_gather, op.from.bytes() / size_of(models::DType::f32));
      case models::CollectiveOp::Kind::reduce_scatter:
        return exchange(collectives::Operation::reduce_scatter, op.to.count);
      case models::CollectiveOp::Kind::all_max:
        return link.all_max(static_cast<const float*>(from), static_cast<float*>(to), op.to.count, stream);
    }
  };
}

// Sleeping costs the GPU nothing, since several steps are queued behind the one that is awaited.
void wait_for(models::Event& event, collectives::Communicator& communicator) {
  const auto began = std::chrono::steady_clock::now();
  while (!event.happened()) {
    communicator.check_queued_work();
    collectives::note_poll();
    std::this_thread::sleep_for(
        collectives::pause_after(std::chrono::steady_clock::now() - began, std::chrono::microseconds(200)));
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
