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
constexpr std::string_view pairs_across_rails = "the pairs across rails";

/// A retest must take a measurement again to clear what it showed. This is that of a sweep; empty for one that keeps to
/// its rails.
std::string measurement_in(const Sweep& sweep) {
  if (sweep.scope == SweepScope::across_rails) return std::string(pairs_across_rails);
  const bool crosses_rails = sweep.collective == Collective::all_to_all || sweep.collective == Collective::send_receive;
  return crosses_rails && !is_inside_hosts(sweep.scope) ? "the " + collective_text(sweep.collective) : "";
}

class CrossingTraffic {
 public:
  CrossingTraffic(const FabricTest& test, const Results& results, const Criteria& criteria,
                  const analysis::RailPairs& known_joined)
      : test_(test),
        results_(results),
        criteria_(criteria),
        limits_(fabric_limits(criteria, results)),
        gaps_(analysis::gaps_between_rails(test, results.ranks, known_joined)) {}

  Grades judge() {
    if (limits_.shared_cpus) return {};
    add_cut_hosts();
    add_unjoined_rails();
    add_what_never_arrived();
    if (test_.complete) {
      add_rate_across_rails();
      add_rate_of_groups();
      add_what_arrived();
      name_what_was_carried();
      leave_out_nvlink();
    } else {
      std::erase_if(grades_.rows, [](const PartResult& row) { return !falls_short(row.status); });
    }
    for (PartResult& row : grades_.rows) row.conditions.across_hosts = true;
    return std::move(grades_);
  }

 private:
  std::string hosts_of_ranks(const std::vector<int>& ranks) const {
    return slurm_host_list(to_vector(part_of_ranks(Part::Kind::group, results_, ranks).hosts));
  }

  static Part whole_network() { return {.kind = Part::Kind::fleet, .name = std::string(between_rails)}; }

  Part way_of_cut_hosts() const {
    return part_of_ranks(Part::Kind::network_switch, results_, gaps_.elsewhere,
                         "the way between the rails of " + hosts_of_ranks(gaps_.elsewhere));
  }

  void add_cut_hosts() {
    if (gaps_.elsewhere.empty()) return;
    grades_.add({.status = Status::fail,
                 .part = way_of_cut_hosts(),
                 .fault = "rails.cut",
                 .detail = fmt::format("no data crosses between some rails of {}, though those rails are joined",
                                       hosts_of_ranks(gaps_.elsewhere)),
                 .advice = "Each was tested with one or two of the others. Check their leaves' uplinks, and on RoCE "
                           "each host's routes to the other rails' subnets. Then retest all the hosts.",
                 .conditions = {.whole_network = true, .measurements = {std::string(pairs_across_rails)}}});
  }

  void add_unjoined_rails() {
    if (gaps_.everywhere.empty()) return;
    const auto in_words = [](const auto& rails) { return fmt::format("{} and {}", rails.first, rails.second); };
    PartResult row{.part = whole_network(),
                   .fault = "rails.not_joined",
                   .detail = "the rails are not joined: no data crosses between rails " +
                             first_few(transformed(to_vector(gaps_.everywhere), in_words), 3, ", "),
                   .advice = fmt::format("A job that sends between rails without NVLink's help will hang. Check the "
                                         "spine, and on RoCE each host's routes to the other rails' subnets. If the "
                                         "network was built so, set NCCL_CROSS_NIC=0 for all jobs, and raise {} in a "
                                         "policy.",
                                         unjoined_rails_warn.key)};
    grade(row, static_cast<double>(gaps_.everywhere.size()), {criteria_.policy.threshold(unjoined_rails_warn)});
    grades_.add(std::move(row));
  }

  /// It has the same culprit as the gap that stopped it.
  void add_what_never_arrived() {
    std::set<std::string> collectives;
    for (const Sweep& sweep : test_.sweeps) {
      if (sweep.scope != SweepScope::across_rails && !sweep.unreached.empty())
        collectives.insert(measurement_in(sweep));
    }
    if (collectives.empty()) return;
    const bool of_cut_hosts = gaps_.everywhere.empty() && !gaps_.elsewhere.empty();
    grades_.add(
        {.status = Status::fail,
         .part = of_cut_hosts ? way_of_cut_hosts() : whole_network(),
         .fault = "rails.needed",
         .detail = fmt::format("{} between hosts never ended, since its data must cross rails that are not joined",
                               joined(collectives, " and ")),
         .advice = "Drain nothing for this. Join the rails, or let NCCL pass the data over NVLink to the right "
                   "rail: that needs GPUDirect RDMA, and no NCCL_PXN_DISABLE.",
         .conditions = {.whole_network = of_cut_hosts, .measurements = collectives}});
  }

  /// The order's oversubscription takes its share first.
  void add_rate_across_rails() {
    const std::optional<double> share = analysis::share_across_rails(test_, results_.ranks, limits_);
    if (!share) return;
    PartResult row{.unit = "fraction",
                   .detail = fmt::format("pairs across rails keep {:.0f}% of the rate along rails", 100 * *share),
                   .conditions = {.measurements = {"the rate across rails"}}};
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
    PartResult row{.unit = "fraction",
                   .detail = subject + " " + describe_shortfall(rate, expected),
                   .conditions = {.measurements = {"the rate of the all-to-all between hosts"}}};
    grade(row, std::max(0.0, expected.shortfall_of(rate)), expected.thresholds);
    if (row.status == Status::pass)
      row.detail =
          fmt::format("{} reaches {}, where {} is expected", subject, rate_text(rate), rate_text(expected.rate));
    add_rate(std::move(row), "all_to_all.slow");
  }

  void add_rate(PartResult row, std::string fault) {
    if (falls_short(row.status)) {
      row.part = whole_network();
      row.fault = std::move(fault);
      row.advice =
          "Drain nothing for this. Check the spine's uplinks and routing, and that NCCL_PXN_DISABLE is not set. "
          "A mixture of experts will train slowly.";
    }
    grades_.add(std::move(row));
  }

  /// Every host needs a result.
  void add_what_arrived() {
    if (std::ranges::any_of(grades_.rows, [](const PartResult& row) { return row.part.hosts.empty(); })) return;
    grades_.add({.status = Status::pass,
                 .detail = grades_.rows.empty() ? "all the data arrived" : "the other hosts' data crossed the rails"});
  }

  void name_what_was_carried() {
    std::set<std::string> carried;
    for (const Sweep& sweep : test_.sweeps) carried.insert(measurement_in(sweep));
    carried.erase("");
    for (PartResult& row : grades_.rows) {
      if (row.status != Status::fail) row.conditions.measurements.insert(carried.begin(), carried.end());
    }
  }

  /// Data that went over NVLink must not clear a fault of the network.
  void leave_out_nvlink() {
    const std::vector<int> bypassing = analysis::ranks_that_bypass_rails(test_, results_.ranks);
    if (bypassing.empty()) return;
    std::vector<int> others;
    for (int rank = 0; rank < std::ssize(results_.ranks); ++rank) {
      if (!std::ranges::binary_search(bypassing, rank)) others.push_back(rank);
    }
    std::erase_if(grades_.rows, [&](const PartResult& row) { return row.status == Status::pass && others.empty(); });
    for (PartResult& row : grades_.rows) {
      if (row.status == Status::pass) row.ranks = others;
    }
    grades_.add({.status = Status::not_applicable,
                 .detail = fmt::format("NVLink joins {} to their partners, so their data crossed no rails",
                                       hosts_of_ranks(bypassing)),
                 .ranks = bypassing});
  }

  const FabricTest& test_;
  const Results& results_;
  const Criteria& criteria_;
  analysis::FabricLimits limits_;
  analysis::RailGaps gaps_;
  Grades grades_;
};

bool tests_between_rails(const FabricTest& test) {
  return std::ranges::any_of(test.sweeps, [](const Sweep& sweep) {
    return sweep.scope == SweepScope::across_rails || sweep.scope == SweepScope::host_groups;
  });
}

/// Two or three hosts are all tested with each other, so one that lacks its routes looks like rails that no switch
/// joins. The last larger run tells which it is.
Grades crossing_traffic_in(const Evidence& evidence, const Criteria& criteria) {
  constexpr std::size_t least_hosts_to_tell = 4;
  Grades grades;
  analysis::RailPairs known_joined;
  for (const Run* run : in_order_of_time(evidence)) {
    const Results& results = run->results;
    Grades own = for_each_pass(results, [&](const FabricTest& test) {
      if (!tests_between_rails(test)) return Grades{};
      if (hosts_of(results).size() >= least_hosts_to_tell) known_joined = analysis::joined_rails(test, results.ranks);
      return CrossingTraffic(test, results, criteria, known_joined).judge();
    });
    for (PartResult& row : own.rows) row.file = run->file;
    grades.add(std::move(own));
  }
  return grades;
}

}  // namespace

const Rule rules::all_to_all{
    .id = "all_to_all",
    .need = Need::wherever_given,
    .retest = {Redo::collectives, Load::any},
    .source = Source::ours,
    .value = "1 - the rate across rails, or of an all-to-all between hosts / the one that follows from the pair tests.",
    .limits = {unjoined_rails_warn, loss_across_rails_warns},
    .among_files = crossing_traffic_in,
    .rests_on_speed = true,
};

}  // namespace gpuaccept::acceptance
