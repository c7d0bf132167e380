// `all_to_all`: whether traffic that crosses rails arrives, and how fast. Its values are `integrity`'s.
#include <fmt/format.h>

#include "reporting/analysis/network/between_rails.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

constexpr Limit unjoined_rails_warn{
    "all_to_all.unjoined_rails_warn_from_count",
    1,
    Unit::count,
    Source::ours,
    warns_from,
    "Pairs of rails that no switch joins. Set it to 100 for a network that was built so."};
constexpr Limit loss_across_rails_warns{
    "all_to_all.across_rails_warn_above",
    0.70,
    Unit::fraction,
    Source::ours,
    warns_above,
    "The rate that pairs lose when they cross rails. Static routes alone can take 59%."};

constexpr std::string_view between_rails = "the network between the rails";

class CrossingTraffic {
 public:
  CrossingTraffic(const FabricTest& test, const Results& results, const Criteria& criteria)
      : test_(test), results_(results), criteria_(criteria), limits_(fabric_limits(criteria, results)) {}

  Grades judge() {
    const bool was_tested = std::ranges::any_of(test_.sweeps, [](const Sweep& sweep) {
      return sweep.scope == SweepScope::across_rails || sweep.scope == SweepScope::host_groups;
    });
    if (!was_tested || !test_.complete || limits_.shared_cpus) return {};
    add_gaps_between_rails();
    add_what_never_arrived();
    add_rate_across_rails();
    add_rate_of_groups();
    if (grades_.rows.empty()) grades_.add({.status = Status::pass, .detail = "all the data arrived"});
    for (PartResult& row : grades_.rows) row.conditions.across_hosts = true;
    return std::move(grades_);
  }

 private:
  std::string hosts_of_ranks(const std::vector<int>& ranks) const {
    return slurm_host_list(to_vector(part_of_ranks(Part::Kind::group, results_, ranks).hosts));
  }

  void add_gaps_between_rails() {
    const analysis::RailGaps gaps = analysis::gaps_between_rails(test_, results_.ranks);
    if (!gaps.elsewhere.empty()) {
      const std::string hosts = hosts_of_ranks(gaps.elsewhere);
      grades_.add({.status = Status::fail,
                   .part = part_of_ranks(Part::Kind::network_switch, results_, gaps.elsewhere,
                                         "the way between the rails of " + hosts),
                   .fault = "rails.cut",
                   .detail = fmt::format("no data crosses between some rails of {}, as it does elsewhere", hosts),
                   .advice = "Each was tested with one or two of the others. Check their leaves' uplinks, and on RoCE "
                             "each host's routes to the other rails' subnets. Then retest all the hosts.",
                   .conditions = {.whole_network = true}});
    }
    if (gaps.everywhere.empty()) return;
    const auto in_words = [](const auto& rails) { return fmt::format("{} and {}", rails.first, rails.second); };
    PartResult row{.part = {.kind = Part::Kind::fleet, .name = std::string(between_rails)},
                   .fault = "rails.not_joined",
                   .detail = "the rails are not joined: no data crosses between rails " +
                             first_few(transformed(to_vector(gaps.everywhere), in_words), 3, ", "),
                   .advice = fmt::format("A job that sends between rails without NVLink's help will hang. Check the "
                                         "spine. If the network was built so, set NCCL_CROSS_NIC=0 for all jobs, and "
                                         "raise {} in a policy.",
                                         unjoined_rails_warn.key)};
    grade(row, static_cast<double>(gaps.everywhere.size()), {criteria_.policy.threshold(unjoined_rails_warn)});
    grades_.add(std::move(row));
  }

  void add_what_never_arrived() {
    std::set<std::string> collectives;
    for (const Sweep& sweep : test_.sweeps) {
      if (sweep.scope != SweepScope::across_rails && !sweep.unreached.empty())
        collectives.insert("the " + collective_text(sweep.collective));
    }
    if (collectives.empty()) return;
    grades_.add(
        {.status = Status::fail,
         .part = {.kind = Part::Kind::fleet, .name = std::string(between_rails)},
         .fault = "rails.needed",
         .detail = fmt::format("{} between hosts never ended, since its data must cross rails that are not joined",
                               joined(collectives, " and ")),
         .advice = "Drain nothing for this. Join the rails, or let NCCL pass the data over NVLink to the right "
                   "rail: that needs GPUDirect RDMA, and no NCCL_PXN_DISABLE.",
         .conditions = {.measurements = collectives}});
  }

  /// The order's oversubscription takes its share first.
  void add_rate_across_rails() {
    const std::optional<double> share = analysis::share_across_rails(test_, limits_);
    if (!share) return;
    PartResult row{.unit = "fraction",
                   .detail = fmt::format("pairs across rails keep {:.0f}% of the rate along rails", 100 * *share)};
    grade(row, std::max(0.0, 1 - *share * std::max(1.0, criteria_.order.oversubscription)),
          {criteria_.policy.threshold(loss_across_rails_warns)});
    add_rate(std::move(row), "rails.slow");
  }

  void add_rate_of_groups() {
    const std::optional<analysis::JobRate> slowest = analysis::slowest_group_of_hosts(test_, results_.ranks, limits_);
    if (!slowest) return;
    const double rate = slowest->result.bus_bandwidth;
    const analysis::ExpectedRate expected = analysis::strictest(slowest->expected, rate);
    const std::string subject = "the all-to-all of " + hosts_of_ranks(slowest->ranks);
    PartResult row{.unit = "fraction", .detail = subject + " " + describe_shortfall(rate, expected)};
    grade(row, std::max(0.0, expected.shortfall_of(rate)), expected.thresholds);
    if (row.status == Status::pass)
      row.detail =
          fmt::format("{} reaches {}, where {} is expected", subject, rate_text(rate), rate_text(expected.rate));
    add_rate(std::move(row), "all_to_all.slow");
  }

  void add_rate(PartResult row, std::string fault) {
    if (falls_short(row.status)) {
      row.part = {.kind = Part::Kind::fleet, .name = std::string(between_rails)};
      row.fault = std::move(fault);
      row.advice =
          "Drain nothing for this. Check the spine's uplinks and routing, and that NCCL_PXN_DISABLE is not set. "
          "A mixture of experts will train slowly.";
    }
    grades_.add(std::move(row));
  }

  const FabricTest& test_;
  const Results& results_;
  const Criteria& criteria_;
  analysis::FabricLimits limits_;
  Grades grades_;
};

/// A result of any kind names the collectives that its pass did carry between hosts.
Grades crossing_traffic_of(const Results& results, const Criteria& criteria) {
  return for_each_pass(results, [&](const FabricTest& test) {
    Grades grades = CrossingTraffic(test, results, criteria).judge();
    for (PartResult& row : grades.rows) {
      if (row.status == Status::fail) continue;
      for (const Sweep& sweep : test.sweeps) {
        if (!is_inside_hosts(sweep.scope))
          row.conditions.measurements.insert("the " + collective_text(sweep.collective));
      }
    }
    return grades;
  });
}

}  // namespace

const Rule rules::all_to_all{
    .id = "all_to_all",
    .need = Need::wherever_given,
    .retest = {Redo::collectives, Load::any},
    .source = Source::ours,
    .value = "1 - the rate across rails, or of an all-to-all between hosts / the one that follows from the pair tests.",
    .limits = {unjoined_rails_warn, loss_across_rails_warns},
    .of_run = crossing_traffic_of,
    .rests_on_speed = true,
};

}  // namespace gpuaccept::acceptance
