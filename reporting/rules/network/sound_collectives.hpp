#pragma once

#include <set>
#include <string>

#include "reporting/evidence/evidence.hpp"

namespace gpuaccept::acceptance {

/// Which hosts the runs' tests of the fabric have measured, and found no fault with. A host's latest run counts.
class SoundCollectives {
 public:
  SoundCollectives(const Evidence& evidence, const Criteria& criteria);

  /// For a group of GPUs on these hosts. One that stays inside a host does not depend on the network.
  bool among(const std::set<std::string>& hosts) const;

 private:
  struct Hosts {
    std::set<std::string> measured;
    std::set<std::string> in_doubt;

    bool has_sound(const std::string& host) const { return measured.contains(host) && !in_doubt.contains(host); }
  };

  void add_own_collectives(const Results& results, const Criteria& criteria);
  void add_network(const Results& results, const Criteria& criteria);

  Hosts inside_;
  Hosts across_;
};

}  // namespace gpuaccept::acceptance
