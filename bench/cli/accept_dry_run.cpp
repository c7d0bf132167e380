#include <cmath>
#include <set>
#include <sstream>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "bench/cli/accept_plan.hpp"
#include "bench/cli/dry_run.hpp"
#include "bench/cli/verdict_output.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/utf8.hpp"

namespace gpuaccept::cli {
namespace {

/// Each rank's host.
std::vector<std::string> stated_hosts(const Arguments& arguments) {
  constexpr std::int64_t most_nodes = 16384;
  std::vector<std::int64_t> gpus;
  std::istringstream list(arguments.text("gpus-per-node").value_or("8") + ",");
  for (std::string count; std::getline(list, count, ',');) {
    gpus.push_back(Arguments({"--gpus-per-node", count}, {{"gpus-per-node", "N", ""}})
                       .integer("gpus-per-node", 1, 128)
                       .value_or(0));
  }
  const std::int64_t nodes = arguments.integer("nodes", 1, most_nodes).value_or(std::ssize(gpus));
  if (gpus.size() > 1 && nodes != std::ssize(gpus)) {
    throw InputError(fmt::format("--gpus-per-node lists {} nodes, and --nodes says {}", gpus.size(), nodes));
  }
  gpus.resize(nodes, gpus.front());
  std::vector<std::string> hosts;
  for (std::size_t node = 0; node < gpus.size(); ++node) hosts.insert(hosts.end(), gpus[node], std::to_string(node));
  return hosts;
}

std::string clock_text(double seconds) {
  const long long whole = std::llround(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

/// What is not timed by the plan. These are allowances for a time limit, and no measurements.
double allowance_seconds(const FittedPlan& plan, std::size_t nodes) {
  constexpr double start_and_probes = 60;
  constexpr double each_workload = 30;
  constexpr double each_test = 12;
  constexpr double step = 0.05;
  constexpr double each_sweep = 6;
  const double pairs =
      nodes == 1 ? 0 : 8 * (plan.fabric.pairs == fabric::FabricSpec::Pairs::all ? static_cast<double>(nodes) : 3);
  const double sweeps = (nodes == 1 ? 1 : 2) * each_sweep;
  double seconds = start_and_probes + pairs + sweeps * static_cast<double>(plan.fabric.collectives.size());
  const Workload* previous = nullptr;
  for (const FittedPlan::Test& test : plan.tests) {
    if (test.step.groups.empty()) continue;
    const training::Timing& timing = test.timing;
    seconds += each_test + (previous != nullptr && *previous == test.workload.record ? 0 : each_workload);
    if (!timing.duration_seconds)
      seconds += step * timing.repeats * static_cast<double>(timing.active_steps.value_or(100));
    if (test.soak) seconds += timing.repeats * (pairs + sweeps);
    previous = &test.workload.record;
  }
  return seconds;
}

}  // namespace

void print_fitted_plan(const PlanText& text, const Arguments& arguments) {
  const VerdictOutput output(arguments, {text.name});
  const std::vector<std::string> hosts = stated_hosts(arguments);
  const std::size_t nodes = std::set(hosts.begin(), hosts.end()).size();
  const training::Capabilities capabilities =
      assumed_capabilities(job_spec(arguments), arguments.text("gpu").value_or(""));
  const FittedPlan plan = fit_plan(text, arguments, capabilities, hosts);

  std::string page = fmt::format("Plan '{}' on {} node{} with {} {}\n", terminal_safe(text.name), nodes,
                                 nodes == 1 ? "" : "s", hosts.size(), capabilities.gpu ? "GPUs" : "CPU ranks");
  page += "First: inventory, self-test, per-GPU probes and the fabric\n\n";
  page += fmt::format("{:<24}{:<28}{:>7}{:>7}{:>12}\n", "Test", "Row", "Groups", "Ranks", "Timed");
  nlohmann::ordered_json json{{"dry_run", true}, {"plan", text.name}, {"nodes", nodes}, {"gpus", hosts.size()}};
  double timed_seconds = 0;
  for (const auto& [step, workload, timing, soak] : plan.tests) {
    const bool fits = !step.groups.empty();
    const std::size_t size = fits ? step.groups.front().size() : 0;
    const double seconds = fits ? timing.duration_seconds.value_or(0) : 0;
    timed_seconds += seconds;
    const std::string length = timing.duration_seconds
                                   ? clock_text(seconds)
                                   : fmt::format("{} steps", timing.repeats * timing.active_steps.value_or(100));
    page += fits ? fmt::format("{:<24}{:<28}{:>7}{:>7}{:>12}\n", step.name, step.description, step.groups.size(), size,
                               length)
                 : fmt::format("{:<24}{:<28}does not fit: {}\n", "-", step.description, step.unfit);
    json["tests"].push_back({{"test", step.name},
                             {"row", step.description},
                             {"model", workload.record.model},
                             {"fits", fits},
                             {"reason", step.unfit},
                             {"groups", step.groups.size()},
                             {"world_size", size},
                             {"seconds", seconds}});
  }
  const double allowance = allowance_seconds(plan, nodes);
  page += fmt::format("\nDuration: about {}. Of that, {} is timed training, and {} an allowance for the rest.\n",
                      clock_text(timed_seconds + allowance), clock_text(timed_seconds), clock_text(allowance));
  if (!arguments.has("nodes") && !arguments.has("gpus-per-node"))
    page += "State your cluster's shape with --nodes and --gpus-per-node.\n";
  json.update({{"timed_seconds", timed_seconds},
               {"allowance_seconds", allowance},
               {"duration_seconds", timed_seconds + allowance}});
  if (!output.json_on_standard_output()) print_result(page);
  output.write_json(json.dump(2, ' ', true, nlohmann::json::error_handler_t::replace) + "\n");
}

}  // namespace gpuaccept::cli
