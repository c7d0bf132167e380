#include <algorithm>
#include <iostream>

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <sys/resource.h>

#include "bench/commands/commands.hpp"
#include "bench/commands/jobs/benchmark_plan.hpp"
#include "bench/commands/jobs/job_flags.hpp"
#include "bench/commands/jobs/launch.hpp"
#include "bench/runtime/progress.hpp"
#include "bench/session/session.hpp"
#include "bench/speed/speed.hpp"
#include "bench/training/nccl_sms.hpp"
#include "models/plan/cost.hpp"
#include "reporting/analysis/statistics.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::cli {
namespace {

using Figures = nlohmann::ordered_json;

std::int64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return std::int64_t{usage.ru_maxrss} * 1024;
}

Figures figures_of(const speed::Ceilings& ceilings) {
  Figures figures{{"gemm_tflops", ceilings.gemm_flops_per_second / 1e12},
                  {"copy_gb_per_second", ceilings.copy_bytes_per_second / 1e9}};
  if (ceilings.all_reduce_seconds && ceilings.all_reduce_bus_bytes_per_second) {
    figures["all_reduce_seconds"] = *ceilings.all_reduce_seconds;
    figures["all_reduce_bus_gb_per_second"] = *ceilings.all_reduce_bus_bytes_per_second / 1e9;
  }
  return figures;
}

std::string benchmark_text(const Figures& figures) {
  const auto number = [&](const char* key) { return figures.at(key).get<double>(); };
  const auto word = [&](const char* key) { return figures.at(key).get<std::string>(); };
  std::string text =
      fmt::format("{} ({}), batch {}, {}, on {} x {}\n\n", word("model"), word("size"), number("batch_size_per_gpu"),
                  word("precision"), number("world_size"), word("device_name"));
  const auto line = [&](std::string_view name, const std::string& value) {
    text += fmt::format("{:<24}{}\n", name, value);
  };
  line("Step", fmt::format("{:.2f} ms; rounds took {:.2f} to {:.2f}", 1e3 * number("step_seconds"),
                           1e3 * number("least_step_seconds"), 1e3 * number("most_step_seconds")));
  line("Samples/s", fmt::format("{:.2f}", number("samples_per_second")));
  if (number("seq_length") > 0)
    line("Tokens/s on each rank",
         fmt::format("{:.1f}", number("batch_size_per_gpu") * number("seq_length") / number("step_seconds")));
  line("TFLOP/s on each rank", fmt::format("{:.4g}, which is {:.0f}% of a plain GEMM's {:.4g}", number("tflops"),
                                           100 * number("tflops") / number("gemm_tflops"), number("gemm_tflops")));
  line("GB/s on each rank",
       fmt::format("{:.1f} as counted, beside a plain copy's {:.1f}",
                   number("bytes_per_step") / number("step_seconds") / 1e9, number("copy_gb_per_second")));
  if (figures.contains("all_reduce_seconds")) {
    line("Exposed communication",
         fmt::format("{:.2f} ms; one plain all-reduce of the gradients takes {:.2f} ms, at {:.1f} GB/s",
                     1e3 * number("exposed_communication_seconds"), 1e3 * number("all_reduce_seconds"),
                     number("all_reduce_bus_gb_per_second")));
  }
  if (number("nccl_sms") > 0) line("SMs for NCCL", fmt::format("at most {} in the step", number("nccl_sms")));
  line("Memory", training::memory_text(figures.at("peak_memory_bytes").get<models::Index>()));
  return text;
}

/// One rank's part in `benchmark`. It owns the steps, so that a failure can end the job without freeing them.
class Benchmark {
 public:
  Benchmark(session::Session& session, const training::ResolvedWorkload& workload, training::Timing timing,
            bool usual_warm_up)
      : session_(session),
        job_(session.job()),
        device_(session.device()),
        workload_(workload.in_group(job_.size(), job_.rank())),
        timing_(std::move(timing)),
        usual_warm_up_(usual_warm_up) {}

  /// Returns the figures that are still to be printed.
  Figures measure(bool paced) {
    Figures figures = set_up();
    if (paced) {
      print_result(figures.dump() + "\n");
      answer_rounds();
    } else {
      figures.update(time_rounds());
    }
    const models::Tensor gradients = steps_->program().gradients;
    steps_.reset();  // the ceilings need its memory
    session_.device().group_links.clear();
    if (nccl_sms_ > 0) connect(0);  // and as many SMs as NCCL likes
    if (paced) figures.clear();
    figures.update(
        figures_of(speed::measure_ceilings(job_, device_, session_.own().has_gpu(), workload_.spec, gradients)));
    return figures;
  }

 private:
  void connect(int most_sms) {
    const runtime::Progress progress(job_, "connecting again");
    session_.device().communicator = device_.connect({.ranks = job_.control().everyone().ranks, .most_sms = most_sms});
  }

  /// Returns what is measured, when it is warm.
  Figures set_up() {
    if (!session_.assignment().usable) throw runtime::AgreedError("every rank needs a GPU of its own", true);
    const Workload& record = workload_.record;
    const Rank& own = session_.own();
    idle_bytes_ = peak_resident_bytes();
    session_.open_device(workload_.spec.shape.tiny);
    session_.connect();
    if (own.has_gpu()) nccl_sms_ = training::nccl_sm_limit(job_, {job_.control().everyone().ranks}, timing_.nccl_sms);
    if (nccl_sms_ > 0) connect(nccl_sms_);
    job_.on_each_rank([&] { workload_.require_groups_in(job_.size()); });
    session_.device().group_links =
        runtime::connect_groups(device_.connect, workload_.spec,
                                {.ranks = job_.control().everyone().ranks, .most_sms = nccl_sms_}, job_.rank());
    steps_.emplace(job_, device_, workload_, session_.memory_budget());

    const bool slow = !own.has_gpu() && !workload_.spec.shape.tiny;  // a step takes seconds
    steps_per_round_ = timing_.active_steps.value_or(slow ? 1 : 50);
    const std::int64_t warmup_steps = usual_warm_up_ && slow ? 1 : timing_.warmup_steps;
    if (warmup_steps > 1) steps_->run(true, warmup_steps - 1);  // set-up ran the first
    const models::Cost cost = models::count_cost(steps_->program()).total;
    return {{"model", record.model},
            {"size", record.size},
            {"precision", record.precision},
            {"gradient_buckets", record.gradient_buckets},
            {"attention", record.attention},
            {"batch_size_per_gpu", record.batch_size_per_gpu},
            {"seq_length", record.seq_length},
            {"num_classes", record.num_classes},
            {"layers", record.layers},
            {"shape", workload_.spec.shape.sizes},
            {"shard", record.shard},
            {"accumulate", record.accumulate},
            {"recompute", record.recompute},
            {"nccl_sms", nccl_sms_},
            {"world_size", job_.size()},
            {"device", own.device},
            {"device_name", device_.name},
            {"gpu_uuid", own.gpu_uuid},
            {"cpu_threads", device_.cpu_threads},
            {"parameters", steps_->program().parameter_count()},
            {"flops_per_step", steps_->program().model_flops()},
            {"bytes_per_step", cost.bytes},
            {"warmup_steps", warmup_steps},
            {"steps_per_round", steps_per_round_},
            {"seconds_until_warm", job_.seconds()}};
  }

  /// On a GPU, the arena. On the CPU, what the process has grown by since it started.
  std::int64_t peak_memory_bytes() const {
    return session_.own().has_gpu() ? steps_->program().arena_bytes : peak_resident_bytes() - idle_bytes_;
  }

  void answer_rounds() {
    for (std::string line; std::getline(std::cin, line);) {
      const speed::Round round = steps_->run(true, steps_per_round_);
      const Figures answer{{"step_seconds", round.step_seconds},
                           {"step_cpu_seconds", round.step_cpu_seconds},
                           {"loss", round.last_loss},
                           {"peak_memory_bytes", peak_memory_bytes()}};
      print_result(answer.dump() + "\n");
    }
  }

  /// Rounds with and without all-reduces alternate, so that a drifting clock speed falls on both alike.
  Figures time_rounds() {
    runtime::Progress progress(job_, "rounds", timing_.repeats);
    std::vector<double> together, exposed;
    for (int round = 0; round < timing_.repeats; ++round) {
      together.push_back(steps_->run(true, steps_per_round_).step_seconds);
      exposed.push_back(job_.size() == 1 ? 0 : together.back() - steps_->run(false, steps_per_round_).step_seconds);
      progress.advance();
    }
    const double seconds = analysis::median(together);
    return {{"step_seconds", seconds},
            {"least_step_seconds", std::ranges::min(together)},
            {"most_step_seconds", std::ranges::max(together)},
            {"samples_per_second", static_cast<double>(job_.size()) * workload_.record.batch_size_per_gpu / seconds},
            {"tflops", static_cast<double>(steps_->program().model_flops()) / seconds / 1e12},
            {"exposed_communication_seconds", std::max(0.0, analysis::median(exposed))},
            {"peak_memory_bytes", peak_memory_bytes()}};
  }

  session::Session& session_;
  runtime::Job& job_;
  const runtime::Device& device_;
  training::ResolvedWorkload workload_;
  training::Timing timing_;
  bool usual_warm_up_;
  int nccl_sms_ = 0;
  std::int64_t steps_per_round_ = 0;
  std::int64_t idle_bytes_ = 0;
  std::optional<speed::BareSteps> steps_;
};

int report_benchmark(const VerdictOutput& output, const Results& results, const Figures& figures, bool paced) {
  if (!results.complete) {
    fmt::print(stderr, "gpuaccept: the benchmark stopped: {}\n", results.events.at(0).message);
    return exit_broken;
  }
  if (!output.json_on_standard_output()) print_result(paced ? figures.dump() + "\n" : benchmark_text(figures));
  output.write_json(figures.dump(2) + "\n");
  return exit_ok;
}

/// The training flags that the bare step has, beside those of its rounds.
Flags bare_step_flags() {
  return only(training_flags(),
              {"model", "size", "batch-size", "seq-length", "num-classes", "layers", "precision", "shape", "shard",
               "shard-group", "expert-group", "accumulate", "recompute", "gradient-buckets", "nccl-sms"});
}

/// Those that ask for a results file, and so for the points of a plan in place of the bare step.
Flags stored_benchmark_flags() {
  std::vector<std::string_view> bare{"warmup-iterations", "active-iterations", "repeats"};
  const Flags of_the_step = bare_step_flags();
  for (const Flag& flag : of_the_step) bare.emplace_back(flag.name);
  return sweep_flags() + all_but(training_flags(), bare);
}

int execute_benchmark(const Arguments& arguments) {
  if (std::ranges::any_of(stored_benchmark_flags(), [&](const Flag& flag) { return arguments.has(flag.name); }))
    return execute_sweeps(arguments);
  const RunSpec spec = run_spec(arguments);
  const bool paced = arguments.has("paced");
  if (paced && (runtime::launcher_tasks(runtime::current_environment()) > 1 || arguments.has("json")))
    throw InputError("--paced takes one rank, and no --json");
  if (paced) keep_standard_output_for_results();

  Figures figures;  // they are no part of any results file
  session::Spec job{.provenance = devices::provenance_of("benchmark")};
  job.open_reporter = [&](const std::string& /*path*/, const auto& /*inherited*/) {
    return session::Reporter{.report = [&, output = VerdictOutput(arguments, {})](const Results& results) {
      return report_benchmark(output, results, figures, paced);
    }};
  };
  job.assign_devices = [&](runtime::Job& ranks) { return devices::assign(ranks, spec.job.devices); };
  job.schedule = [&](const session::Allocation& allocation, const session::PlanText& /*plan*/) {
    const auto run = [&, workload = training::resolve(spec.workload, allocation.capabilities),
                      usual_warm_up = !arguments.has("warmup-iterations")](session::Session& session) {
      Benchmark benchmark(session, workload, spec.timing, usual_warm_up);
      session.job().before_unwinding([&] { figures = benchmark.measure(paced); });
    };
    return session::Schedule{{{.name = "benchmark", .needs_devices = false, .run = run}}};
  };
  return launch(spec.job, job);
}

}  // namespace

Command benchmark_command() {
  const Flags flags{{"warmup-iterations", "N", "steps before any are timed (50; 1 for a full model on the CPU)"},
                    {"active-iterations", "N", "steps in each round (50; 1 for a full model on the CPU)"},
                    {"repeats", "N", "rounds (3)"},
                    {"json", "FILE", "write the figures as JSON; with -, it is all that standard output holds"},
                    {"overwrite", "", "let --output and --json replace a file"},
                    {"paced", "", "for compare.py: run a round for each line of standard input, and answer in JSON"}};
  return {
      .name = "benchmark",
      .summary = "Sweep a plan's settings, or time the bare step beside a plain GEMM, copy and all-reduce. No verdict.",
      .example = "mpirun -np 8 gpuaccept benchmark --plan sweep.toml --output sweep.h5",
      .flags = bare_step_flags() + flags + stored_benchmark_flags() + all_but(job_flags(), {"share-gpu"}),
      .execute = execute_benchmark,
      .parallel = true};
}

}  // namespace gpuaccept::cli
