#include <algorithm>
#include <numeric>

#include <fmt/format.h>

#include "reporting/analysis/statistics.hpp"
#include "reporting/criteria/hardware.hpp"
#include "reporting/rules/culprits.hpp"
#include "reporting/rules/fabric_limits.hpp"
#include "reporting/rules/suspects.hpp"
#include "reporting/verdict/retest.hpp"

namespace gpuaccept::acceptance {
namespace {

/// Gathers shortfalls against the first run into one check.
class AgainstFirstRun {
 public:
  AgainstFirstRun(std::string id, const Results& retest) : retest_(retest), check_{.id = std::move(id)} {}

  void add(double rate, double usual_rate, const std::vector<Limit>& limits, const std::string& what,
           const std::vector<int>& ranks) {
    Check graded;
    grade(graded, 1 - rate / usual_rate, limits);
    if (falls_short(graded.status)) {
      culprits_.add(fmt::format("{} is {:.0f}% below the first run's", what, 100 * graded.value.value_or(0)));
      blame(check_, retest_, ranks);
    }
    if (!worst_ || std::pair(gravity(graded.status), graded.value) > std::pair(gravity(worst_->status), worst_->value))
      worst_ = graded;
  }

  void add_to(Checks& checks) {
    if (!worst_) return;
    Check& check = checks.emplace_back(*worst_);
    std::tie(check.id, check.ranks, check.hosts) = std::tie(check_.id, check_.ranks, check_.hosts);
    check.unit = "fraction";
    check.clears_the_rest = true;
    check.detail = culprits_.empty() ? "keeps pace with the first run's hosts" : culprits_.text();
    if (!culprits_.empty())
      check.advice = "The repair has not brought these hosts up to the others. Keep them out of service.";
  }

 private:
  const Results& retest_;
  Check check_;
  std::optional<Check> worst_;
  CulpritList culprits_;
};

bool same_work(const Results& one, const std::string& its_test, const Results& other, const std::string& other_test) {
  const auto a = std::ranges::find(one.training, its_test, &TrainingTest::name);
  const auto b = std::ranges::find(other.training, other_test, &TrainingTest::name);
  if (a == one.training.end() || b == other.training.end()) return its_test == other_test;
  return analysis::workload_difference(a->workload, b->workload).empty();
}

void compare_gpus(const Results& retest, const Results& first, const Policy& policy, Checks& checks) {
  AgainstFirstRun gpus("straggler", retest);
  const std::vector<analysis::Measure> earlier = analysis::measures_of(first);
  for (const analysis::Measure& measure : analysis::measures_of(retest)) {
    const auto then = std::ranges::find_if(earlier, [&](const analysis::Measure& each) {
      return each.kind->name == measure.kind->name && each.size == measure.size &&
             same_work(first, each.test, retest, measure.test);
    });
    if (then == earlier.end()) continue;
    const PeerReview review = review_peers(first, *then, policy);
    std::map<std::string, std::vector<double>> rates_by_model;
    for (const auto& [rank, reading] : then->first)
      rates_by_model[first.ranks[rank].gpu_name].push_back(reading.typical.value);
    std::map<std::string, double> usual;
    for (const auto& [model, rates] : rates_by_model) usual[model] = analysis::median(rates);
    for (const auto& [rank, reading] : measure.first) {
      const std::string& model = retest.ranks[rank].gpu_name;
      if (!usual.contains(model) || !are_peers(*measure.kind, model)) continue;
      double rate = review.rough ? reading.fastest : reading.typical.value;
      if (measure.retest.contains(rank)) rate = std::max(rate, measure.retest.at(rank).typical.value);
      gpus.add(rate, usual[model], review.limits,
               fmt::format("{}, in {},", name_of_part(retest, rank), measure.kind->title), {rank});
    }
  }
  gpus.add_to(checks);
}

std::vector<analysis::Performance> groups_of(const TrainingTest& test, const Results& results) {
  analysis::Performance whole = analysis::measure(test, results.ranks);
  if (whole.repeats.empty()) return {};
  return whole.groups.empty() ? std::vector{whole} : whole.groups;
}

void compare_groups(const Results& retest, const Results& first, const Policy& policy, Checks& checks) {
  const std::vector limits{limit(policy, "slow_group.fail_from", Status::fail, Crossed::at_or_above),
                           limit(policy, "slow_group.warn_from", Status::warn, Crossed::at_or_above)};
  for (const TrainingTest& test : retest.training) {
    const auto then = std::ranges::find_if(first.training, [&](const TrainingTest& each) {
      return each.groups > 1 && each.world_size() == test.world_size() &&
             same_work(first, each.name, retest, test.name);
    });
    if (then == first.training.end()) continue;
    std::vector<double> rates;
    for (const analysis::Performance& group : groups_of(*then, first))
      rates.push_back(group.samples_per_second().value_or(0));
    AgainstFirstRun groups("slow_group", retest);
    for (const analysis::Performance& group : groups_of(test, retest)) {
      if (rates.empty() || (!group.on_gpu && !policy.enabled("run.judge_speed_on_cpu"))) continue;
      const double best = std::ranges::max(group.repeats, {}, &analysis::Repeat::samples_per_second).samples_per_second;
      groups.add(best, analysis::median(rates), limits, "the group of " + name_of_part(retest, group.ranks.front()),
                 group.ranks);
    }
    const std::size_t before = checks.size();
    groups.add_to(checks);
    if (checks.size() > before) checks.back().test = test.name;
  }
}

/// A host whose GPUs are all wrong alike agrees with itself.
void compare_fingerprints(const Results& retest, const Results& first, Checks& checks) {
  std::map<std::pair<std::string, std::string>, std::map<std::uint64_t, std::size_t>> votes;  // by work and kind
  for (const DigestRound& round : first.probes.digests) {
    for (std::size_t at = 0; round.subject == probe::fingerprint && at < round.ranks.size(); ++at) {
      ++votes[{round.test, round.kinds[at]}][round.values[at]];
    }
  }
  std::set<int> compared;
  std::vector<int> odd;
  for (const DigestRound& round : retest.probes.digests) {
    for (std::size_t at = 0; round.subject == probe::fingerprint && at < round.ranks.size(); ++at) {
      std::size_t all = 0;
      const auto& counts = votes[{round.test, round.kinds[at]}];
      for (const auto& [value, count] : counts) all += count;
      for (const auto& [value, count] : counts) {
        if (2 * count <= all) continue;
        compared.insert(round.ranks[at]);
        if (value != round.values[at]) odd.push_back(round.ranks[at]);
      }
    }
  }
  if (odd.empty() && compared.size() < retest.ranks.size()) return;
  Check check{.id = "integrity",
              .status = Status::pass,
              .source = Source::ours,
              .detail = "the fingerprints are the first run's"};
  if (!odd.empty()) {
    check.status = Status::fail;
    check.detail = name_of_part(retest, odd.front()) + " has a fingerprint unlike the first run's";
    check.advice = "Results from these GPUs cannot be trusted. Keep their hosts out of service.";
    check.clears_the_rest = true;
    blame(check, retest, odd);
  }
  checks.push_back(std::move(check));
}

std::ptrdiff_t most_on_a_host(const Results& results) {
  return std::ranges::max(results.ranks, {}, &Rank::local_rank).local_rank + 1;
}

std::int64_t largest_inside_hosts(const FabricTest& test) {
  std::int64_t bytes = 0;
  for (const Sweep& sweep : test.sweeps) {
    if (sweep.scope != SweepScope::host || sweep.collective != Collective::all_reduce) continue;
    for (const SweepCell& cell : sweep.cells) bytes = std::max(bytes, cell.bytes);
  }
  return bytes;
}

void compare_fabric(const Results& retest, const Results& first, const Policy& policy, Checks& checks) {
  if (retest.fabric.empty() || first.fabric.empty() || !retest.fabric.front().complete) return;
  const analysis::FabricLimits bounds = fabric_limits(policy, first.ranks);
  const std::vector<Limit> limits =
      bounds.shared_cpus ? std::vector{limit(policy, "fabric.cpu_fail_above", Status::fail, Crossed::above)}
                         : std::vector{limit(policy, "fabric.fail_above", Status::fail, Crossed::above),
                                       limit(policy, "fabric.warn_above", Status::warn, Crossed::above)};
  const FabricTest& now = retest.fabric.front();
  const FabricTest& then = first.fabric.front();
  std::vector<int> everyone(retest.ranks.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  AgainstFirstRun links("fabric", retest);
  const auto compare = [&](const analysis::LinkFindings& found, const analysis::LinkFindings& usual,
                           const std::string& what) {
    if (!found.usual_rate || !usual.usual_rate || !found.untested.empty() || !found.unconfirmed.empty()) return false;
    links.add(*found.usual_rate, *usual.usual_rate, limits, what, everyone);
    return true;
  };
  // Smaller messages are slower on any link, and a host with fewer ranks has another rate.
  if (!bounds.shared_cpus && most_on_a_host(retest) == most_on_a_host(first) &&
      largest_inside_hosts(now) >= largest_inside_hosts(then)) {
    compare(analysis::analyse_hosts(now, retest.ranks, bounds), analysis::analyse_hosts(then, first.ranks, bounds),
            "the all-reduce inside a host");
  }
  const bool across = !now.pairs.empty() && !then.pairs.empty() && now.pair_bytes >= then.pair_bytes &&
                      compare(analysis::analyse_pairs(now, retest.ranks, bounds),
                              analysis::analyse_pairs(then, first.ranks, bounds), "the link between hosts");
  const std::size_t before = checks.size();
  links.add_to(checks);
  if (checks.size() > before) checks.back().across_hosts = across;
}

}  // namespace

Checks check_against_first_run(const Results& retest, const Results& first, const Policy& policy) {
  Checks checks;
  compare_gpus(retest, first, policy, checks);
  compare_groups(retest, first, policy, checks);
  compare_fabric(retest, first, policy, checks);
  compare_fingerprints(retest, first, checks);
  return checks;
}

}  // namespace gpuaccept::acceptance
