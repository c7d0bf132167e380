#pragma once

#include <set>

#include "reporting/diagnosis/block_reader.hpp"
#include "reporting/diagnosis/job/job_log_reader.hpp"
#include "reporting/diagnosis/phrase_finder.hpp"

namespace gpuaccept::logs {

/// Reads what Slurm, MPI and torchrun say of a job's start and of its end.
class LauncherReader {
 public:
  LauncherReader(Job& job, JobOutput& output) : job_(job), output_(output) {}

  /// Adds the phrases without which `read` finds nothing.
  static void add_phrases(PhraseFinder& finder, std::uint64_t tag);
  /// Returns whether the line was a launcher's.
  bool read(const Line& line);

  bool recognised() const { return recognised_; }
  /// The host whose tasks failed by themselves, if there is just one.
  Name only_failed_host() const { return failed_hosts_.size() == 1 ? *failed_hosts_.begin() : no_name; }

 private:
  bool read_summary_entry(std::string_view text);
  Name host_named(const Signature& signature, const Line& line);
  void claim_tasks(std::string_view text);

  Job& job_;
  JobOutput& output_;
  std::set<Name> failed_hosts_;
  Name failed_host_ = no_name;  ///< of the entry that torchrun's or Hydra's summary of failures has reached
  bool recognised_ = false;
};

}  // namespace gpuaccept::logs
