#include "reporting/diagnosis/job/job_output.hpp"

namespace gpuaccept::logs {

Ledger::Survived JobOutput::survived() const {
  return [this](const Meaning& fault, std::int64_t first_line, std::int64_t last_line) {
    return course.survived(fault, first_line, last_line);
  };
}

void JobOutput::note_start() {
  if (!course.is_over()) return;
  course.conclude(faults);
  (faults.begins_with_own_error(survived()) ? of_mistaken_runs_ : settled_).absorb(faults, survived());
  faults = {};
  course = course.further_run();
}

bool JobOutput::settle() {
  // A run that finishes shows that the program was mended. It clears no host, since it may have used others.
  const bool finished = course.end() == JobEnd::finished;
  settled_.absorb(of_mistaken_runs_, [&](const Meaning& fault, std::int64_t /*first*/, std::int64_t /*last*/) {
    return finished && (is_caused_by_the_program(fault.id) || fault.weight >= Weight::consequence);
  });
  const bool got_over_a_fault = settled_.absorb(faults, survived());
  faults = of_mistaken_runs_ = {};
  hosts.settle();
  return got_over_a_fault;
}

}  // namespace gpuaccept::logs
