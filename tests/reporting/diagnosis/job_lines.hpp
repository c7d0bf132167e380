#pragma once

#include "tests/reporting/diagnosis/diagnosing.hpp"

// The lines from which the tests put a job's output together.

namespace gpuaccept::testing {

inline const std::string two_hosts =
    bootstrap(2) + init("n1", 0, 2, "Init COMPLETE") + init("n2", 1, 2, "Init COMPLETE");
inline const std::string all_closed = init("n1", 0, 2, "Destroy COMPLETE") + init("n2", 1, 2, "Destroy COMPLETE");
inline const std::string step = "step 10 | lm loss: 9.030000E+00 | grad norm: 1.990 |\n";
inline const std::string done = "[after training is done] datetime: 2026-03-10 09:13:09\n";
inline const std::string exited = "srun: error: n2: task 1: Exited with exit code 1\n";
inline const std::string cancelled = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-03-10T09:13:30 ***\n";
inline const std::string timed_out = "[rank0]: Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)\n";

inline std::string raised(const std::string& exception) {
  return "[rank1]: Traceback (most recent call last):\n[rank1]:   File \"train.py\", line 12, in <module>\n"
         "[rank1]:     raise ValueError(\"CUDA out of memory\")\n[rank1]: " +
         exception + "\n";
}

inline bool has_failure(const std::string& text) {
  return std::ranges::any_of(diagnose(text).findings, &Finding::fails);
}
inline std::string gap_in(const std::string& text) { return diagnose(text).inputs.at(0).unfinished; }

}  // namespace gpuaccept::testing
