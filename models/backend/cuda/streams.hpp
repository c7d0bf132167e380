#pragma once

#include <array>

#include "models/backend/backend.hpp"
#include "models/backend/cuda/status.hpp"

namespace gpuaccept::models::cuda {

/// One stream for each lane, with their events and graphs.
class Streams {
 public:
  Streams();

  cudaStream_t operator[](Lane lane) const { return streams_[static_cast<int>(lane)].get(); }
  std::unique_ptr<Event> make_event(bool timed) const;
  /// Captures what `launch_step` launches in one graph, and returns a function that replays it.
  std::function<void()> capture(const std::function<void()>& launch_step) const;

 private:
  std::array<Handle<cudaStream_t, cudaStreamDestroy>, 2> streams_;
};

/// For the GPU that `backend` has made current.
std::unique_ptr<Instruments> make_instruments(Backend& backend, int multiprocessors);
std::unique_ptr<BurnKernels> make_burn_kernels(int multiprocessors);

}  // namespace gpuaccept::models::cuda
