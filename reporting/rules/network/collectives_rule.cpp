// `collectives`: the speed of the network as a whole. Single links and hosts are `fabric`'s.
#include <fmt/format.h>

#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/rules/network/nccl_tests.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::acceptance {
namespace {

struct WholeNetworkRate {
  std::string subject;  ///< "the all-reduce across all hosts"
  double rate = 0;
  std::vector<analysis::ExpectedRate> expected;
  bool has_slow_link = false;  ///< what follows from the pair tests is then lower
};

std::vector<WholeNetworkRate> rates_of_pass(const FabricTest& test, const Results& results,
                                            const analysis::FabricLimits& limits) {
  const analysis::PairFindings pairs = analysis::analyse_pairs(test, results.ranks, limits);
  std::vector<WholeNetworkRate> rates;
  for (auto& [collective, result, expected, of_some_ranks] :
       analysis::analyse_job(test, results.ranks, limits, pairs)) {
    // A soak's other passes are its peers. None of them was measured again for this, so it only warns.
    double best = 0;
    for (const FabricTest& other : results.fabric) {
      const GroupResult then = &other == &test ? GroupResult{} : analysis::result_of_all(other, collective);
      if (then.bytes == result.bytes && static_cast<double>(then.bytes) >= limits.least_bytes)
        best = std::max(best, then.bus_bandwidth);
    }
    if (best > 0) expected.push_back(limits.formula.limits.at(best, analysis::Basis::peers).only_warning());
    rates.push_back({"the " + collective_text(collective) + " across all hosts", result.bus_bandwidth,
                     std::move(expected), !pairs.faults.empty()});
  }
  if (pairs.fastest_rail_rate > 0 && !limits.shared_cpus) {
    rates.push_back({"the fastest rail", pairs.fastest_rail_rate,
                     limits.known_rates({Collective::all_reduce, test.pair_bytes, 0, 2, 1})});
  }
  for (WholeNetworkRate& each : rates)
    std::erase_if(each.expected, [](const auto& one) { return one.basis == analysis::Basis::order; });
  std::erase_if(rates, [](const WholeNetworkRate& each) { return each.expected.empty(); });
  return rates;
}

PartResult collectives_of_pass(const FabricTest& test, const Results& results, const analysis::FabricLimits& limits) {
  if (limits.shared_cpus) return {.status = Status::not_applicable, .detail = "not judged on CPUs"};
  std::multimap<std::pair<int, double>, PartResult, std::greater<>> worst_first;
  for (const auto& [subject, rate, all_expected, has_slow_link] : rates_of_pass(test, results, limits)) {
    const analysis::ExpectedRate expected = analysis::strictest(all_expected, rate);
    PartResult row{.unit = "fraction",
                   .detail = subject + " " + describe_shortfall(rate, expected),
                   .conditions = {.across_hosts = true}};
    grade(row, std::max(0.0, expected.shortfall_of(rate)), expected.thresholds);
    const bool allows_for_link = has_slow_link && expected.basis == analysis::Basis::pair_tests;
    if (row.status == Status::pass) {
      row.detail = fmt::format("{} reaches {}, where {} is expected{}", subject, rate_text(rate),
                               rate_text(expected.rate), allows_for_link ? " until the slow link is mended" : "");
    }
    worst_first.emplace(std::pair(severity(row.status), expected.shortfall_of(rate)), std::move(row));
  }
  if (worst_first.empty()) {
    return {.status = Status::not_applicable,
            .detail = fmt::format(
                "their speed is not judged without the pair tests and messages of {:g} MiB, or a site baseline",
                limits.formula.least_bytes / 0x1p20)};
  }
  PartResult row = worst_first.begin()->second;
  if (row.status == Status::pass) return row;
  std::vector<std::string> shortfalls;
  for (const auto& [order, each] : worst_first) {
    if (falls_short(each.status)) shortfalls.push_back(each.detail);
  }
  row.detail = first_few(shortfalls);
  row.part = {.kind = Part::Kind::fleet, .name = "the network as a whole"};
  return with_advice(
      row,
      "Drain nothing for this. Check the spine's uplinks and routing, other jobs' traffic, and any NCCL_ALGO, "
      "NCCL_PROTO or channel limit. Then run 'collectives' on each half of the hosts.");
}

Grades collectives_of(const Results& results, const Criteria& criteria) {
  if (!spans_hosts(results) || results.fabric.empty()) return {};
  const analysis::FabricLimits limits = fabric_limits(criteria, results);
  return for_each_pass(results, [&](const FabricTest& test) { return collectives_of_pass(test, results, limits); });
}

}  // namespace

const Rule rules::collectives{
    .id = "collectives",
    .need = Need::optional,
    .retest = {Redo::collectives, Load::any},
    .source = Source::ours,
    .value = "1 - a collective's bus bandwidth across all hosts / the one that follows from the pair tests.",
    .limits = {formula_warns, formula_fails, least_formula_message, ring_step, ring_share_of_all_reduce, tree_share,
               tree_steps, least_hosts_for_all_reduce, nccl_tests_limits::collapse_warns,
               nccl_tests_limits::least_network, nccl_tests_limits::least_pcie, nccl_tests_limits::least_nvlink_share,
               nccl_tests_limits::least_for_each_rank, nccl_tests_limits::hosts_for_order,
               nccl_tests_limits::runs_to_blame},
    .of_run = collectives_of,
    .of_other_files = speed_in_nccl_tests,
    .rests_on_speed = true,
};

}  // namespace gpuaccept::acceptance
