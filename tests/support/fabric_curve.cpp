// fabric_curve [FLEETS] prints the table of docs/fabric.md: how often simulated faults are found.
#include <cstdio>
#include <cstdlib>

#include "tests/support/simulated_fabric.hpp"

int main(int argc, char** argv) {
  using namespace gpuaccept::testing;
  const int fleets = std::max(1, argc > 1 ? std::atoi(argv[1]) : 300);
  const auto print_row = [&](const std::string& faults, const auto& place_faults) {
    std::printf("| %s |", faults.c_str());
    for (const int gpus : {512, 4096}) {
      const Tally tally = simulate_fleets(gpus, fleets, place_faults);
      for (const int count : {tally.all_found, tally.failed, tally.accused_healthy})
        std::printf(" %.1f%% |", 100.0 * count / fleets);
    }
    std::printf("\n");
  };
  std::printf(
      "| Fault | 512 GPUs: named | failed | healthy accused | 4,096 GPUs: named | failed | healthy accused |\n");
  std::printf("|---|---|---|---|---|---|---|\n");
  for (const int percent : {5, 8, 10, 12, 15, 20, 25, 50}) {
    print_row("One adapter " + std::to_string(percent) + "% slow", one_adapter_at(1 - percent / 100.0));
  }
  print_row("Three at once", three_faults);
}
