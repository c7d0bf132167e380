#include <numeric>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "bench/commands/jobs/launch.hpp"
#include "bench/commands/jobs/step_estimate.hpp"
#include "bench/training/workload.hpp"
#include "models/plan/cost.hpp"
#include "reporting/criteria/hardware.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::cli {
namespace {

struct CountedPlan {
  Workload workload;
  bool gpu = false;
  models::Program program;
  models::StepCost cost;
  std::optional<StepEstimate> modelled;
  models::ProgramSpec spec;

  /// Of the ops of one kind, or of their "total".
  std::optional<double> expected_seconds(const std::string& kind) const {
    if (!modelled || !modelled->expected) return std::nullopt;
    const models::StepCost& all = modelled->expected->cost;
    const auto row = std::ranges::find(all.by_kind, kind, &models::Cost::kind);
    return (row == all.by_kind.end() ? all.total : *row).roofline_seconds;
  }
};

double gemm_tflops(const Workload& workload, const models::Peaks& rates) {
  return (workload.precision == "fp8" ? rates.fp8_flops_per_second : rates.flops_per_second) / 1e12;
}

/// "680 TFLOP/s, 2900 GB/s".
std::string rates_text(const Workload& workload, const models::Peaks& rates) {
  return fmt::format("{:.4g} TFLOP/s, {:.0f} GB/s", gemm_tflops(workload, rates), rates.bytes_per_second / 1e9);
}

/// Of one GPU.
std::string speed_text(const Workload& workload, double step_seconds) {
  const bool by_tokens = workload.layers > 0;
  return fmt::format("{:.0f} {}/s", workload.batch_size_per_gpu * (by_tokens ? workload.seq_length : 1) / step_seconds,
                     by_tokens ? "tokens" : "samples");
}

std::string roofline_text(const CountedPlan& plan, const StepEstimate& modelled) {
  std::string text = fmt::format(
      "\nModelled for {} from its datasheet ({}), and not measured:\n"
      "  At the roofline, one GPU does {}.\n",
      modelled.gpu, rates_text(plan.workload, modelled.peaks),
      speed_text(plan.workload, plan.cost.total.roofline_seconds));
  for (const auto& [cluster, step] : modelled.clusters) {
    text += fmt::format("  On {} GPUs with {}, exposed communication is {:.2f} ms, or {:.1f}% of such a step.\n",
                        cluster.gpus, cluster.gpus <= models::Cluster::gpus_per_host ? "NVLink" : "a 400G adapter each",
                        1e3 * step.exposed_seconds(), 100 * step.exposed_share());
  }
  return text;
}

std::string expected_text(const Workload& workload, const std::optional<ExpectedStep>& expected) {
  if (!expected) return "\nNo step is estimated, as no sustained GEMM rate is known for this GPU.\n";
  std::string text = fmt::format(
      "\nAn estimate from sustained rates ({}), and not a measurement:\n"
      "  On {}, expect a step of {:.1f} ms, or {} on each.\n",
      rates_text(workload, expected->rates), counted(expected->gpus, "GPU"), 1e3 * expected->seconds(),
      speed_text(workload, expected->seconds()));
  if (!expected->exposed_seconds)
    return text + "  That leaves out communication, as no rate is known for these GPUs' links.\n";
  if (expected->gpus == 1) return text;
  return text + fmt::format("  That includes {:.2f} ms of exposed communication.\n", 1e3 * *expected->exposed_seconds);
}

std::string plan_text(const CountedPlan& plan) {
  const auto& [workload, gpu, program, cost, modelled, spec] = plan;
  std::string text = fmt::format("{} ({}) on {}: batch {} per rank{}{}, {} classes, {}\n", workload.model,
                                 workload.size, gpu ? "CUDA" : "the CPU", workload.batch_size_per_gpu,
                                 spec.passes > 1 ? fmt::format(" in {} passes", spec.passes) : "",
                                 workload.seq_length > 0 ? fmt::format(", {} tokens", workload.seq_length) : "",
                                 workload.num_classes, workload.precision);
  text += fmt::format("Parameters: {}{}\nMemory:     {}{}\n", grouped(static_cast<double>(program.parameter_count())),
                      workload.layers > 0 ? " in " + counted(workload.layers, "layer") : "",
                      training::memory_text(program.arena_bytes),
                      spec.ranks() > 1 ? fmt::format(" on each of {} ranks", spec.ranks()) : "");
  const std::string reduced = training::memory_text(std::reduce(cost.bucket_bytes.begin(), cost.bucket_bytes.end()));
  if (const models::Index experts = spec.shape.experts(); experts > 0) {
    text += fmt::format("Experts:    {} of {} on each rank; a step's all-to-alls send {}\n",
                        experts / spec.experts.parts, experts, training::memory_text(cost.all_to_all_bytes));
  }
  text += spec.shards.parts > 1 ? fmt::format("Each step:  all-gathers {} of weights, and reduces {} of gradients\n\n",
                                              training::memory_text(cost.gathered_bytes), reduced)
                                : fmt::format("All-reduce: {} of {} in {} buckets, the last of {}\n\n", reduced,
                                              workload.gradient_buckets, cost.bucket_bytes.size(),
                                              training::memory_text(cost.bucket_bytes.back()));
  text += fmt::format("{:<30}{:>12}{:>12}{:>10}{}{}\n", "One step", "GFLOP", "MB moved", "Launches",
                      modelled ? "  Roofline ms" : "", plan.expected_seconds("total") ? "  Expected ms" : "");
  std::vector<models::Cost> rows = cost.by_kind;
  rows.push_back(cost.total);
  for (const models::Cost& row : rows) {
    const std::optional<double> expected_seconds = plan.expected_seconds(row.kind);
    text += fmt::format("{:<30}{:>12.2f}{:>12.1f}{:>10}{}{}\n", row.kind, static_cast<double>(row.flops) / 1e9,
                        static_cast<double>(row.bytes) / 1e6, row.launches,
                        modelled ? fmt::format("{:>13.3f}", 1e3 * row.roofline_seconds) : "",
                        expected_seconds ? fmt::format("{:>13.3f}", 1e3 * *expected_seconds) : "");
  }
  if (modelled) return text + roofline_text(plan, *modelled) + expected_text(workload, modelled->expected);
  return text + (gpu ? "\nFor roofline times, name a GPU whose peaks are known: --gpu H100 or --gpu A100.\n" : "");
}

std::string plan_json(const CountedPlan& plan) {
  using Json = nlohmann::ordered_json;
  const auto& [workload, gpu, program, cost, modelled, spec] = plan;
  const auto roofline_of = [&](const models::Cost& row) { return plan.modelled ? Json(row.roofline_seconds) : Json(); };
  const auto or_null = [](const std::optional<double>& value) { return value ? Json(*value) : Json(); };
  Json json{{"dry_run", true},
            {"model", workload.model},
            {"size", workload.size},
            {"device", gpu ? "cuda" : "cpu"},
            {"precision", workload.precision},
            {"gradient_buckets", workload.gradient_buckets},
            {"batch_size_per_gpu", workload.batch_size_per_gpu},
            {"seq_length", workload.seq_length},
            {"num_classes", workload.num_classes},
            {"layers", workload.layers},
            {"shard", workload.shard},
            {"checked", workload.checked},
            {"shape", spec.shape.sizes},
            {"accumulate", workload.accumulate},
            {"recompute", workload.recompute},
            {"shards", spec.shards.parts},
            {"expert_ranks", spec.experts.parts},
            {"all_to_all_bytes", cost.all_to_all_bytes},
            {"gathered_bytes", cost.gathered_bytes},
            {"parameters", program.parameter_count()},
            {"flops_per_step", program.model_flops()},
            {"bytes_per_step", cost.total.bytes},
            {"launches_per_step", cost.total.launches},
            {"memory_bytes", program.arena_bytes},
            {"bucket_bytes", cost.bucket_bytes},
            {"roofline_gpu", modelled ? Json(modelled->gpu) : Json()},
            {"roofline_seconds", roofline_of(cost.total)},
            {"modelled_communication", Json::array()},
            {"expected_step", Json()}};
  for (const models::Cost& row : cost.by_kind) {
    json["ops"].push_back({{"kind", row.kind},
                           {"flops", row.flops},
                           {"bytes", row.bytes},
                           {"launches", row.launches},
                           {"roofline_seconds", roofline_of(row)},
                           {"expected_seconds", or_null(plan.expected_seconds(row.kind))}});
  }
  if (!modelled) return json.dump(2) + "\n";
  if (const std::optional<ExpectedStep>& expected = modelled->expected) {
    json["expected_step"] = {{"estimate", true},
                             {"gpus", expected->gpus},
                             {"seconds", expected->seconds()},
                             {"exposed_seconds", or_null(expected->exposed_seconds)},
                             {"tflops", gemm_tflops(workload, expected->rates)},
                             {"memory_gb_per_second", expected->rates.bytes_per_second / 1e9}};
  }
  for (const auto& [cluster, step] : modelled->clusters) {
    json["modelled_communication"].push_back({{"gpus", cluster.gpus},
                                              {"bus_gb_per_second", cluster.bus_bytes_per_second / 1e9},
                                              {"exposed_seconds", step.exposed_seconds()},
                                              {"exposed_share", step.exposed_share()}});
  }
  return json.dump(2) + "\n";
}

}  // namespace

training::Capabilities assumed_capabilities(const JobSpec& spec, const std::string& gpu_name) {
  if (spec.devices.kind == devices::Request::Kind::cpu) return {};
  const acceptance::GpuModel* known = acceptance::find_gpu(gpu_name);
  const bool before_ampere = known != nullptr && (known->row.starts_with("V100") || known->row.starts_with("T4"));
  const bool before_fp8 =
      before_ampere || acceptance::is_a100(gpu_name) || (known != nullptr && known->row.starts_with("RTX 3090"));
  return {.gpu = true,
          .ampere_or_later = !before_ampere,
          .recommended_batch = acceptance::recommended_batch(gpu_name),
          .fp8 = !before_fp8,
          .deterministic_flash = !before_fp8};
}

void print_plan(const RunSpec& spec, const Arguments& arguments) {
  const VerdictOutput output(arguments, arguments.texts("output"));
  output.criteria().check_gpus_of_dry_run(arguments.text("gpu"));
  const std::string gpu_name = acceptance::typed_gpu_name(arguments.text("gpu").value_or(""));
  const training::Capabilities capabilities = assumed_capabilities(spec.job, gpu_name);
  const auto asked_size = arguments.integer("world-size", 1, 1 << 20);
  const int least_size = std::lcm(std::max(1, spec.workload.expert_group), std::max(1, spec.workload.shard_group));
  std::vector<int> world_sizes{std::lcm(8, least_size), std::lcm(64, least_size)};
  if (asked_size || world_sizes.front() == world_sizes.back())
    world_sizes = {static_cast<int>(asked_size.value_or(world_sizes.front()))};
  const training::ResolvedWorkload workload =
      training::resolve(spec.workload, capabilities).in_group(world_sizes.front());
  workload.require_groups_in(world_sizes.front());
  CountedPlan plan{workload.record, capabilities.gpu, models::build_program(workload.spec)};
  if (const acceptance::GpuModel* known = acceptance::find_gpu(gpu_name); known != nullptr && capabilities.gpu)
    plan.modelled = estimate_step(*known, workload, world_sizes);
  plan.spec = workload.spec;
  plan.cost = models::count_cost(plan.program, plan.modelled ? plan.modelled->peaks : models::Peaks{});
  if (!output.json_on_standard_output()) print_result(plan_text(plan));
  if (const std::string shortage = capabilities.gpu ? memory_shortage(workload, gpu_name) : ""; !shortage.empty())
    fmt::print(stderr, "gpuaccept: warning: {}\n", shortage);
  output.write_json(plan_json(plan));
}

}  // namespace gpuaccept::cli
