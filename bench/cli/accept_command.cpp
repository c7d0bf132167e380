#include <algorithm>

#include <fmt/format.h>

#include "bench/cli/accept_plan.hpp"
#include "bench/cli/commands.hpp"
#include "bench/cli/training_job.hpp"
#include "bench/preflight/fleet_inventory.hpp"
#include "collectives/packing.hpp"
#include "reporting/render/inventory_table.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::cli {
namespace {

/// One rank's part in the whole sequence.
class Acceptance {
 public:
  Acceptance(runtime::Job& job, const RunSpec& spec, const Arguments& arguments)
      : job_(job),
        arguments_(arguments),
        recorded_(job, arguments, "accept",
                  [](const Results& results) { return render::inventory_table(results.inventory); }),
        stages_(job, spec, recorded_) {}

  int execute() {
    // The plan may be in a results file, and HDF5 is the checkpoints' once they begin.
    PlanText text;
    recorded_.before_output([&](CriteriaFlags& criteria) {
      text = load_plan(arguments_);
      if (text.criteria) criteria.inherit(*text.criteria);
    });
    return recorded_.execute([&] {
      const auto parts = collectives::unpack(job_.control().broadcast(collectives::pack({text.name, text.toml})));
      text = {parts.at(0), parts.at(1)};
      const Assignment& assignment = stages_.assign();
      std::filesystem::path root;
      job_.together([&] {
        root = root_folder(arguments_);
        plan_ = fit_plan(text, arguments_, training::capabilities_of(assignment.ranks), job_.hosts());
        plan_.fabric.root = root;
      });
      Inventory inventory = preflight::take_inventory(job_, preflight::HostFiles(root), assignment.ranks);
      inventory.expected_gpus = expected_gpus(arguments_);
      recorded_.results().with([&](Results& results) {
        results.plan = record_of(text);
        results.inventory = std::move(inventory);
      });
      if (!assignment.usable) return;

      const std::vector<Flight> flights = flights_of_ladder();
      std::vector<training::ResolvedWorkload> workloads(flights.size());
      std::ranges::transform(flights, workloads.begin(), &Flight::workload);
      stages_.open(workloads, root);
      stages_.probe_gpus();
      stages_.test_fabric(plan_.fabric);
      for (const Flight& flight : flights) stages_.train(flight.workload, flight.rungs);
      stages_.finish();
    });
  }

 private:
  /// Rungs in a row that train the same thing, and so share one plan of the step.
  struct Flight {
    training::ResolvedWorkload workload;
    std::vector<Rung> rungs;
  };

  PlanRecord record_of(const PlanText& text) const {
    PlanRecord record{text.name, text.toml};
    for (const FittedPlan::Test& test : plan_.tests) {
      const double seconds = test.step.groups.empty() ? 0 : test.timing.duration_seconds.value_or(0);
      record.tests.push_back({test.step.name, test.step.description, test.step.unfit, seconds});
    }
    return record;
  }

  std::vector<Flight> flights_of_ladder() {
    std::vector<Flight> flights;
    for (const FittedPlan::Test& test : plan_.tests) {
      if (test.step.groups.empty()) continue;
      if (flights.empty() || flights.back().workload.record != test.workload.record) flights.push_back({test.workload});
      Rung& rung = flights.back().rungs.emplace_back(Rung{{test.step.name, test.step.groups}, test.timing, true});
      if (test.soak)
        rung.timing.after_repeat = [this, name = test.step.name](int repeat) { retest_fabric(name, repeat); };
    }
    return flights;
  }

  /// Briefly, so that the GPUs have no time to cool.
  void retest_fabric(const std::string& test, int repeat) {
    fabric::FabricSpec spec = plan_.fabric;
    spec.name = fmt::format("{}-fabric-{}", test, repeat + 1);
    spec.collectives = {Collective::all_reduce};
    spec.most_bytes = std::min(spec.most_bytes, spec.most_pair_bytes);
    spec.size_factor = 2;
    spec.least_bytes = std::max<std::int64_t>(spec.most_bytes / 16, sizeof(float));
    if (spec.pairs == fabric::FabricSpec::Pairs::all) spec.pairs = fabric::FabricSpec::Pairs::screen;
    stages_.test_fabric(spec);
  }

  runtime::Job& job_;
  const Arguments& arguments_;
  RecordedJob recorded_;
  TrainingJob stages_;
  FittedPlan plan_;
};

int execute_accept(const Arguments& arguments) {
  const RunSpec spec = run_spec(arguments.without({"seq-length"}));
  expected_gpus(arguments);
  arguments.duration_seconds("soak", 7 * 24 * 3600);
  for (const char* flag : {"output", "json"}) refuse_overwriting_inputs(arguments, flag, arguments.texts("plan"));
  if (arguments.has("dry-run") || arguments.has("show-plan")) {
    if (runtime::launcher_rank(runtime::current_environment()) != 0) return exit_ok;
    const PlanText text = load_plan(arguments);
    arguments.has("show-plan") ? print_result(text.toml) : print_fitted_plan(text, arguments);
    return exit_ok;
  }
  if (arguments.has("nodes") || arguments.has("gpus-per-node")) {
    throw InputError("--nodes and --gpus-per-node are for --dry-run; a real run takes its shape from the launcher");
  }
  return as_job(spec.job, [&](runtime::Job& job) { return Acceptance(job, spec, arguments).execute(); });
}

}  // namespace

Command accept_command() {
  std::vector<Flag> flags{{"plan", "quick|playbook|soak|FILE",
                           "(quick); FILE is TOML, or results whose plan is to be run again. The training flags below "
                           "override each of its tests"},
                          {"soak", "24h", "end with a soak of this length"},
                          expect_gpus_flag(),
                          {"all-pairs", "", "test every pair of hosts, in place of three partners for each"},
                          {"show-plan", "", "print the plan's TOML and stop"},
                          {"nodes", "N", "for --dry-run: the cluster's nodes (1)"},
                          {"gpus-per-node", "N[,N...]", "for --dry-run: the GPUs in every node, or in each (8)"},
                          root_flag()};
  for (const Flag& flag : run_flags()) flags.push_back(flag);
  return {.name = "accept",
          .summary = "The whole acceptance in one job: inventory, self-test, probes, fabric, training ladder and soak.",
          .example = "srun --mpi=pmix gpuaccept accept --plan playbook --expect-gpus 64 --output cluster.h5",
          .flags = flags,
          .execute = execute_accept,
          .parallel = true};
}

}  // namespace gpuaccept::cli
