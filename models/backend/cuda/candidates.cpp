#include "models/backend/cuda/candidates.hpp"

#include <limits>
#include <thread>

namespace gpuaccept::models::cuda {
namespace {

double time_kernel(const Kernel& kernel, Backend& backend) {
  constexpr int timed_runs = 4;
  const auto start = backend.make_event(true);
  const auto end = backend.make_event(true);
  backend.launch(Lane::compute, kernel);  // loads its code, and keeps the GPU busy while the others are launched
  start->signal(Lane::compute);
  for (int run = 0; run < timed_runs; ++run) backend.launch(Lane::compute, kernel);
  end->signal(Lane::compute);
  while (!end->happened()) std::this_thread::yield();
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

int find_fastest(const Candidates& candidates, Backend& backend) {
  constexpr int most_timed = 6;
  int fastest = 0;
  double least_seconds = std::numeric_limits<double>::infinity();
  for (int candidate = 0, timed = 0; candidate < candidates.count && timed < most_timed; ++candidate) {
    const Kernel kernel = candidates.bind(candidate);
    if (!kernel) continue;
    ++timed;
    try {
      const double seconds = time_kernel(kernel, backend);
      if (seconds < least_seconds) {
        least_seconds = seconds;
        fastest = candidate;
      }
    } catch (const AlgorithmRefused&) {
      continue;
    }
  }
  return fastest;
}

}  // namespace gpuaccept::models::cuda
