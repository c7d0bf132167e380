#pragma once

#include <chrono>
#include <filesystem>

#include "bench/runtime/child_process.hpp"
#include "bench/training/trainer.hpp"
#include "reporting/results/results.hpp"

namespace gpuaccept::energy {

struct ProfileSpec {
  runtime::ChildProcess::Launch launch;
  int runs = 3;
  std::vector<int> clocks_mhz;         ///< empty to leave them alone
  bool sweep = false;                  ///< every supported clock
  std::filesystem::path folder;        ///< for each run's output; empty to pass it on
  std::function<void(Results&)> keep;  ///< is given what has been measured, now and then between runs
};

/// The variable that gives a built-in model's process the descriptor for note_work().
inline constexpr const char* work_variable = "GPUACCEPT_ENERGY_WORK";

/// In that process: its timed steps took from `start` until now.
void note_work(int descriptor, std::chrono::steady_clock::time_point start, std::int64_t samples);

/// "run-01".
std::string run_name(std::size_t index);

/// Runs the command again and again while it watches the GPUs of `results.ranks`, and fills in the telemetry and the
/// runs of `results.energy`, whose settings must be set. Throws InputError only before the first run.
void profile(const ProfileSpec& spec, Results& results);

/// One run of a built-in model, in a process of its own and with no MPI: it plans, tunes and warms up, and then tells
/// the profiler through `descriptor` when its timed steps ran. Throws if a loss is not finite.
void train_for_profile(const runtime::Device& device, const training::ResolvedWorkload& workload,
                       const training::Timing& timing, int descriptor);

}  // namespace gpuaccept::energy
