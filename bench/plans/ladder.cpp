#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "bench/plans/plan.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::plans {
namespace {

using Ranks = std::vector<int>;

/// Full hosts come first, so that those which lack a GPU spoil as few groups as they can.
std::vector<Ranks> ranks_by_host(const std::vector<std::string>& hosts) {
  std::vector<Ranks> all;
  std::map<std::string, std::size_t> places;
  for (int rank = 0; rank < std::ssize(hosts); ++rank) {
    const std::size_t place = places.try_emplace(hosts[rank], all.size()).first->second;
    all.resize(std::max(all.size(), place + 1));
    all[place].push_back(rank);
  }
  std::ranges::stable_sort(all, std::greater{}, &Ranks::size);
  return all;
}

/// Groups that can run at once: those from the start of each run of units, then those that take in the rest.
struct Waves {
  std::array<std::map<std::size_t, std::vector<Ranks>, std::greater<>>, 2> by_size;

  void add(const std::vector<Ranks>& units, std::size_t count) {
    const auto add_group = [&](std::size_t wave, std::size_t first) {
      Ranks group;
      for (std::size_t unit = first; unit < first + count; ++unit) append(group, units[unit]);
      std::ranges::sort(group);
      by_size.at(wave)[group.size()].push_back(std::move(group));
    };
    if (units.size() < count) return;
    for (std::size_t first = 0; first + count <= units.size(); first += count) add_group(0, first);
    if (units.size() % count != 0) add_group(1, units.size() - count);
  }
};

class Ladder {
 public:
  Ladder(const std::vector<LadderRow>& rows, const std::vector<std::string>& hosts, const std::vector<int>& leaves)
      : rows_(rows), hosts_(ranks_by_host(hosts)) {
    for (const Ranks& host : hosts_) hosts_by_leaf_[leaves.empty() ? 0 : leaves[host.front()]].push_back(host);
  }

  std::vector<LadderStep> fit() {
    for (std::size_t row = 0; row < rows_.size(); ++row) {
      const Span& span = rows_[row].span;
      const std::size_t nodes = span.nodes == 0 ? hosts_.size() : span.nodes;
      if (span.gpus_per_node > 0) {
        add_inside_hosts(row, span.gpus_per_node);
      } else if (nodes > hosts_.size()) {
        leave_out(row, counted(nodes, "node"), "the allocation has " + std::to_string(hosts_.size()));
        add_across_hosts(row, hosts_.size(), false);
      } else {
        add_across_hosts(row, nodes, true);
        for (std::size_t more = nodes; span.double_up && more < hosts_.size();) {
          more = std::min(2 * more, hosts_.size());
          add_across_hosts(row, more, true);
        }
      }
    }
    name_steps();
    return std::move(steps_);
  }

 private:
  void add_inside_hosts(std::size_t row, std::size_t gpus) {
    const std::string where = counted(gpus, "GPU");
    if (gpus > hosts_.front().size())
      return leave_out(row, where, fmt::format("no node has more than {}", hosts_.front().size()));
    Waves waves;
    for (const Ranks& host : hosts_) {
      std::vector<Ranks> units;
      for (const int rank : host) units.push_back({rank});
      waves.add(units, gpus);
    }
    add_tests(row, waves, where, true);
  }

  void add_across_hosts(std::size_t row, std::size_t nodes, bool asked_for) {
    // A leaf that is too small for a group joins the next; and the last ones, the run before them.
    std::vector<std::vector<Ranks>> runs(1);
    for (const auto& [leaf, hosts] : hosts_by_leaf_) {
      if (runs.back().size() >= nodes) runs.emplace_back();
      append(runs.back(), hosts);
    }
    if (runs.back().size() < nodes) {
      append(runs[runs.size() - 2], runs.back());
      runs.pop_back();
    }
    Waves waves;
    for (const std::vector<Ranks>& run : runs) waves.add(run, nodes);
    add_tests(row, waves, counted(nodes, "node"), asked_for);
  }

  void leave_out(std::size_t row, const std::string& where, std::string reason) {
    std::string name = rows_[row].model + "-" + where;
    std::ranges::replace(name, ' ', '-');
    steps_.push_back({row, name, rows_[row].model + " on " + where, {}, std::move(reason)});
  }

  /// A test that two rows come to is run once: as the later row says, unless that only stands in for another.
  void add_tests(std::size_t row, const Waves& waves, const std::string& where, bool asked_for) {
    const LadderRow& own = rows_[row];
    for (const auto& wave : waves.by_size) {
      for (const auto& [size, groups] : wave) {
        const auto same = std::ranges::find_if(steps_, [&, &groups = groups](const LadderStep& step) {
          return step.groups == groups && rows_[step.row].workload == own.workload && !rows_[step.row].soak &&
                 !own.soak;
        });
        if (same != steps_.end()) {
          if (asked_for) same->row = row;
          continue;
        }
        steps_.push_back({row, fmt::format("{}-{}{}", own.model, size, own.soak ? "-soak" : ""),
                          own.model + " on " + where, groups});
      }
    }
  }

  void name_steps() {
    std::map<std::string, int> uses;
    for (LadderStep& step : steps_) {
      if (const int use = ++uses[step.name]; use > 1) step.name += fmt::format(".{}", use);
    }
  }

  const std::vector<LadderRow>& rows_;
  std::vector<Ranks> hosts_;
  std::map<int, std::vector<Ranks>> hosts_by_leaf_;
  std::vector<LadderStep> steps_;
};

}  // namespace

std::vector<LadderStep> fit_ladder(const std::vector<LadderRow>& rows, const std::vector<std::string>& hosts,
                                   const std::vector<int>& leaves) {
  return Ladder(rows, hosts, leaves).fit();
}

}  // namespace gpuaccept::plans
