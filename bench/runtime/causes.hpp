#pragma once

#include <vector>

#include "reporting/results/results.hpp"

namespace gpuaccept::runtime {

/// How a rank stood when the roll was called.
enum class Standing : char { silent, working, waiting_for_others };

/// Tells the ranks at fault from their victims. With no alarm, the job has timed out. The first event is the cause.
std::vector<Event> find_causes(std::vector<Event> alarms, const std::vector<Standing>& standings,
                               double timeout_seconds);

}  // namespace gpuaccept::runtime
