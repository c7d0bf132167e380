#pragma once

#include <limits>

#include "models/graph/tensor.hpp"

// The ops of a mixture of experts. Each token makes `top_k` choices, which are numbered token x top_k + k. Each expert
// has a fixed number of rows for a rank's tokens, so no size depends on the data.
namespace gpuaccept::models {

// A warp routes one token: each lane holds a pack of its logits, and then one of its choices.
inline constexpr int most_experts = 32 * pack_width;
inline constexpr int most_choices = 32;

/// In place of a dropped choice's row, and of an empty row's choice.
inline constexpr std::int32_t unrouted = -1;

/// The rows are [rank, capacity, own_experts]. So each rank's rows are one block of an all-to-all, and afterwards an
/// expert's rows from all the ranks are one stride apart, which lets a batched product take them where they are.
struct RoutingShape {
  Index tokens = 0;
  Index experts = 0;
  Index top_k = 0;
  Index capacity = 0;     ///< each expert's rows
  Index own_experts = 0;  ///< of each rank

  constexpr Index choices() const { return tokens * top_k; }
  constexpr Index rows() const { return experts * capacity; }
  constexpr Index logit_stride() const { return round_up(experts, pack_width); }
  constexpr Index row_of(Index expert, Index place) const {
    return (expert / own_experts * capacity + place) * own_experts + expert % own_experts;
  }
};

/// An expert that a token may choose. Every back end ranks them alike: a tie goes to the lower number, and a NaN comes
/// first, so that it reaches the loss.
struct Candidate {
  float logit = -std::numeric_limits<float>::infinity();
  std::int32_t expert = most_experts;

  static constexpr Candidate of(float logit, std::int32_t expert) {
    constexpr float highest = std::numeric_limits<float>::infinity();
    return {logit < highest ? logit : highest, expert};
  }
  constexpr bool beats(const Candidate& other) const {
    return logit > other.logit || (logit == other.logit && expert < other.expert);
  }
};

/// Where a layer's tokens go.
struct Routes {
  RoutingShape shape;
  Tensor experts;  ///< int32, by choice
  Tensor weights;  ///< fp32, by choice: the softmax of a token's chosen logits
  Tensor rows;     ///< int32, by choice. An expert takes tokens in their order, and drops those past its capacity
  Tensor choices;  ///< int32, by row
};

struct Route {
  Tensor logits;  ///< [tokens, logit_stride]
  Routes routes;
  Tensor dropped;  ///< optional: fp32, by expert, to which the choices that it drops are added
};

struct RouteBackward {
  Routes routes;
  Tensor dweights;  ///< fp32, by row
  Tensor dlogits;
};

/// y[row] = x[that row's token], or zeros.
struct Permute {
  Routes routes;
  Index width = 0;
  Tensor x, y;
};

/// y[token] = addend[token] + the sum of x over that token's rows. Without its weights it is Permute's gradient.
struct Combine {
  Routes routes;
  Index width = 0;
  bool weighted = true;
  Tensor x;
  Tensor addend;  ///< optional
  Tensor y;
};

struct CombineBackward {
  Routes routes;
  Index width = 0;
  Tensor x, dy, dx;
  Tensor dweights;  ///< fp32, by row
};

}  // namespace gpuaccept::models
