#include "bench/runtime/causes.hpp"

#include <algorithm>

#include <fmt/format.h>

namespace gpuaccept::runtime {
namespace {

std::vector<Event> hangs_of(const std::vector<Standing>& standings, std::initializer_list<Standing> blamed,
                            const std::string& message) {
  std::vector<Event> hangs;
  for (int rank = 0; rank < std::ssize(standings); ++rank) {
    if (std::ranges::count(blamed, standings[rank]) > 0) {
      hangs.push_back({.kind = EventKind::hang, .rank = rank, .message = message});
    }
  }
  return hangs;
}

std::vector<Event> causes_of_timeout(const std::vector<Standing>& standings, double timeout_seconds) {
  using enum Standing;
  const std::string stuck = fmt::format("made no progress for {:g} s", timeout_seconds);
  // Ranks that are stuck in one call look alike, so some stand out only if most others are not like them.
  for (const auto& hangs :
       {hangs_of(standings, {working}, stuck), hangs_of(standings, {working, waiting_for_data}, stuck)}) {
    if (!hangs.empty() && (2 * hangs.size() <= standings.size() || standings.size() == 1)) return hangs;
  }
  return {
      {.kind = EventKind::communication_error,
       .message = fmt::format("every rank is alive, but none made progress for {:g} s (--timeout)", timeout_seconds)}};
}

}  // namespace

std::vector<Event> find_causes(std::vector<Event> alarms, const std::vector<Standing>& standings,
                               double timeout_seconds) {
  const auto is_stop = [](const Event& event) { return event.kind == EventKind::stopped_by_signal; };
  const auto first_stop = std::ranges::find_if(alarms, is_stop);
  const std::vector<Event> stop(first_stop, first_stop + (first_stop == alarms.end() ? 0 : 1));
  std::erase_if(alarms, is_stop);

  const auto is_own_fault = [](const Event& event) { return event.kind != EventKind::communication_error; };
  if (std::ranges::none_of(alarms, is_own_fault)) {
    const std::vector<Event> silent = hangs_of(
        standings, {Standing::silent},
        stop.empty() ? "stopped answering" : "did not answer when the job was told to stop, so it had died or hung");
    alarms.insert(alarms.end(), silent.begin(), silent.end());
  }
  if (std::ranges::any_of(alarms, is_own_fault)) {
    // A rank that fails takes its connections with it, so the errors that its peers then see are no news.
    for (Event& event : alarms) event.kind = is_own_fault(event) ? event.kind : EventKind::note;
    std::stable_partition(alarms.begin(), alarms.end(),
                          [](const Event& event) { return event.kind != EventKind::note; });
  }
  if (!alarms.empty()) return alarms;
  return stop.empty() ? causes_of_timeout(standings, timeout_seconds) : stop;
}

}  // namespace gpuaccept::runtime
