#pragma once

#include <vector>

#include "reporting/results/results.hpp"

namespace gpuaccept::runtime {

/// How a rank stood when the roll was called.
enum class RankState : char {
  silent,
  working,             ///< and getting nowhere
  waiting_for_data,    ///< in a collective, or for a device that may be in one
  waiting_for_others,  ///< between two pieces of work
  progressing,
};

/// Tells the ranks at fault from their victims. With no alarm, the job has timed out. The first event is the cause, and
/// it is a request to stop only if every rank answered, none raised an error, and the job had not stalled.
std::vector<Event> find_causes(std::vector<Event> alarms, const std::vector<RankState>& states, double timeout_seconds);

/// When all of two or more other hosts fall silent at once, it is more likely that `own_host` has lost them.
bool is_cut_off(const std::string& own_host, const std::vector<std::string>& hosts,
                const std::vector<RankState>& states);

}  // namespace gpuaccept::runtime
