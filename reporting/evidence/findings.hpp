#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "reporting/evidence/evidence.hpp"
#include "reporting/results/verdict.hpp"

// From counters and logs to findings, and from findings to checks. Lists of findings are sorted by id.

namespace gpuaccept::acceptance {

/// Those in the run's logs, weighed by what else is known of the run, and those in its counters and events.
std::vector<Finding> findings_of(const Results& results);

/// Those of every run and of the given logs.
std::vector<Finding> findings_of(const Evidence& evidence);

/// Those in the counters of the given tables.
std::vector<Finding> findings_in_tables(const Diagnosis& logs);

/// The failure or warning that the findings earn under this check; nothing if none counts under it.
std::optional<Check> check_of_findings(std::string_view check_id, const std::vector<Finding>& findings);

/// No fault in a log may leave the verdict untouched, so this adds a check for any that no rule took up.
void count_leftover_findings(Verdict& verdict);

/// "node07 GPU 3".
std::string full_label(const GpuSummary& gpu);

}  // namespace gpuaccept::acceptance
