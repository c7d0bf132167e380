#pragma once

#include <string>
#include <vector>

#include "reporting/criteria/baseline.hpp"
#include "reporting/criteria/policy.hpp"
#include "reporting/diagnosis/diagnosis.hpp"
#include "reporting/results/results.hpp"
#include "reporting/results/summary.hpp"

namespace gpuaccept::acceptance {

struct Run {
  std::string file;
  Results results;
};

/// Everything that a verdict rests on.
struct Evidence {
  std::vector<Run> runs;
  std::vector<Summary> summaries;
  Diagnosis logs;            ///< what the logs and tables among the files show
  std::string gpu_name;      ///< --gpu: for the summaries that name none
  std::vector<Run> surveys;  ///< of `preflight` and `energy`, which have rules of their own

  /// Puts a results file in the list that its command belongs to.
  Run& add(Run run) {
    return (run.results.from_preflight() || run.results.energy ? surveys : runs).emplace_back(std::move(run));
  }
};

/// Everything that the evidence is held to.
struct Criteria {
  Policy policy;
  Baseline site;
};

}  // namespace gpuaccept::acceptance
