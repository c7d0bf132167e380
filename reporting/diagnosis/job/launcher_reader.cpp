#include "reporting/diagnosis/job/launcher_reader.hpp"

#include "reporting/diagnosis/signature_table.hpp"

namespace gpuaccept::logs {
namespace {

constexpr Meaning crashed{"job.crashed"};
/// A victim aborts too, and a launcher kills the ranks that are left.
constexpr Meaning aborted{"job.crashed", Weight::aftermath};
constexpr Meaning mpi_did_not_start{"job.mpi_start", Weight::consequence, true};
constexpr Meaning ended_badly{};
constexpr std::string_view by_srun = "srun: error: ";
constexpr std::string_view torchrun_host = "host      : ";
constexpr std::string_view torchrun_rank = "rank      : ";
constexpr std::string_view hydra_host = " RUNNING AT ";
constexpr std::string_view by_slurm = " CANCELLED AT ";

// The first that matches wins.
constexpr Signature launcher_wordings[] = {
    {": Segmentation fault", crashed, ": task", by_srun},
    {": Bus error", crashed, ": task", by_srun},
    {": Illegal instruction", crashed, ": task", by_srun},
    {": Floating point exception", crashed, ": task", by_srun},
    {": Aborted", aborted, ": task", by_srun},
    {": Out Of Memory", {"job.out_of_memory"}, ": task", by_srun},
    {"kill event", {"job.out_of_memory", Weight::echo}, "Detected "},
    {"Exceeded job memory limit", {"job.out_of_memory", Weight::echo}},
    {"Node failure on ", {"job.node_failure"}, "", "Node failure on "},
    {"DUE TO NODE FAILURE", {"job.node_failure", Weight::echo, true}},
    {"Task launch for ", {"job.launch_failed"}, " failed on node ", " failed on node "},

    {"exited on signal 11", crashed, "", " on node "},
    {"exited on signal 7", crashed, "", " on node "},
    {"exited on signal 4", crashed, "", " on node "},
    {"exited on signal 8", crashed, "", " on node "},
    {"exited on signal 6", aborted, "", " on node "},
    {"exited on signal 9", aborted, "", " on node "},
    {"] Signal: Segmentation fault", crashed, "", "["},
    {"] Signal: Bus error", crashed, "", "["},
    {"] Caught signal 11", crashed, "", "["},  // UCX
    {"] Caught signal 7", crashed, "", "["},
    {"Remote daemon: ", {"job.node_failure"}, " on node ", " on node "},

    {"(SIGSEGV) received by PID", crashed},
    {"(SIGBUS) received by PID", crashed},
    {"(SIGILL) received by PID", crashed},
    {"(SIGABRT) received by PID", aborted},
    {"KILLED BY SIGNAL: 11", crashed},  // Intel MPI
    {"KILLED BY SIGNAL: 7", crashed},
    {"=   EXIT CODE: 139", crashed},  // MPICH

    {"collective timeout seq=", mpi_did_not_start},
    {"exceeded the retry limit", mpi_did_not_start, "pmixp_"},
    {"An error occurred in MPI_Init", mpi_did_not_start},
    {"MPI_INIT has failed", mpi_did_not_start},
    {"It looks like MPI_INIT failed", mpi_did_not_start},
    {"It looks like orte_init failed", mpi_did_not_start},
    {"Fatal error in PMPI_Init", mpi_did_not_start},
    {"Fatal error in MPI_Init", mpi_did_not_start},
    {"Fatal error in internal_Init", mpi_did_not_start},
    {"PMI2_Init failed", mpi_did_not_start},
    {"PMIx_Init failed", mpi_did_not_start},
    {"OMPI was not built with SLURM's PMI", mpi_did_not_start},
    {"No PMIx server was reachable", mpi_did_not_start},
    {"unable to reliably start one or more daemons", mpi_did_not_start},
    {"There are not enough slots available", mpi_did_not_start},

    {by_srun, ended_badly},
    {by_slurm, ended_badly},
    {"srun: Job step aborted", ended_badly},
    {"exited on signal", ended_badly},
    {"exited with non-zero status", ended_badly},
    {"has exited due to process rank", ended_badly},
    {"MPI_ABORT was invoked", ended_badly},
    {"BAD TERMINATION OF ONE OF YOUR", ended_badly},
    {"ChildFailedError", ended_badly},
    {"failed (exitcode: ", ended_badly},
    {"exits with return code = ", ended_badly},            // DeepSpeed
    {"terminated with the following error", ended_badly},  // torch.multiprocessing
    {"a non-zero exit code", ended_badly},
};

/// A process that is killed leaves its last line unfinished, and Slurm's message is glued to it.
bool follows_a_torn_line(std::string_view text) {
  const std::size_t at = std::min(text.find("slurmstepd: "), text.find("srun: "));
  return at != npos && at > 0 && !is_blank(text[at - 1]);
}

const SignatureTable& launcher_table() {
  static const SignatureTable table{launcher_wordings};
  return table;
}

}  // namespace

void LauncherReader::add_phrases(PhraseFinder& finder, std::uint64_t tag) {
  launcher_table().add_phrases(finder, tag);
  for (const std::string_view phrase : {torchrun_host, torchrun_rank, hydra_host}) finder.add(phrase, tag);
}

/// A summary of failures gives each one's host on a line of its own.
bool LauncherReader::read_summary_entry(std::string_view text) {
  Names& names = job_.names;
  if (skip(text, torchrun_host)) {
    // NCCL, and Slurm, know a host without its domain.
    failed_host_ = names.peer(trim(text));
  } else if (text.starts_with('=') && contains(text, hydra_host)) {
    failed_host_ = names.peer(trim(after(text, hydra_host)));
  } else if (skip(text, torchrun_rank) && leading_integer(text)) {
    names.guess(names.rank(leading_integer(text).value_or(0)), names.host(names.host_of(failed_host_)));
  } else {
    return false;
  }
  return true;
}

Name LauncherReader::host_named(const Signature& signature, const Line& line) {
  if (!signature.before_host.empty()) return signature.named_in(line, job_.names);
  const bool in_summary = contains(signature.phrase, "received by PID") || trim(line.text).starts_with('=');
  return in_summary && failed_host_ != no_name ? failed_host_ : job_.names.origin_of(line);
}

bool LauncherReader::read(const Line& line) {
  const std::string_view text = line.text;
  if (read_summary_entry(trim(text))) return true;
  const Signature* signature = launcher_table().match(text);
  if (signature == nullptr) return false;
  recognised_ = true;
  JobCourse& course = output_.course;
  if (follows_a_torn_line(text)) output_.hosts.note_torn_line();
  claim_tasks(text);
  // After a cancellation, srun may report the step's end before slurmstepd gives the reason.
  const bool cancels = signature->phrase == by_slurm || contains(signature->phrase, "step aborted");
  cancels ? course.note_cancellation(line) : course.note_failure(line);
  const bool was_killed_for_it = course.was_cancelled() && signature->fault.weight == Weight::aftermath;
  if (signature->fault.id.empty() || was_killed_for_it) return true;
  if (signature->fault.weight == Weight::direct) course.note_fault(signature->fault, line);
  output_.faults.add({signature->fault, host_named(*signature, line)}, line);
  return true;
}

/// "srun: error: hgx-118: tasks 8-10,12: Exited with exit code 2" tells where those tasks ran.
void LauncherReader::claim_tasks(std::string_view text) {
  const std::string_view report = after(text, by_srun);
  std::string_view tasks = after(report, ": task");
  skip(tasks, "s");
  tasks = before(trim(tasks), ":").substr(0, 128);
  if (tasks.empty() || before(report, ":") != before(report, ": task")) return;
  const Name host = job_.names.sure_host(before(report, ":"));
  if (contains(report, "Exited with exit code") && !output_.course.was_cancelled() && failed_hosts_.size() < 2)
    failed_hosts_.insert(host);
  for (int budget = 64; !tasks.empty(); tasks = after(tasks, ",")) {
    const std::optional<int> first = leading_integer(tasks);
    if (!first) return;
    const int last = leading_integer(after(before(tasks, ","), "-")).value_or(*first);
    for (std::int64_t task = *first; task <= last && budget > 0; ++task, --budget) {
      job_.names.claim(job_.names.task(static_cast<int>(task)), host);
    }
  }
}

}  // namespace gpuaccept::logs
