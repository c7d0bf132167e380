#include "bench/session/announcer.hpp"

#include <cstdio>

#include "reporting/results/part_names.hpp"
#include "reporting/text/utf8.hpp"
#include "reporting/verdict/judge.hpp"

namespace gpuaccept::session {

Announcer::News Announcer::announce(const Verdict& verdict) {
  if (on_fault_ == OnFault::nothing) return News::none;
  std::vector<Alert> alerts;
  results_.with([&](Results& results) {
    alerts = acceptance::new_alerts(verdict, results);
    for (Alert& alert : alerts) alert.time_seconds = job_.seconds();
    append(results.alerts, alerts);
  });
  std::ranges::stable_partition(alerts, &Alert::fails);
  constexpr std::size_t most_lines = 16;  // a hall that overheats must not bury the log
  const char* over_the_bar = runtime::reaches_terminal(STDERR_FILENO) ? "\r\x1b[K" : "";
  for (const Alert& alert : std::span(alerts).first(std::min(alerts.size(), most_lines)))
    std::fprintf(stderr, "%sgpuaccept: %s\n", over_the_bar, terminal_safe(describe(alert)).c_str());
  if (alerts.size() > most_lines)
    job_.warn(fmt::format("and {} more; 'gpuaccept watch --json -' lists them", alerts.size() - most_lines));

  if (alerts.empty()) return News::none;
  if (on_fault_ != OnFault::stop_on_warning_too && !(on_fault_ == OnFault::stop && alerts.front().fails))
    return News::announced;
  job_.watchdog().request_stop(
      fmt::format("stopped at the first fault (--stop-on-fault) after {:.0f} s", job_.seconds()));
  return News::job_stops;
}

Announcer::News Announcer::announce_telemetry(Results watched) {
  if (watched.telemetry.empty()) return News::none;
  const auto degrees = [](const RankTelemetry& each) { return std::fmax(each.latest_temperature_c, 0.0F); };
  const auto hottest = std::ranges::max_element(watched.telemetry, {}, degrees);
  const Rank& gpu = watched.ranks[hottest - watched.telemetry.begin()];
  job_.activity().with([&](RunProgress& now) {
    now.hottest_c = hottest->latest_temperature_c;
    now.hottest_gpu = std::isnan(now.hottest_c) ? "" : host_and_slot_name(gpu);
  });
  watched.complete = true;  // so that the warnings which NCCL has survived count as such
  acceptance::Evidence evidence;
  evidence.add({"", std::move(watched)});
  return announce(acceptance::judge_telemetry(evidence, criteria_));
}

}  // namespace gpuaccept::session
