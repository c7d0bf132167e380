// Prints rows of the table in docs/finding-faults.md.
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "tests/support/simulated_gpus.hpp"

int main(int count, char** words) {
  using namespace gpuaccept::testing;
  const int gpus = count > 3 ? std::atoi(words[1]) : 0;
  const int fleets = count > 3 ? std::atoi(words[2]) : 0;
  if (gpus < 4 || fleets < 1) {
    std::fputs("usage: gpu_detection_curve GPUS FLEETS SLOWDOWN...\nEach is a percentage, or 'three'.\n", stderr);
    return 2;
  }
  std::puts("GPUs slowdown fleets named failed healthy_accused unsettled");
  for (int word = 3; word < count; ++word) {
    const int percent = std::atoi(words[word]);
    GpuFleet fleet{gpus, {{gpuaccept::GpuPart::compute, percent / 100.0}}};
    if (std::string_view(words[word]) == "three") {
      fleet.faults = {{gpuaccept::GpuPart::compute, 0.08},
                      {gpuaccept::GpuPart::memory, 0.15},
                      {gpuaccept::GpuPart::host_link, 0.5}};
    }
    const GpuFleetTally tally = simulate_gpu_fleets(fleet, fleets, gpus + percent);
    std::printf("%d %s %d %d %d %d %d\n", gpus, words[word], fleets, tally.all_found, tally.all_failed,
                tally.healthy_accused, tally.unsettled);
    std::fflush(stdout);
  }
  return 0;
}
