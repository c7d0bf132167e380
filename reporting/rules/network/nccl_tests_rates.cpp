#include "reporting/rules/network/nccl_tests_rates.hpp"

#include <climits>
#include <set>

#include "reporting/analysis/statistics.hpp"
#include "reporting/criteria/hardware.hpp"
#include "reporting/rules/expected_rates.hpp"
#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/rules/network/nccl_tests.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::acceptance {
namespace {

using Point = NcclTestsRun::Point;

bool reaches(const Point& point, double bytes) { return analysis::reaches_size(point.bytes, bytes); }

bool is_pair_test(const NcclTestsRun& run) {
  return run.hosts.size() == 2 && run.ranks == 2 &&
         (run.collective == Collective::all_reduce || run.collective == Collective::send_receive);
}

/// What each host sends over the network, as a multiple of the bus bandwidth.
double traffic_of_a_host(const NcclTestsRun& run) {
  const double gpus = static_cast<double>(run.ranks) / static_cast<double>(run.hosts.size());
  const bool may_be_all_to_all = run.collective.value_or(Collective::all_to_all) == Collective::all_to_all;
  return std::max<double>(std::min<double>(run.groups, gpus),
                          may_be_all_to_all ? gpus * (run.ranks - gpus) / (run.ranks - 1) : 1);
}

}  // namespace

std::string point_text(const Point& point) {
  return fmt::format("{} at {:.0f} MiB", rate_text(point.bus_gb_per_second * 1e9),
                     static_cast<double>(point.bytes) / 0x1p20);
}

NcclTestsStandards::NcclTestsStandards(const std::vector<const NcclTestsRun*>& runs, const Case& the_case)
    : criteria_(the_case.criteria), policy_(criteria_.policy), transport_(the_case.evidence.logs.transport) {
  std::set<std::string_view> hosts;
  std::map<std::string, std::vector<double>> pairs;
  for (const NcclTestsRun* run : runs) {
    hosts.insert(run->hosts.begin(), run->hosts.end());
    if (is_pair_test(*run) && !run->curve.empty() && reaches(run->curve.back(), least_rated_bytes(policy_)))
      pairs[run->gpu_name].push_back(run->curve.back().bus_gb_per_second * 1e9);
  }
  fleet_hosts_ = std::max(hosts.size(), criteria_.order.hosts.size());
  for (const auto& [gpu_name, rates] : pairs) pair_rates_[gpu_name] = analysis::median(rates);
}

NcclTestsStandards::Links NcclTestsStandards::links_of(const std::string& gpu_name) {
  constexpr std::int64_t endless_bytes = std::int64_t{1} << 40;
  if (gpu_name.empty() || !has_nvlink(gpu_name)) return {};
  const GpuModel* model = find_gpu(gpu_name);
  return {true, model == nullptr ? 0 : rate_at(model->collectives.rates.at(Collective::all_gather), endless_bytes)};
}

Grades NcclTestsStandards::judge(const NcclTestsRun& run) {
  Grades grades;
  if (run.under_own_minimum)
    grades.add({.status = Status::fail, .detail = "marks its own average FAILED against NCCL_TESTS_MIN_BW"});
  if (run.curve.empty()) return grades;
  grades.add(against_known_rates(run));
  grades.add(against_own_curve(run));
  grades.add(against_floor(run));
  return grades;
}

/// NCCL changes its algorithm with the size, and a healthy curve may dip where it does. So a fall counts at the
/// largest size, or at two sizes in a row.
std::optional<PartResult> NcclTestsStandards::against_own_curve(const NcclTestsRun& run) const {
  const Threshold collapse = policy_.threshold(nccl_tests_limits::collapse_warns);
  std::optional<PartResult> worst;
  const Point* peak = &run.curve.front();
  bool fell_before = false;
  for (const Point& point : run.curve) {
    if (point.bus_gb_per_second >= peak->bus_gb_per_second) peak = &point;
    const double fall = peak == &point ? 0 : 1 - point.bus_gb_per_second / peak->bus_gb_per_second;
    const bool fell = collapse.crossed_by(fall) && reaches(point, policy_.value(link_limits::least_message) * 0x1p20);
    if (fell && (fell_before || &point == &run.curve.back()) && (!worst || fall > worst->value)) {
      worst = {.unit = "fraction", .detail = fmt::format("falls from {} to {}", point_text(*peak), point_text(point))};
      grade(*worst, fall, {collapse});
    }
    fell_before = fell;
  }
  return worst;
}

std::optional<PartResult> NcclTestsStandards::against_floor(const NcclTestsRun& run) {
  using namespace nccl_tests_limits;
  const double mib_for_ranks = policy_.value(least_for_each_rank) * run.ranks / run.groups;
  const double least_bytes = std::max(policy_.value(link_limits::least_message), mib_for_ranks) * 0x1p20;
  if (!reaches(run.curve.back(), least_bytes)) return std::nullopt;
  const Point peak = std::ranges::max(run.curve, {}, &Point::bus_gb_per_second);

  if (!links_.contains(run.gpu_name)) links_[run.gpu_name] = links_of(run.gpu_name);
  const auto [nvlink, ring_gb_per_second] = links_[run.gpu_name];
  const bool crosses_hosts = run.hosts.size() > 1;
  const bool network_limits = crosses_hosts ? nvlink || run.ranks == std::ssize(run.hosts) : nvlink;
  const Limit* limit = network_limits ? &least_network : &least_pcie;
  // The least that a sound link of that rate gives: 10.35 GB/s for 100 Gbit/s.
  double least = policy_.value(*limit) / 8 * policy_.value(link_limits::share_of_line_rate) *
                 (1 - std::min(policy_.value(link_limits::link_warns), 1.0));
  if (crosses_hosts && run.ranks > 1) least /= traffic_of_a_host(run);
  std::string what =
      fmt::format("{} of {:g} Gbit/s", network_limits ? "a network" : "a PCIe link", policy_.value(*limit));
  if (const double share = policy_.value(least_nvlink_share) * ring_gb_per_second;
      run.hosts.size() == 1 && share > least) {
    least = share;
    limit = &least_nvlink_share;
    what = "NVLink";
  }
  PartResult row{.unit = "GB/s", .detail = fmt::format("peaks at {}", point_text(peak))};
  grade(row, peak.bus_gb_per_second, {{warns_below, least, policy_.source(*limit)}});
  if (row.status != Status::pass) row.detail += fmt::format(", too little for {}", what);
  return row;
}

/// By the adapters of the order or the policy, or else by the pair tests among the runs.
std::vector<analysis::ExpectedRate> NcclTestsStandards::rates_from_network(const analysis::CollectiveShape& shape,
                                                                           const std::string& gpu_name) const {
  const Order& order = criteria_.order;
  const double adapters_per_gpu =
      static_cast<double>(order.adapters_per_host) / (order.gpus_per_host > 0 ? order.gpus_per_host : INT_MAX);
  const double line_gbps = std::max(1.0, adapters_per_gpu) * order.adapter_gbps;
  const double line_rate = known_pair_rate(policy_, line_gbps);
  if (shape.hosts == 2 && shape.gpus_per_host == 1 &&
      (shape.collective == Collective::all_reduce || shape.collective == Collective::send_receive)) {
    if (line_rate == 0 || !analysis::reaches_size(shape.bytes, least_rated_bytes(policy_))) return {};
    // The table does not show a PCIe card's own link, which may be the limit.
    const analysis::ExpectedRate expected{line_rate, analysis::Basis::line_rate,
                                          line_rate_thresholds(policy_, line_gbps)};
    return {links_of(gpu_name).nvlink ? expected : expected.only_warning()};
  }
  const auto measured = pair_rates_.find(gpu_name);
  const double pair_rate = measured != pair_rates_.end() ? measured->second : line_rate;
  const double ring_rate = shape.gpus_per_host == 1 ? INFINITY : links_of(gpu_name).ring_gb_per_second * 1e9;
  const analysis::FormulaLimits formula = formula_limits(policy_);
  if (pair_rate == 0 || ring_rate == 0 || !analysis::reaches_size(shape.bytes, formula.least_bytes)) return {};
  std::vector<analysis::ExpectedRate> rates = analysis::rates_from_pair_rate(
      shape, pair_rate, std::max(1.0, shape.gpus_per_host * std::min(1.0, adapters_per_gpu)), ring_rate, formula);
  for (analysis::ExpectedRate& each : rates) {
    if (measured == pair_rates_.end()) each.basis = analysis::Basis::line_rate;
  }
  return rates;
}

std::vector<analysis::ExpectedRate> NcclTestsStandards::known_rates(const analysis::CollectiveShape& shape,
                                                                    const std::string& gpu_name) const {
  using analysis::Basis;
  std::vector<analysis::ExpectedRate> expected = expected_in_collective(shape, gpu_name, !transport_.nvls, criteria_);
  // A table alone does not tell whether NVLS was on, so the higher rate that it gives can only warn.
  if (!transport_.nvls && !transport_.nvls_unavailable) {
    for (const analysis::ExpectedRate& with_nvls : expected_in_collective(shape, gpu_name, false, criteria_)) {
      if (with_nvls.basis == Basis::published) expected.push_back(with_nvls.only_warning());
    }
  }
  // The order's rate is promised for all the GPUs of the cluster.
  const bool has_most_hosts =
      shape.hosts > policy_.value(nccl_tests_limits::hosts_for_order) * static_cast<double>(fleet_hosts_);
  if (!has_most_hosts || shape.gpus_per_host < criteria_.order.gpus_per_host)
    std::erase_if(expected, [](const analysis::ExpectedRate& each) { return each.basis == Basis::order; });
  if (shape.hosts > 1) append(expected, rates_from_network(shape, gpu_name));
  return expected;
}

std::optional<PartResult> NcclTestsStandards::against_known_rates(const NcclTestsRun& run) {
  const auto hosts = static_cast<int>(run.hosts.size());
  if (!run.collective || hosts == 0 || run.groups > 1 || run.ranks < hosts || run.ranks % hosts != 0)
    return std::nullopt;
  const Point& largest = run.curve.back();
  const analysis::CollectiveShape shape{*run.collective, largest.bytes, 0, hosts, run.ranks / hosts};
  const auto [place, is_new] =
      known_rates_.try_emplace({run.gpu_name, shape.collective, shape.bytes, hosts, run.ranks});
  if (is_new) place->second = known_rates(shape, run.gpu_name);
  const std::vector<analysis::ExpectedRate>& expected = place->second;
  if (expected.empty()) return std::nullopt;

  const double rate = largest.bus_gb_per_second * 1e9;
  const analysis::ExpectedRate strictest = analysis::strictest(expected, rate);
  PartResult row{.unit = "fraction", .detail = describe_shortfall(rate, strictest)};
  grade(row, strictest.shortfall_of(rate), strictest.thresholds);
  if (row.status == Status::pass)
    row.detail = fmt::format("reaches {}, where {} is expected", point_text(largest), rate_text(strictest.rate));
  return row;
}

}  // namespace gpuaccept::acceptance
