#pragma once

#include "reporting/diagnosis/host_evidence.hpp"
#include "reporting/diagnosis/job/job_course.hpp"
#include "reporting/diagnosis/ledger.hpp"

namespace gpuaccept::logs {

/// What one input tells of the job that printed it. A job that is requeued or restarted adds a further run to its file.
/// A run's faults wait here until its end is known.
class JobOutput {
 public:
  /// The faults go to `settled` once they have been weighed.
  JobOutput(Names& names, Ledger& settled) : course(names), hosts(names), settled_(settled) {}

  /// Call this before `course` reads a line that a run prints as it starts.
  void note_start();
  /// Weighs the last run's faults. Returns whether any would have failed, had the job not got over it.
  bool settle();

  Ledger faults;     ///< of the latest run
  JobCourse course;  ///< of the latest run
  HostEvidence hosts;

 private:
  Ledger::Survived survived() const;

  Ledger& settled_;
  Ledger of_mistaken_runs_;  ///< the faults of earlier runs that died of the program's own error
};

}  // namespace gpuaccept::logs
