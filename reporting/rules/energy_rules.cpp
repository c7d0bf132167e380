#include "reporting/rules/energy_rules.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "reporting/analysis/energy.hpp"
#include "reporting/criteria/limits.hpp"
#include "reporting/rules/culprits.hpp"

namespace gpuaccept::acceptance {
namespace {

class EnergyRules {
 public:
  EnergyRules(const Results& results, const EnergyFigures& figures, const Policy& policy)
      : results_(results), profile_(results.energy.value()), figures_(figures), policy_(policy) {}

  Check completion() const {
    CulpritList failures;
    for (const EnergyRun& run : profile_.runs) {
      if (run.end == RunEnd::timed_out) {
        failures.add(fmt::format("{} was ended after {:g} s", label(run), profile_.run_timeout_seconds));
      } else if (run.end == RunEnd::exited && run.exit_code != 0) {
        failures.add(fmt::format("{} exited with {}", label(run), run.exit_code));
      }
    }
    for (const Event& event : results_.events) {
      if (event.kind == EventKind::rank_error) failures.add(event.message);
    }
    if (!failures.empty()) {
      return {
          .status = Status::fail,
          .hosts = {results_.ranks.front().host},
          .detail = failures.text(),
          .advice = "Read the run's output, which --csv-dir keeps. For a run that needs longer, raise --run-timeout."};
    }
    const auto finished = std::ranges::count_if(profile_.runs, &EnergyRun::succeeded);
    if (finished < profile_.runs_planned || !results_.complete) {
      return {.detail = fmt::format("stopped after {} of {} runs", finished, profile_.runs_planned),
              .advice = "Rerun, with time enough to finish."};
    }
    return {.status = Status::pass, .detail = "every run exited with 0"};
  }

  Check energy() const {
    if (profile_.runs.empty()) return {.detail = "nothing was run"};
    const auto unknown = std::ranges::count(figures_.runs, EnergyMethod::none, &RunFigures::method);
    if (unknown > 0) return unread(fmt::format("no energy for {} of {} runs", unknown, figures_.runs.size()));
    for (const int rank : figures_.gpus) {
      if (!results_.telemetry[rank].mig) continue;
      return {.detail = "under MIG the joules are those of the whole board, with its other slices",
              .advice = "Turn MIG off for the profile."};
    }
    const bool counted =
        std::ranges::all_of(figures_.runs, [](auto& run) { return run.method == EnergyMethod::counter; });
    return {.status = Status::pass, .detail = counted ? "by the GPU's counter" : "with power integrated over time"};
  }

  Check gpu_used() const {
    if (figures_.gpus.empty()) return {.detail = "no GPU was watched"};
    CulpritList idle_runs;
    std::optional<Check> doubt;
    for (const EnergyRun& run : profile_.runs) {
      if (!run.succeeded()) continue;
      Check check = gpu_used_in(run);
      if (check.status == Status::fail) idle_runs.add(check.detail);
      if (check.status == Status::not_measured && !doubt) doubt = std::move(check);
    }
    if (!idle_runs.empty()) {
      return {.status = Status::fail,
              .hosts = {results_.ranks.front().host},
              .detail = idle_runs.text(),
              .advice =
                  "The command did its work on the CPU. Look in its output for a CUDA or cuDNN library that did "
                  "not load, and check that the framework is a GPU build that suits this driver."};
    }
    if (doubt) return *doubt;
    if (std::ranges::none_of(profile_.runs, &EnergyRun::succeeded)) return {.detail = "no run succeeded"};
    // By the best run, since a cold start may be mostly downloads.
    double share = 0;
    for (const EnergyRun& run : profile_.runs) {
      for (const int rank : figures_.gpus)
        share = std::max(share, analysis::activity_in_run(results_, run, rank).working_share);
    }
    Check check{.unit = "fraction", .detail = "the most of a run's time that a GPU had work"};
    grade(check, share, {limit(policy_, "gpu_used.warn_below", Status::warn, Crossed::below)});
    if (check.status == Status::warn)
      check.advice = "The command may have tried the GPU and then fallen back to the CPU. Read its output.";
    return check;
  }

  Check memory_released() const {
    const Limit most = limit(policy_, "memory_released.fail_above_mib_count", Status::fail, Crossed::above);
    Check check{.unit = "MiB", .detail = "the most that a run left behind"};
    CulpritList leaks;
    std::optional<double> worst_mib;
    bool all_read = true;
    for (const EnergyRun& run : profile_.runs) {
      for (const int rank : figures_.gpus) {
        const GpuAtRest& gpu = run.gpus[rank];
        const double kept_mib = std::round((gpu.memory_after_bytes - gpu.memory_before_bytes) / 0x1p20);
        all_read = all_read && !std::isnan(kept_mib);
        if (std::isnan(kept_mib)) continue;
        worst_mib = std::max(worst_mib.value_or(0), kept_mib);
        if (!most.crossed_by(kept_mib)) continue;
        leaks.add(fmt::format("{} left {:g} MiB on {}", label(run), kept_mib, name_of_part(results_, rank)));
        blame(check, results_, {rank});
      }
    }
    if (leaks.empty() && !(all_read && worst_mib)) return unread("memory was not read around every run");
    grade(check, worst_mib.value(), {most});
    if (leaks.empty()) return check;
    check.detail = leaks.text();
    check.advice =
        "Look with nvidia-smi for a process that the command left running, or for another user's. If there is none, "
        "the driver holds the memory: reset the GPU.";
    return check;
  }

  Check clock_held() const {
    if (std::ranges::all_of(profile_.runs, [](const EnergyRun& run) { return run.requested_clock_mhz == 0; })) {
      return {.status = Status::not_applicable, .detail = "no clock was asked for"};
    }
    const Limit most = limit(policy_, "clock_held.warn_above", Status::warn, Crossed::above);
    Check check{.unit = "fraction", .detail = "the farthest from the clock that was asked for"};
    CulpritList misses;
    std::optional<double> worst;
    bool all_read = true;
    bool power_capped = false;
    for (const EnergyRun& run : profile_.runs) {
      if (!run.succeeded() || run.requested_clock_mhz == 0) continue;
      for (const int rank : figures_.gpus) {
        const analysis::SpanActivity activity = analysis::activity_in_run(results_, run, rank);
        all_read = all_read && activity.clock_mhz;
        if (!activity.clock_mhz) continue;
        const double miss = std::abs(*activity.clock_mhz / run.requested_clock_mhz - 1);
        worst = std::max(worst.value_or(0), miss);
        if (!most.crossed_by(miss)) continue;
        misses.add(fmt::format("{} asked for {} MHz and ran at {:.0f} on {}", label(run), run.requested_clock_mhz,
                               *activity.clock_mhz, name_of_part(results_, rank)));
        power_capped |= activity.power_capped;
        blame(check, results_, {rank});
      }
    }
    if (misses.empty() && !(all_read && worst)) return unread("the clock was not read in every run");
    grade(check, worst.value(), {most});
    if (misses.empty()) return check;
    check.detail = misses.text();
    check.advice = fmt::format("These runs' figures belong to the clock that was achieved. {}",
                               power_capped ? "The GPU was at its power limit: ask for less, or raise the limit."
                                            : "See 'nvidia-smi -q -d PERFORMANCE,CLOCK' under load for the reason.");
    return check;
  }

  Check stability() const {
    const auto widest = std::ranges::max_element(figures_.clocks, {}, &ClockFigures::spread);
    if (widest == figures_.clocks.end() || !widest->spread) return {.detail = "fewer than two warm runs succeeded"};
    Check check{.value = widest->spread, .unit = "fraction"};
    if (figures_.gpus.empty() && !policy_.enabled("run.judge_speed_on_cpu")) {
      check.status = Status::not_applicable;
      check.detail = "not judged on CPUs";
      return check;
    }
    check.detail = fmt::format("range of {} warm runs' times", widest->runs);
    if (widest->requested_clock_mhz) check.detail += fmt::format(" at {} MHz", *widest->requested_clock_mhz);
    grade(check, *widest->spread,
          {limit(policy_, "stability.fail_above", Status::fail, Crossed::above),
           limit(policy_, "stability.warn_from", Status::warn, Crossed::at_or_above)});
    if (check.status == Status::pass) return check;
    check.advice =
        "The runs are not repeatable, so their joules cannot be compared. Look for downloads, caches and other jobs "
        "on this node, and give each run more work beside its start-up.";
    return check;
  }

 private:
  std::string label(const EnergyRun& run) const { return fmt::format("run {}", &run - profile_.runs.data() + 1); }

  Check unread(const std::string& what) const {
    if (figures_.gpus.empty()) return {.detail = "no GPU was watched"};
    const auto faulty = std::ranges::find_if_not(results_.telemetry, &std::string::empty, &RankTelemetry::problem);
    if (faulty == results_.telemetry.end()) return {.detail = what};
    return {.detail = what + ": " + faulty->problem, .advice = std::string(nvml_advice)};
  }

  Check gpu_used_in(const EnergyRun& run) const {
    // With fewer, or within NVML's lag, a burst of work could have gone unseen.
    constexpr int least_readings = 5;
    constexpr double least_seconds = 1;
    constexpr double most_interval_seconds = 0.5;
    const bool brief = run.work_end_seconds - run.work_start_seconds < least_seconds;
    bool used = false;
    bool conclusive = true;
    double peak = 0;
    for (const int rank : figures_.gpus) {
      if (analysis::busy_before(run, rank)) {
        return {.detail = fmt::format("{} was already busy before {}", name_of_part(results_, rank), label(run)),
                .advice =
                    "The readings include another process's work. Profile on GPUs that nothing else uses, and "
                    "name them in CUDA_VISIBLE_DEVICES."};
      }
      const analysis::SpanActivity activity = analysis::activity_in_run(results_, run, rank);
      const bool took_no_memory =
          activity.peak_memory_bytes && *activity.peak_memory_bytes <= run.gpus[rank].memory_before_bytes;
      used |= activity.busy;
      // Readings far apart can all fall between bursts, but work on a GPU always holds some memory.
      const bool sparse = profile_.sample_interval_seconds > most_interval_seconds;
      conclusive &= activity.utilization_readings >= least_readings && (took_no_memory || !(brief || sparse));
      peak = std::max(peak, activity.peak_utilization.value_or(0));
    }
    if (used) return {.status = Status::pass};
    if (conclusive) {
      return {.status = Status::fail,
              .detail = fmt::format("{} left the GPU idle, at {:.0f}% or less", label(run), 100 * peak)};
    }
    Check check = unread("too few readings of utilisation in " + label(run));
    if (check.advice.empty()) check.advice = "Make each run last several seconds, or lower --sample-interval.";
    return check;
  }

  const Results& results_;
  const EnergyProfile& profile_;
  const EnergyFigures& figures_;
  const Policy& policy_;
};

}  // namespace

Checks check_energy_profile(const Results& results, const EnergyFigures& figures, const Policy& policy) {
  const EnergyRules rules(results, figures, policy);
  Checks checks;
  const auto add = [&](const char* id, Check check, bool required = true) {
    check.id = id;
    check.required = required;
    checks.push_back(std::move(check));
  };
  if (results.energy->tiny_model && !policy.enabled("run.allow_tiny_model")) {
    add("representative", {.source = Source::ours, .detail = "only a full-size model loads a GPU"});
  }
  add("completion", rules.completion());
  add("energy", rules.energy());
  add("gpu_used", rules.gpu_used());
  add("memory_released", rules.memory_released());
  add("clock_held", rules.clock_held());
  add("stability", rules.stability(), false);  // one or two runs may be all that was asked for
  return checks;
}

}  // namespace gpuaccept::acceptance
