#include <cmath>
#include <map>

#include "reporting/evidence/evidence.hpp"

namespace gpuaccept::acceptance {
namespace {

std::optional<double> to_hundredths(std::optional<double> value) {
  return value ? std::optional(std::round(*value * 100) / 100) : std::nullopt;
}

Input input_of(const InputSummary& log) {
  Input input{log.file, log.kind, {}};
  if (const auto& table = log.nccl_tests) {
    input.values = {{"rows", table->rows},
                    {"ranks", table->ranks},
                    {"peak_busbw_gbps", table->peak_busbw_gbps},
                    {"wrong", table->wrong}};
  }
  if (const auto& table = log.telemetry) {
    input.values.insert(input.values.end(), {{"gpus", table->gpus.size()},
                                             {"samples", table->samples},
                                             {"max_temp_c", table->max_temp_c},
                                             {"mean_power_w", to_hundredths(table->mean_power_w)}});
  }
  return input;
}

}  // namespace

std::vector<Input> inputs_of(const Evidence& evidence) {
  std::map<std::string, int> summaries_by_file;
  for (const Summary& summary : evidence.summaries) ++summaries_by_file[summary.file];

  std::vector<Input> inputs;
  inputs.reserve(evidence.runs.size() + summaries_by_file.size() + evidence.logs.inputs.size());
  for (const auto& [file, results] : evidence.runs) {
    inputs.push_back({file, "results", {{"ranks", results.ranks.size()}, {"tests", results.training.size()}}});
  }
  for (const auto& [file, results] : evidence.standalone) {
    inputs.push_back({file, "results", {{"hosts", std::max<std::size_t>(results.inventory.hosts.size(), 1)}}});
  }
  for (const auto& [file, count] : summaries_by_file) inputs.push_back({file, "summary", {{"results", count}}});
  for (const InputSummary& log : evidence.logs.inputs) inputs.push_back(input_of(log));
  return inputs;
}

}  // namespace gpuaccept::acceptance
