#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "bench/training/workload.hpp"

namespace gpuaccept::session {

class Session;

/// One step of a command. Every rank runs it together. It is given its settings when it is made, and sees no flags.
struct Stage {
  std::string name;  ///< as --dry-run lists it
  /// For all but timed training. It is an allowance for a time limit, and no measurement.
  double allowance_seconds = 0;
  std::optional<double> timed_seconds;  ///< set in a stage that trains; 0 if it goes by steps
  bool needs_devices = true;            ///< it is left out unless every rank has a device that it can use
  /// Freeing device resources can wait for a dead peer, so use those that a stage owns inside Job::before_unwinding.
  std::function<void(Session&)> run;
};

/// The ranks that a command is fitted to: a real launch, or the one that --dry-run is told of.
struct Allocation {
  std::vector<std::string> hosts;  ///< each rank's
  training::Capabilities capabilities;
};

/// What a command will do on one allocation.
struct Schedule {
  std::vector<Stage> stages;
  std::vector<PlannedTest> tests;     ///< of a plan, with the rows that do not fit
  std::vector<std::string> warnings;  ///< about flags that these devices cannot honour
};

}  // namespace gpuaccept::session
