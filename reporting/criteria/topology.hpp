#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpuaccept::acceptance {

/// The shape of the network, as Slurm knows it. A block of its block form counts as a leaf switch.
struct Topology {
  struct Switch {
    std::string name;
    std::vector<std::string> hosts;  ///< all that are below it; sorted, and as node_name() gives them

    bool operator==(const Switch&) const = default;
  };

  std::vector<Switch> switches;  ///< from the fewest hosts to the most
  std::string text;              ///< as it was given

  bool empty() const { return switches.empty(); }
  /// Those of `hosts` that are below no switch, sorted. None for an empty topology.
  std::vector<std::string> lacks(const std::vector<std::string>& hosts) const;
  /// Throws InputError if it has none of these hosts, as the file of another cluster would.
  void require_some_of(const std::vector<std::string>& hosts) const;

  bool operator==(const Topology& other) const { return switches == other.switches; }
};

/// A topology.conf, or the output of `scontrol show topology`. Throws InputError.
Topology parse_topology(std::string_view bytes, const std::string& file);

}  // namespace gpuaccept::acceptance
