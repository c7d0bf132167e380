#include <algorithm>
#include <cmath>

#include "reporting/render/html/chart.hpp"
#include "reporting/render/html/sections.hpp"
#include "reporting/render/wording.hpp"

namespace gpuaccept::render {
namespace {

template <typename Number>
std::string if_measured(std::optional<Number> value) {
  return value ? plain_number(*value) : "–";
}

Html energy_runs_table(const EnergyFigures& figures) {
  Table table({"Run", "Ended", ">Seconds", ">Joules", ">Mean W", ">Peak W", ">Asked MHz", ">Ran MHz", ">J/sample"},
              100);
  int number = 0;
  for (const RunFigures& run : figures.runs) {
    table.add({fmt::format("{}{}", ++number, run.cold ? ", cold" : ""),
               run.end == RunEnd::exited ? fmt::format("exit {}", run.exit_code) : name_of(run.end),
               plain_number(run.seconds), if_measured(run.joules), if_measured(run.mean_power_w),
               if_measured(run.peak_power_w), if_measured(run.requested_clock_mhz), if_measured(run.clock_mhz),
               if_measured(run.joules_per_sample)});
  }
  return table.markup();
}

Html clock_sweep(const EnergyFigures& figures) {
  std::vector<ClockFigures> clocks = figures.clocks;
  std::erase_if(clocks, [](const ClockFigures& clock) { return !clock.requested_clock_mhz; });
  if (clocks.size() < 2) return {};
  std::ranges::sort(clocks, {}, &ClockFigures::requested_clock_mhz);
  Series joules{"energy"};
  Series seconds{"time"};
  Table table({">Asked MHz", ">Ran MHz", ">Warm runs", ">Seconds", ">Joules", ">EDP, J s", ">ED²P, J s²", ""}, 100);
  for (const ClockFigures& clock : clocks) {
    const double asked = clock.requested_clock_mhz.value_or(0);
    joules.points.push_back({asked, clock.joules.value_or(NAN)});
    seconds.points.push_back({asked, clock.seconds});
    table.add({plain_number(asked), if_measured(clock.clock_mhz), grouped(clock.runs), plain_number(clock.seconds),
               if_measured(clock.joules), if_measured(clock.edp), if_measured(clock.ed2p),
               html("<b>{}</b>", short_list(figures.honours_of(clock)))});
  }
  const Axis x{.title = "SM clock asked for, MHz"};
  const Html best = figures.best_clock_mhz ? html("{} MHz takes the least energy of those within 5% of the fastest.",
                                                  plain_number(*figures.best_clock_mhz))
                                           : Html();
  return html(
      "<div class=pair>{}{}</div>{}",
      figure("Energy of a warm run", draw(Chart{x, {.title = "J", .includes = {0}}, {joules}}, "Energy against clock"),
             best),
      figure("Time of a warm run", draw(Chart{x, {.title = "s", .includes = {0}}, {seconds}}, "Time against clock")),
      table.markup());
}

}  // namespace

Html energy_section(const Report& report) {
  Html body;
  for (const EnergyFigures& figures : report.verdict.energy) {
    Html profile = html("<p><code>{}</code>, summed over {}.", figures.subject, counted(figures.gpus.size(), "GPU"));
    if (figures.cold_start_ratio)
      profile += html(" The cold start took {:.1f} times as long as a warm one.", *figures.cold_start_ratio);
    body += subsection(figures.file, html("{}</p>{}<br>{}", profile, clock_sweep(figures), energy_runs_table(figures)));
  }
  return body;
}

}  // namespace gpuaccept::render
