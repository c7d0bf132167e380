#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "reporting/criteria/hardware.hpp"
#include "reporting/criteria/limits.hpp"
#include "reporting/rules/fabric_limits.hpp"
#include "reporting/rules/fabric_wording.hpp"
#include "reporting/rules/rules.hpp"

namespace gpuaccept::acceptance {
namespace {

/// Errors of the wire itself. The other counters that are stored also rise on a healthy fabric under load.
constexpr std::array<std::string_view, 6> wire_error_counters{
    "link_downed",     "link_error_recovery",         "symbol_error",
    "port_rcv_errors", "local_link_integrity_errors", "excessive_buffer_overrun_errors"};

std::string first_few(std::vector<std::string> items, std::string_view separator) {
  constexpr std::size_t most = 6;
  if (const std::size_t count = items.size(); count > most) {
    items.resize(most);
    items.push_back(fmt::format("and {} more", count - most));
  }
  return fmt::format("{}", fmt::join(items, separator));
}

/// One check from all that a pass over the fabric found.
class FabricJudgement {
 public:
  FabricJudgement(const FabricTest& test, const Results& results, const Policy& policy)
      : test_(test),
        results_(results),
        policy_(policy),
        limits_(fabric_limits(policy, results.ranks)),
        hosts_(analysis::analyse_hosts(test, results.ranks, limits_)) {
    const auto elsewhere = [&](const Rank& rank) { return rank.host != results.ranks.front().host; };
    if (std::ranges::any_of(results.ranks, elsewhere)) pairs_ = analysis::analyse_pairs(test, results.ranks, limits_);
  }

  Check judge() {
    grade_rates();
    add_crowding();
    add_port_errors();
    const bool faulty = !remarks_.empty();
    const std::size_t faults = remarks_.size();
    add_gaps();
    const bool lacks_only_peers = !faulty && remarks_.size() == 1 && !pairs_.uncompared.empty() && test_.complete;
    check_.clears_the_rest = lacks_only_peers || (!fleet_wide_ && remarks_.size() == faults);
    check_.across_hosts = check_.across_hosts || !pairs_.faults.empty();
    if (!faulty && !remarks_.empty()) check_.status = Status::not_measured;
    if (remarks_.empty() && !pairs_.usual_rate && !(hosts_.usual_rate && hosts_.uncompared.empty())) {
      check_.status = Status::not_applicable;
    }
    if (check_.status == Status::not_measured || check_.status == Status::not_applicable) {
      check_.value = check_.threshold = std::nullopt;
    }
    if (!faulty) add_usual_rates();
    check_.detail = fmt::format("{}", fmt::join(remarks_, "; "));
    check_.advice = fmt::format("{}", fmt::join(advice_, " "));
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

  void raise_to(Status status) {
    if (check_.status == Status::fail || check_.status == status) return;
    check_.status = status;
    check_.value = check_.threshold = std::nullopt;  // the rates are not the reason
  }

  void grade_rates() {
    std::vector<analysis::LinkFault> faults = pairs_.faults;
    faults.insert(faults.end(), hosts_.faults.begin(), hosts_.faults.end());
    std::ranges::stable_sort(faults, std::greater{}, &analysis::LinkFault::shortfall);
    const double worst =
        faults.empty() ? std::max(pairs_.worst_shortfall, hosts_.worst_shortfall) : faults[0].shortfall();
    if (limits_.shared_cpus) {
      grade(check_, worst, {limit(policy_, "fabric.cpu_fail_above", Status::fail, Crossed::above)});
    } else {
      grade(check_, worst,
            {limit(policy_, "fabric.fail_above", Status::fail, Crossed::above),
             limit(policy_, "fabric.warn_above", Status::warn, Crossed::above)});
    }
    if (faults.empty()) return;

    std::vector<std::string> sentences;
    std::vector<int> culprits;
    for (const analysis::LinkFault& fault : faults) {
      sentences.push_back(describe_fault(fault, test_, results_.ranks));
      advise(advice_on(fault.kind));
      fleet_wide_ = fleet_wide_ || fault.kind == analysis::LinkFault::Kind::rail;
      // To drain every host would not mend a rail.
      if (fault.kind != analysis::LinkFault::Kind::rail)
        culprits.insert(culprits.end(), fault.ranks.begin(), fault.ranks.end());
    }
    blame(check_, results_, culprits);
    remark(first_few(std::move(sentences), "; "));
  }

  void add_crowding() {
    const double most = policy_.number("fabric.crowded_warn_above") * pairs_.screened;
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
      check_.hosts.push_back(counter.host);
    }
    if (rises.empty()) return;
    check_.across_hosts = true;
    blame(check_, results_, {});  // sorts the hosts, and drops repeats
    remark(first_few(std::move(rises), ", "),
           "A port that counts errors: clean, reseat or swap its cable and transceivers.");
  }

  std::string hosts_text(const std::vector<int>& ranks) const {
    std::set<std::string> hosts;
    for (const int rank : ranks) hosts.insert(results_.ranks[rank].host);
    return first_few({hosts.begin(), hosts.end()}, ", ");
  }

  /// What stands in the way of a pass.
  void add_gaps() {
    if (!test_.complete) return remark("the tests did not finish");
    const double least_mib = limits_.least_bytes / 0x1p20;
    if (pairs_.untested.size() == results_.ranks.size()) {
      remark(fmt::format("no pair of hosts exchanged {:g} MiB or more", least_mib),
             "Rerun with the pair tests, and with a larger -e.");
    } else if (!pairs_.untested.empty()) {
      remark("some ranks of " + hosts_text(pairs_.untested) + " have no partner on their rail",
             "Start as many ranks on every host.");
    }
    if (!hosts_.untested.empty()) {
      remark(fmt::format("no all-reduce of {:g} MiB or more ran inside {}", least_mib, hosts_text(hosts_.untested)),
             "Rerun with the all-reduce, and with a larger -e.");
    }
    if (!pairs_.uncompared.empty()) {
      remark("the link between " + hosts_text(pairs_.uncompared) + " has neither peers nor a known rate to be held to",
             "Rerun with a third host; on GPUs with RDMA ports, large messages will also do.");
    }
    std::vector<int> doubtful = pairs_.unconfirmed;
    doubtful.insert(doubtful.end(), hosts_.unconfirmed.begin(), hosts_.unconfirmed.end());
    if (!doubtful.empty()) {
      remark("slow results on " + hosts_text(doubtful) + " were not retested",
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
  bool fleet_wide_ = false;  ///< a fault was found that names no host
  std::vector<std::string> remarks_;
  std::vector<std::string_view> advice_;
};

}  // namespace

analysis::FabricLimits fabric_limits(const Policy& policy, const std::vector<Rank>& ranks) {
  const bool on_cpus = std::ranges::none_of(ranks, &Rank::has_gpu);
  analysis::FabricLimits limits{
      .suspect_shortfall = on_cpus ? policy.number("fabric.cpu_fail_above")
                                   : std::min(policy.number("fabric.warn_above"), policy.number("fabric.fail_above")),
      .least_bytes = policy.number(on_cpus ? "fabric.cpu_least_mib_count" : "fabric.least_mib_count") * 0x1p20,
      .least_bytes_for_rates = policy.number("fabric.known_rate_least_mib_count") * 0x1p20,
      .share_of_line_rate = policy.number("fabric.share_of_line_rate"),
      .shared_cpus = on_cpus};
  limits.suspect_shortfall += rounding_error;  // as `grade` reads a limit
  std::set<std::string> gpu_names;
  for (const Rank& rank : ranks) gpu_names.insert(rank.gpu_name);
  for (const std::string& name : gpu_names) {
    const GpuModel* model = find_gpu(name);
    if (model != nullptr) limits.floors_of_8_gpus[name] = model->all_reduce_of_8_gb_per_second * 1e9;
  }
  return limits;
}

Checks check_fabric(const Case& the_case) {
  Checks checks;
  for (const Run& run : the_case.evidence.runs) {
    for (const FabricTest& test : run.results.fabric) {
      Check& check = checks.emplace_back(FabricJudgement(test, run.results, the_case.criteria.policy).judge());
      if (run.results.fabric.size() > 1) check.test = test.name;
      if (the_case.evidence.runs.size() > 1) check.detail.insert(0, run.file + ": ");
    }
  }
  return checks;
}

}  // namespace gpuaccept::acceptance
