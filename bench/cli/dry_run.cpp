#include "bench/cli/dry_run.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "bench/cli/verdict_output.hpp"
#include "bench/training/memory_fit.hpp"
#include "models/plan/cost.hpp"
#include "reporting/acceptance/hardware.hpp"

namespace gpuaccept::cli {
namespace {

/// "25,557,032".
std::string with_commas(models::Index number) {
  std::string digits = std::to_string(number);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return digits;
}

std::string plan_text(const Workload& workload, bool gpu, const models::Program& program,
                      const models::StepCost& cost) {
  std::string text = fmt::format("{} ({}) on {}: batch {} per rank{}, {} classes, {}\n", workload.model, workload.size,
                                 gpu ? "CUDA" : "the CPU", workload.batch_size_per_gpu,
                                 workload.seq_length > 0 ? fmt::format(", {} tokens", workload.seq_length) : "",
                                 workload.num_classes, workload.precision);
  text += fmt::format("Parameters: {}\nMemory:     {}\nAll-reduce: {} in {} buckets, the last of {}\n\n",
                      with_commas(program.parameter_count()), training::memory_text(program.arena_bytes),
                      training::memory_text(program.gradients.bytes()), cost.bucket_bytes.size(),
                      training::memory_text(cost.bucket_bytes.back()));
  text += fmt::format("{:<30}{:>12}{:>12}{:>10}\n", "One step", "GFLOP", "MB moved", "Launches");
  std::vector<models::Cost> rows = cost.by_kind;
  rows.push_back(cost.total);
  for (const models::Cost& row : rows) {
    text += fmt::format("{:<30}{:>12.2f}{:>12.1f}{:>10}\n", row.kind, static_cast<double>(row.flops) / 1e9,
                        static_cast<double>(row.bytes) / 1e6, row.launches);
  }
  return text;
}

std::string plan_json(const Workload& workload, bool gpu, const models::Program& program,
                      const models::StepCost& cost) {
  nlohmann::ordered_json json{{"dry_run", true},
                              {"model", workload.model},
                              {"size", workload.size},
                              {"device", gpu ? "cuda" : "cpu"},
                              {"precision", workload.precision},
                              {"batch_size_per_gpu", workload.batch_size_per_gpu},
                              {"seq_length", workload.seq_length},
                              {"num_classes", workload.num_classes},
                              {"parameters", program.parameter_count()},
                              {"flops_per_step", cost.total.flops},
                              {"bytes_per_step", cost.total.bytes},
                              {"launches_per_step", cost.total.launches},
                              {"memory_bytes", program.arena_bytes},
                              {"bucket_bytes", cost.bucket_bytes}};
  for (const models::Cost& row : cost.by_kind) {
    json["ops"].push_back({{"kind", row.kind}, {"flops", row.flops}, {"bytes", row.bytes}, {"launches", row.launches}});
  }
  return json.dump(2) + "\n";
}

}  // namespace

training::Capabilities assumed_capabilities(const JobSpec& spec, const std::string& gpu_name) {
  if (spec.device == JobSpec::Device::cpu) return {};
  const acceptance::GpuModel* known = acceptance::find_gpu(gpu_name);
  const bool before_ampere = known != nullptr && (known->row.starts_with("V100") || known->row.starts_with("T4"));
  return {.gpu = true, .ampere_or_later = !before_ampere, .recommended_batch = acceptance::recommended_batch(gpu_name)};
}

void print_plan(const RunSpec& spec, const Arguments& arguments) {
  const VerdictOutput output(arguments, arguments.texts("output"));
  const training::Capabilities capabilities = assumed_capabilities(spec.job, arguments.text("gpu").value_or(""));
  const training::ResolvedWorkload workload = training::resolve(spec.workload, capabilities);
  const models::Program program = models::build_program(workload.spec);
  const models::StepCost cost = models::count_cost(program);
  if (!output.json_on_standard_output()) print_result(plan_text(workload.record, capabilities.gpu, program, cost));
  output.write_json(plan_json(workload.record, capabilities.gpu, program, cost));
}

}  // namespace gpuaccept::cli
