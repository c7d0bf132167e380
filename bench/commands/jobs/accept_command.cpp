#include "bench/commands/commands.hpp"
#include "bench/commands/jobs/accept_burn.hpp"
#include "bench/commands/jobs/accept_plan.hpp"
#include "bench/commands/jobs/accept_resume.hpp"
#include "bench/commands/jobs/launch.hpp"
#include "bench/stages/stages.hpp"
#include "reporting/render/tables.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/soak_credit.hpp"

namespace gpuaccept::cli {
namespace {

/// Those that shape the tests, as a retest must give them.
std::string flags_to_repeat(const Arguments& arguments) {
  const Flags flags = training_flags() + all_but(job_flags(), {"share-gpu"}) +
                      only(accept_command().flags, {"soak", "burn", "all-pairs", "memory-fraction", "root", "storage",
                                                    "storage-bytes", "keep-steps", "gemm-duration"});
  // The sbatch scripts ask for GPUs by themselves.
  return as_lines(arguments.text("device") == "cuda" ? arguments.without({"device"}) : arguments, flags);
}

std::optional<std::int64_t> storage_bytes(const Arguments& arguments) {
  constexpr std::int64_t most_gib = 1024;
  if (arguments.has("storage-bytes") && !arguments.has("storage"))
    throw InputError("--storage-bytes needs --storage DIR");
  return arguments.size_bytes("storage-bytes", 1 << 20, most_gib);
}

/// Throws InputError for any flag that is wrong by itself.
RunSpec checked_run_spec(const Arguments& arguments) {
  RunSpec spec = run_spec(for_its_model(arguments));
  expected_gpus(arguments);
  storage_bytes(arguments);
  burn_seconds(arguments);
  arguments.duration_seconds("soak", 7 * 24 * 3600);
  for (const char* flag : {"output", "json"}) refuse_overwriting_inputs(arguments, flag, arguments.texts("plan"));
  return spec;
}

session::Spec acceptance_job(const Arguments& arguments) {
  const RunSpec spec = checked_run_spec(arguments);
  session::Spec job = judged_job("accept", arguments,
                                 [](const Results& results) { return render::inventory_table(results.inventory); });
  job.drills = spec.drills;
  job.sets_nodes_aside = !spec.job.devices.share_gpu;
  job.output->resume = arguments.has("resume");
  if (job.output->resume && job.output->path.empty())
    throw InputError("--resume needs --output, with the name of the unfinished results");
  if (const auto absent = arguments.text("absent")) job.absent_nodes = expand_host_list(*absent);
  job.resume_flags = flags_to_resume(arguments);
  job.memory_fraction = spec.memory_fraction;
  job.load_plan = [=] { return load_plan(arguments); };
  job.schedule = [=](const session::Allocation& allocation, const PlanText& text) {
    return schedule_acceptance(fit_plan(text, arguments, allocation), arguments, allocation);
  };
  return job;
}

/// A tiny model's steps are brief, but the first second of a repeat says nothing of a GPU's utilisation.
double shortest_soak_of(const FittedPlan::Test& test, bool on_gpus) {
  if (!test.workload.spec.shape.tiny) return acceptance::shortest_soak_seconds;
  return test.timing.repeats * (on_gpus ? 2 : 0.25);
}

/// [test]: how long it must run, after what the earlier attempts did; nothing if it need not.
std::vector<std::optional<double>> seconds_left_of(const FittedPlan& plan, const session::Allocation& allocation) {
  const auto wanted = transformed(plan.tests, [&](const FittedPlan::Test& test) {
    return acceptance::WantedTest{.row_number = static_cast<int>(test.step.row) + 1,
                                  .workload = test.workload.record,
                                  .groups = test.step.groups,
                                  .seconds = test.timing.duration_seconds.value_or(0),
                                  .soak = test.soak,
                                  .shortest_seconds = shortest_soak_of(test, allocation.capabilities.gpu)};
  });
  return acceptance::work_left(wanted, allocation.done, allocation.hosts.size());
}

int execute_accept(const Arguments& arguments) {
  const RunSpec spec = checked_run_spec(arguments);
  if (arguments.has("dry-run") || arguments.has("show-plan")) {
    if (runtime::launcher_rank(runtime::current_environment()) != 0) return exit_ok;
    const PlanText text = load_plan(arguments);
    arguments.has("show-plan") ? print_result(text.toml) : print_fitted_plan(text, arguments);
    return exit_ok;
  }
  if (arguments.has("nodes") || arguments.has("gpus-per-node")) {
    throw InputError("--nodes and --gpus-per-node are for --dry-run; a real run takes its shape from the launcher");
  }
  const session::Spec as_given = acceptance_job(arguments);
  if (!arguments.has("resume")) return launch(spec.job, as_given);
  return launch(spec.job, [&](runtime::Job& job) {
    const Arguments all = resumed_arguments(job, arguments);
    job.set_timeout(job_spec(all).timeout_seconds);
    return acceptance_job(all);
  });
}

}  // namespace

session::Schedule schedule_acceptance(const FittedPlan& plan, const Arguments& arguments,
                                      const session::Allocation& allocation) {
  const std::filesystem::path root = root_folder(arguments);
  fabric::FabricSpec links = plan.fabric;
  links.root = root;
  links.serves_order = true;

  session::Schedule schedule{.flags = flags_to_repeat(arguments)};
  const std::vector<std::optional<double>> seconds_left = seconds_left_of(plan, allocation);
  std::vector<FittedPlan::Test> to_run;
  for (std::size_t at = 0; at < plan.tests.size(); ++at) {
    FittedPlan::Test test = plan.tests[at];
    if (test.step.groups.empty()) schedule.tests.push_back({test.step.name, test.step.description, test.step.unfit});
    if (!seconds_left[at]) continue;
    const double seconds = seconds_left[at].value_or(0);
    schedule.tests.push_back({.name = test.step.name,
                              .row = test.step.description,
                              .seconds = seconds,
                              .credited_seconds = test.timing.duration_seconds.value_or(0) - seconds,
                              .row_number = static_cast<int>(test.step.row) + 1});
    if (test.timing.duration_seconds) test.timing.duration_seconds = seconds;
    to_run.push_back(std::move(test));
  }
  const BurnSchedule burn(plan, to_run, arguments, allocation);
  schedule.burn_seconds = burn.whole().seconds;

  // Tests in a row that train the same thing share one stage, and so one plan of the step.
  stages::Workloads workloads;
  std::vector<std::vector<stages::TimedTest>> tests;  // [workload]
  for (const FittedPlan::Test& planned : to_run) {
    const auto& [step, workload, timing, soak, burn_share] = planned;
    if (workloads.empty() || workloads.back().record != workload.record) {
      workloads.push_back(workload);
      tests.emplace_back();
    }
    // The smallest groups have the largest shards, and whether those fit is checked before anything is measured.
    const int ranks = static_cast<int>(step.groups.front().size());
    if (tests.back().empty() || ranks < workloads.back().spec.ranks()) workloads.back() = workload.in_group(ranks);
    tests.back().push_back({{step.name, step.groups}, timing, soak ? std::optional(links) : std::nullopt});
    burn.add_turns(planned, tests.back().back());
  }

  schedule.stages = {stages::inventory(root, expected_gpus(arguments)), stages::brief_self_test(root, workloads),
                     stages::gpu_probes(workloads, gemm_seconds(arguments)),
                     stages::host_probes(root, stages::all_tiny(workloads)), stages::fabric_tests(allocation, links)};
  if (const auto folder = arguments.text("storage")) {
    schedule.stages.insert(schedule.stages.begin() + 1,
                           stages::storage_test(allocation, *folder, storage_bytes(arguments)));
  }
  if (const auto turn = burn.first_turn()) schedule.stages.push_back(*turn);
  for (std::size_t i = 0; i < workloads.size(); ++i) {
    schedule.stages.push_back(stages::training_tests(allocation, workloads[i], tests[i]));
  }
  return schedule;
}

Command accept_command() {
  Flags flags{{"plan", "quick|playbook|production|soak|FILE",
               "(quick); FILE is TOML, or results whose plan is to be run again. The training flags below "
               "override each of its tests"},
              {"soak", "24h", "end with a soak of this length"},
              {"burn", "15m", "the length of the burn, over all its turns; 0 for none (as the plan says)"},
              expect_gpus_flag(),
              {"all-pairs", "", "test every pair of hosts, in place of three partners for each"},
              {"storage", "DIR", "also write and read a checkpoint in this folder, from every rank at once"},
              {"storage-bytes", "SIZE",
               "each rank's file (its shard of llama's checkpoint, from 1G to 12G, or more to show an ordered rate; "
               "16M on CPUs)"},
              {"resume", "",
               "go on with the unfinished acceptance in --output, on this job's nodes and with its first job's flags"},
              {"absent", "NODES", "a Slurm host list of nodes that could not start the program, and are rejected"},
              {"show-plan", "", "print the plan's TOML and stop"},
              {"nodes", "N", "for --dry-run: the cluster's nodes (1)"},
              {"gpus-per-node", "N[,N...]", "for --dry-run: the GPUs in every node, or in each (8)"},
              root_flag()};
  return {.name = "accept",
          .summary = "The whole acceptance in one job: inventory, self-test, probes, fabric, burn, training, soak.",
          .example = "srun --mpi=pmix gpuaccept accept --plan playbook --expect-gpus 64 --output cluster.h5",
          .flags = flags + run_flags(),
          .execute = execute_accept,
          .parallel = true};
}

}  // namespace gpuaccept::cli
