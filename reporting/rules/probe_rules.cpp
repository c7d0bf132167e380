// `straggler` and `floor`.
#include <algorithm>
#include <set>

#include "reporting/analysis/probe_rates.hpp"
#include "reporting/analysis/statistics.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/helpers.hpp"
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
  Check graded;                 ///< its status and limit
  bool with_the_fleet = false;  ///< the GPUs of several hosts are all behind in it

  std::pair<bool, double> gravity() const { return {graded.status == Status::fail, shortfall}; }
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
                     100 * lag.shortfall, lag.against, kind.title, lag.expected_rate * (1 - lag.shortfall), decimals,
                     lag.expected_rate, decimals, kind.rate_units);
}

/// Names each GPU once, by its gravest lag.
Check blame_lags(const Results& results, std::vector<Lag> lags, std::string_view advice) {
  std::ranges::stable_sort(lags, std::greater{}, &Lag::gravity);
  Check check = lags.front().graded;
  std::vector<std::string> culprits;
  std::set<int> told;
  std::vector<int> gpus, fleet;
  for (const Lag& lag : lags) {
    (lag.with_the_fleet ? fleet : gpus).push_back(lag.rank);
    if (!told.insert(lag.rank).second) continue;
    // Finding a cause reads every GPU's telemetry.
    const bool shown = culprits.size() < most_clauses_shown;
    const analysis::Cause cause = shown ? cause_of_slowness(results, *lag.measure, lag.rank) : analysis::Cause{};
    if (check.advice.empty() && !cause.advice.empty()) check.advice = cause.advice + " ";
    culprits.push_back(describe_lag(results, lag) + (cause.seen.empty() ? "" : ", " + cause.seen));
  }
  check.detail = first_few(culprits);
  check.advice += advice;
  blame_gpus(check, results, gpus);
  if (!fleet.empty()) check.parts.push_back(part_of_ranks(Part::Kind::fleet, results, fleet, "every GPU"));
  return check;
}

std::string omitted_copies(const Results& results) {
  for (const Omission& omission : results.probes.omissions) {
    if (omission.probe == probe::fingerprint || omission.probe == probe::tuning) continue;
    const ProbeKind* kind = find_probe(omission.probe);
    return fmt::format("; {} were left out: {}", kind == nullptr ? omission.probe : kind->title, omission.reason);
  }
  return "";
}

/// What the reviews of all a run's measures come to.
struct PeerFindings {
  std::vector<Lag> confirmed;
  std::optional<Lag> nearest;  ///< the largest shortfall that is no fault
  std::vector<std::string> doubts;
  std::set<int> compared, cleared;
  int measures = 0;

  void add(const Results& results, const Measure& measure, const PeerReview& review) {
    measures += review.comparisons.empty() ? 0 : 1;
    for (const int rank : measure.untimed) {
      doubts.push_back(fmt::format("{} has no time for {}", name_of_rank(results, rank), measure.kind->title));
    }
    std::map<int, analysis::PeerComparison> innocent = review.comparisons;
    for (const auto& [rank, comparison] : review.comparisons) compared.insert(rank);
    for (const Suspect& suspect : review.suspects) {
      const Lag lag = lag_among_peers(suspect.rank, measure, suspect.comparison, review);
      innocent.erase(suspect.rank);
      if (suspect.state == Suspect::State::confirmed) {
        confirmed.push_back(lag);
      } else if (suspect.state == Suspect::State::cleared) {
        cleared.insert(suspect.rank);
        innocent[suspect.rank] = suspect.comparison;
      } else {
        const bool untested = suspect.state == Suspect::State::untested;
        doubts.push_back(describe_lag(results, lag) +
                         (untested ? ", was not retested" : ", was not settled by its retest"));
      }
    }
    const auto worst = std::ranges::max_element(innocent, {}, [](const auto& each) { return each.second.shortfall; });
    if (worst == innocent.end()) return;
    const Lag lag = lag_among_peers(worst->first, measure, worst->second, review);
    const auto share_of_limit = [](const Lag& each) { return each.shortfall / each.graded.threshold.value_or(1); };
    if (!nearest || share_of_limit(lag) > share_of_limit(*nearest)) nearest = lag;
  }

  static Lag lag_among_peers(int rank, const Measure& measure, const analysis::PeerComparison& comparison,
                             const PeerReview& review) {
    return lag_of(rank, measure, comparison.shortfall, comparison.peers_rate,
                  review.comparisons.size() == 2 ? "its only peer" : "its peers", review.thresholds);
  }
};

Check straggler_in(const Results& results, const Criteria& criteria) {
  if (results.ranks.size() == 1) return {.status = Status::not_applicable, .detail = "one rank has no peers"};
  const std::vector<Measure> measures = analysis::measures_of(results);
  PeerFindings found;
  for (const Measure& measure : measures) found.add(results, measure, review_peers(results, measure, criteria.policy));

  std::optional<Check> blamed;
  if (!found.confirmed.empty()) {
    blamed = blame_lags(results, found.confirmed,
                        "A job runs at the pace of its slowest GPU. Drain the host, see that nothing else uses the "
                        "GPU, and rerun there; if it is still behind, have it replaced.");
    blamed->clears_the_rest = found.doubts.empty() && found.compared.size() == results.ranks.size() && results.complete;
    if (blamed->status == Status::fail || found.doubts.empty()) return *blamed;
  }
  if (!found.doubts.empty()) {
    // A doubt may hide a failure, so it outweighs a warning.
    Check check = blamed.value_or(Check{});
    check.status = Status::not_measured;
    check.detail += (blamed ? "; " : "") + first_few(found.doubts);
    check.advice = "Rerun, with the policy that is to judge it and with nothing else on these hosts.";
    return check;
  }
  if (found.compared.size() < results.ranks.size() || !found.nearest) {
    return {.detail = fmt::format("only {} of {} ranks were compared with like ones", found.compared.size(),
                                  results.ranks.size())};
  }
  if (!results.complete) return {.detail = "none was behind, but the run ended early"};

  Check check = found.nearest->graded;
  check.detail = fmt::format("{} ranks keep pace in {}", found.compared.size(), counted(found.measures, "measure"));
  if (check.status != Status::pass) {
    check.detail += "; the slowest is within the spread of the others";
    check.threshold = criteria.policy.value(straggler_fails);
    check.status = Status::pass;
  }
  if (!found.cleared.empty()) check.detail += fmt::format("; a retest cleared {}", found.cleared.size());
  check.detail += omitted_copies(results);
  return check;
}

Check floor_in(const Results& results, const Criteria& criteria) {
  const Thresholds thresholds = criteria.policy.thresholds(floor_fails, floor_warns);
  const std::vector<Measure> measures = analysis::measures_of(results);
  std::vector<Lag> lags;
  std::optional<Lag> nearest;
  std::string judged;
  for (const Measure& measure : measures) {
    const std::vector<FloorComparison> comparisons = review_floors(results, measure, criteria.site);
    if (!comparisons.empty()) judged += fmt::format("{}{}", judged.empty() ? "" : ", ", measure.kind->title);
    const auto is_short = [&](const FloorComparison& each) { return crosses_any(thresholds, each.shortfall()); };
    // One that is also behind the others is named by `straggler`.
    const bool all_short =
        spans_hosts(results) && std::ranges::count_if(comparisons, is_short) == std::ssize(results.ranks);
    for (const FloorComparison& comparison : comparisons) {
      Lag lag = lag_of(comparison.rank, measure, comparison.shortfall(), comparison.floor,
                       comparison.from_site ? "the site baseline" : "its model's floor", thresholds);
      lag.with_the_fleet = all_short;
      if (lag.graded.status != Status::pass) lags.push_back(lag);
      if (!nearest || lag.shortfall > nearest->shortfall) nearest = lag;
    }
  }
  if (!lags.empty()) {
    Check check =
        blame_lags(results, lags,
                   "If all the GPUs are short alike, look at what they share: power limit, clocks, cooling, and "
                   "the PCIe generation. If only some are, drain their hosts.");
    check.clears_the_rest = true;
    return check;
  }
  if (nearest) {
    Check check = nearest->graded;
    check.detail = "reached in " + judged + omitted_copies(results);
    return check;
  }
  if (results.probes.rounds.empty()) return {.detail = "no probe was run"};
  if (std::ranges::count(results.probes.rounds, "full", &ProbeRound::size) == 0) {
    return {.status = Status::not_applicable, .detail = "the probes were tiny"};
  }
  return {.status = Status::not_applicable,
          .detail = "no figures are known for this GPU model",
          .advice = "Make a site baseline from a host that you trust: a fleet that is slow alike has no stragglers."};
}

Checks gpus_against_first_run(const Results& retest, const Results& first, const Policy& policy) {
  AgainstFirstRun gpus;
  const std::vector<Measure> earlier = analysis::measures_of(first);
  for (const Measure& measure : analysis::measures_of(retest)) {
    const auto then = std::ranges::find_if(earlier, [&](const Measure& each) {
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
      double rate = review.noisy ? reading.fastest : reading.typical.value;
      if (measure.recheck.contains(rank)) rate = std::max(rate, measure.recheck.at(rank).typical.value);
      gpus.add(rate, usual[model], review.thresholds,
               fmt::format("{}, in {},", name_of_rank(retest, rank), measure.kind->title),
               {part_of_ranks(Part::Kind::gpu, retest, {rank})});
    }
  }
  return gpus.check();
}

}  // namespace

const Rule rules::straggler{
    .id = "straggler",
    .retest = {Redo::same_test, Load::any, {gpus_against_first_run}},
    .source = Source::ours,
    .value = "A GPU's shortfall against the median of like GPUs, once a retest has confirmed it.",
    .limits = {straggler_warns, straggler_fails, noisy_straggler_fails},
    .of_run = [](const Results& run,
                 const Criteria& criteria) { return run.sweeps_only() ? Checks() : straggler_in(run, criteria); },
    .rests_on_speed = true,
    .marks = HeatMapOf::speed,
};

const Rule rules::floor{
    .id = "floor",
    .need = Need::for_accept,
    .retest = {Redo::same_test, Load::any},
    .source = Source::ours,
    .value = "A GPU's shortfall against what its model is known to sustain, or against the site baseline.",
    .limits = {floor_warns, floor_fails},
    .of_run = [](const Results& run,
                 const Criteria& criteria) { return run.sweeps_only() ? Checks() : floor_in(run, criteria); },
    .rests_on_speed = true,
    .marks = HeatMapOf::speed,
};

}  // namespace gpuaccept::acceptance
