#include "bench/runtime/causes.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace gpuaccept::runtime {

std::vector<Event> find_causes(std::vector<Event> alarms, const std::vector<Standing>& standings,
                               double timeout_seconds) {
  const auto blame_all = [&](Standing standing, const std::string& message) {
    for (int rank = 0; rank < std::ssize(standings); ++rank) {
      if (standings[rank] == standing) alarms.push_back({.kind = EventKind::hang, .rank = rank, .message = message});
    }
  };
  const auto is_own_fault = [](const Event& event) { return event.kind != EventKind::communication_error; };

  if (std::ranges::none_of(alarms, is_own_fault)) blame_all(Standing::silent, "stopped answering");
  if (std::ranges::any_of(alarms, is_own_fault)) {
    // A rank that fails takes its connections with it, so the errors that its peers then see are no news.
    for (Event& event : alarms) event.kind = is_own_fault(event) ? event.kind : EventKind::note;
    std::stable_partition(alarms.begin(), alarms.end(),
                          [](const Event& event) { return event.kind != EventKind::note; });
  }
  if (!alarms.empty()) return alarms;

  // Ranks that are stuck in one all-reduce look alike, so one stands out only if most others have got past it.
  const auto working = std::ranges::count(standings, Standing::working);
  if (standings.size() == 1 || (working > 0 && 2 * working <= std::ssize(standings))) {
    blame_all(Standing::working, fmt::format("made no progress for {:g} s", timeout_seconds));
    if (!alarms.empty()) return alarms;
  }
  return {
      {.kind = EventKind::communication_error,
       .message = fmt::format("every rank is alive, but none made progress for {:g} s (--timeout)", timeout_seconds)}};
}

}  // namespace gpuaccept::runtime
