#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "reporting/results/telemetry.hpp"

// What `energy` records beside the samples. In its Results a "rank" is a GPU that was watched, and Results::telemetry
// covers all the runs and the pauses between them.

namespace gpuaccept {

/// One GPU while no run was under way.
struct GpuAtRest {
  float utilization_before = not_read;
  float memory_before_bytes = not_read;
  float memory_after_bytes = not_read;  ///< once the driver has had time to take it back

  static constexpr void fields(auto& field) {
    field("utilization_before", &GpuAtRest::utilization_before, {.range = sensor_reading});
    field("memory_before_bytes", &GpuAtRest::memory_before_bytes, {.units = "byte", .range = sensor_reading});
    field("memory_after_bytes", &GpuAtRest::memory_after_bytes, {.units = "byte", .range = sensor_reading});
  }
};

enum class RunEnd : std::uint8_t { exited, timed_out, stopped };
inline constexpr std::array<std::string_view, 3> run_end_names{"exited", "timed_out", "stopped"};

/// One process, from its start to its exit. Times are on the run's clock.
struct EnergyRun {
  double start_seconds = 0;
  double end_seconds = 0;
  /// The span that is measured: a built-in model's timed steps, and otherwise the same as the above.
  double work_start_seconds = 0;
  double work_end_seconds = 0;
  RunEnd end = RunEnd::exited;
  int exit_code = 0;            ///< 128 + N after signal N, as in a shell
  int requested_clock_mhz = 0;  ///< 0 when the clocks were left alone
  std::int64_t samples = 0;     ///< those that a built-in model trained on in that span; else 0
  std::vector<GpuAtRest> gpus;  ///< one for each of Results::ranks

  bool succeeded() const { return end == RunEnd::exited && exit_code == 0; }

  static constexpr void fields(auto& field) {
    field("start_seconds", &EnergyRun::start_seconds, {.units = "s", .range = finite_number});
    field("end_seconds", &EnergyRun::end_seconds, {.units = "s", .range = finite_number});
    field("work_start_seconds", &EnergyRun::work_start_seconds, {.units = "s", .range = finite_number});
    field("work_end_seconds", &EnergyRun::work_end_seconds, {.units = "s", .range = finite_number});
    field("end", &EnergyRun::end, {.words = run_end_names});
    field("exit_code", &EnergyRun::exit_code);
    field("requested_clock_mhz", &EnergyRun::requested_clock_mhz, {.units = "MHz", .range = not_negative});
    field("samples", &EnergyRun::samples, {.range = not_negative});
    field.others(&EnergyRun::gpus);
  }
};

struct EnergyProfile {
  std::string subject;  ///< the command as a shell would take it, or "resnet50, full, batch 64, tf32"
  bool built_in = false;
  bool tiny_model = false;
  double sample_interval_seconds = 0;
  double run_timeout_seconds = 0;
  int runs_planned = 0;
  std::vector<EnergyRun> runs;  ///< in order; the first is the cold start

  static constexpr void fields(auto& field) {
    field("subject", &EnergyProfile::subject);
    field("built_in", &EnergyProfile::built_in);
    field("tiny_model", &EnergyProfile::tiny_model);
    field("sample_interval_seconds", &EnergyProfile::sample_interval_seconds);
    field("run_timeout_seconds", &EnergyProfile::run_timeout_seconds);
    field("runs_planned", &EnergyProfile::runs_planned, {.range = above_zero});
    field.others(&EnergyProfile::runs);
  }
};

// The rest is derived, by analysis::energy_figures(). Joules, watts and bytes are sums over the GPUs that count.

enum class EnergyMethod : std::uint8_t { none, counter, integrated_power, mixed };

struct RunFigures {
  bool cold = false;
  RunEnd end = RunEnd::exited;
  int exit_code = 0;
  double seconds = 0;  ///< of the measured span
  double process_seconds = 0;
  std::optional<double> joules;
  EnergyMethod method = EnergyMethod::none;
  std::optional<double> mean_power_w;
  std::optional<double> peak_power_w;
  std::optional<double> peak_memory_bytes;
  std::optional<int> requested_clock_mhz;
  std::optional<double> clock_mhz;  ///< the SMs' mean while busy, on the slowest GPU
  std::optional<double> joules_per_sample;
};

/// Means over the warm runs that succeeded at one clock.
struct ClockFigures {
  std::optional<int> requested_clock_mhz;
  std::optional<double> clock_mhz;
  int runs = 0;
  double seconds = 0;
  std::optional<double> spread;  ///< (max - min) / mean of two or more runs' seconds
  std::optional<double> joules;
  std::optional<double> edp;   ///< joules x seconds
  std::optional<double> ed2p;  ///< joules x seconds^2
  std::optional<double> joules_per_sample;
};

struct EnergyFigures {
  std::string file;
  std::string subject;
  std::vector<int> gpus;  ///< the ranks that count: those that a run made busy, or else all
  std::vector<RunFigures> runs;
  std::vector<ClockFigures> clocks;        ///< in the order run; one entry when the clocks were left alone
  std::optional<double> cold_start_ratio;  ///< the first process's time / the mean of the warm ones at its clock
  // These need two or more clocks.
  std::optional<int> best_clock_mhz;  ///< the least energy among those within 5% of the fastest
  std::optional<int> least_energy_clock_mhz;
  std::optional<int> least_edp_clock_mhz;
  std::optional<int> least_ed2p_clock_mhz;

  /// Which of those four this clock is.
  std::vector<std::string> honours_of(const ClockFigures& clock) const {
    std::vector<std::string> honours;
    for (const auto& [winner, title] : {std::pair{best_clock_mhz, "best"},
                                        {least_energy_clock_mhz, "least energy"},
                                        {least_edp_clock_mhz, "least EDP"},
                                        {least_ed2p_clock_mhz, "least ED2P"}}) {
      if (winner && winner == clock.requested_clock_mhz) honours.emplace_back(title);
    }
    return honours;
  }
};

/// As JSON and CSV spell them.
inline constexpr std::array energy_method_names{"", "counter", "integrated_power", "mixed"};

inline std::string name_of(RunEnd end) { return std::string(run_end_names.at(static_cast<std::size_t>(end))); }
inline std::string name_of(EnergyMethod method) { return energy_method_names.at(static_cast<std::size_t>(method)); }

}  // namespace gpuaccept
