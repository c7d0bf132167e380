#pragma once

#include <algorithm>
#include <compare>
#include <vector>

#include "models/graph/tensor.hpp"

namespace gpuaccept::models {

/// A way to divide the ranks that train together into equal groups. By default they are all one group.
struct RankGroup {
  int size = 0;    ///< 0 for as many ranks as the stride leaves
  int stride = 1;  ///< between the places of a group's members

  static constexpr RankGroup neighbours(int count) { return {count, 1}; }
  /// The ranks that have the same place in each group of `count` neighbours.
  static constexpr RankGroup across(int count) { return {0, count}; }

  constexpr int size_among(int ranks) const { return size > 0 ? size : ranks / stride; }
  /// Those of `ranks` that are in one group with the one at `place`, in their order.
  std::vector<int> members(const std::vector<int>& ranks, int place) const {
    const int count = size_among(static_cast<int>(ranks.size()));
    const int first = place - place / stride % count * stride;
    std::vector<int> own(count);
    for (int member = 0; member < count; ++member) own[member] = ranks.at(first + member * stride);
    return own;
  }
  auto operator<=>(const RankGroup&) const = default;
};

/// Moves data between the ranks of a group. A layer may emit one like any other op, and the scheduler gives it to the
/// communication lane.
struct CollectiveOp {
  enum class Kind : std::uint8_t {
    all_reduce,      ///< `to` is the sum of every `from`, and for bf16 must be `from` itself
    all_gather,      ///< `to` is every rank's `from`, in the group's order
    reduce_scatter,  ///< `to` is this rank's block of the sum of every `from`
    all_max,         ///< `to` has the largest that any rank's `from` has in each place
    all_to_all,      ///< `to` is this rank's block of every `from`, in the group's order
  };
  Kind kind = Kind::all_reduce;
  Tensor from, to;
  RankGroup group;
  int blocks = 1;  ///< of an all-to-all: one for each rank of the group

  /// Of the whole, of which a rank may hold a part.
  Index bytes() const { return std::max(from.bytes(), to.bytes()); }
  /// Whether a step that runs without its collectives still needs `to` written. A back end then copies `from`.
  bool has_stand_in() const { return kind == Kind::all_to_all; }
};

inline CollectiveOp all_reduce_of(const Tensor& values, const RankGroup& group = {}) {
  return {CollectiveOp::Kind::all_reduce, values, values, group};
}

}  // namespace gpuaccept::models
