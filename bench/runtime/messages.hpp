#pragma once

#include <vector>

#include "collectives/control_plane.hpp"
#include "reporting/results/wire.hpp"

// The control plane's collectives, for any value that the wire takes. Every rank makes each call together.
namespace gpuaccept::runtime {

template <typename Value>
std::vector<Value> each_from_wire(const std::vector<std::string>& by_rank) {
  std::vector<Value> values;
  values.reserve(by_rank.size());
  for (const std::string& bytes : by_rank) values.push_back(from_wire<Value>(bytes));
  return values;
}

/// Every rank's value, by rank, on rank 0. The other ranks get none.
template <typename Value>
std::vector<Value> gather(collectives::ControlPlane& control, const Value& own) {
  return each_from_wire<Value>(control.gather(to_wire(own)));
}

template <typename Value>
std::vector<Value> all_gather(collectives::ControlPlane& control, const Value& own) {
  return each_from_wire<Value>(control.all_gather(to_wire(own)));
}

/// Rank 0's value.
template <typename Value>
Value broadcast(collectives::ControlPlane& control, const Value& own) {
  return from_wire<Value>(control.broadcast(to_wire(own)));
}

}  // namespace gpuaccept::runtime
