#include "reporting/rules/fabric_rule.hpp"

#include <numeric>
#include <set>

#include "reporting/criteria/hardware.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/fabric_rule.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::acceptance {
namespace {

constexpr Limit link_warns{"fabric.warn_above", 0.10, Unit::fraction, Source::ours, warns_above};
constexpr Limit link_fails{"fabric.fail_above", 0.20, Unit::fraction, Source::ours, fails_above};
constexpr Limit cpu_link_fails{"fabric.cpu_fail_above", 0.85, Unit::fraction, Source::ours, fails_above};
constexpr Limit share_of_line_rate{"fabric.share_of_line_rate", 0.92, Unit::fraction, Source::ours};
constexpr Limit least_message{"fabric.least_mib_count",
                              32,
                              Unit::mib,
                              Source::ours,
                              std::nullopt,
                              "The smallest messages that are compared with peers, and with known rates."};
constexpr Limit least_cpu_message{"fabric.cpu_least_mib_count", 1, Unit::mib, Source::ours};
constexpr Limit least_rated_message{"fabric.known_rate_least_mib_count", 256, Unit::mib, Source::ours};
constexpr Limit crowding_warns{"fabric.crowded_warn_above",
                               0.25,
                               Unit::fraction,
                               Source::ours,
                               warns_above,
                               "The share of pairs that are slow only while all run at once."};

/// Errors of the wire itself. The other counters that are stored also rise on a healthy fabric under load.
constexpr std::array<std::string_view, 6> wire_error_counters{
    "link_downed",     "link_error_recovery",         "symbol_error",
    "port_rcv_errors", "local_link_integrity_errors", "excessive_buffer_overrun_errors"};

constexpr std::size_t most_links_told = 6;

/// One check from all that a pass over the fabric found.
class FabricJudgement {
 public:
  FabricJudgement(const FabricTest& test, const Results& results, const Policy& policy)
      : test_(test),
        results_(results),
        policy_(policy),
        limits_(fabric_limits(policy, results.ranks)),
        hosts_(analysis::analyse_hosts(test, results.ranks, limits_)) {
    if (spans_hosts(results)) pairs_ = analysis::analyse_pairs(test, results.ranks, limits_);
  }

  Check judge() {
    grade_rates();
    add_crowding();
    add_port_errors();
    add_gaps();
    // Without a fault, a lack of peers is no obstacle: in a retest, the first run supplies them.
    check_.clears_the_rest = !has_gap_ && !fleet_wide_ && !(faulty_ && lacks_peers_);
    check_.across_hosts = check_.across_hosts || !pairs_.faults.empty();
    if (!faulty_) {
      const bool has_rate_to_judge = pairs_.usual_rate || (hosts_.usual_rate && hosts_.uncompared.empty());
      if (has_gap_ || lacks_peers_) {
        set_status_apart_from_rates(Status::not_measured);
      } else if (!has_rate_to_judge) {
        set_status_apart_from_rates(Status::not_applicable);
      }
      add_usual_rates();
    }
    check_.detail = joined(remarks_, "; ");
    check_.advice = joined(advice_, " ");
    return check_;
  }

 private:
  void remark(std::string text, std::string_view advice = "") {
    remarks_.push_back(std::move(text));
    advise(advice);
  }

  void advise(std::string_view advice) {
    if (!advice.empty() && std::ranges::find(advice_, advice) == advice_.end()) advice_.push_back(advice);
  }

  void gap(std::string text, std::string_view advice = "") {
    has_gap_ = true;
    remark(std::move(text), advice);
  }

  void set_status_apart_from_rates(Status status) {
    check_.status = status;
    check_.value = check_.threshold = std::nullopt;
  }

  void raise_to(Status status) {
    faulty_ = true;
    if (check_.status != Status::fail && check_.status != status) set_status_apart_from_rates(status);
  }

  /// Where every host is under its published floor, those that keep up with each other share a cause.
  bool is_short_with_the_fleet(const analysis::LinkFault& fault) const {
    std::size_t short_ranks = 0;
    for (const analysis::LinkFault& each : hosts_.faults) short_ranks += each.ranks.size();
    return hosts_.faults.size() > 1 && short_ranks == results_.ranks.size() &&
           fault.rate >= hosts_.usual_rate.value_or(0) * (1 - limits_.suspect_shortfall);
  }

  Part part_at_fault(const analysis::LinkFault& fault) const {
    using enum analysis::LinkFault::Kind;
    const std::string name = subject_of(fault, test_, results_.ranks);
    switch (fault.kind) {
      case adapter:
        return part_of_ranks(Part::Kind::adapter, results_, fault.ranks, name);
      case path:
      case either_end:
        return part_of_ranks(Part::Kind::path, results_, fault.ranks, name);
      case rail:
        return {.kind = Part::Kind::rail, .name = name};
      case inside_host:
        if (is_short_with_the_fleet(fault))
          return part_of_ranks(Part::Kind::fleet, results_, fault.ranks, "every host's all-reduce");
        break;
      case host:
        break;
    }
    return part_of_ranks(Part::Kind::host, results_, fault.ranks);
  }

  void grade_rates() {
    std::vector<analysis::LinkFault> faults = pairs_.faults;
    append(faults, hosts_.faults);
    std::ranges::stable_sort(faults, std::greater{}, &analysis::LinkFault::shortfall);
    const double worst =
        faults.empty() ? std::max(pairs_.worst_shortfall, hosts_.worst_shortfall) : faults[0].shortfall();
    grade(check_, worst, link_thresholds(policy_, limits_.shared_cpus));
    if (faults.empty()) return;

    faulty_ = true;
    std::vector<std::string> sentences;
    for (const analysis::LinkFault& fault : faults) {
      sentences.push_back(describe_fault(fault, test_, results_.ranks));
      advise(advice_on(fault.kind));
      check_.parts.push_back(part_at_fault(fault));
      fleet_wide_ = fleet_wide_ || check_.parts.back().hosts.empty();
    }
    remark(first_few(std::move(sentences), most_links_told));
  }

  void add_crowding() {
    const double most = policy_.value(crowding_warns) * pairs_.screened;
    constexpr int least_for_a_pattern = 3;
    if (limits_.shared_cpus || pairs_.slow_only_in_company < least_for_a_pattern || pairs_.slow_only_in_company <= most)
      return;
    raise_to(Status::warn);
    fleet_wide_ = true;
    remark(fmt::format("{} of {} pairs were slow while all ran at once, and well when retested",
                       pairs_.slow_only_in_company, pairs_.screened),
           "Pairs that slow each other share uplinks: check the oversubscription, adaptive routing and other jobs' "
           "traffic.");
  }

  void add_port_errors() {
    std::vector<std::string> rises;
    for (const PortCounter& counter : test_.counters) {
      if (counter.after <= counter.before || std::ranges::count(wire_error_counters, counter.name) == 0) continue;
      raise_to(counter.name == "link_downed" ? Status::fail : Status::warn);
      rises.push_back(fmt::format("{} of {} on {} rose by {}", counter.name, counter.port, counter.host,
                                  counter.after - counter.before));
      blame_host(check_, counter.host);
    }
    if (rises.empty()) return;
    check_.across_hosts = true;
    remark(first_few(std::move(rises), most_links_told, ", "),
           "A port that counts errors: clean, reseat or swap its cable and transceivers.");
  }

  std::string hosts_text(const std::vector<int>& ranks) const {
    std::set<std::string> hosts;
    for (const int rank : ranks) hosts.insert(results_.ranks[rank].host);
    return first_few({hosts.begin(), hosts.end()}, most_links_told, ", ");
  }

  /// What stands in the way of a pass.
  void add_gaps() {
    if (!test_.complete) return gap("the tests did not finish");
    const double least_mib = limits_.least_bytes / 0x1p20;
    if (pairs_.untested.size() == results_.ranks.size()) {
      gap(fmt::format("no pair of hosts exchanged {:g} MiB or more", least_mib),
          "Rerun with the pair tests, and with a larger -e.");
    } else if (!pairs_.untested.empty()) {
      gap("some ranks of " + hosts_text(pairs_.untested) + " have no partner on their rail",
          "Start as many ranks on every host.");
    }
    if (!hosts_.untested.empty()) {
      gap(fmt::format("no all-reduce of {:g} MiB or more ran inside {}", least_mib, hosts_text(hosts_.untested)),
          "Rerun with the all-reduce, and with a larger -e.");
    }
    if (!pairs_.uncompared.empty()) {
      lacks_peers_ = true;
      remark("the link between " + hosts_text(pairs_.uncompared) + " has neither peers nor a known rate to be held to",
             "Rerun with a third host; on GPUs with RDMA ports, large messages will also do.");
    }
    std::vector<int> doubtful = pairs_.unconfirmed;
    append(doubtful, hosts_.unconfirmed);
    if (!doubtful.empty()) {
      gap("slow results on " + hosts_text(doubtful) + " were not retested",
          "Rerun on those hosts and a few good ones.");
    }
  }

  void add_usual_rates() {
    if (const auto& rate = pairs_.usual_rate) {
      remark(fmt::format("pairs of hosts reach {}{}", rate_text(*rate),
                         pairs_.known_rate ? ", where the line rate allows " + rate_text(*pairs_.known_rate)
                                           : ", and are held to no line rate"));
    }
    if (const auto& rate = hosts_.usual_rate) {
      remark(fmt::format("a host's own all-reduce reaches {}{}", rate_text(*rate),
                         hosts_.known_rate ? ", where the published floor is " + rate_text(*hosts_.known_rate)
                                           : ", and is held to no published floor"));
    }
    if (remarks_.empty()) remark("there is no link between hosts or GPUs to judge");
  }

  const FabricTest& test_;
  const Results& results_;
  const Policy& policy_;
  analysis::FabricLimits limits_;
  analysis::HostFindings hosts_;
  analysis::PairFindings pairs_;
  Check check_{.required = true, .unit = "fraction"};
  bool faulty_ = false;
  bool lacks_peers_ = false;  ///< a link was tested, and has nothing to be held to
  bool has_gap_ = false;      ///< any other obstacle to a pass
  bool fleet_wide_ = false;   ///< a fault was found that names no host
  std::vector<std::string> remarks_;
  std::vector<std::string_view> advice_;
};

/// One check for each pass over the fabric.
Checks fabric_of(const Results& results, const Criteria& criteria) {
  Checks checks;
  for (const FabricTest& test : results.fabric) {
    checks.add(FabricJudgement(test, results, criteria.policy).judge());
    if (results.fabric.size() > 1) checks.back().test = test.name;
  }
  return checks;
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

Checks links_against_first_run(const Results& retest, const Results& first, const Policy& policy) {
  if (retest.fabric.empty() || first.fabric.empty() || !retest.fabric.front().complete) return {};
  const analysis::FabricLimits bounds = fabric_limits(policy, first.ranks);
  const FabricTest& now = retest.fabric.front();
  const FabricTest& then = first.fabric.front();
  std::vector<int> everyone(retest.ranks.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  AgainstFirstRun links;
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
    compare(analysis::analyse_hosts(now, retest.ranks, bounds), analysis::analyse_hosts(then, first.ranks, bounds),
            "the all-reduce inside a host");
  }
  const bool across = !now.pairs.empty() && !then.pairs.empty() && now.pair_bytes >= then.pair_bytes &&
                      compare(analysis::analyse_pairs(now, retest.ranks, bounds),
                              analysis::analyse_pairs(then, first.ranks, bounds), "the link between hosts");
  std::optional<Check> check = links.check();
  if (check) check->across_hosts = across;
  return check;
}

}  // namespace

Thresholds link_thresholds(const Policy& policy, bool shared_cpus) {
  return shared_cpus ? Thresholds{policy.threshold(cpu_link_fails)} : policy.thresholds(link_fails, link_warns);
}

analysis::FabricLimits fabric_limits(const Policy& policy, const std::vector<Rank>& ranks) {
  const bool shared_cpus = on_cpus(ranks);
  analysis::FabricLimits limits{
      .suspect_shortfall = std::ranges::min(link_thresholds(policy, shared_cpus), {}, &Threshold::value).value,
      .least_bytes = policy.value(shared_cpus ? least_cpu_message : least_message) * 0x1p20,
      .least_bytes_for_rates = policy.value(least_rated_message) * 0x1p20,
      .share_of_line_rate = policy.value(share_of_line_rate),
      .shared_cpus = shared_cpus};
  limits.suspect_shortfall += rounding_error;  // as `grade` reads a limit
  std::set<std::string> gpu_names;
  for (const Rank& rank : ranks) gpu_names.insert(rank.gpu_name);
  for (const std::string& name : gpu_names) {
    const GpuModel* model = find_gpu(name);
    if (model != nullptr) limits.floors_of_8_gpus[name] = model->all_reduce_of_8_gb_per_second * 1e9;
  }
  return limits;
}

const Rule rules::fabric{
    .id = "fabric",
    .need = Need::for_accept,
    .retest = {Redo::collectives, Load::any, {links_against_first_run}},
    .value = "1 - a link's or a host's bus bandwidth / the higher of its peers' and its known rate.",
    .limits = {link_warns, link_fails, cpu_link_fails, share_of_line_rate, least_message, least_cpu_message,
               least_rated_message, crowding_warns},
    .of_run = fabric_of,
    .rests_on_speed = true,
    .marks = HeatMapOf::links,
};

}  // namespace gpuaccept::acceptance
