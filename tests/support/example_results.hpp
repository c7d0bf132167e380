#pragma once

#include <string>

#include "reporting/results/results.hpp"

namespace gpuaccept::testing {

struct ExampleRun {
  int ranks = 8;
  int repeats = 3;
  int steps = 20;
  float step_seconds = 0.03125F;  ///< a power of two, so that ratios of it are exact
  float solo_step_seconds = 0.03125F;
  std::string gpu_name = "NVIDIA H100 80GB HBM3";  ///< "" for CPUs
};

/// A healthy run of ResNet-50 at its defaults, on hosts of eight ranks.
inline Results example_results(const ExampleRun& run = {}) {
  Results results{.provenance = {.command = "run",
                                 .command_line = "gpuaccept run",
                                 .start_time = "2025-01-01T00:00:00Z",
                                 .job_id = "42",
                                 .versions = {{"gpuaccept", "0.1.0"}, {"nccl", "2.27.3"}},
                                 .environment = {{"NCCL_DEBUG", "WARN"}}},
                  .complete = true};
  TrainingTest test{.name = "resnet50-" + std::to_string(run.ranks),
                    .workload = {.model = "resnet50",
                                 .precision = "tf32",
                                 .batch_size_per_gpu = 64,
                                 .num_classes = 1000,
                                 .default_batch_size = 64,
                                 .default_shape = true,
                                 .default_precision = true,
                                 .learning_rate = 0.01,
                                 .seed = 1},
                    .backend = run.gpu_name.empty() ? "mpi" : "nccl",
                    .parameters = 25'557'032,
                    .flops_per_step = 1.5e12};
  for (int index = 0; index < run.ranks; ++index) {
    Rank rank{.host = "node" + std::to_string(index / 8), .local_rank = index % 8, .device = "cpu"};
    if (!run.gpu_name.empty()) {
      rank.device = "cuda:" + std::to_string(rank.local_rank);
      rank.gpu_name = run.gpu_name;
      rank.gpu_uuid = "GPU-" + std::to_string(index);
    }
    results.ranks.push_back(rank);
    test.ranks.push_back(index);
  }
  const std::size_t rows = static_cast<std::size_t>(run.repeats) * run.ranks;
  test.steps_planned.assign(run.repeats, run.steps);
  test.steps_run = test.steps_planned;
  test.step_seconds.assign(rows * run.steps, run.step_seconds);
  test.loss.assign(rows * run.steps, 6.9F);
  test.solo_step_seconds.assign(static_cast<std::size_t>(run.ranks) * 5, run.solo_step_seconds);
  for (std::size_t row = 0; row < rows; ++row) {
    const std::size_t repeat = row / run.ranks;
    const double seconds = static_cast<double>(run.step_seconds) * run.steps;
    test.repeat_start_seconds.push_back(10 + static_cast<double>(repeat) * seconds);
    test.repeat_end_seconds.push_back(test.repeat_start_seconds.back() + seconds);
  }
  results.training.push_back(test);
  return results;
}

/// Where one step lies in `step_seconds` and `loss`.
inline std::size_t step_index(const TrainingTest& test, std::size_t repeat, std::size_t rank, std::size_t step) {
  return (repeat * test.ranks.size() + rank) * test.steps() + step;
}

}  // namespace gpuaccept::testing
