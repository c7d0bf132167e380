#include "bench/training/trainer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include "bench/probes/rounds.hpp"
#include "bench/training/shared_tuning.hpp"
#include "collectives/packing.hpp"
#include "models/plan/cost.hpp"

namespace gpuaccept::training {
namespace {

using collectives::from_bytes;
using collectives::to_bytes;

/// After this many steps the weights return to their seeded values, and rank 0 gets the times so far. Left alone for
/// hours, the weights would decay or diverge, and zeros and NaNs draw less power than real work.
constexpr std::int64_t steps_per_segment = 1000;
constexpr std::int64_t default_steps = 100;
/// Utilisation is not judged in a repeat's first second, so a shorter repeat could never pass.
constexpr double least_repeat_seconds = 2;
constexpr std::int64_t most_solo_steps = 200;
constexpr double most_tuning_seconds = 15;
/// 16 GiB of times and losses on rank 0, which is 24 hours of 20 ms steps on 500 GPUs.
constexpr std::int64_t most_samples = std::int64_t{1} << 31;

}  // namespace

void Trainer::set_up(ResolvedWorkload workload, const std::string& kind, const MemoryBudget& budget) {
  workload_ = std::move(workload);
  models::ProgramSpec& spec = workload_.spec;
  {
    const runtime::Progress progress(job_, fmt::format("planning {} {}, batch {}, {}", workload_.record.size,
                                                       spec.model.name, spec.shape.batch, workload_.record.precision));
    job_.together([&] { spec = with_supported_attention(spec, *device_.backend); });
    // Ranks that ran different steps could not be compared.
    spec.fused_attention = job_.control().largest(spec.fused_attention ? 0 : 1) == 0;
    job_.together([&] {
      require_fit(spec, budget);
      executor_.emplace(*device_.backend, models::build_program(spec));
      executor_->prepare();
    });
  }
  tune(kind);
  job_.together([&] {
    executor_->prepare();
    const models::Program& program = executor_->program();
    timer_.emplace(device_, executor_->addresses().of<float>(program.graph.loss));
    rendezvous_ = [sum = device_.sum_over_ranks(),
                   zero = executor_->addresses().of<float>(program.rendezvous)](void* stream) { sum(zero, 1, stream); };
  });
}

void Trainer::tune(const std::string& kind) {
  runtime::Progress progress(job_, "choosing algorithms");
  tune_once_per_kind(job_, *device_.backend, kind, [&] {
    const double deadline = job_.seconds() + most_tuning_seconds;
    reset(1);
    executor_->step_launcher({})();  // so that the algorithms are timed on numbers, not on zeros
    executor_->tune([&] {
      progress.advance();
      const bool in_time = job_.seconds() < deadline;
      if (!in_time) job_.warn("tuning ran out of time, so some layers keep their library's first choice");
      return in_time;
    });
  });
}

std::string Trainer::test_name() const { return fmt::format("{}-{}", workload_.record.model, job_.size()); }

void Trainer::reset(int ranks) {
  executor_->reset(models::random_bits(workload_.spec.seed, job_.rank()), workload_.record.fixed_batch, ranks);
}

std::vector<float> Trainer::time_solo_steps(std::int64_t count) {
  std::vector<StepSample> samples(count);
  reset(1);
  timer_->run(step_alone_, samples, [&] { job_.note_progress(); });
  std::vector<float> seconds(count);
  std::ranges::transform(samples, seconds.begin(), &StepSample::seconds);
  return seconds;
}

std::uint64_t Trainer::weights_checksum() {
  const models::Tensor& weights = executor_->program().weights;
  auto* values = executor_->addresses().of<float>(weights);
  device_.faults.on_results(*device_.backend, values);
  return device_.backend->instruments().checksum(values, weights.count);
}

std::vector<StepSample> Trainer::run_steps(bool together, std::int64_t count, runtime::Progress& progress) {
  std::vector<StepSample> samples(count);
  reset(together ? job_.size() : 1);
  job_.control().barrier();
  // Hosts leave a barrier at slightly different times, and the first step would be charged for that.
  if (together) device_.backend->launch(models::Lane::compute, rendezvous_);
  timer_->run(together ? step_together_ : step_alone_, samples, [&] { progress.advance(); });
  return samples;
}

std::int64_t Trainer::warm_up(const Timing& timing) {
  const auto range = device_.backend->mark_range("warm-up");
  runtime::Progress progress(job_, "warm-up", timing.warmup_steps);
  // The first step is launched op by op: NCCL connects, and libraries load code, in ways that capture forbids.
  step_together_ = executor_->step_launcher(device_.sum_over_ranks());
  std::vector<StepSample> samples = run_steps(true, 1, progress);
  models::Backend& backend = *device_.backend;
  step_together_ = device_.faults.on_compute(backend, backend.record(step_together_));
  step_alone_ = device_.faults.on_compute(backend, backend.record(executor_->step_launcher({})));
  for (std::int64_t done = 1; done < timing.warmup_steps; done += std::ssize(samples)) {
    samples = run_steps(true, std::min(steps_per_segment, timing.warmup_steps - done), progress);
  }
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
  if (timing.duration_seconds) return steps_in(*timing.duration_seconds / timing.repeats);
  return std::max(default_steps, steps_in(least_repeat_seconds));
}

TrainingTest Trainer::empty_test(int repeats, std::int64_t steps) const {
  const std::size_t rows = static_cast<std::size_t>(repeats) * job_.size();
  TrainingTest test{.name = test_name(),
                    .workload = workload_.record,
                    .backend = device_.communicator->name(),
                    .parameters = executor_->program().parameter_count(),
                    .flops_per_step = static_cast<double>(models::count_cost(executor_->program()).total.flops)};
  test.ranks.resize(job_.size());
  std::iota(test.ranks.begin(), test.ranks.end(), 0);
  test.steps_planned.assign(repeats, steps);
  test.steps_run.assign(repeats, 0);
  test.step_seconds.assign(rows * steps, never_run);
  test.loss.assign(rows * steps, never_run);
  test.repeat_start_seconds.assign(rows, never_run);
  test.repeat_end_seconds.assign(rows, never_run);
  return test;
}

void Trainer::run_solo(std::int64_t steps, runtime::SharedResults& results) {
  const auto range = device_.backend->mark_range("solo");
  runtime::Progress progress(job_, "solo phase", steps);
  const std::vector<std::string> by_rank =
      job_.control().gather(to_bytes<StepSample>(run_steps(false, steps, progress)));
  results.with([&](Results& all) {
    for (const std::string& bytes : by_rank) {
      for (const StepSample& sample : from_bytes<StepSample>(bytes)) {
        all.training.back().solo_step_seconds.push_back(sample.seconds);
      }
    }
  });
}

void Trainer::run_repeat(int repeat, int repeats, std::int64_t steps, runtime::SharedResults& results) {
  const std::string name = fmt::format("repeat {} of {}", repeat + 1, repeats);
  const auto range = device_.backend->mark_range(name);
  runtime::Progress progress(job_, name, steps);
  std::array<double, 2> span_seconds{job_.seconds()};
  std::uint64_t weights_digest = 0;  // of every segment's last weights, which the next one discards
  for (std::int64_t first = 0; first < steps; first += steps_per_segment) {
    const std::vector<StepSample> own = run_steps(true, std::min(steps_per_segment, steps - first), progress);
    span_seconds[1] = job_.seconds();
    weights_digest = models::random_bits(weights_digest, weights_checksum());
    const std::vector<std::string> by_rank =
        job_.control().gather(collectives::pack({to_bytes<StepSample>(own), to_bytes<double>(span_seconds)}));
    results.with([&](Results& all) {
      for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
        TrainingTest& test = all.training.back();
        const std::size_t row = repeat * by_rank.size() + rank;
        const std::vector<std::string> parts = collectives::unpack(by_rank[rank]);
        std::size_t at = row * steps + first;
        for (const StepSample& sample : from_bytes<StepSample>(parts.at(0))) {
          test.step_seconds[at] = sample.seconds;
          test.loss[at++] = sample.loss;
        }
        test.repeat_start_seconds[row] = from_bytes<double>(parts.at(1)).at(0);
        test.repeat_end_seconds[row] = from_bytes<double>(parts.at(1)).at(1);
        test.steps_run[repeat] = first + std::ssize(own);
      }
    });
  }
  probes::record_digests(job_, results, probe::weights, test_name(), "", weights_digest);
}

void Trainer::measure(const Timing& timing, runtime::SharedResults& results) {
  const auto require_storable = [&](std::int64_t steps) {
    if (steps <= most_samples / timing.repeats / job_.size()) return;
    throw runtime::AgreedError(
        fmt::format("{} repeats of {} steps on {} ranks are more than the {} step times that one "
                    "run can hold; split it into shorter runs",
                    timing.repeats, steps, job_.size(), most_samples),
        true);
  };
  require_storable(timing.active_steps.value_or(0));
  const std::int64_t steps = warm_up(timing);
  require_storable(steps);
  if (job_.leads()) results.with([&](Results& all) { all.training.push_back(empty_test(timing.repeats, steps)); });
  run_solo(std::min(steps, most_solo_steps), results);
  for (int repeat = 0; repeat < timing.repeats; ++repeat) run_repeat(repeat, timing.repeats, steps, results);
}

}  // namespace gpuaccept::training
