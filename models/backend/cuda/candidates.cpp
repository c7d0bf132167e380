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

}  // namespace

Kernel choose(const Candidates& candidates, const Tuning& tuning) {
  if (const auto tuned = tuning.find(candidates.problem); tuned != tuning.end() && tuned->second < candidates.count) {
    if (Kernel kernel = candidates.bind(tuned->second)) return kernel;
  }
  for (int candidate = 0; candidate < candidates.count; ++candidate) {
    if (Kernel kernel = candidates.bind(candidate)) return kernel;
  }
  throw std::runtime_error("this GPU and its libraries have no algorithm for " + candidates.problem);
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
