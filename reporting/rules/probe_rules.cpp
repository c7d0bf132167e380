// `straggler` and `floor`, and the part of `order` that rests on the probes.
#include <algorithm>
#include <set>

#include "reporting/analysis/probe_rates.hpp"
#include "reporting/analysis/statistics.hpp"
#include "reporting/evidence/sensor_limits.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/rules/host/node_check.hpp"
#include "reporting/rules/order_terms.hpp"
#include "reporting/rules/suspects.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

using analysis::Measure;

/// One GPU that is behind in one measure.
struct Lag {
  int rank = 0;
  const Measure* measure = nullptr;
  double shortfall = 0;
  double expected_rate = 0;
  std::string_view against;
  PartResult graded;            ///< its status and limit
  bool with_the_fleet = false;  ///< the GPUs of several hosts are all behind in it
};

Lag lag_of(int rank, const Measure& measure, double shortfall, double expected_rate, std::string_view against,
           const Thresholds& thresholds) {
  Lag lag{rank, &measure, shortfall, expected_rate, against, {.unit = "fraction"}};
  grade(lag.graded, shortfall, thresholds);
  return lag;
}

std::string describe_lag(const Results& results, const Lag& lag) {
  const ProbeKind& kind = *lag.measure->kind;
  const int decimals = lag.expected_rate >= 100 ? 0 : lag.expected_rate >= 1 ? 1 : 4;
  return fmt::format("{}, {:.0f}% below {} in {} ({:.{}f} against {:.{}f} {})", name_of_rank(results, lag.rank),
                     100 * lag.shortfall, lag.against, lag.measure->title(), lag.expected_rate * (1 - lag.shortfall),
                     decimals, lag.expected_rate, decimals, kind.rate_units);
}

/// The id by which a waiver names a GPU's slowness in this probe.
std::string fault_in(const ProbeKind& kind) {
  constexpr std::array ids{"slow.compute", "slow.memory", "slow.host_link", "slow.peer_link"};
  return ids.at(static_cast<std::size_t>(kind.part));
}

/// How long the GPU had trained when this lag was first seen.
double load_before(const Results& results, const Lag& lag) {
  const Measure& measure = *lag.measure;
  if (measure.test.empty()) return 0;
  const TrainingTest* test = training_named(results, measure.test);
  if (test == nullptr || test->repeats() == 0) return seconds_trained_by(results, measure.start_seconds);
  // The first round of solo steps comes before its test, and every other round after it.
  const auto first = measure.first.find(lag.rank);
  const bool slow_before_the_test = measure.is_solo_step() && first != measure.first.end() &&
                                    1 - first->second.typical.value / lag.expected_rate >= lag.graded.threshold;
  return seconds_trained_by(
      results, slow_before_the_test ? test->repeat_start_seconds.front() : test->repeat_end_seconds.back());
}

Slowdown slowdown_by(GpuPart part, double load_seconds) {
  if (part == GpuPart::host_link) return Slowdown::none;
  if (part == GpuPart::peer_link) return Slowdown::of_exchanges;
  return load_seconds > 0 ? Slowdown::of_own_steps_later : Slowdown::of_own_steps;
}

/// One row for each GPU and fault, from its worst lag.
Grades rows_of_lags(const Results& results, std::vector<Lag> lags, std::string_view advice, const Policy& policy) {
  std::ranges::stable_sort(lags,
                           [](const Lag& one, const Lag& other) { return one.graded.is_worse_than(other.graded); });
  constexpr std::size_t most_causes = 16;  // to find a cause reads every GPU's telemetry
  std::map<std::pair<int, GpuPart>, double> least_loads;
  for (const Lag& lag : lags) {
    double& least = least_loads.try_emplace({lag.rank, lag.measure->kind->part}, HUGE_VAL).first->second;
    least = std::min(least, load_before(results, lag));
  }
  Grades grades;
  std::set<std::tuple<int, GpuPart, bool>> told;
  for (const Lag& lag : lags) {
    if (!told.emplace(lag.rank, lag.measure->kind->part, lag.with_the_fleet).second) continue;
    const analysis::Cause cause = told.size() <= most_causes
                                      ? analysis::Causes(results, *lag.measure, sensor_rules(policy)).of(lag.rank)
                                      : analysis::Cause{};
    PartResult row = lag.graded;
    row.part = part_of_gpu(results, lag.rank);
    if (lag.with_the_fleet) blame_the_fleet(row.part, "every GPU");
    row.fault = fault_in(*lag.measure->kind);
    // A loss that came with the load is cleared only by as long a load.
    row.conditions.load_seconds = least_loads.at({lag.rank, lag.measure->kind->part});
    row.conditions.slowdown = slowdown_by(lag.measure->kind->part, row.conditions.load_seconds);
    row.detail = describe_lag(results, lag) + (cause.seen.empty() ? "" : ", " + cause.seen);
    row.advice = trimmed(fmt::format("{} {}", cause.advice, advice));
    grades.add(std::move(row));
  }
  return grades;
}

std::string omitted_copies(const Results& results) {
  for (const Omission& omission : results.probes.omissions) {
    if (omission.probe == probe::fingerprint || omission.probe == probe::tuning) continue;
    const ProbeKind* kind = find_probe(omission.probe);
    return fmt::format("; {} were left out: {}", kind == nullptr ? omission.probe : kind->title, omission.reason);
  }
  return "";
}

/// Null for a measure that is no solo step.
const TrainingTest* test_of_solo_step(const Results& results, const Measure& measure) {
  return measure.is_solo_step() ? training_named(results, measure.test) : nullptr;
}

/// GPUs of two runs can be compared in a measure if this is equal. A GPU that holds more experts takes longer to update
/// them.
std::string key_of_measure(const Measure& measure, const TrainingTest* test, const PeerGroup& group) {
  std::string work = test == nullptr ? "" : key_of(test->workload);
  if (test != nullptr && test->expert_ranks > 1) work += fmt::format(" among {}", test->expert_ranks);
  return fmt::format("{} {} {} {} {}", measure.title(), measure.size, work, group.first, group.second);
}

/// What a retest must compare to clear a GPU that fell behind its peers. A smaller job may divide the experts
/// otherwise, so the workload's first test stands in for the larger ones.
Conditions conditions_of_lag(const Results& results, const Measure& measure, const PeerGroup& group,
                             double peers_rate) {
  if (const TrainingTest* test = test_of_solo_step(results, measure)) {
    const auto first =
        std::ranges::find_if(results.training, [&](const TrainingTest& each) { return same_workload(each, *test); });
    if (first->expert_ranks != test->expert_ranks) return {.quantity = key_of_measure(measure, &*first, group)};
  }
  return {.quantity = key_of_measure(measure, test_of_solo_step(results, measure), group), .reference = peers_rate};
}

/// Each GPU's latest rate, among those of its model and path. Noise only ever slows a rank, so there its best counts.
std::vector<Quantity> quantities_of(const Results& results, const Measure& measure, const PeerReview& review,
                                    const std::vector<PeerGroup>& groups) {
  std::map<PeerGroup, std::vector<Quantity::Member>> members;
  for (const auto& [rank, first] : measure.first) {
    const auto recheck = measure.recheck.find(rank);
    const analysis::Reading& latest = recheck == measure.recheck.end() ? first : recheck->second;
    const analysis::Rate best{std::max(first.fastest, latest.fastest)};
    members[groups[rank]].push_back({{rank}, review.noisy ? best : latest.typical});
  }
  std::vector<Quantity> quantities;
  for (auto& [group, alike] : members) {
    if (!are_peers(*measure.kind, group.first)) continue;
    quantities.push_back({.key = key_of_measure(measure, test_of_solo_step(results, measure), group),
                          .title = measure.title(),
                          .fault = fault_in(*measure.kind),
                          .thresholds = review.thresholds,
                          .only_for_retests = review.noisy,
                          .members = std::move(alike),
                          .slowdown = slowdown_by(measure.kind->part, 0)});
  }
  return quantities;
}

/// What the reviews of all a run's measures come to.
class PeerFindings {
 public:
  PeerFindings(const Results& results, const Policy& policy) : results_(results), policy_(policy) {}

  void add(const Measure& measure) {
    const PeerReview review = review_peers(results_, measure, policy_);
    const std::vector<PeerGroup> groups = peer_groups(results_, *measure.kind);
    for (Quantity& quantity : quantities_of(results_, measure, review, groups))
      quantities_.push_back(std::move(quantity));
    append(fleet_doubts_, review.doubts);
    measures_ += review.comparisons.empty() ? 0 : 1;
    for (const int rank : measure.untimed)
      doubts_.try_emplace(rank,
                          fmt::format("{} has no time for {}", name_of_rank(results_, rank), measure.kind->title));
    std::set<int> suspected;
    for (const Suspect& suspect : review.suspects) {
      Lag lag = lag_among_peers(suspect.rank, measure, suspect.comparison, review);
      lag.graded.conditions = conditions_of_lag(results_, measure, groups[suspect.rank], suspect.comparison.peers_rate);
      add_suspect(suspect, lag, review.noisy);
      suspected.insert(suspect.rank);
    }
    const std::pair<const int, analysis::PeerComparison>* slowest = nullptr;  // of the rest
    for (const auto& each : review.comparisons) {
      compared_[each.first] = true;
      const bool slower = slowest == nullptr || each.second.shortfall > slowest->second.shortfall;
      if (slower && !suspected.contains(each.first)) slowest = &each;
    }
    if (slowest != nullptr) keep_if_nearest(lag_among_peers(slowest->first, measure, slowest->second, review));
  }

  Grades grades() {
    // Without a recheck, a second probe is a second measurement too.
    for (const auto& [rank, lags] : seen_once_) {
      if (lags.size() > 1) append(confirmed_, lags);
      if (lags.size() == 1) doubts_.try_emplace(rank, describe_lag(results_, lags[0]) + ", was not retested");
    }
    Grades grades =
        rows_of_lags(results_, confirmed_,
                     "A job runs at the pace of its slowest GPU. Drain the host, see that nothing else uses "
                     "the GPU, and rerun there; if it is still behind, have it replaced.",
                     policy_);
    for (const Lag& lag : confirmed_) {
      if (lag.graded.status == Status::fail) doubts_.erase(lag.rank);
    }
    for (const auto& [rank, doubt] : doubts_) {
      grades.add({.part = part_of_gpu(results_, rank),
                  .detail = doubt,
                  .advice = "Rerun, with the policy that is to judge it and with nothing else on these hosts."});
    }
    if (!fleet_doubts_.empty()) grades.add(fleet_doubts_.front());
    grades.add(row_of_the_rest());
    grades.quantities = std::move(quantities_);
    return grades;
  }

 private:
  static Lag lag_among_peers(int rank, const Measure& measure, const analysis::PeerComparison& comparison,
                             const PeerReview& review) {
    return lag_of(rank, measure, comparison.shortfall, comparison.peers_rate,
                  review.comparisons.size() == 2 ? "its only peer" : "its peers", review.thresholds);
  }

  void keep_if_nearest(const Lag& lag) {
    const auto share_of_limit = [](const Lag& each) { return each.shortfall / each.graded.threshold.value_or(1); };
    if (!nearest_ || share_of_limit(lag) > share_of_limit(*nearest_)) nearest_ = lag;
  }

  void add_suspect(const Suspect& suspect, const Lag& lag, bool noisy) {
    switch (suspect.state) {
      case Suspect::State::confirmed:
        return confirmed_.push_back(lag);
      case Suspect::State::cleared:
        cleared_.insert(suspect.rank);
        return keep_if_nearest(lag);
      case Suspect::State::untested:
        if (!noisy) return seen_once_[suspect.rank].push_back(lag);
        doubts_.try_emplace(suspect.rank, describe_lag(results_, lag) + ", was not retested");
        return;
      case Suspect::State::unsure:
        doubts_.try_emplace(suspect.rank, describe_lag(results_, lag) + ", was not settled by its retest");
    }
  }

  Grades row_of_the_rest() const {
    if (results_.ranks.size() == 1)
      return PartResult{.status = Status::not_applicable, .detail = "one rank has no peers"};
    std::vector<int> uncompared;
    for (int rank = 0; rank < std::ssize(compared_); ++rank) {
      if (!compared_[rank]) uncompared.push_back(rank);
    }
    const std::size_t compared = compared_.size() - uncompared.size();
    Grades grades;
    if (!uncompared.empty() || compared == 0) {
      grades.add(
          {.part = part_of_ranks(Part::Kind::gpu, results_, uncompared),
           .detail = fmt::format("only {} of {} ranks were compared with like ones", compared, compared_.size())});
    }
    if (!nearest_) return grades;
    if (!results_.complete) {
      if (uncompared.empty()) grades.add({.detail = "the run ended early, before every GPU was measured again"});
      return grades;
    }
    PartResult row = nearest_->graded;
    row.conditions = {};
    row.detail = fmt::format("{} ranks keep pace in {}", compared, counted(measures_, "measure"));
    if (row.status != Status::pass) {
      row.detail += "; the slowest is within the spread of the others";
      row.threshold = policy_.value(straggler_fails);
      row.status = Status::pass;
    }
    if (!cleared_.empty()) row.detail += fmt::format("; a retest cleared {}", cleared_.size());
    row.detail += omitted_copies(results_);
    grades.add(row);
    return grades;
  }

  const Results& results_;
  const Policy& policy_;
  std::vector<Lag> confirmed_;
  std::optional<Lag> nearest_;                 ///< the largest shortfall that is no fault
  std::map<int, std::string> doubts_;          ///< by rank
  std::map<int, std::vector<Lag>> seen_once_;  ///< by rank
  std::vector<bool> compared_ = std::vector<bool>(results_.ranks.size());
  std::vector<PartResult> fleet_doubts_;  ///< one for each measure whose peers are in doubt
  std::set<int> cleared_;
  std::vector<Quantity> quantities_;
  int measures_ = 0;
};

Grades straggler_in(const Results& results, const Measures& measures, const Criteria& criteria) {
  if (results.sweeps_only()) return {};
  PeerFindings found(results, criteria.policy);
  for (const Measure& measure : measures) found.add(measure);
  return found.grades();
}

constexpr Limit fleet_short_from{
    "floor.fleet_share_of_limit",
    0.5,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "If every GPU is short by this share of the warning limit, the fleet is blamed, and no single host."};

/// What all a run's probes come to against their expected rates.
struct FloorFindings {
  std::vector<Lag> lags;
  std::optional<Lag> nearest;       ///< to its limit, of those that pass
  std::vector<std::string> judged;  ///< the probes' titles
  bool compute_judged = false;
  bool path_unknown = false;     ///< that is why some lags only warn
  bool under_power_cap = false;  ///< and so is that

  void add(const Results& results, const Measure& measure, const std::vector<FloorComparison>& comparisons,
           const Policy& policy) {
    if (comparisons.empty()) return;
    if (std::ranges::count(judged, measure.title()) == 0) judged.push_back(measure.title());
    compute_judged |= measure.kind->part == GpuPart::compute && comparisons.size() == measure.first.size();
    // Healthy GPUs differ, so the best of a fleet that is short alike may be just inside the limit. One that is also
    // behind the others is named by `straggler`.
    const double share_of_limit = policy.value(fleet_short_from);
    const bool all_short = comparisons.size() == results.ranks.size() &&
                           std::ranges::all_of(comparisons, [&](const FloorComparison& each) {
                             return crosses_any(each.expected.thresholds, each.shortfall() / share_of_limit);
                           });
    for (const FloorComparison& comparison : comparisons) {
      const ProbeExpectation& expected = comparison.expected;
      const bool only_warns = all_short && expected.path_unknown;
      Lag lag = lag_of(comparison.rank, measure, comparison.shortfall(), expected.rate, expected.basis,
                       only_warns ? Thresholds{expected.thresholds.back()} : expected.thresholds);
      lag.with_the_fleet = all_short && (only_warns || spans_hosts(results));
      if (lag.graded.status != Status::pass) lags.push_back(lag);
      path_unknown |= only_warns && lag.graded.status != Status::pass;
      under_power_cap |= expected.under_power_cap && lag.graded.status != Status::pass;
      const bool nearer = !nearest || lag.shortfall > nearest->shortfall;
      if (lag.graded.status == Status::pass && nearer) nearest = lag;
    }
  }
};

Grades floor_in(const Results& results, const Measures& measures, const Criteria& criteria) {
  if (results.sweeps_only()) return {};
  if (results.probes.rounds.empty()) return PartResult{.detail = "no probe was run"};
  const std::vector<ProbedGpu> gpus = probed_gpus(results);
  FloorFindings found;
  for (const Measure& measure : measures)
    found.add(results, measure, review_floors(results, gpus, measure, criteria), criteria.policy);
  const auto is_ordered_gemm = [&](const Measure& each) {
    return each.kind->part == GpuPart::compute && ordered_in_probe(*each.kind, each.size, criteria.order);
  };
  found.compute_judged |= std::ranges::any_of(measures, is_ordered_gemm);
  const bool full_size = std::ranges::count(results.probes.rounds, "full", &ProbeRound::size) > 0;
  const auto is_of_compute = [](const Measure& each) {
    return each.kind->part == GpuPart::compute && !each.is_solo_step();
  };
  std::string advice =
      "If all the GPUs are short alike, look at what they share: power limit, clocks, cooling, and the PCIe "
      "generation. If only some are, drain their hosts.";
  if (found.path_unknown)
    advice += " The copies' path is unknown here, as it is in a guest, and may be narrow by design.";
  if (found.under_power_cap) {
    advice +=
        " The order's power cap may explain this, so it only warns. State the rate that was agreed under that cap in "
        "the order, as gemm_bf16_tflops.";
  }
  Grades grades = rows_of_lags(results, found.lags, advice, criteria.policy);
  std::set<std::string> missed;
  for (const Lag& lag : found.lags) missed.insert(lag.measure->title());
  for (PartResult& row : grades.rows) row.conditions.measurements = missed;
  if (found.nearest) {
    found.nearest->graded.conditions.measurements = {found.judged.begin(), found.judged.end()};
    found.nearest->graded.detail = "reached in " + joined(found.judged, ", ") + omitted_copies(results);
    grades.add(found.nearest->graded);
  } else if (found.lags.empty()) {
    grades.add({.status = Status::not_applicable, .detail = full_size ? "" : "the probes were tiny"});
  }
  const bool took_no_gemm = !found.judged.empty() && std::ranges::none_of(measures, is_of_compute);
  if (!full_size || found.compute_judged || took_no_gemm || on_cpus(results.ranks)) return grades;
  grades.add(
      {.status = Status::warn,
       .detail = fmt::format("no sustained GEMM rate is known for {}, so nothing held it to an absolute speed",
                             results.ranks.front().gpu_name),
       .advice = "Make a site baseline from a host that you trust: a fleet that is slow alike has no stragglers."});
  return grades;
}

/// A node's check is small, so each rule can work them out for itself.
template <Grades (*judge_probes)(const Results&, const Measures&, const Criteria&)>
Grades with_own_measures(const Results& results, const Criteria& criteria) {
  return judge_probes(results, measures_of(results, criteria.policy), criteria);
}

Grades ordered_probe_rate(const Results& results, const std::vector<Measure>& measures, const std::string& key,
                          const Criteria& criteria) {
  FloorFindings found;
  std::string units;
  bool has_every_gpu = false;
  for (const Measure& measure : measures) {
    if (measure.kind->rate_key != key) continue;
    const std::vector<FloorComparison> comparisons = review_ordered_rate(measure, criteria.order);
    found.add(results, measure, comparisons, criteria.policy);
    units = measure.kind->rate_units;
    has_every_gpu |= comparisons.size() == results.ranks.size();
  }
  Grades grades = rows_of_lags(results, found.lags, delivery_advice, criteria.policy);
  if (found.nearest) {
    found.nearest->graded.detail = "the ordered rate was reached in " + joined(found.judged, ", ");
    grades.add(found.nearest->graded);
  }
  const double ordered = criteria.order.least_probe_rates.at(key);
  for (PartResult& row : grades.rows) row.term = rate_reading(key, ordered * (1 - row.value.value_or(0)), units);
  // A node check leaves out whatever would disturb a job.
  if (!has_every_gpu && !results.from_node_check()) {
    grades.add({.detail = key + " was ordered, and not measured at full size on every GPU",
                .advice = "Run 'accept' at full size, on GPUs that can take that probe.",
                .term = {key}});
  }
  return grades;
}

}  // namespace

Grades ordered_probe_rates(const Results& results, const Criteria& criteria) {
  if (criteria.order.least_probe_rates.empty() || results.sweeps_only()) return {};
  const bool shows_speed = !on_cpus(results.ranks) && !results.is_rehearsal();
  const std::vector<Measure> measures = shows_speed ? analysis::measures_of(results) : std::vector<Measure>();
  Grades grades;
  for (const auto& [key, rate] : criteria.order.least_probe_rates)
    grades.add(ordered_probe_rate(results, measures, key, criteria));
  return grades;
}

const Rule rules::straggler{
    .id = "straggler",
    .retest = {Redo::same_test, Load::any},
    .source = Source::ours,
    .value = "A GPU's shortfall against the median of like GPUs, once a retest has confirmed it.",
    .limits = {straggler_warns, straggler_fails, noisy_straggler_fails, cpu_straggler_fails, memory_straggler_warns,
               straggler_margin, noise_between_rounds, noisy_recheck_share, most_rechecked_alone, most_rechecks,
               most_noisy_rechecks},
    .of_probes = straggler_in,
    .of_node = once_timed(with_own_measures<straggler_in>),
    .rests_on_speed = true,
    .slows_its_groups = true,
    .marks = HeatMapOf::speed,
};

const Rule rules::floor{
    .id = "floor",
    .need = Need::for_accept,
    .retest = {Redo::same_test, Load::any},
    .source = Source::ours,
    .value = "A GPU's shortfall against what its model is known to sustain on its path, or against the site baseline.",
    .limits = {floor_limits::published_warns, floor_limits::published_fails, floor_limits::baseline_warns,
               floor_limits::baseline_fails, floor_limits::share_of_pcie, floor_limits::share_of_memory,
               floor_limits::usual_share, floor_limits::own_warns, floor_limits::own_fails, fleet_short_from},
    .of_probes = floor_in,
    .of_node = once_timed(with_own_measures<floor_in>),
    .rests_on_speed = true,
    .slows_its_groups = true,
    .marks = HeatMapOf::speed,
};

}  // namespace gpuaccept::acceptance
