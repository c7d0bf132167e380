#include "reporting/results/fabric.hpp"

#include <algorithm>
#include <map>

#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept {

/// A rank needs the other n - 1 of n blocks, and an all-reduce is a reduce-scatter and then an all-gather.
double bus_factor(Collective collective, double ranks) {
  if (collective == Collective::all_reduce) return 2 * (ranks - 1) / ranks;
  return has_block_for_each_rank(collective) ? (ranks - 1) / ranks : 1;
}

std::optional<Collective> collective_named(std::string_view name) {
  const std::string plain = plain_name(name) == "sendrecv" ? "sendreceive" : plain_name(name);
  const auto* found = std::ranges::find(collective_names, plain, plain_name);
  if (found == collective_names.end()) return std::nullopt;
  return static_cast<Collective>(found - collective_names.begin());
}

std::vector<std::vector<int>> Sweep::groups() const {
  std::map<int, std::vector<int>> by_first_rank;
  for (std::size_t rank = 0; rank < group.size(); ++rank) {
    if (group[rank] >= 0) by_first_rank[group[rank]].push_back(static_cast<int>(rank));
  }
  return values_of(by_first_rank);
}

std::vector<double> PairTest::sorted_seconds() const {
  std::vector<double> slower(seconds.size() / 2);
  for (std::size_t i = 0; i < slower.size(); ++i) slower[i] = std::max(seconds[i], seconds[slower.size() + i]);
  std::ranges::sort(slower);
  return slower;
}

bool has_block_for_each_rank(Collective collective) {
  return collective == Collective::all_gather || collective == Collective::reduce_scatter ||
         collective == Collective::all_to_all;
}

std::int64_t block_floats(Collective collective, std::int64_t bytes, int ranks) {
  const std::int64_t floats = bytes / static_cast<std::int64_t>(sizeof(float));
  constexpr std::int64_t floats_in_16_bytes = 4;  // blocks stay aligned to that
  return has_block_for_each_rank(collective) ? floats / ranks / floats_in_16_bytes * floats_in_16_bytes : floats;
}

GroupResult result_of(const Sweep& sweep, std::size_t size, const std::vector<int>& ranks) {
  const std::span<const SweepCell> row = sweep.row(size);
  GroupResult result{.bytes = row[ranks.front()].bytes};
  for (const int rank : ranks) {
    if (!(row[rank].seconds > 0)) return {};
    result.seconds = std::max<double>(result.seconds, row[rank].seconds);
    result.wrong_values += row[rank].wrong_values;
  }
  result.algorithm_bandwidth = static_cast<double>(result.bytes) / result.seconds;
  result.bus_bandwidth = result.algorithm_bandwidth * bus_factor(sweep.collective, static_cast<double>(ranks.size()));
  return result;
}

}  // namespace gpuaccept
