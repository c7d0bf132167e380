#include "bench/training/trainer.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "bench/runtime/messages.hpp"
#include "bench/training/agreement.hpp"
#include "bench/training/op_profiler.hpp"
#include "bench/training/step_record.hpp"
#include "models/verify/checks.hpp"
#include "reporting/analysis/statistics.hpp"
#include "reporting/results/results.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::training {
namespace {

/// After this many steps the weights return to their seeded values, and rank 0 gets the times so far. Left alone for
/// hours, the weights would decay or diverge, and zeros and NaNs draw less power than real work.
constexpr std::int64_t steps_per_segment = 1000;
constexpr std::int64_t default_steps = 100;
/// Utilisation is not judged in a repeat's first second, so a shorter repeat could never pass.
constexpr double least_repeat_seconds = 2;
/// A repeat that goes by the clock is not resumed for a few steps once this share of its time is over.
constexpr double nearly_done = 0.97;
constexpr std::int64_t most_solo_steps = 200;

}  // namespace

std::vector<int> Teams::group_of(int rank) const {
  const auto own = std::ranges::find_if(groups, [&](const auto& group) { return std::ranges::count(group, rank) > 0; });
  return own == groups.end() ? std::vector{rank} : *own;
}

ResolvedWorkload Teams::share_of(const ResolvedWorkload& workload, int rank) const {
  const std::vector<int> own = group_of(rank);
  return workload.in_group(groups.front().size(), std::ranges::find(own, rank) - own.begin());
}

std::vector<int> Teams::ranks() const {
  std::vector<int> all;
  for (const std::vector<int>& group : groups) append(all, group);
  return all;
}

void Trainer::set_up(ResolvedWorkload workload, const MemoryBudget& budget) {
  workload_ = std::move(workload);
  workload_.spec.can_glitch = device_.drills.has_glitch();
  plan_step(job_, device_, workload_, budget, executor_);
  job_.on_each_rank([&] {
    timer_.emplace(device_, executor_->addresses().of<float>(executor_->program().graph.loss));
    before_timed_step_ = device_.drills.before_timed_steps(*executor_);
    device_.drills.on_ops(*executor_, {});  // so that all ranks hear of a drill that names no op of this step
  });
}

void Trainer::check_tuning(runtime::SharedResults& results) {
  if (!device_.make_reference) return;  // the CPU has one algorithm for each op
  const runtime::Progress progress(job_, "checking the chosen algorithms");
  models::Discrepancy worst;
  std::string obstacle;
  job_.on_each_rank([&] {
    try {
      worst = models::check_tuned_step(workload_.spec, *executor_, *device_.make_plain_backend());
    } catch (const models::OutOfMemory& error) {
      obstacle = error.what();
    }
  });
  const auto by_rank = runtime::gather(job_.control(), std::tuple(obstacle, worst.what, worst.error, worst.tolerance));
  results.with([&](Results& all) {
    for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
      const auto& [its_obstacle, result, error, tolerance] = by_rank[rank];
      if (its_obstacle.empty()) {
        all.probes.tuning_tests.push_back({rank, describe_work(), result, error, tolerance});
      } else {
        all.probes.omissions.push_back({"tuning", rank, its_obstacle});
      }
    }
  });
}

std::string Trainer::describe_work() const {
  const Workload& work = workload_.record;
  return fmt::format("{} {}, batch {}, {}", work.size, work.model, work.batch_size_per_gpu, work.precision);
}

void Trainer::reset(int ranks) {
  if (checker_) return checker_->reset(ranks);
  executor_->reset(models::random_bits(workload_.spec.seed, job_.rank()), workload_.record.fixed_batch, ranks);
}

std::vector<float> Trainer::time_solo_steps(std::int64_t count) {
  std::vector<StepSample> samples(count);
  reset(1);
  timer_->run(step_alone_, samples, [&](std::size_t /*finished*/) { job_.note_progress(); });
  return transformed(samples, &StepSample::seconds);
}

void Trainer::profile(runtime::SharedResults& results) {
  profile_ops(job_, device_,
              {*executor_, communicate(), teams_.group_of(job_.rank()), [&](int ranks) { reset(ranks); }}, results);
}

models::Communicate Trainer::communicate() const {
  return std::ssize(teams_.group_of(job_.rank())) < workload_.spec.ranks() ? models::Communicate{}
                                                                           : device_.communicate();
}

std::uint64_t Trainer::weights_checksum() {
  const models::Program& program = executor_->program();
  models::Backend& backend = *device_.backend;
  auto* values = executor_->addresses().of<float>(program.weights);
  device_.drills.on_results(backend, values);
  std::uint64_t digest = backend.instruments().checksum(values, program.replicated_count);
  const auto absorb = [&](const models::Tensor& tensor) {
    digest = models::random_bits(digest,
                                 backend.instruments().checksum(executor_->addresses().of(tensor), tensor.bytes() / 4));
  };
  if (program.graph.fp8_weight_scales) absorb(program.graph.fp8_weight_scales);
  if (program.gathers.empty() || !communicate()) return digest;
  const auto gathered = backend.make_event(false);
  job_.exchange_with(teams_.group_of(job_.rank()), [&] {
    for (const models::CollectiveOp& gather : program.gathers) {
      const models::Kernel kernel = executor_->bind(gather, communicate());
      backend.launch(models::Lane::compute, kernel);
      gathered->signal(models::Lane::compute);
      device_.wait_for(*gathered);
      absorb(gather.to);
    }
  });
  return digest;
}

void Trainer::run_steps(bool together, const std::function<void()>& launch_step, std::span<StepSample> samples,
                        const std::function<void(std::size_t)>& stepped) {
  const std::vector<int> group = together ? teams_.group_of(job_.rank()) : std::vector{job_.rank()};
  reset(static_cast<int>(group.size()));
  job_.control().barrier();
  // Hosts leave a barrier at slightly different times, and the first step would be charged for that.
  job_.exchange_with(group, [&] {
    if (together) device_.backend->launch(models::Lane::compute, rendezvous_);
    timer_->run(launch_step, samples, stepped);
  });
}

std::vector<StepSample> Trainer::run_steps(bool together, std::int64_t count, runtime::Progress& progress) {
  std::vector<StepSample> samples(count);
  run_steps(together, together ? step_together_ : step_alone_, samples,
            [&](std::size_t /*finished*/) { progress.advance(); });
  return samples;
}

std::int64_t Trainer::warm_up(const Timing& timing) {
  const auto range = device_.backend->mark_range("warm-up");
  runtime::Progress progress(job_, "warm-up", timing.warmup_steps);
  rendezvous_ = executor_->bind(models::all_reduce_of(executor_->program().rendezvous), device_.communicate());
  // The first step is launched op by op: NCCL connects, and libraries load code, in ways that capture forbids.
  step_together_ = models::in_order(device_.drills.on_ops(*executor_, communicate()));
  std::vector<StepSample> samples = run_steps(true, 1, progress);
  models::Backend& backend = *device_.backend;
  step_together_ = device_.drills.on_compute(backend, backend.record(step_together_));
  const models::Launch alone = models::in_order(device_.drills.on_ops(*executor_, {}));
  step_alone_ = device_.drills.on_compute(backend, backend.record(alone));
  for (std::int64_t done = 1; done < timing.warmup_steps; done += std::ssize(samples)) {
    samples = run_steps(true, std::min(steps_per_segment, timing.warmup_steps - done), progress);
  }
  // Else a GPU that slows in the first segment would set the pace.
  if (samples.size() > 1)
    course_.fastest_seconds =
        analysis::median(transformed(samples, [](const StepSample& each) -> double { return each.seconds; }));
  if (timing.active_steps) return *timing.active_steps;
  if (!timing.duration_seconds && workload_.spec.shape.tiny) return default_steps;

  // The first step is far slower than the rest, so it is no guide to how many will fill the time.
  constexpr std::int64_t least_trial_steps = 3;
  if (timing.warmup_steps <= least_trial_steps) {
    runtime::Progress trial(job_, "timing a step", least_trial_steps);
    samples = run_steps(true, least_trial_steps, trial);
  }
  const auto middle = samples.begin() + std::ssize(samples) / 2;
  std::ranges::nth_element(samples, middle, {}, &StepSample::seconds);
  const double step_seconds = job_.control().largest(middle->seconds);
  const auto steps_in = [&](double seconds) { return static_cast<std::int64_t>(std::ceil(seconds / step_seconds)); };
  const int runs_of_each = checker_ && checker_->replays_every_segment() ? 2 : 1;
  if (timing.duration_seconds) return steps_in(*timing.duration_seconds / timing.repeats / runs_of_each);
  return std::max(default_steps, steps_in(least_repeat_seconds));
}

TrainingTest Trainer::empty_test() const {
  TrainingTest test{.name = test_name(),
                    .workload = workload_.record,
                    .backend = device_.communicator->name(),
                    .parameters = executor_->program().parameter_count(),
                    .flops_per_step = static_cast<double>(executor_->program().model_flops()),
                    .shape = shape_text(workload_.spec.shape.sizes),
                    .expert_ranks = workload_.spec.experts.parts,
                    .shard_ranks = workload_.spec.shards.parts};
  test.nccl_sms = teams_.nccl_sms;
  test.ranks = teams_.ranks();
  test.groups = static_cast<int>(teams_.groups.size());
  if (checker_) test.checked_ranks = checker_->empty_record(test.ranks);
  return test;
}

void Trainer::run_solo(std::int64_t steps, runtime::SharedResults& results) {
  const auto range = device_.backend->mark_range("solo");
  runtime::Progress progress(job_, "solo phase", steps);
  const auto by_rank = runtime::gather(job_.control(), run_steps(false, steps, progress));
  if (!job_.leads()) return;
  results.with([&](Results& all) {
    all.training.back().solo_step_seconds.reserve(all.training.back().ranks.size() * steps);
    for (const int rank : all.training.back().ranks) {
      for (const StepSample& sample : by_rank[rank]) {
        all.training.back().solo_step_seconds.push_back(sample.seconds);
      }
    }
  });
}

double Trainer::run_segment(const LiveSegment::Place& place, std::int64_t count, std::size_t drill_step,
                            runtime::Progress& progress, runtime::SharedResults& results) {
  const std::span<StepSample> samples = live_.begin(place, count);
  if (checker_) checker_->begin_segment(course_.steps_done);
  std::int64_t launched = course_.steps_done;
  const auto launch_step = [&] {
    before_timed_step_(++launched);
    checker_ ? checker_->launch_and_log(step_together_) : step_together_();
  };
  run_steps(true, launch_step, samples, [&](std::size_t finished) {
    live_.note_finished(finished, job_.seconds());
    progress.advance();
    if (finished == drill_step) device_.drills.in_training();
  });
  course_.weights_digest = models::random_bits(course_.weights_digest, weights_checksum());
  const models::Program& program = executor_->program();
  if (workload_.spec.experts.replicas > 1) {
    const std::uint64_t checksum = device_.backend->instruments().checksum(
        executor_->addresses().of(program.expert_weights), program.expert_weights.count);
    course_.experts_digest = models::random_bits(course_.experts_digest, checksum);
  }
  const SegmentReport own{
      live_.finished(),
      analysis::summarise(transformed(samples, &StepSample::seconds), transformed(samples, &StepSample::loss)),
      course_.weights_digest, static_cast<double>(count * program.passes * program.graph.routed_choices),
      executor_->dropped_choices()};
  std::vector<SegmentReport> by_rank = runtime::gather(job_.control(), own);
  const bool wrong = job_.leads() && results.with([&](Results& all) {
    return record_segment(all, std::move(by_rank), count, course_.window_steps);
  });
  course_.went_wrong = runtime::broadcast(job_.control(), wrong) || course_.went_wrong;
  course_.steps_done += count;
  return own.summary.median_seconds;
}

void Trainer::check_segment(std::int64_t count, const Timing& timing, runtime::SharedResults& results) {
  if (!checker_) return;
  // First, since a wrong collective would explain a sharded step's wrong gradients in any checkpoint that has those.
  const bool wrong_collective = timing.check_collectives && timing.check_collectives(course_.steps_done);
  const auto replay = [&] {
    std::vector<StepSample> untimed(count);
    run_steps(
        true, [&] { checker_->launch_and_log(step_together_); }, untimed,
        [&](std::size_t /*finished*/) { job_.note_progress(); });
  };
  const bool wrong_step = checker_->compare(replay, communicate(), results);
  course_.went_wrong = course_.went_wrong || wrong_collective || wrong_step;
}

void Trainer::look_for_slowdown(double step_seconds, const Timing& timing) {
  // Under the 5% from which a GPU is a straggler, since it need not have been its group's slowest before.
  constexpr double least_slowdown = 1.03;
  // Each look is stored, so a pace that swings must not go on asking for them.
  constexpr int looks_at_once = 8;
  constexpr double seconds_for_each_further_look = 3 * 3600;
  course_.fastest_seconds = std::min(course_.fastest_seconds, step_seconds);
  const bool allowed = course_.slowdowns < looks_at_once + job_.seconds() / seconds_for_each_further_look - 1;
  const bool slower = allowed && step_seconds > least_slowdown * course_.fastest_seconds;
  const double slowest_seconds = job_.control().largest(slower ? step_seconds : 0);
  if (slowest_seconds == 0) return;
  ++course_.slowdowns;
  course_.fastest_seconds = step_seconds;
  timing.after_slowdown(course_.steps_done, slowest_seconds);
}

void Trainer::run_repeat(LiveSegment::Place place, const Timing& timing, std::int64_t steps,
                         runtime::SharedResults& results) {
  const std::string name = place.repeat < timing.repeats
                               ? fmt::format("repeat {} of {}", place.repeat + 1, timing.repeats)
                               : fmt::format("repeat {}, as the others were not steady", place.repeat + 1);
  const auto range = device_.backend->mark_range(name);
  const std::vector<int> replicas = teams_.group_of(job_.rank());
  runtime::Progress progress(job_, name, steps);
  progress.count_steps(static_cast<double>(replicas.size()) * workload_.record.batch_size_per_gpu,
                       std::max(0, timing.repeats - place.repeat - 1), timing.seconds_after);
  place.repeat_start_seconds = job_.seconds();
  course_.weights_digest = course_.experts_digest = 0;
  course_.went_wrong = false;
  const auto compare_replicas = [&] {
    record_digests(job_, results, probe::weights, test_name(), fmt::format("group of rank {}", replicas.front()),
                   replicas.size() > 1 ? std::optional(course_.weights_digest) : std::nullopt);
    const models::Division& experts = workload_.spec.experts;
    if (experts.replicas == 1) return;
    record_digests(job_, results, probe::weights, test_name(),
                   fmt::format("experts of rank {}", replicas[experts.own_part]),
                   replicas.size() > 1 ? std::optional(course_.experts_digest) : std::nullopt);
  };
  const bool is_long = steps > course_.segment_steps;
  const auto drill_step = static_cast<std::size_t>(std::min({(steps + 1) / 2, default_steps, course_.segment_steps}));
  while (place.first_step < steps) {
    const std::int64_t count = std::min(course_.segment_steps, steps - place.first_step);
    const bool was_wrong = course_.went_wrong;
    const double step_seconds = run_segment(place, count, drill_step, progress, results);
    check_segment(count, timing, results);
    place.first_step += count;
    if (is_long && count == course_.segment_steps && timing.after_slowdown) look_for_slowdown(step_seconds, timing);
    if (timing.duration_seconds) {
      // The clock decides, since steps may slow down or speed up over hours.
      const double elapsed_seconds = job_.control().largest(job_.seconds() - place.repeat_start_seconds);
      const double share_done = elapsed_seconds / (*timing.duration_seconds / timing.repeats);
      steps =
          std::max<std::int64_t>(place.first_step, std::llround(static_cast<double>(place.first_step) / share_done));
      if (share_done > nearly_done && steps - place.first_step < course_.segment_steps / 10) steps = place.first_step;
      progress.set_total(steps);
    }
    if (job_.leads()) results.with([&](Results& all) { all.training.back().steps_planned[place.repeat] = steps; });
    if (course_.went_wrong && !was_wrong && place.first_step < steps && timing.after_wrong_result) {
      compare_replicas();
      timing.after_wrong_result();
    }
  }
  compare_replicas();
}

void Trainer::measure(Teams teams, const Timing& timing, runtime::SharedResults& results) {
  constexpr std::int64_t least_segment_steps = 10;
  teams_ = std::move(teams);
  course_ = {.segment_steps = steps_per_segment};
  if (workload_.spec.checked)
    checker_.emplace(job_, device_, *executor_, workload_, teams_.groups, teams_.group_of(job_.rank()),
                     steps_per_segment);
  const std::int64_t steps = warm_up(timing);
  if (timing.duration_seconds) {
    const double steps_per_second = static_cast<double>(steps * timing.repeats) / *timing.duration_seconds;
    course_.segment_steps = std::clamp<std::int64_t>(std::llround(timing.segment_seconds * steps_per_second),
                                                     least_segment_steps, steps_per_segment);
  }
  if (job_.leads()) {
    course_.window_steps = results.with([&](Results& all) {
      return open_test(all, empty_test(), timing.repeats, steps, timing.duration_seconds.has_value(),
                       timing.most_steps_kept.value_or(usual_steps_kept(job_.size())));
    });
  }
  course_.window_steps = runtime::broadcast(job_.control(), course_.window_steps);
  // NCCL takes memory at a collective's first use, which in a repeat would look like a leak.
  if (checker_ && timing.check_collectives) timing.check_collectives(0);
  run_solo(std::min(steps, most_solo_steps), results);
  const int position = live_.next_test();
  const auto goes_on = [&] {
    const bool needed = job_.leads() && timing.needs_further_repeat && results.with([&](Results& all) {
      const bool unsteady = timing.needs_further_repeat(all);
      if (unsteady) add_further_repeat(all.training.back());
      return unsteady;
    });
    return runtime::broadcast(job_.control(), needed);
  };
  auto capture_range = device_.backend->mark_range("timed-steps");
  for (int repeat = 0; repeat < timing.repeats || goes_on(); ++repeat) {
    run_repeat({.test = course_.window_steps > 0 ? -1 : position, .repeat = repeat}, timing, steps, results);
    if (timing.after_repeat) timing.after_repeat(repeat);
  }
  capture_range.reset();
  if (!checker_ && timing.check_collectives) timing.check_collectives(course_.steps_done);
  if (job_.leads())
    results.with([](Results& all) { resize_steps(all.training.back(), longest_repeat(all.training.back())); });
  // NCCL will not close a communicator while a graph that uses it lives.
  step_together_ = {};
  rendezvous_ = {};
}

}  // namespace gpuaccept::training
