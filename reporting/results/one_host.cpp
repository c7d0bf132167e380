#include "reporting/results/one_host.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept {

Workload workload_on_one_host(const Results& results, const TrainingTest& test, const std::string& host) {
  int ranks = 0;
  double memory_bytes = 0;
  for (const Rank& rank : results.ranks) {
    if (rank.host != host) continue;
    ++ranks;
    memory_bytes += static_cast<double>(rank.memory_bytes);
  }
  Workload workload = test.workload;
  for (int* group : {&workload.expert_group, &workload.shard_group}) {
    if (*group > 0 && ranks % *group != 0) *group = 0;
  }

  constexpr double state_bytes_per_parameter = 16;  // a weight, its gradient and Adam's two moments
  constexpr double share_for_state = 0.25;          // the rest is for activations, and for what is not divided
  const double state_bytes = state_bytes_per_parameter * static_cast<double>(test.parameters);
  const double room_bytes = share_for_state * memory_bytes;
  const bool spanned_hosts = std::max(test.shard_ranks, test.expert_ranks) > ranks;
  if (spanned_hosts && workload.layers > 0 && room_bytes > 0 && state_bytes > room_bytes) {
    workload.layers = std::max(1, static_cast<int>(workload.layers * room_bytes / state_bytes));
    workload.default_shape = false;
  }
  return workload;
}

std::string replay_command(const Results& results, const TrainingTest& test, const WrongStep& wrong) {
  const Rank& own = results.ranks[wrong.rank];
  const std::int64_t ranks = std::ranges::count(results.ranks, own.host, &Rank::host);
  const Workload workload = workload_on_one_host(results, test, own.host);
  // The names may come from a file, and must stay single words in a shell.
  std::string command = fmt::format(
      "mpirun -np {} gpuaccept run --device {} --model {} --size {} --precision {} --batch-size {} --num-classes {}",
      ranks, own.has_gpu() ? "cuda" : "cpu", joined(words_of(workload.model), "-"), plain_name(workload.size),
      plain_name(workload.precision), workload.batch_size_per_gpu, workload.num_classes);
  if (workload.seq_length > 0) command += fmt::format(" --seq-length {}", workload.seq_length);
  if (workload.layers > 0) command += fmt::format(" --layers {}", workload.layers);
  if (workload.layers > 0 || workload.shard == "full") command += " --shard " + plain_name(workload.shard);
  command += recipe_flags(workload);
  return command + fmt::format(" --seed {} --replay {} --duration 60s", wrong.seed, wrong.batch);
}

}  // namespace gpuaccept
