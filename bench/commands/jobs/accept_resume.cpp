#include "bench/commands/jobs/accept_resume.hpp"

#include <thread>

#include "bench/cli/verdict_output.hpp"
#include "bench/commands/commands.hpp"
#include "bench/commands/jobs/accept_plan.hpp"
#include "bench/runtime/messages.hpp"
#include "bench/runtime/signals.hpp"
#include "reporting/loading/liveness.hpp"
#include "reporting/store/results_file.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/same_node.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::cli {
namespace {

/// Tells when the job that wrote a file is over, so that another may take the file.
class EarlierJob {
 public:
  EarlierJob(const runtime::Job& job, const Arguments& given)
      : job_(job), path_(given.text("output").value_or("")), absent_(given.text("absent").value_or("")) {}

  /// False if that cannot be told yet. Throws InputError if the job still runs.
  bool is_over() {
    if (std::error_code error; !std::filesystem::exists(path_, error))
      throw InputError(fmt::format("--resume: there is no file {}. Without --resume, a new acceptance begins", path_));
    const std::optional<RunProgress> earlier = status_.progress;
    status_ = store::read_job_status(path_);
    const std::optional<RunProgress>& progress = status_.progress;
    if (!progress || !still_runs(*progress) || is_writer_absent()) return true;

    // A launcher may return a moment before the last of its processes is gone.
    constexpr double dying_seconds = 3;
    const bool has_written_again = earlier && earlier->written_unix_seconds != progress->written_unix_seconds;
    if (has_written_again || (is_from_this_machine(*progress) && job_.seconds() > dying_seconds)) {
      throw InputError(fmt::format(
          "--resume: the job that writes {} still runs, on {}. Stop it first, or follow it with 'gpuaccept watch'",
          path_, status_.first_host));
    }
    if (is_from_this_machine(*progress)) return false;
    if (is_earlier_step_of_this_job()) return true;
    if (!earlier) {
      job_.warn(fmt::format("{} has a recent checkpoint from {}. Waiting up to {} to see whether its job still runs",
                            path_, status_.first_host, duration_of(seconds_until_overdue(*progress))));
    }
    return false;
  }

  /// Only the stored plan can be resumed. The first job's command may be given again, though its plan's file is gone.
  void refuse_another_plan(const Arguments& given) const {
    const PlanRecord& stored = status_.plan;
    const std::optional<std::string> name = given.text("plan");
    if (!name || stored.toml.empty()) return;
    if (std::error_code error; *name == stored.name && !std::filesystem::exists(*name, error)) return;
    if (load_plan(given).toml == stored.toml) return;
    throw InputError(fmt::format(
        "--resume: {} was begun with another plan ('{}' as it then was). Leave out --plan to go on with that one, or "
        "--resume to begin a new acceptance",
        path_, stored.name));
  }

  /// A file that has no list for --resume still has that for a retest.
  const std::string& flags() const {
    return status_.plan.resume_flags.empty() ? status_.plan.flags : status_.plan.resume_flags;
  }

 private:
  /// A node that is given up may be frozen, with its process still there.
  bool is_writer_absent() const { return has_node(expand_host_list(absent_), status_.first_host); }

  bool is_earlier_step_of_this_job() const {
    const auto id = job_.environment().find("SLURM_JOB_ID");
    return id != job_.environment().end() && id->second == status_.provenance.job_id;
  }

  const runtime::Job& job_;
  std::string path_;
  std::string absent_;
  store::JobStatus status_;
};

/// The file holds the text of the plan and of the criteria, so their own files may be gone. The rest tell of one
/// launch.
Flags flags_that_are_kept() {
  return all_but(accept_command().flags, {"plan", "policy", "baseline", "order", "topology", "waivers", "output",
                                          "overwrite", "resume", "absent"});
}

Arguments stored_arguments(const std::string& flags, const std::string& path) {
  try {
    return {split(flags, '\n'), flags_that_are_kept()};
  } catch (const InputError& error) {
    throw InputError(fmt::format("--resume: in the flags that {} holds: {}", path, error.what()));
  }
}

}  // namespace

std::string flags_to_resume(const Arguments& arguments) { return as_lines(arguments, flags_that_are_kept()); }

Arguments resumed_arguments(runtime::Job& job, const Arguments& given) {
  const std::string path = given.text("output").value_or("");
  EarlierJob earlier(job, given);
  std::string flags;
  for (bool is_over = false; !is_over;) {
    const runtime::Deadline deadline(job.timeout_seconds(),
                                     job.leads() ? "--resume: " + path + " could not be read within --timeout" : "",
                                     exit_fail);
    job.on_each_rank([&] {
      is_over = job.leads() && earlier.is_over();
      if (is_over) earlier.refuse_another_plan(given);
    });
    std::tie(is_over, flags) = runtime::broadcast(job.control(), std::pair(is_over, earlier.flags()));
    if (!is_over) std::this_thread::sleep_for(std::chrono::milliseconds(250));
  }
  job.restart_clock();

  const Arguments stored = stored_arguments(flags, path);
  // The ranks of a rehearsal take their names before they can be told of the file.
  if (stored.has("share-gpu") && !given.has("share-gpu"))
    throw InputError(fmt::format("--resume: {} is a rehearsal, so give --share-gpu again", path));
  const std::optional<std::string> json = stored.text("json");
  if (!given.has("json") && (json == "-" || json == "/dev/stdout")) keep_standard_output_for_results();
  return laid_over(given, stored);
}

}  // namespace gpuaccept::cli
