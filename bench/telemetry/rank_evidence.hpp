#pragma once

#include <string>
#include <vector>

#include "reporting/results/results.hpp"
#include "reporting/results/wire.hpp"

namespace gpuaccept::telemetry {

struct RankEvidence {
  RankTelemetry telemetry;
  std::vector<Finding> kernel_findings;

  static constexpr void fields(auto& field) { field.others(&RankEvidence::telemetry, &RankEvidence::kernel_findings); }
};

/// Sets `results.telemetry` and `results.findings` from each rank's RankEvidence on the wire; `results.ranks` must be
/// set. A rank whose bytes are missing or cut short gets a record that says so. NCCL's logs are diagnosed together, so
/// that victims are not blamed.
void merge_into(Results& results, const std::vector<std::string>& bytes_by_rank);

}  // namespace gpuaccept::telemetry
