#include <algorithm>

#include <fmt/format.h>

#include "bench/cli/commands.hpp"
#include "bench/cli/devices.hpp"
#include "bench/cli/provenance.hpp"
#include "bench/cli/verdict_output.hpp"
#include "bench/preflight/fleet_inventory.hpp"
#include "bench/preflight/passthrough.hpp"
#include "bench/runtime/deadline.hpp"
#include "reporting/render/inventory_table.hpp"
#include "reporting/store/input_file.hpp"
#include "reporting/store/pending_file.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/verdict/judge.hpp"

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

preflight::Findings check_as_hypervisor(const preflight::HostFiles& files, const Arguments& arguments) {
  preflight::Findings found = preflight::check_hypervisor(files);
  if (const auto path = arguments.text("vm")) {
    const std::string bytes = store::InputFile(*path).read_all(preflight::most_definition_bytes);
    std::ranges::copy(preflight::check_guest_definition(preflight::parse_guest_definition(bytes, *path), files),
                      std::back_inserter(found));
  }
  return found;
}

preflight::Findings check_as_guest(const preflight::HostFiles& files, const Arguments& arguments) {
  const std::string image = arguments.text("container-image").value_or("");
  if (image.starts_with('-')) throw InputError("--container-image takes an image's name, not '" + image + "'");
  const double seconds = job_spec(arguments).timeout_seconds;
  const runtime::Deadline deadline(2 * seconds, "the GPU's driver does not answer; read dmesg", exit_fail);
  return preflight::check_guest(files, {telemetry::list_gpus(), std::atoi(library_versions()["cuda"].c_str()),
                                        try_kernel_on_each_gpu, image, seconds});
}

int execute_preflight(const Arguments& arguments) {
  const std::string role = arguments.choice("role", {"node", "guest", "hypervisor"}).value_or("node");
  for (const auto& [flag, its_role] :
       {std::pair{"expect-gpus", "node"}, {"vm", "hypervisor"}, {"container-image", "guest"}}) {
    if (arguments.has(flag) && role != its_role) throw InputError(fmt::format("--{} is for --role {}", flag, its_role));
  }
  expected_gpus(arguments);
  if (role == "node")
    return as_job(job_spec(arguments), [&](runtime::Job& job) { return survey_nodes(job, arguments); });

  for (const char* flag : {"output", "json"}) refuse_overwriting_inputs(arguments, flag, arguments.texts("vm"));
  const SurveyOutput output(arguments);
  const preflight::HostFiles files(root_folder(arguments));
  Results results{.provenance = provenance_of(runtime::current_environment(), "preflight"),
                  .ranks = {{.host = runtime::host_name()}},
                  .complete = true};
  results.inventory.setup = role == "guest" ? check_as_guest(files, arguments) : check_as_hypervisor(files, arguments);
  return output.report(std::move(results));
}

}  // namespace

Command preflight_command() {
  std::vector<Flag> flags{
      {"role", "node|guest|hypervisor", "take the inventory, or check one side of GPU passthrough (node)"},
      {"vm", "FILE", "on a hypervisor: also check this libvirt domain XML or OpenNebula template"},
      {"container-image", "IMAGE", "in a guest: see that a Docker container of this image finds the GPUs"},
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
          .summary = "Show what the hosts are made of and the odd ones out, or check GPU passthrough.",
          .example = "srun --mpi=pmix --ntasks-per-node=1 gpuaccept preflight --role node --expect-gpus 64",
          .flags = flags,
          .execute = execute_preflight,
          .parallel = true};
}

}  // namespace gpuaccept::cli
