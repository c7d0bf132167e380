#include <cstring>
#include <ctime>

#include <fmt/chrono.h>

#include "bench/cli/benchmark_output.hpp"
#include "bench/cli/verdict_output.hpp"
#include "bench/commands/commands.hpp"
#include "bench/launch/benchmark_steps.hpp"
#include "bench/launch/host_file.hpp"
#include "bench/launch/program.hpp"
#include "bench/launch/settings.hpp"
#include "bench/launch/supervisor.hpp"
#include "bench/runtime/signals.hpp"
#include "reporting/loading/evidence_files.hpp"
#include "reporting/store/input_file.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/same_node.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::cli {
namespace {

using launching::setting;
using launching::Words;

/// A hidden folder beside the results, since that is a place that the ranks can see.
class LaunchFolder {
 public:
  explicit LaunchFolder(const std::filesystem::path& output) {
    const std::filesystem::path parent = std::filesystem::absolute(output.empty() ? "results" : output).parent_path();
    std::string pattern = parent / ".gpuaccept-XXXXXX";
    if (::mkdtemp(pattern.data()) == nullptr)
      throw InputError(fmt::format("cannot write in {}: {}", parent.string(), std::strerror(errno)));
    path = pattern;
  }
  ~LaunchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }
  LaunchFolder(const LaunchFolder&) = delete;
  LaunchFolder& operator=(const LaunchFolder&) = delete;

  std::filesystem::path path;
};

struct ChosenHosts {
  LauncherKind kind = LauncherKind::ssh;
  launching::Hosts hosts;  ///< none under Slurm, which knows them
};

ChosenHosts take_hosts(Words& words, const runtime::Environment& environment) {
  constexpr std::size_t most_file_bytes = std::size_t{16} << 20U;
  const std::optional<std::string> list = words.value("hosts");
  std::optional<std::string> file = words.value("hostfile");
  words.take("hosts");
  words.take("hostfile");
  if (list && file) throw InputError("give --hosts or --hostfile, not both");
  const bool in_mpi_job = setting(environment, "K_MPI_JOB_ROLE") == "launcher";
  const LauncherKind kind = in_mpi_job ? LauncherKind::kubernetes : LauncherKind::ssh;
  if (list) return {kind, launching::parse_host_list(*list)};
  if (!file && environment.contains("SLURM_JOB_ID")) return {LauncherKind::slurm};
  if (!file && !in_mpi_job) return {kind, {{"localhost", runtime::host_name()}}};
  if (!file) file = setting(environment, "OMPI_MCA_orte_default_hostfile");
  if (file->empty())
    throw InputError("this MPIJob has no host file of Open MPI's; set its mpiImplementation to OpenMPI");
  return {kind, launching::parse_host_file(store::InputFile(*file).read_all(most_file_bytes), *file)};
}

void check_launched_command(const Words& words, const runtime::Environment& environment) {
  const std::vector<std::string> known{"accept", "run", "collectives", "preflight", "selftest", "benchmark"};
  if (std::ranges::count(known, words.command()) == 0) {
    throw InputError(fmt::format("launch needs a command before its flags: one of {}.{}", joined(known, ", "),
                                 did_you_mean(words.command(), known)));
  }
  if (runtime::launcher_tasks(environment) > 1 || launching::whole_number(setting(environment, "WORLD_SIZE"), 2))
    throw InputError("launch starts the ranks itself, so run it once, and not under srun, mpirun or torchrun");
}

std::string results_name(const runtime::Environment& environment, const char* kind) {
  const std::string job = setting(environment, "SLURM_JOB_ID");
  if (job.empty())
    return launching::unused_name(fmt::format("{}-{:%Y%m%d-%H%M%S}", kind, fmt::gmtime(std::time(nullptr))));
  const std::string stem = fmt::format("{}-{}", kind, job);
  return environment.contains("SLURM_RESTART_COUNT") ? stem + ".h5" : launching::unused_name(stem);
}

bool was_requeued(const runtime::Environment& environment) {
  return setting(environment, "SLURM_RESTART_COUNT").find_first_not_of('0') != std::string::npos;
}

std::unique_ptr<launching::Launcher> open_launcher(ChosenHosts chosen, const launching::Request& request,
                                                   const std::vector<std::string>& absent) {
  if (chosen.kind == LauncherKind::slurm) return launching::slurm_launcher(request);
  std::erase_if(chosen.hosts, [&](const launching::Host& host) { return has_node(absent, host.name); });
  if (chosen.hosts.empty()) throw InputError("--absent names all the hosts");
  return launching::ssh_launcher(request, chosen.hosts, chosen.kind == LauncherKind::kubernetes);
}

/// To find no GPU is a fault of the nodes, and never a reason to test their CPUs.
void require_gpus_by_default(Words& words) {
  if (!words.has("device")) words.set("device", "cuda");
}

/// The ranks of a resumed job take all of them from the file. These are the ones that matter here too.
void add_flags_of_first_job(Words& words, const std::string& output) {
  const Words first(split(store::read_job_status(output).plan.resume_flags, '\n'));
  words.add_missing(first, {"device", "timeout", "checkpoint-interval", "json", "root", "memory-fraction"},
                    {"strict", "exit-zero", "no-bind", "no-graph", "all-pairs"});
}

/// For a command that gives its own output, and has nothing to resume.
int launch_one_step(Words words, const ChosenHosts& chosen, const runtime::Environment& environment) {
  if (words.command() != "preflight") require_gpus_by_default(words);
  const LaunchFolder folder(words.value("output").value_or(""));
  const auto launcher = open_launcher(chosen, {environment, words, folder.path}, {});
  return launcher->run({launcher->hosts(), words}).exit_code;
}

/// For a benchmark that stores its points. Its table comes from the file, after the last job step.
int launch_sweeps(Words words, const ChosenHosts& chosen, const runtime::Environment& environment) {
  if (words.has("job-step")) throw InputError("launch gives --job-step itself");
  if (words.has("resume") && !words.has("output"))
    throw InputError("--resume needs --output, with the name of the unfinished results");
  if (!words.has("output")) words.set("output", results_name(environment, "benchmark"));
  const std::string output = words.value("output").value_or("");
  if (was_requeued(environment) && std::filesystem::exists(output)) words.set("resume");

  const Arguments arguments(words.copy_of({"json", "output", "plan"}, {"overwrite", "resume"}),
                            {{"json", "FILE"}, {"output", "FILE"}, {"plan", "FILE"}, {"overwrite"}, {"resume"}});
  for (const char* flag : {"output", "json"}) refuse_overwriting_inputs(arguments, flag, arguments.texts("plan"));
  store::check_writable(output, words.has("overwrite") || words.has("resume"));
  const BenchmarkOutput table(arguments, output);
  if (table.json_on_standard_output()) keep_standard_output_for_results();
  words.take("json");

  const LaunchFolder folder(output);
  const auto launcher = open_launcher(chosen, {environment, words, folder.path}, {});
  const launching::BenchmarkEnd end =
      launching::run_benchmark_steps(*launcher, words, [] { return !runtime::stop_signal().empty(); });
  const bool was_refused = end.exit_code == exit_bad_input;
  if (!end.has_results) return was_refused ? exit_bad_input : exit_broken;
  const int exit_code = table.report();
  return was_refused ? exit_bad_input : exit_code;
}

Verdict verdict_on_file(const std::string& file) {
  const LoadedEvidence loaded = load_evidence({file});
  return judge_loaded(loaded, CriteriaFlags(Arguments({}, {})).choose(loaded.criteria));
}

/// `files` are the results that it retests.
int launch_and_judge(Words words, std::vector<std::string> files, const ChosenHosts& chosen,
                     const runtime::Environment& environment) {
  const bool accepts = words.command() == "accept";
  if (!files.empty() && !words.has("plan")) words.set("plan", files.front());
  for (const std::string& file : files) store::read_job_status(file);  // so that a wrong name is refused now
  if (!words.has("output")) words.set("output", results_name(environment, files.empty() ? "gpuaccept" : "retest"));
  const std::string output = words.value("output").value_or("");
  if (accepts && was_requeued(environment) && std::filesystem::exists(output)) words.set_to_resume();
  if (words.has("resume") && std::filesystem::exists(output)) add_flags_of_first_job(words, output);
  require_gpus_by_default(words);

  std::vector<std::string> verdict_words =
      words.copy_of(launching::criteria_flags, {"strict", "exit-zero", "overwrite"});
  append(verdict_words, words.copy_of({"json", "output"}));
  const Arguments arguments(verdict_words, offline_verdict_flags() + Flags{{"output", "FILE"}});
  refuse_overwriting_inputs(arguments, "output", files);
  store::check_writable(output, words.has("overwrite") || words.has("resume"));
  std::vector<std::string> named = files;
  named.push_back(output);
  VerdictOutput verdict(arguments, named);
  if (words.has("resume")) verdict.replace_report();
  if (verdict.json_on_standard_output()) keep_standard_output_for_results();

  const LaunchFolder folder(output);
  launching::Job job{
      .absent = accepts ? expand_host_list(joined(words.take("absent"), ",")) : std::vector<std::string>{},
      .most_restarts = launching::number_in(environment, "GPUACCEPT_RESTARTS", 0),
      .scratch = folder.path,
      .judge = verdict_on_file,
      .must_stop = [] { return !runtime::stop_signal().empty(); }};
  const auto launcher = open_launcher(chosen, {environment, words, folder.path}, job.absent);
  if (words.command() != "run" && !words.has("topology")) {
    if (const auto topology = launcher->topology()) words.set("topology", *topology);
  }
  job.words = words;
  const launching::JobEnd end = launching::supervise(*launcher, job);
  if (end.files.empty()) {
    if (end.exit_code == exit_bad_input) return exit_bad_input;
    if (job.must_stop()) return exit_incomplete;
    launching::say(fmt::format("the job step ended with status {} before it wrote {}", end.exit_code, output));
    return end.exit_code == exit_fail ? exit_fail : exit_broken;
  }
  append(files, end.files);
  const int exit_code = verdict.report_on_files(files, output, accepts);
  return end.exit_code == exit_bad_input ? exit_bad_input : exit_code;
}

int execute_launch(const Arguments& arguments) {
  Words words(arguments.operands());
  if (const auto folder = words.value("copy-to")) {
    launching::copy_own_program(*folder);
    return exit_ok;
  }
  const runtime::Environment environment = runtime::current_environment();
  const ChosenHosts chosen = take_hosts(words, environment);
  const std::vector<std::string> retested = words.take("retest");
  check_launched_command(words, environment);
  const std::string command = words.command();
  if (!retested.empty() && command != "accept") throw InputError("--retest is for 'accept'");
  runtime::catch_all_stop_signals();
  const bool stores_points = words.has("plan") || words.has("output") || words.has("resume");
  if (command == "benchmark" && stores_points && !words.has("dry-run"))
    return launch_sweeps(words, chosen, environment);
  const bool stores_and_judges = command == "accept" || command == "run" || command == "collectives";
  if (!stores_and_judges || words.has("dry-run") || words.has("show-plan"))
    return launch_one_step(words, chosen, environment);
  return launch_and_judge(words, retested, chosen, environment);
}

}  // namespace

Command launch_command() {
  return {
      .name = "launch",
      .operands = "COMMAND [FLAGS]",
      .summary = "Start a command with a rank for each GPU, on Slurm, ssh hosts or an MPIJob; go on after dead nodes",
      .example = "gpuaccept launch --hosts 'gpu[01-08]' accept --plan playbook --expect-gpus 64",
      .flags = {{"hosts", "LIST",
                 "hosts to reach with ssh, as in gpu[01-08],spare (Slurm's allocation, an MPIJob's "
                 "workers, or else this host)"},
                {"hostfile", "FILE", "the same, with one on each line; Open MPI's form will do"},
                {"retest", "FILE.h5",
                 "for 'accept': repeat the plan of these results, and judge both. Give it "
                 "again for each further file",
                 true},
                {"copy-to", "DIR",
                 "only copy this launcher to a new folder, so that it can run outside its container"}},
      .execute = execute_launch,
      .takes_command = true};
}

}  // namespace gpuaccept::cli
