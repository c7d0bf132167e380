#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "reporting/results/results.hpp"

namespace gpuaccept::telemetry {

struct RankEvidence {
  RankTelemetry telemetry;
  std::vector<Finding> kernel_findings;
};

/// For a gather between ranks of one build; it is no file format.
std::string to_bytes(const RankEvidence& evidence);

/// Bytes that are empty or cut short, as a dead rank's are, give a record that holds nothing and says so.
RankEvidence from_bytes(std::string_view bytes);

/// Sets `results.telemetry` and `results.findings` from each rank's bytes; `results.ranks` must be set. Ranks beyond
/// the end of `bytes_by_rank` count as silent. NCCL's logs are diagnosed together, so that victims are not blamed.
void merge_into(Results& results, const std::vector<std::string>& bytes_by_rank);

}  // namespace gpuaccept::telemetry
