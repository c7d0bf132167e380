#include <cstdio>

#include "bench/cli/commands.hpp"
#include "bench/cli/job_flags.hpp"
#include "bench/cli/provenance.hpp"
#include "bench/cli/verdict_output.hpp"
#include "bench/preflight/fleet_inventory.hpp"
#include "reporting/acceptance/judge.hpp"
#include "reporting/render/inventory_table.hpp"
#include "reporting/store/pending_file.hpp"

namespace gpuaccept::cli {
namespace {

/// Judges what was found, and stores it if --output asks.
class SurveyOutput {
 public:
  explicit SurveyOutput(const Arguments& arguments)
      : arguments_(arguments), output_(arguments, arguments.texts("output")) {
    if (const auto path = arguments.text("output")) store::check_writable(*path, arguments.has("overwrite"));
  }

  int report(Results results) const {
    if (!output_.json_on_standard_output()) print_result(render::inventory_table(results.inventory));
    if (const auto path = arguments_.text("output")) {
      return output_.store_and_report(std::move(results), *path, arguments_.has("overwrite"));
    }
    acceptance::Evidence evidence;
    evidence.add({"", std::move(results)});
    Verdict verdict = acceptance::judge(evidence, output_.criteria().choose());
    verdict.inputs.clear();
    return output_.report(verdict);
  }

 private:
  const Arguments& arguments_;
  VerdictOutput output_;
};

int survey_nodes(runtime::Job& job, const Arguments& arguments) {
  std::optional<SurveyOutput> output;
  runtime::SharedResults shared;
  int exit_code = exit_ok;
  const auto conclude = [&](const std::vector<Event>& causes, const runtime::Testimony& /*testimony*/) {
    shared.keep_for_good();
    return shared.with([&](Results& results) {
      results.events = causes;
      return output ? output->report(results) : exit_fail;
    });
  };
  const auto work = [&] {
    std::filesystem::path root;
    job.together([&] {
      root = root_folder(arguments);
      shared.with([&](Results& results) {
        if (job.leads()) output.emplace(arguments);
        results.provenance = provenance_of(job.environment(), "preflight");
        for (const std::string& host : job.hosts()) results.ranks.push_back({.host = host});
      });
    });
    job.watchdog().heed_signals();
    Inventory inventory = preflight::take_inventory(job, preflight::HostFiles(root), {});
    inventory.expected_gpus = expected_gpus(arguments);
    shared.with([&](Results& results) {
      results.inventory = std::move(inventory);
      results.complete = true;
    });
  };
  job.supervise({.conclude = conclude}, work, [&] {
    if (job.leads()) exit_code = shared.with([&](Results& results) { return output->report(results); });
  });
  return exit_code;
}

int execute_preflight(const Arguments& arguments) {
  arguments.choice("role", {"node"});
  expected_gpus(arguments);
  return as_job(job_spec(arguments), [&](runtime::Job& job) { return survey_nodes(job, arguments); });
}

}  // namespace

Command preflight_command() {
  std::vector<Flag> flags{{"role", "node", "what this machine is (node)"},
                          expect_gpus_flag(),
                          root_flag(),
                          {"output", "FILE.h5", "also store what was found"},
                          {"overwrite", "", "replace the output if it exists"}};
  for (const std::vector<Flag>& shared : {job_flags(), verdict_flags()}) {
    std::ranges::copy_if(shared, std::back_inserter(flags), [](const Flag& flag) {
      return flag.name == "timeout" || flag.name == "json" || flag.name == "strict" || flag.name == "exit-zero";
    });
  }
  return {.name = "preflight",
          .summary = "List what each host is made of, and show the odd ones out. It puts no load on a GPU.",
          .example = "srun --mpi=pmix --ntasks-per-node=1 gpuaccept preflight --role node --expect-gpus 64",
          .flags = flags,
          .execute = execute_preflight,
          .parallel = true};
}

}  // namespace gpuaccept::cli
