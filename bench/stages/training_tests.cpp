#include <fmt/format.h>

#include "bench/fabric/collective_check.hpp"
#include "bench/probes/gpu_probes.hpp"
#include "bench/runtime/messages.hpp"
#include "bench/session/session.hpp"
#include "bench/stages/stages.hpp"
#include "bench/training/nccl_sms.hpp"
#include "bench/training/op_profiler.hpp"
#include "models/plan/cost.hpp"
#include "reporting/rules/suspects.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::stages {
namespace {

/// Brief, so that the GPUs have no time to cool.
Stage fabric_between_repeats(const Allocation& allocation, fabric::FabricSpec spec, const std::string& test,
                             int repeat) {
  spec.name = fmt::format("{}-fabric-{}", test, repeat + 1);
  spec.serves_order = false;
  spec.bisection_pairings = 0;
  spec.all_to_all_hosts = 0;
  spec.collectives = {Collective::all_reduce};
  spec.most_bytes = std::min(spec.most_bytes, spec.most_pair_bytes);
  spec.size_factor = 2;
  spec.least_bytes = std::max<std::int64_t>(spec.most_bytes / 16, sizeof(float));
  if (spec.pairs == fabric::FabricSpec::Pairs::all) spec.pairs = fabric::FabricSpec::Pairs::screen;
  return fabric_tests(allocation, spec);
}

/// Steps can be summarised, but what each repeat adds beside them cannot.
void require_recordable(const TimedTest& test, std::size_t ranks) {
  constexpr double most_bytes = 16.0 * (1 << 30);
  constexpr double repeat_bytes = 100;  // of each rank: its times, and the checksum of its weights
  constexpr double fabric_bytes = 4096;
  const double each_repeat = static_cast<double>(ranks) * (repeat_bytes + (test.soak_fabric ? fabric_bytes : 0));
  if (test.timing.repeats * each_repeat <= most_bytes) return;
  throw InputError(
      fmt::format("{} has {} on {}, whose results would take over 16 GiB of rank 0's memory; give it {:.0f} at most",
                  test.teams.test_name, counted(test.timing.repeats, "repeat"), counted(ranks, "rank"),
                  std::floor(most_bytes / each_repeat)));
}

/// Whether the tests of the fabric found that an all-to-all between hosts never ends. Every rank calls this together.
bool all_to_all_would_hang(Session& session) {
  const auto never_ended = [](const Sweep& sweep) {
    return sweep.collective == Collective::all_to_all && !sweep.unreached.empty();
  };
  const bool found = session.job().leads() && session.results().with([&](const Results& results) {
    return !results.fabric.empty() && std::ranges::any_of(results.fabric.front().sweeps, never_ended);
  });
  return runtime::broadcast(session.job().control(), found);
}

/// One rank's part in the stage. It owns what a failure must not wait to free.
class TrainingRun {
 public:
  TrainingRun(Session& session, const Allocation& allocation) : session_(session), allocation_(allocation) {}

  // The fingerprint and the training each have the memory to themselves.
  void run(const training::ResolvedWorkload& workload, const std::vector<TimedTest>& tests) {
    runtime::Job& job = session_.job();
    const runtime::Device& device = session_.device();
    session_.recorder().begin_stage();
    fingerprinter_.emplace(job, device, workload, session_.memory_budget().allowed_bytes);
    fingerprinter_->take(session_.results());

    if (workload.record.checked && device.make_deterministic_backend)
      job.on_each_rank([&] { other_backend_ = device.make_deterministic_backend(); });
    swap_backends();
    for (const TimedTest& test : tests) {
      const training::ResolvedWorkload own = test.teams.share_of(workload, job.rank());
      const int nccl_sms = connect_groups(test, own.spec);  // first, so that the memory budget sees what NCCL has taken
      if (!trainer_ || workload.is_divided()) {
        trainer_.emplace(job, device, session_.recorder().live_steps());
        trainer_->set_up(own, session_.memory_budget());
      }
      if (&test == &tests.front()) trainer_->check_tuning(session_.results());
      run_test(*trainer_, test, nccl_sms);
      if (&test != &tests.back()) session_.screen_nodes();
    }
    trainer_.reset();
    swap_backends();
    const probes::ProbeSpec hot{training::capabilities_of(session_.assignment().ranks), workload.spec.shape.tiny,
                                session_.memory_budget().allowed_bytes};
    probes::probe_hot_gpus(job, device, hot, tests.back().teams.test_name, session_.recorder().criteria(),
                           session_.results());
    fingerprinter_->take(session_.results());
  }

  std::optional<runtime::AgreedError> run_point(const training::ResolvedWorkload& workload, const TimedTest& test) {
    runtime::Job& job = session_.job();
    const runtime::Device& device = session_.device();
    const training::ResolvedWorkload own = test.teams.share_of(workload, job.rank());
    is_judged_ = false;
    std::optional<runtime::AgreedError> obstacle;
    int nccl_sms = 0;
    try {
      // Early as well as exactly, so that no library is asked to plan an absurd batch.
      job.on_each_rank([&, budget = session_.memory_budget()] { training::require_fit(own.spec, budget); });
      if (workload.record.checked && device.make_deterministic_backend)
        job.on_each_rank([&] { other_backend_ = device.make_deterministic_backend(); });
      swap_backends();
      nccl_sms = connect_groups(test, own.spec);
      trainer_.emplace(job, device, session_.recorder().live_steps());
      trainer_->set_up(own, session_.memory_budget());
    } catch (const runtime::AgreedError& error) {
      obstacle = error;
    }
    if (trainer_ && !obstacle) run_test(*trainer_, test, nccl_sms);
    trainer_.reset();
    session_.device().group_links.clear();
    swap_communicators();
    swap_backends();
    return obstacle;
  }

 private:
  /// Gives the device a communicator for this test, unless the whole job's will do, and one for each of the step's
  /// smaller groups. Returns their limit on SMs.
  int connect_groups(const TimedTest& test, const models::ProgramSpec& spec) {
    runtime::Job& job = session_.job();
    const int nccl_sms =
        session_.own().has_gpu() ? training::nccl_sm_limit(job, test.teams.groups, test.timing.nccl_sms) : 0;
    const collectives::Group own{.ranks = test.teams.group_of(job.rank()), .most_sms = nccl_sms};
    if (std::ssize(own.ranks) < job.size() || nccl_sms > 0) {
      const runtime::Progress progress(job, "connecting the groups");
      set_aside_ = session_.device().connect(own);
      swap_communicators();
    }
    if (!spec.smaller_groups().empty()) {
      const runtime::Progress progress(job, "connecting the groups of experts and shards");
      session_.device().group_links = runtime::connect_groups(session_.device().connect, spec, own, job.rank());
    }
    return nccl_sms;
  }

  /// Between the test's own and the whole job's, if they differ.
  void swap_communicators() {
    if (set_aside_) std::swap(set_aside_, session_.device().communicator);
  }

  /// Between the usual one and the deterministic one, if the workload needs that.
  void swap_backends() {
    if (other_backend_) std::swap(other_backend_, session_.device().backend);
  }

  void run_test(training::Trainer& trainer, TimedTest test, int nccl_sms) {
    runtime::Job& job = session_.job();
    test.teams.nccl_sms = nccl_sms;
    job.activity().with([&](RunProgress& now) { now.test = test.teams.test_name; });
    test.timing.after_repeat = [&](int repeat) {
      if (!test.soak_fabric) return;
      swap_communicators();  // the fabric is always tested with as many SMs as NCCL likes
      swap_backends();       // and the burn runs the same algorithms in every turn
      if (test.soak_burn) test.soak_burn->run(session_);
      swap_backends();
      fabric_between_repeats(allocation_, *test.soak_fabric, test.teams.test_name, repeat).run(session_);
      swap_communicators();
      session_.look_for_faults();
    };
    fabric::CollectiveCheck known_values(job, session_.device(), test.teams.group_of(job.rank()),
                                         trainer.workload().size == "tiny" || session_.own().shares_gpu,
                                         trainer.workload().shard == "full");
    if (test.teams.groups.front().size() > 1)
      test.timing.check_collectives = [&](std::int64_t step) { return known_values.run(step, session_.results()); };
    test.timing.after_wrong_result = [&] { session_.look_for_faults(); };
    if (is_judged_ && session_.own().has_gpu() && !session_.own().shares_gpu) {
      test.timing.after_slowdown = [&](std::int64_t step, double step_seconds) {
        probes::time_solo_steps_midway(job, trainer, step, step_seconds, session_.recorder().criteria(),
                                       session_.results());
        session_.look_for_faults();
      };
    }
    if (const auto& output = session_.spec().output) {
      test.timing.segment_seconds = std::min(test.timing.segment_seconds, output->checkpoint_interval_seconds);
      test.timing.most_steps_kept = output->most_steps_kept;
    }
    session_.results().with([&](const Results& results) {
      const std::vector<PlannedTest>& planned = results.plan.tests;
      for (auto later = planned.rbegin(); later != planned.rend() && later->name != test.teams.test_name; ++later)
        test.timing.seconds_after += later->seconds;
    });
    test.timing.needs_further_repeat = [&](const Results& results) {
      return is_judged_ && acceptance::needs_further_repeat(results, session_.recorder().criteria().policy);
    };
    session_.recorder().begin_stage();
    trainer.measure(test.teams, test.timing, session_.results());
    if (is_judged_) probes::recheck_solo_steps(job, trainer, session_.recorder().criteria(), session_.results());
    if (test.timing.profile) trainer.profile(session_.results());
    session_.device().group_links.clear();
    swap_communicators();
    set_aside_.reset();
    job.activity().with([](RunProgress& now) { now.test.clear(); });
  }

  Session& session_;
  const Allocation& allocation_;
  bool is_judged_ = true;                                 ///< else nothing is measured again
  std::unique_ptr<collectives::Communicator> set_aside_;  ///< the whole job's, while the device has a test's own
  std::unique_ptr<models::Backend> other_backend_;
  std::optional<probes::Fingerprinter> fingerprinter_;
  std::optional<training::Trainer> trainer_;
};

}  // namespace

std::optional<runtime::AgreedError> train_point(Session& session, const Allocation& allocation,
                                                const training::ResolvedWorkload& workload, const TimedTest& test) {
  TrainingRun training(session, allocation);
  std::optional<runtime::AgreedError> obstacle;
  session.job().before_unwinding([&] { obstacle = training.run_point(workload, test); });
  return obstacle;
}

Stage training_tests(const Allocation& allocation, const training::ResolvedWorkload& workload,
                     const std::vector<TimedTest>& tests) {
  constexpr double set_up_seconds = 30;
  constexpr double each_test_seconds = 12;
  constexpr double each_step_seconds = 0.05;
  // A large model's warm-up and solo steps count too. This is a third of an H100's peak.
  constexpr double assumed_flops_per_second = 330e12;
  const double step_seconds =
      static_cast<double>(models::count_cost(models::build_program(workload.spec)).total.flops) /
      assumed_flops_per_second;
  double allowance_seconds = set_up_seconds;
  double timed_seconds = 0;
  for (const TimedTest& test : tests) require_recordable(test, allocation.hosts.size());
  for (const auto& [teams, timing, soak_fabric, soak_burn] : tests) {
    const auto steps = static_cast<double>(timing.duration_seconds ? 0 : timing.active_steps.value_or(100));
    const double fabric_seconds =
        soak_fabric ? fabric_between_repeats(allocation, *soak_fabric, "", 0).allowance_seconds : 0;
    allowance_seconds += each_test_seconds + timing.repeats * (steps * each_step_seconds + fabric_seconds);
    if (soak_burn) allowance_seconds += timing.repeats * soak_burn->allowance_seconds;
    if (timing.profile) allowance_seconds += training::most_profile_steps * std::max(each_step_seconds, step_seconds);
    timed_seconds += timing.duration_seconds.value_or(0);
    if (step_seconds < 10 * each_step_seconds) continue;
    const double solo_steps =
        std::min(200.0, timing.duration_seconds ? *timing.duration_seconds / timing.repeats / step_seconds : steps);
    allowance_seconds +=
        (static_cast<double>(timing.warmup_steps) + solo_steps + timing.repeats * steps) * step_seconds;
  }
  const auto run = [=](Session& session) {
    if (workload.spec.shape.experts() > 0 && all_to_all_would_hang(session)) {
      if (session.job().leads())
        session.job().warn(workload.record.model + " is left out, since its all-to-alls would hang");
      return;
    }
    TrainingRun training(session, allocation);
    session.job().before_unwinding([&] { training.run(workload, tests); });
  };
  return {.name = "training " + workload.record.model,
          .allowance_seconds = allowance_seconds,
          .timed_seconds = timed_seconds,
          .run = run};
}

}  // namespace gpuaccept::stages
