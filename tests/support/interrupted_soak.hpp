#pragma once

#include <optional>

#include "reporting/verdict/soak_credit.hpp"
#include "reporting/verdict/work_left.hpp"
#include "tests/support/simulated_site.hpp"

// An acceptance with a soak, in as many attempts as it takes. What each attempt runs is the program's choice.

namespace gpuaccept::testing {

/// How an attempt ends early.
struct Cut {
  enum class By : std::uint8_t { hang, kill, signal } by = By::kill;
  int steps = 0;      ///< of the soak's 300 that were stored
  int unchecked = 0;  ///< the last of those, which were never compared
  std::string node;   ///< that is lost; empty for none
};

class InterruptedSoak {
 public:
  static constexpr int soak_steps = 300;

  InterruptedSoak(Site& site, double seconds) : site_(site), seconds_(seconds) {}

  /// Returns the attempt's results, which a test may spoil further.
  Results& attempt(const std::vector<std::string>& hosts, const std::optional<Cut>& cut = {}) {
    Results next = site_.measure(hosts);
    make_last_test_a_soak(next);
    if (results_) {
      next.set_aside = results_->set_aside;
      if (!lost_node_.empty()) next.set_aside.push_back({lost_node_, "it hung or died"});
      std::erase_if(next.set_aside, [&](const SetAside& node) { return std::ranges::count(hosts, node.host) > 0; });
      next.earlier_attempts = std::exchange(results_->earlier_attempts, {});
      next.earlier_attempts.push_back(std::move(*results_));
    }
    const auto left = acceptance::work_left(wanted_tests(next), acceptance::work_done(next, {}), next.ranks.size());
    const double seconds = left.back().value_or(0);
    next.plan.tests.front().row_number = 1;
    next.plan.tests.back() = {next.training.back().name, "soak", "", seconds, seconds_ - seconds, 2};
    next.plan.flags = fmt::format("--soak={}", seconds_);
    if (!left.front()) leave_out_first_test(next);
    run_soak(next, seconds, cut.value_or(Cut{.steps = soak_steps}));
    if (cut) end_early(next, *cut);
    lost_node_ = cut ? cut->node : "";
    return results_.emplace(std::move(next));
  }

  /// Adds the file, as it now stands, to the site's evidence.
  void hand_in(const std::string& file) const { site_.evidence.add({file, results_.value()}); }

  std::map<std::string, double> true_seconds;  ///< by serial: the time whose steps were stored and compared
  double seconds_spent = 0;                    ///< in the soak, whether it counted or not

 private:
  static void make_last_test_a_soak(Results& results) {
    TrainingTest& soak = results.training.back();
    for (ProbeRound& round : results.probes.rounds) round.test += round.test == soak.name ? "-soak" : "";
    for (DigestRound& round : results.probes.digests) round.test += round.test == soak.name ? "-soak" : "";
    soak.name += "-soak";
    soak.workload.checked = true;
  }

  static void leave_out_first_test(Results& results) {
    const auto is_of_it = [&](const auto& round) { return round.test == results.training.front().name; };
    std::erase_if(results.probes.rounds, is_of_it);
    std::erase_if(results.probes.digests, is_of_it);
    results.training.erase(results.training.begin());
    results.plan.tests.erase(results.plan.tests.begin());
  }

  std::vector<acceptance::WantedTest> wanted_tests(const Results& results) const {
    const TrainingTest& soak = results.training.back();
    acceptance::WantedTest on_each_host{.row_number = 1, .workload = results.training.front().workload};
    for (auto first = soak.ranks.begin(); first != soak.ranks.end(); first += Site::gpus)
      on_each_host.groups.emplace_back(first, first + Site::gpus);
    return {on_each_host, {2, soak.workload, {soak.ranks}, seconds_, true, acceptance::shortest_soak_seconds}};
  }

  void run_soak(Results& results, double seconds, const Cut& cut) {
    TrainingTest& soak = results.training.back();
    const double step_seconds = seconds / soak_steps;
    const auto each_repeat = static_cast<int>(soak.steps());
    for (std::size_t repeat = 0; repeat < soak.repeats(); ++repeat) {
      const int steps = std::clamp(cut.steps - static_cast<int>(repeat) * each_repeat, 0, each_repeat);
      soak.steps_run[repeat] = steps;
      for (std::size_t row = repeat * soak.ranks.size(); row < (repeat + 1) * soak.ranks.size(); ++row) {
        if (steps == 0) soak.repeat_start_seconds[row] = NAN;
        soak.repeat_end_seconds[row] = soak.repeat_start_seconds[row] + steps * step_seconds;
        for (std::vector<float>* values : {&soak.step_seconds, &soak.loss})
          std::fill_n(values->data() + row * each_repeat + steps, each_repeat - steps, never_run);
      }
    }
    soak.checked_ranks.assign(soak.ranks.size(), {.checked_steps = cut.steps - cut.unchecked});
    for (const Rank& rank : results.ranks) true_seconds[rank.serial] += (cut.steps - cut.unchecked) * step_seconds;
    seconds_spent += cut.steps * step_seconds;
    results.phases = {{soak.name, "the soak", 0, cut.steps * step_seconds}};
  }

  static void end_early(Results& results, const Cut& cut) {
    results.complete = false;
    const auto rank = std::ranges::find(results.ranks, cut.node, &Rank::host) - results.ranks.begin();
    if (cut.by == Cut::By::hang)
      results.events.push_back({EventKind::hang, static_cast<int>(rank), cut.node, 0, "made no progress"});
    if (cut.by == Cut::By::signal) results.events.push_back({.kind = EventKind::stopped_by_signal});
  }

  Site& site_;
  double seconds_;
  std::optional<Results> results_;
  std::string lost_node_;
};

}  // namespace gpuaccept::testing
