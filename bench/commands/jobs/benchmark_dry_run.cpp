#include <set>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "bench/commands/jobs/accept_plan.hpp"
#include "bench/commands/jobs/benchmark_plan.hpp"
#include "bench/commands/jobs/launch.hpp"
#include "bench/commands/jobs/step_estimate.hpp"
#include "bench/training/op_profiler.hpp"
#include "reporting/render/benchmark.hpp"
#include "reporting/render/text_page.hpp"
#include "reporting/results/run_settings.hpp"
#include "reporting/results/wire.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::cli {
namespace {

/// What a point takes of each device. The time is an estimate, and no measurement.
struct PointCost {
  models::Index memory_bytes = 0;
  double seconds = 0;
};

/// Points that differ only in their variables or their timing share one plan of the step, which is slow to make.
class PointCosts {
 public:
  explicit PointCosts(const acceptance::GpuModel* gpu) : gpu_(gpu) {}

  PointCost of(const stages::FittedPoint& point) {
    if (point.training) return of_training(*point.training, static_cast<int>(point.groups->front().size()));
    return point.collective ? of_collective(*point.collective) : PointCost{};
  }

 private:
  PointCost of_training(const stages::FittedPoint::Training& training, int ranks) {
    constexpr double set_up_seconds = 20;  // to plan the step, choose its algorithms and connect the groups
    constexpr double most_solo_steps = 200;
    const auto& [workload, timing] = training;
    const auto [entry, is_new] = steps_.try_emplace({to_wire(workload.record), ranks});
    if (is_new) entry->second = {training::needed_bytes(workload.in_group(ranks).spec), step_seconds(workload, ranks)};
    const auto [memory_bytes, step] = entry->second;

    const double usual_steps = std::max(100.0, 2 / step);
    const double repeat_seconds = timing.duration_seconds ? *timing.duration_seconds / timing.repeats
                                  : timing.active_steps   ? static_cast<double>(*timing.active_steps) * step
                                                          : usual_steps * step;
    const std::int64_t other_steps = timing.warmup_steps + (timing.profile ? training::most_profile_steps : 0);
    const double untimed_seconds =
        static_cast<double>(other_steps) * step + std::min(repeat_seconds, most_solo_steps * step);
    return {memory_bytes, set_up_seconds + untimed_seconds + timing.repeats * repeat_seconds};
  }

  double step_seconds(const training::ResolvedWorkload& workload, int ranks) const {
    constexpr double without_a_model = 0.05;
    const auto estimate = gpu_ == nullptr ? std::nullopt : estimate_step(*gpu_, workload, {ranks});
    return estimate && estimate->expected ? estimate->expected->seconds() : without_a_model;
  }

  static PointCost of_collective(const stages::FittedPoint::Exchange& exchange) {
    constexpr double connecting_seconds = 5;
    constexpr double assumed_bytes_per_second = 20e9;  // about half of one 400G adapter
    const fabric::FabricSpec& sizes = exchange.sizes;
    double seconds = 0;
    for (std::int64_t bytes = sizes.least_bytes; bytes <= sizes.most_bytes; bytes *= sizes.size_factor) {
      const double once = static_cast<double>(bytes) / assumed_bytes_per_second;
      const double timed = (sizes.warmups + sizes.iterations) * once;
      seconds +=
          std::min(timed, sizes.seconds_for_each_size.value_or(timed)) + 2 * once;  // and the check of its values
    }
    return {2 * sizes.most_bytes, connecting_seconds + exchange.chosen.repeats * seconds};
  }

  const acceptance::GpuModel* gpu_;
  std::map<std::pair<std::string, int>, PointCost> steps_;  ///< by workload and ranks; the time is one step's
};

}  // namespace

void print_sweeps(const session::PlanText& text, const Arguments& arguments) {
  constexpr double each_job_step_seconds = 20;
  const std::optional<std::string> json_path =
      checked_destination(arguments, "json", "{\n  \"dry_run\": ", {text.name});
  const std::string gpu_name = acceptance::typed_gpu_name(arguments.text("gpu").value_or("H100"));
  const session::Allocation allocation{stated_hosts(arguments, {}),
                                       assumed_capabilities(job_spec(arguments), gpu_name)};
  const FittedSweeps sweeps = fit_sweeps(text, arguments, allocation);
  const acceptance::GpuModel* gpu = allocation.capabilities.gpu ? acceptance::find_gpu(gpu_name) : nullptr;
  const models::Index gpu_bytes = gpu == nullptr ? 0 : models::Index{gpu->memory_gb} << 30;

  PointCosts costs(gpu);
  std::vector<render::Row> rows{{"Sweep", "Settings", "Groups", "Ranks", "Memory", "Time", ""}};
  nlohmann::ordered_json json{{"dry_run", true}, {"plan", text.name}, {"gpus", allocation.hosts.size()}};
  std::set<int> job_steps;
  std::set<std::string> read_once;
  double seconds = 0;
  for (const stages::FittedPoint& point : *sweeps.points) {
    const BenchmarkPoint& record = point.record;
    const bool can_run = record.state == PointState::waiting;
    PointCost cost = can_run ? costs.of(point) : PointCost{};
    // A collective takes smaller sizes where the memory is short.
    const bool is_too_large = point.training && gpu_bytes > 0 && cost.memory_bytes > gpu_bytes;
    if (is_too_large) cost.seconds = 0;
    const std::string obstacle = is_too_large ? "does not fit the memory" : record.detail;
    const std::size_t groups = can_run ? point.groups->size() : 0;
    const std::size_t ranks = can_run ? point.groups->front().size() : 0;
    seconds += cost.seconds;
    rows.push_back({record.sweep, render::on_one_line(record.settings)});
    append(rows.back(), can_run ? render::Row{std::to_string(groups), std::to_string(ranks),
                                              training::memory_text(cost.memory_bytes),
                                              is_too_large ? "" : duration_of(cost.seconds), obstacle}
                                : render::Row{"", "", "", "", "cannot run here: " + obstacle});
    json["points"].push_back({{"sweep", record.sweep},
                              {"test", record.test},
                              {"job_step", record.job_step},
                              {"fits", obstacle.empty()},
                              {"reason", obstacle},
                              {"groups", groups},
                              {"ranks", ranks},
                              {"memory_bytes", cost.memory_bytes},
                              {"seconds", cost.seconds}});
    if (!can_run) continue;
    job_steps.insert(record.job_step);
    for (const auto& [name, value] : assignments_in(record.variables)) {
      if (!stages::is_read_for_each_communicator(name)) read_once.insert(name);
    }
  }
  seconds += each_job_step_seconds * static_cast<double>(job_steps.size());
  json.update({{"job_steps", job_steps.size()}, {"duration_seconds", seconds}});

  render::Page page(false);
  page.paragraph(fmt::format("Plan '{}' has {} for {} {}", text.name, counted(sweeps.points->size(), "point"),
                             allocation.hosts.size(), allocation.capabilities.gpu ? "GPUs" : "CPU ranks"));
  page.blank_line();
  page.table(rows, "<<>>>><");
  page.blank_line();
  page.paragraph(fmt::format("Duration: about {}, in {}. This is an estimate{}, and no measurement.",
                             duration_of(seconds), counted(job_steps.size(), "job step"),
                             gpu == nullptr ? "" : " for the " + gpu->row));
  page.paragraph(
      "Memory is that of each device. A point that needs more than is free is recorded as such, and skipped.");
  if (!read_once.empty()) {
    page.paragraph(fmt::format("Start it with 'gpuaccept launch benchmark', since a process reads these only once: {}.",
                               short_list(to_vector(read_once))));
  }
  for (const std::string& warning : sweeps.warnings) page.paragraph("Warning: " + warning + ".");
  if (json_path != "-") print_result(page.text());
  if (json_path) write_form(*json_path, json.dump(2, ' ', true, nlohmann::json::error_handler_t::replace) + "\n");
}

}  // namespace gpuaccept::cli
