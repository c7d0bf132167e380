#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "reporting/render/tables.hpp"
#include "reporting/text/utf8.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::render {
namespace {

using RankGroups = std::vector<std::vector<int>>;

std::string sweep_title(const Sweep& sweep, const RankGroups& groups, const std::vector<Rank>& ranks) {
  const std::string members = counted(groups.front().size(), "rank");
  const char* again =
      sweep.scope == SweepScope::host_recheck || sweep.scope == SweepScope::job_recheck ? ", retested" : "";
  if (sweep.scope == SweepScope::across_rails || sweep.scope == SweepScope::host_groups) {
    return fmt::format("{}, in {} of {}{}", sweep.scope == SweepScope::across_rails ? "across rails" : "between hosts",
                       counted(groups.size(), "group"), members,
                       groups.size() > 1 ? ": the median group, and the slowest" : "");
  }
  if (!is_inside_hosts(sweep.scope)) return "across all " + members + again;
  if (groups.size() == 1)
    return fmt::format("on the {} of {}{}", members, terminal_safe(ranks[groups[0][0]].host), again);
  return fmt::format("inside each of {} hosts of {}{}: the median host, and the slowest", groups.size(), members,
                     again);
}

/// The groups have as many ranks each.
std::string sweep_table(const Sweep& sweep, const RankGroups& groups, const std::vector<Rank>& ranks) {
  const bool several = groups.size() > 1;
  std::string text = fmt::format("# {} {}\n", name_of(sweep.collective), sweep_title(sweep, groups, ranks));
  text += fmt::format("#{:>11}{:>14}{:>7}{:>12}{:>9}{:>9}{:>8}{}\n", "size", "count", "iters", "time", "algbw", "busbw",
                      "#wrong", several ? "    busbw  slowest" : "");
  text += fmt::format("#{:>11}{:>14}{:>7}{:>12}{:>9}{:>9}{}\n", "(B)", "(elements)", "", "(us)", "(GB/s)", "(GB/s)",
                      several ? "           (GB/s)" : "");
  const std::int64_t blocks = has_block_for_each_rank(sweep.collective) ? std::ssize(groups.front()) : 1;
  for (std::size_t size = 0; size < sweep.sizes(); ++size) {
    std::vector<std::pair<GroupResult, int>> results;  // with each group's first rank
    std::int64_t wrong_values = 0;
    for (const std::vector<int>& group : groups) {
      const GroupResult result = result_of(sweep, size, group);
      wrong_values += result.wrong_values;
      if (result.bytes > 0) results.emplace_back(result, group.front());
    }
    if (results.empty()) continue;
    std::ranges::sort(results, {}, [](const auto& entry) { return entry.first.seconds; });
    const GroupResult& usual = results[(results.size() - 1) / 2].first;
    text += fmt::format("{:>12} {:>13} {:>6} {:>11.1f} {:>8.2f} {:>8.2f} {:>7}", usual.bytes, usual.bytes / 4 / blocks,
                        sweep.iterations[size], usual.seconds * 1e6, usual.algorithm_bandwidth / 1e9,
                        usual.bus_bandwidth / 1e9, wrong_values);
    const auto& [slowest, first_rank] = results.back();
    if (several)
      text += fmt::format(" {:>8.2f}  {}", slowest.bus_bandwidth / 1e9, terminal_safe(ranks[first_rank].host));
    text += '\n';
  }
  return text + '\n';
}

std::string pair_table(std::string_view title, const std::vector<PairTest>& pairs, const FabricTest& test,
                       const std::vector<Rank>& ranks) {
  if (pairs.empty()) return "";
  std::map<int, std::vector<std::pair<double, std::array<int, 2>>>> rates_by_rail;
  for (const PairTest& pair : pairs) {
    const std::vector<double> seconds = pair.sorted_seconds();
    const double rate = static_cast<double>(test.pair_bytes) / seconds.at(seconds.size() / 2) / 1e9;
    rates_by_rail[ranks[pair.ranks[0]].local_rank].emplace_back(rate, pair.ranks);
  }
  std::string text = fmt::format("# {}, by rail: busbw (GB/s) of a ring all_reduce of {} B\n", title, test.pair_bytes);
  text +=
      fmt::format("#{:>5}{:>8}{:>11}{:>9}{:>9}{:>9}\n", "rail", "tests", "line rate", "fastest", "median", "slowest");
  for (auto& [rail, rates] : rates_by_rail) {
    std::ranges::sort(rates);
    const auto [one, other] = rates[rates.size() / 2].second;
    const double line_rate = &pairs == &test.nvlink_pairs
                                 ? 0
                                 : std::max(test.adapters.at(one).rate_gbps, test.adapters.at(other).rate_gbps) / 8;
    const auto& [slowest_rate, slowest] = rates.front();
    text += fmt::format("{:>6} {:>7} {:>10} {:>8.2f} {:>8.2f} {:>8.2f}  {} and {}\n", rail, rates.size(),
                        line_rate > 0 ? fmt::format("{:.2f}", line_rate) : "unknown", rates.back().first,
                        rates[rates.size() / 2].first, slowest_rate, terminal_safe(ranks[slowest[0]].host),
                        terminal_safe(ranks[slowest[1]].host));
  }
  return text + '\n';
}

}  // namespace

std::string fabric_tables(const FabricTest& test, const std::vector<Rank>& ranks) {
  std::string text =
      fmt::format("# {}: floats, out of place. A time is the slowest rank's mean.\n\n", terminal_safe(test.backend));
  for (const Sweep& sweep : test.sweeps) {
    if (sweep.scope == SweepScope::unequal_blocks) continue;  // it has no times
    std::map<std::size_t, RankGroups> by_size;
    for (const std::vector<int>& group : sweep.groups()) by_size[group.size()].push_back(group);
    for (const auto& [size, groups] : by_size) text += sweep_table(sweep, groups, ranks);
  }
  return text + pair_table("pairs of hosts over NVLink", test.nvlink_pairs, test, ranks) +
         pair_table("pairs of hosts", test.pairs, test, ranks) +
         pair_table("all links at once", test.bisection, test, ranks);
}

}  // namespace gpuaccept::render
