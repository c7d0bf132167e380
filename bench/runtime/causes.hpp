#pragma once

#include <vector>

#include "reporting/results/results.hpp"

namespace gpuaccept::runtime {

/// How a rank stood when the roll was called.
enum class Standing : char {
  silent,
  working,             ///< and getting nowhere
  waiting_for_data,    ///< in a collective, or for a device that may be in one
  waiting_for_others,  ///< between two pieces of work
  progressing,
};

/// Tells the ranks at fault from their victims. With no alarm, the job has timed out. The first event is the cause, and
/// it is a request to stop only if every rank answered and none raised an error.
std::vector<Event> find_causes(std::vector<Event> alarms, const std::vector<Standing>& standings,
                               double timeout_seconds);

}  // namespace gpuaccept::runtime
