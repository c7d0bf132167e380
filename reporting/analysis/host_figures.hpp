#pragma once

#include <map>
#include <string>
#include <vector>

#include "reporting/results/results.hpp"

namespace gpuaccept::analysis {

/// Something of which a host should have as much as its peers do.
struct HostFigure {
  enum class Kind : std::uint8_t { memory_bandwidth, launch_rate, memory_size, nvme_lanes };

  Kind kind;
  /// Equal for figures that can be compared, if their hosts are alike. It has the unit, and names them in a baseline.
  std::string key;
  std::string part;  ///< "NUMA node 1", "GPU 3"; empty for the whole host
  double value = 0;
  double other_load = 0;  ///< as in HostTest
  int rank = -1;          ///< of a GPU
};

/// By host. A test that was tiny, or was not timed, gives none.
std::map<std::string, std::vector<HostFigure>> host_figures_of(const Results& results);

}  // namespace gpuaccept::analysis
