#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "bench/runtime/watchdog.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::runtime {
namespace {

std::vector<Event> hangs_of(const std::vector<RankState>& states, std::initializer_list<RankState> blamed,
                            const std::string& message) {
  std::vector<Event> hangs;
  for (int rank = 0; rank < std::ssize(states); ++rank) {
    if (std::ranges::count(blamed, states[rank]) > 0) {
      hangs.push_back({.kind = EventKind::hang, .rank = rank, .message = message});
    }
  }
  return hangs;
}

std::vector<Event> causes_of_timeout(const std::vector<RankState>& states, double timeout_seconds) {
  using enum RankState;
  const std::string stuck = fmt::format("made no progress for {:g} s", timeout_seconds);
  // Ranks that are stuck in one call look alike, so some stand out only if most others are not like them.
  for (const auto& hangs : {hangs_of(states, {working}, stuck), hangs_of(states, {working, waiting_for_data}, stuck)}) {
    if (!hangs.empty() && (2 * hangs.size() <= states.size() || states.size() == 1)) return hangs;
  }
  return {
      {.kind = EventKind::communication_error,
       .message = fmt::format("every rank is alive, but none made progress for {:g} s (--timeout)", timeout_seconds)}};
}

}  // namespace

std::vector<Event> find_causes(std::vector<Event> alarms, const std::vector<RankState>& states,
                               double timeout_seconds) {
  const auto is_stop = [](const Event& event) { return event.kind == EventKind::stopped_by_signal; };
  const auto first_stop = std::ranges::find_if(alarms, is_stop);
  const std::vector<Event> stop(first_stop, first_stop + (first_stop == alarms.end() ? 0 : 1));
  std::erase_if(alarms, is_stop);

  const auto is_own_fault = [](const Event& event) { return event.kind != EventKind::communication_error; };
  if (std::ranges::none_of(alarms, is_own_fault)) {
    const std::vector<Event> silent = hangs_of(
        states, {RankState::silent},
        stop.empty() ? "stopped answering" : "did not answer when the job was told to stop, so it had died or hung");
    append(alarms, silent);
  }
  if (std::ranges::any_of(alarms, is_own_fault)) {
    // A rank that fails takes its connections with it, so the errors that its peers then see are no news.
    for (Event& event : alarms) event.kind = is_own_fault(event) ? event.kind : EventKind::note;
    std::stable_partition(alarms.begin(), alarms.end(),
                          [](const Event& event) { return event.kind != EventKind::note; });
  }
  if (!alarms.empty()) return alarms;
  if (stop.empty()) return causes_of_timeout(states, timeout_seconds);
  // A job that has stood still for half the time-out had hung before the signal came.
  const auto is_stuck = [](RankState each) {
    return each == RankState::working || each == RankState::waiting_for_data || each == RankState::waiting_for_network;
  };
  const bool hung = std::ranges::count(states, RankState::progressing) == 0 && std::ranges::any_of(states, is_stuck);
  return hung ? causes_of_timeout(states, timeout_seconds / 2) : stop;
}

bool is_cut_off(const std::string& own_host, const std::vector<std::string>& hosts,
                const std::vector<RankState>& states) {
  std::set<std::string> others;
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    if (hosts[rank] == own_host) continue;
    if (states[rank] != RankState::silent) return false;
    others.insert(hosts[rank]);
  }
  return others.size() > 1;
}

}  // namespace gpuaccept::runtime
