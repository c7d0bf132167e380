#include "reporting/verdict/soak_credit.hpp"

#include <cmath>

#include "reporting/analysis/burn.hpp"
#include "reporting/rules/goodput_rule.hpp"
#include "reporting/verdict/load.hpp"

namespace gpuaccept::acceptance {
namespace {

/// A checked test compares its steps a segment at a time, so the last ones that it stored may never have been compared.
std::int64_t steps_that_count(const TrainingTest& soak) {
  if (!soak.workload.checked) return std::numeric_limits<std::int64_t>::max();
  return soak.checked_ranks.empty() ? 0
                                    : std::ranges::max(transformed(soak.checked_ranks, &CheckedRank::checked_steps));
}

/// The steps that a repeat's times span. That is more than it holds if a checkpoint's journal was lost.
std::int64_t steps_spanned(const TrainingTest& soak, std::size_t repeat) {
  std::int64_t steps = soak.steps_run[repeat];
  for (const StepWindow& window : soak.windows) {
    if (std::cmp_equal(window.repeat, repeat)) steps = std::max(steps, window.first_step + window.steps);
  }
  return steps;
}

/// The training that counts, and the turns of the burn between its repeats. It is never more than that share of the
/// plan, since a burn may have been lengthened beyond the soak's own time.
double seconds_shown(const Results& results, const TrainingTest& soak, double planned_seconds) {
  const std::size_t repeats = soak.repeats() - soak.further_repeats;
  std::int64_t steps_left = steps_that_count(soak);
  double seconds = 0;
  double share_of_plan = 0;
  for (std::size_t repeat = 0; repeat < repeats; ++repeat) {
    const std::int64_t steps = std::min(steps_left, static_cast<std::int64_t>(analysis::timed_steps(soak, repeat)));
    if (steps == 0) break;
    steps_left -= steps;
    const auto share_of = [&](std::int64_t all) {
      return static_cast<double>(steps) / static_cast<double>(std::max(all, steps));
    };
    const std::size_t row = repeat * soak.ranks.size();
    const double length = std::fmax(0, soak.repeat_end_seconds[row] - soak.repeat_start_seconds[row]);
    seconds += length * share_of(steps_spanned(soak, repeat));
    share_of_plan += share_of(soak.steps_planned[repeat]) / static_cast<double>(repeats);
  }
  if (seconds == 0) return 0;
  seconds += analysis::burned_seconds(results) - analysis::burned_seconds(results, soak.repeat_start_seconds.front());
  return planned_seconds > 0 ? std::min(seconds, share_of_plan * planned_seconds) : seconds;
}

/// Eighths add up with no rounding error, so the parts of a soak come to exactly the length that was ordered.
double in_whole_eighths(double seconds) { return std::floor(8 * seconds) / 8; }

bool was_watched(const Results& results, int rank) {
  if (!results.ranks[rank].has_gpu()) return true;
  return rank < std::ssize(results.telemetry) && !results.telemetry[rank].samples.empty();
}

bool was_compared(const TrainingTest& soak, std::size_t place) {
  if (!soak.workload.checked) return true;
  if (place >= soak.checked_ranks.size()) return false;
  return soak.checked_ranks[place].checked_steps > 0 || soak.checked_ranks[place].wrong_steps > 0;
}

}  // namespace

std::vector<double> credit_for_soak(const Results& results, const TrainingTest& soak, const Policy& policy) {
  std::vector<double> by_rank(results.ranks.size());
  const auto planned = std::ranges::find(results.plan.tests, soak.name, &PlannedTest::name);
  if (planned == results.plan.tests.end()) return by_rank;
  // A comparison and a turn of the burn follow the last step, so only what the job did next shows that they took place.
  const bool finished = ran_to_the_end(soak) && (results.complete || &soak != &results.training.back());
  double seconds = planned->seconds > 0 ? planned->seconds : seconds_under_load(soak);
  if (!finished)
    seconds = in_whole_eighths(seconds_shown(results, soak, planned->seconds) * share_not_lost(results, soak, policy));
  for (std::size_t place = 0; place < soak.ranks.size(); ++place) {
    // A finished run's own gaps tell of a GPU that was not watched. Those of an earlier attempt are dropped.
    const int rank = soak.ranks[place];
    if (was_compared(soak, place) && (results.complete || was_watched(results, rank))) by_rank[rank] = seconds;
  }
  return by_rank;
}

double total_over_runs(const Board& board, const std::function<double(const Run&, int rank)>& figure) {
  // A board is in one run at a time, so runs that began together are one run. Attempts within a second are not.
  std::map<std::string_view, std::map<std::string_view, double>> by_start_and_file;
  for (const auto& [run, rank] : board.appearances)
    by_start_and_file[run->results.provenance.start_time][job_of(*run)] += figure(*run, rank);
  double total = 0;
  for (const auto& [start_time, by_file] : by_start_and_file) total += std::ranges::max(values_of(by_file));
  return total;
}

SoakWork::SoakWork(const Run& run, const Delivery& delivery) {
  for (const Run* attempt : delivery.attempts_until(run)) {
    std::vector<PlannedTest> soaks = attempt->results.plan.tests;
    std::erase_if(soaks, [](const PlannedTest& planned) { return !is_soak(planned.name) || !planned.unfit.empty(); });
    if (soaks.empty()) continue;
    const auto whole_seconds = [](const PlannedTest& planned) { return planned.seconds + planned.credited_seconds; };
    planned_name_ = std::ranges::max(soaks, {}, whole_seconds).name;
    if (const TrainingTest* test = training_named(attempt->results, planned_name_)) workload_ = test->workload;
  }
}

bool SoakWork::is_done_by(const TrainingTest& soak) const {
  if (!workload_) return planned_name_.empty() || planned_name_.starts_with(soak.workload.model + "-");
  // Checked steps take deterministic algorithms, which may be another form of attention.
  Workload alike = *workload_;
  alike.checked = soak.workload.checked;
  alike.attention = soak.workload.attention;
  alike.attention_fallback = soak.workload.attention_fallback;
  return analysis::workload_difference(alike, soak.workload).empty();
}

SoakLedger::SoakLedger(const Delivery& delivery, const Policy& policy, const Run* owed_in)
    : delivery_(delivery), owed_in_(owed_in) {
  const auto is_full_soak = [](const TrainingTest& test) { return is_soak(test.name) && test.workload.size == "full"; };
  const bool has_full_soak = std::ranges::any_of(
      delivery.runs(), [&](const Run* run) { return std::ranges::any_of(run->results.training, is_full_soak); });
  if (owed_in != nullptr) owed_ = SoakWork(delivery.last_attempt(*owed_in), delivery);
  if (has_full_soak && owed_.is_tiny()) owed_ = {};
  for (const Run* run : delivery.runs()) {
    for (const TrainingTest& test : run->results.training) {
      // A tiny model does not load a GPU, so its hours cannot make up those of a full one.
      if (has_full_soak ? is_full_soak(test) : is_soak(test.name))
        entries_[run].push_back({&test, credit_for_soak(run->results, test, policy)});
    }
  }
}

double SoakLedger::earned(const Run& run, int rank, const SoakWork& work, Steps steps) const {
  const auto entries = entries_.find(&run);
  if (entries == entries_.end()) return 0;
  double longest = 0;  // of several soaks in one plan, a node owes the longest
  for (const auto& [soak, seconds] : entries->second) {
    const bool counts = (steps == Steps::any || soak->workload.checked) && work.is_done_by(*soak);
    if (counts) longest = std::max(longest, seconds[rank]);
  }
  return longest;
}

double SoakLedger::seconds_of(const std::string& host, const SoakWork& work, Steps steps) const {
  const auto machine = delivery_.machines().find(host);
  if (entries_.empty() || machine == delivery_.machines().end() || machine->second.boards.empty()) return 0;
  return std::ranges::min(transformed(machine->second.boards, [&](const Board& board) {
    // Nothing is known of the board that took the place of one that has moved.
    if (!board.moved_to.empty()) return 0.0;
    return total_over_runs(board, [&](const Run& run, int rank) { return earned(run, rank, work, steps); });
  }));
}

double SoakLedger::seconds_in(const Run& run, const std::string& host, const SoakWork& work) const {
  const std::span<const int> ranks = delivery_.ranks_on(run, host);
  if (ranks.empty()) return 0;
  return std::ranges::min(transformed(ranks, [&](int rank) { return earned(run, rank, work, Steps::any); }));
}

double SoakLedger::seconds_in_last_attempt(const Run& run, const std::string& host) const {
  double seconds = 0;
  for (const Run* attempt : delivery_.attempts_until(run)) {
    if (!delivery_.ranks_on(*attempt, host).empty()) seconds = seconds_in(*attempt, host);
  }
  return seconds;
}

double burn_seconds_of(const Machine& machine) {
  if (machine.boards.empty()) return 0;
  return std::ranges::min(transformed(machine.boards, [](const Board& board) {
    return total_over_runs(board, [](const Run& run, int /*rank*/) { return analysis::burned_seconds(run.results); });
  }));
}

}  // namespace gpuaccept::acceptance
