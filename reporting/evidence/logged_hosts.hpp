#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "reporting/diagnosis/diagnosis.hpp"

// The hosts whose parts nvidia-smi and ibstat list, compared with each other.

namespace gpuaccept::acceptance {

struct LoggedHost {
  bool named = true;              ///< else it stands for a file whose lines name no host
  bool whole = true;              ///< no report in its files was cut short
  std::vector<std::string> gpus;  ///< their models
  std::vector<LoggedPort> ports;
};

/// By the host's name, or else by the file's.
std::map<std::string, LoggedHost> logged_hosts(const Diagnosis& logs);

/// The hosts that have fewer GPUs or adapters than their peers, and the GPUs that have fewer NVLinks.
std::vector<Finding> findings_in_counts(const Diagnosis& logs);

/// The hosts that could not be reached, or that lack a report that most others gave; and for each, which it is.
std::map<std::string, std::string> silent_hosts(const Diagnosis& logs);

}  // namespace gpuaccept::acceptance
