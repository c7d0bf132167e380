// A run whose links are all slow alike shows it only beside another run.
#include <numeric>

#include "reporting/rules/helpers.hpp"
#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::acceptance {
namespace {

std::int64_t largest_inside_hosts(const FabricTest& test) {
  std::int64_t bytes = 0;
  for (const Sweep& sweep : test.sweeps) {
    if (sweep.scope != SweepScope::host || sweep.collective != Collective::all_reduce) continue;
    for (const SweepCell& cell : sweep.cells) bytes = std::max(bytes, cell.bytes);
  }
  return bytes;
}

}  // namespace

Checks links_against_first_run(const Results& retest, const Results& first, const Policy& policy) {
  if (retest.fabric.empty() || first.fabric.empty() || !retest.fabric.front().complete) return {};
  const Criteria criteria{policy};
  const analysis::FabricLimits bounds = fabric_limits(criteria, first);
  const analysis::FabricLimits own_bounds = fabric_limits(criteria, retest);
  const FabricTest& now = retest.fabric.front();
  const FabricTest& then = first.fabric.front();
  std::vector<int> everyone(retest.ranks.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  AgainstOtherRuns links;
  const auto compare = [&](const analysis::LinkFindings& found, const analysis::LinkFindings& usual,
                           const std::string& what) {
    if (!found.usual_rate || !usual.usual_rate || !found.untested.empty() || !found.unconfirmed.empty()) return false;
    links.add(*found.usual_rate, *usual.usual_rate, link_thresholds(policy, bounds.shared_cpus), what,
              {part_of_ranks(Part::Kind::host, retest, everyone)});
    return true;
  };
  // Smaller messages are slower on any link, and a host with fewer ranks has another rate.
  if (!bounds.shared_cpus && most_on_a_host(retest) == most_on_a_host(first) &&
      largest_inside_hosts(now) >= largest_inside_hosts(then)) {
    compare(analysis::analyse_hosts(now, retest.ranks, own_bounds), analysis::analyse_hosts(then, first.ranks, bounds),
            "the all-reduce inside a host");
  }
  const bool across = !now.pairs.empty() && !then.pairs.empty() && now.pair_bytes >= then.pair_bytes &&
                      compare(analysis::analyse_pairs(now, retest.ranks, own_bounds),
                              analysis::analyse_pairs(then, first.ranks, bounds), "the link between hosts");
  std::optional<Check> check = links.check();
  if (check) check->across_hosts = across;
  return check;
}

Checks links_among_files(const Evidence& evidence, const Criteria& criteria) {
  if (!has_separate_runs(evidence)) return {};
  using Link = std::tuple<std::string, std::string, std::ptrdiff_t, std::int64_t>;  // what, GPU, GPUs of a host, bytes
  std::map<Link, std::map<const Run*, double>> rates;
  analysis::FabricLimits limits;
  for (const Run& run : evidence.runs) {
    const Results& results = run.results;
    if (results.fabric.empty() || on_cpus(results.ranks)) continue;
    limits = fabric_limits(criteria, results);
    const FabricTest& test = results.fabric.front();
    const auto add = [&](const char* what, std::int64_t bytes, const analysis::LinkFindings& found) {
      // A fault that the file shows by itself is told there.
      if (found.usual_rate && found.faults.empty())
        rates[{what, results.ranks.front().gpu_name, most_on_a_host(results), bytes}][&run] = *found.usual_rate;
    };
    add("the all-reduce inside a host", largest_inside_hosts(test),
        analysis::analyse_hosts(test, results.ranks, limits));
    add("the link between hosts", test.pair_bytes, analysis::analyse_pairs(test, results.ranks, limits));
  }
  Checks checks;
  for (const auto& [link, by_run] : rates) {
    const double healthy = analysis::healthy_rate(values_of(by_run), 0, limits);
    for (const auto& [run, rate] : by_run) {
      std::vector<int> everyone(run->results.ranks.size());
      std::iota(everyone.begin(), everyone.end(), 0);
      AgainstOtherRuns links(AgainstOtherRuns::Others::other_files);
      // Where several hosts are slow alike, it is what they share that is at fault.
      const Part::Kind kind = spans_hosts(run->results) ? Part::Kind::fleet : Part::Kind::host;
      links.add(
          rate, healthy, link_thresholds(criteria.policy, false), std::get<0>(link),
          {part_of_ranks(kind, run->results, everyone, kind == Part::Kind::fleet ? "the hosts of " + run->file : "")});
      if (const Check check = links.check().value_or(Check{}); falls_short(check.status))
        checks.emplace_back(check).file = run->file;
    }
  }
  return checks;
}

}  // namespace gpuaccept::acceptance
