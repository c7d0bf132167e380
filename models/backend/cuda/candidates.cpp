#include "models/backend/cuda/candidates.hpp"

#include <limits>
#include <thread>

#include <cuda_runtime_api.h>

namespace gpuaccept::models::cuda {
namespace {

/// Throws if the device has failed.
void signal_and_wait(Event& event) {
  event.signal(Lane::compute);
  while (!event.happened()) std::this_thread::yield();
}

/// The runs are recorded as a step is. Launched one by one, a product of a few microseconds would time the host.
double time_kernel(const Kernel& kernel, int runs, Backend& backend) {
  const auto start = backend.make_event(true);
  const auto end = backend.make_event(true);
  backend.launch(Lane::compute, kernel);  // loads its code, which a capture forbids
  const std::function<void()> launch_runs = backend.record([&] {
    for (int run = 0; run < runs; ++run) backend.launch(Lane::compute, kernel);
  });
  start->signal(Lane::compute);
  launch_runs();
  signal_and_wait(*end);
  return end->seconds_since(*start);
}

/// Runs its first choice, and moves on to the next candidate if the library refuses that one. A step's first launch is
/// never captured, so this has settled by the time that one is.
class ChosenKernel {
 public:
  ChosenKernel(Candidates candidates, Kernel first_choice)
      : candidates_(std::move(candidates)), kernel_(std::move(first_choice)) {
    if (!kernel_) take_next("");
  }

  void operator()(void* stream) {
    for (;;) {
      try {
        return kernel_(stream);
      } catch (const AlgorithmRefused& refusal) {
        take_next(std::string(": ") + refusal.what());
      }
    }
  }

 private:
  void take_next(const std::string& last_refusal) {
    do {
      if (next_ == candidates_.count) {
        throw Unsupported("this GPU's libraries have no algorithm for " + candidates_.problem + last_refusal);
      }
      kernel_ = candidates_.bind(next_++);
    } while (!kernel_);
  }

  Candidates candidates_;
  Kernel kernel_;
  int next_ = 0;
};

}  // namespace

Kernel choose(const Candidates& candidates, const Tuning& tuning) {
  const auto tuned = tuning.find(candidates.problem);
  const bool has_choice = tuned != tuning.end() && tuned->second < candidates.count;
  // Shared, so that every copy of the kernel learns of a refusal.
  const auto chosen =
      std::make_shared<ChosenKernel>(candidates, has_choice ? candidates.bind(tuned->second) : Kernel{});
  return [chosen](void* stream) { (*chosen)(stream); };
}

int find_fastest(const Candidates& candidates, int runs, Backend& backend) {
  constexpr int most_timed = 6;
  int fastest = 0;
  double least_seconds = std::numeric_limits<double>::infinity();
  for (int candidate = 0, timed = 0; candidate < candidates.count && timed < most_timed; ++candidate) {
    try {
      const Kernel kernel = candidates.bind(candidate);
      if (!kernel) continue;
      ++timed;
      const double seconds = time_kernel(kernel, runs, backend);
      if (seconds < least_seconds) {
        least_seconds = seconds;
        fastest = candidate;
      }
    } catch (const std::runtime_error&) {
      // Libraries offer algorithms that then fail in many ways. If the device still works, only that one is lost.
      static_cast<void>(cudaGetLastError());
      signal_and_wait(*backend.make_event(false));
    }
  }
  return fastest;
}

}  // namespace gpuaccept::models::cuda
