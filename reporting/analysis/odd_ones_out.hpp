#pragma once

#include <string>
#include <vector>

#include "reporting/results/inventory.hpp"

namespace gpuaccept::analysis {

/// Those that share a value.
struct Variant {
  std::string value;
  std::vector<std::size_t> members;  ///< positions in the list that was given
};

/// The most common value first, and equally common ones as they first appear. An empty value belongs to none.
std::vector<Variant> variants_of(const std::vector<std::string>& values);

/// All but the most common of those; or all of them, where no one value is the most common.
std::vector<Variant> odd_ones_out(const std::vector<std::string>& values);

/// One property in words: "VBIOS", "96.00.99.00.01". The value is empty where it could not be read.
struct Fact {
  std::string name;
  std::string value;
};

/// What should be alike in a fleet, and stay the same from day to day: no serial, and nothing that idling changes.
std::vector<Fact> facts_of(const GpuInventory& gpu);
std::vector<Fact> facts_of(const HostInventory& host);

/// One fact across the hosts, or across the GPUs of one model.
struct FactSpread {
  struct Share {
    std::string value;               ///< "not read" where it was not
    std::vector<std::string> parts;  ///< "node07", or "node07 0000:18:00.0"
  };

  std::string among;  ///< "hosts", or the GPUs' model
  std::string name;
  std::vector<Share> shares;  ///< the most common first; the rest are the odd ones out
};

/// The hosts' facts, and then each model's.
std::vector<FactSpread> fact_spreads(const Inventory& inventory);

}  // namespace gpuaccept::analysis
