#pragma once

#include <vector>

#include "collectives/control_plane.hpp"
#include "reporting/results/wire.hpp"
#include "reporting/text/lists.hpp"

// The control plane's collectives, for any value that the wire takes. Every rank makes each call together.
namespace gpuaccept::runtime {

/// Every rank's value, by rank, on rank 0. The other ranks get none.
template <typename Value>
std::vector<Value> gather(collectives::ControlPlane& control, const Value& own) {
  return transformed(control.gather(to_wire(own)), from_wire<Value>);
}

template <typename Value>
std::vector<Value> all_gather(collectives::ControlPlane& control, const Value& own) {
  return transformed(control.all_gather(to_wire(own)), from_wire<Value>);
}

/// Rank 0's value.
template <typename Value>
Value broadcast(collectives::ControlPlane& control, const Value& own) {
  return from_wire<Value>(control.broadcast(to_wire(own)));
}

}  // namespace gpuaccept::runtime
