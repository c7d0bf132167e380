#include <algorithm>
#include <cmath>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "reporting/render/tables.hpp"
#include "reporting/text/utf8.hpp"

namespace gpuaccept::render {
namespace {

/// "-" stands for what was not measured.
std::string fixed_or_dash(std::optional<double> value, int decimals, double unit = 1) {
  return value ? fmt::format("{:.{}f}", *value / unit, decimals) : "-";
}

std::string digits_or_dash(std::optional<double> value) { return value ? fmt::format("{:.4g}", *value) : "-"; }

std::string energy_run_table(const EnergyFigures& figures) {
  constexpr const char* row = "{:<8}{:>10}{:>11}{:>11}{:>8}{:>8}{:>10}{:>11}{:>9}{:>10}\n";
  std::string text = fmt::format(row, "Run", "Seconds", "Exit", "Joules", "Mean W", "Peak W", "Peak MiB", "Asked MHz",
                                 "Ran MHz", "J/sample");
  int number = 0;
  for (const RunFigures& run : figures.runs) {
    text += fmt::format(row, fmt::format("{}{}", ++number, run.cold ? " cold" : ""), fixed_or_dash(run.seconds, 3),
                        run.end == RunEnd::exited ? std::to_string(run.exit_code) : name_of(run.end),
                        fixed_or_dash(run.joules, 1), fixed_or_dash(run.mean_power_w, 1),
                        fixed_or_dash(run.peak_power_w, 1), fixed_or_dash(run.peak_memory_bytes, 0, 0x1p20),
                        fixed_or_dash(run.requested_clock_mhz, 0), fixed_or_dash(run.clock_mhz, 0),
                        digits_or_dash(run.joules_per_sample));
  }
  return text;
}

std::string energy_clock_table(const EnergyFigures& figures) {
  constexpr const char* row = "{:>9}{:>9}{:>11}{:>10}{:>11}{:>12}{:>13}{:>10}{}\n";
  std::string text = fmt::format(row, "Asked MHz", "Ran MHz", "Warm runs", "Seconds", "Joules", "EDP J s", "ED2P J s^2",
                                 "J/sample", "");
  for (const ClockFigures& clock : figures.clocks) {
    const std::vector<std::string> honours = figures.honours_of(clock);
    text += fmt::format(row, fixed_or_dash(clock.requested_clock_mhz, 0), fixed_or_dash(clock.clock_mhz, 0), clock.runs,
                        fixed_or_dash(clock.seconds, 3), fixed_or_dash(clock.joules, 1), digits_or_dash(clock.edp),
                        digits_or_dash(clock.ed2p), digits_or_dash(clock.joules_per_sample),
                        honours.empty() ? "" : fmt::format("  {}", fmt::join(honours, ", ")));
  }
  if (figures.best_clock_mhz) {
    text += fmt::format("Best clock: {} MHz takes the least energy of those within 5% of the fastest.\n",
                        *figures.best_clock_mhz);
  }
  return text;
}

/// What was not measured is an empty cell.
std::string number_cell(std::optional<double> value) {
  return value && !std::isnan(*value) ? fmt::format("{:.10g}", *value) : "";
}

std::string reading_cell(float value) { return std::isnan(value) ? "" : fmt::format("{}", value); }

}  // namespace

std::string energy_tables(const EnergyFigures& figures) {
  std::string text = "Energy of " + terminal_safe(figures.subject);
  if (!figures.gpus.empty()) {
    text += fmt::format(", on GPU{} {}", figures.gpus.size() > 1 ? "s" : "", fmt::join(figures.gpus, ", "));
  }
  text += "\n" + energy_run_table(figures);
  if (figures.cold_start_ratio) {
    text += fmt::format("Cold start: the first process took {:.3f} s, {:.1f} times as long as a warm one.\n",
                        figures.runs.front().process_seconds, *figures.cold_start_ratio);
  }
  if (!figures.clocks.empty()) text += "\n" + energy_clock_table(figures);
  return text;
}

std::string energy_runs_csv(const EnergyFigures& figures) {
  std::string text =
      "run,cold,end,exit_code,seconds,process_seconds,joules,energy_method,mean_power_w,peak_power_w,"
      "peak_memory_bytes,requested_clock_mhz,clock_mhz,joules_per_sample\n";
  int number = 0;
  for (const RunFigures& run : figures.runs) {
    text += fmt::format(
        "{},{:d},{},{},{},{},{},{},{},{},{},{},{},{}\n", ++number, run.cold, name_of(run.end), run.exit_code,
        number_cell(run.seconds), number_cell(run.process_seconds), number_cell(run.joules), name_of(run.method),
        number_cell(run.mean_power_w), number_cell(run.peak_power_w), number_cell(run.peak_memory_bytes),
        number_cell(run.requested_clock_mhz), number_cell(run.clock_mhz), number_cell(run.joules_per_sample));
  }
  return text;
}

std::string energy_profile_csv(const Results& results, const EnergyRun& run) {
  std::string text = "seconds,gpu";
  for (const SampleField& field : sample_fields) text += fmt::format(",{}", field.name);
  text += '\n';
  for (std::size_t rank = 0; rank < results.telemetry.size(); ++rank) {
    const std::vector<GpuSample>& samples = results.telemetry[rank].samples;
    auto sample = std::ranges::upper_bound(samples, run.start_seconds, {}, &GpuSample::end_seconds);
    if (sample != samples.begin()) --sample;
    for (; sample != samples.end(); ++sample) {
      text += fmt::format("{:.4f},{}", sample->end_seconds - run.start_seconds, rank);
      for (const SampleField& field : sample_fields) text += "," + reading_cell(*sample.*field.member);
      text += '\n';
      if (sample->end_seconds >= run.end_seconds) break;
    }
  }
  return text;
}

}  // namespace gpuaccept::render
