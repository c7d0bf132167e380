#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "models/graph/graph.hpp"
#include "models/nets/model.hpp"

namespace gpuaccept::models {

/// Work on one lane runs in order. The lanes run side by side, ordered only by Signal and Await.
enum class Lane : std::uint8_t { compute, communication };

/// Sums a bucket over the ranks, in place.
struct AllReduce {
  Tensor gradients;
};

struct Signal {
  int event = 0;
};

struct Await {
  int event = 0;
};

struct Instruction {
  Lane lane = Lane::compute;
  std::variant<Op, AllReduce, Signal, Await> action;
};

struct ProgramSpec {
  Model model;
  ModelShape shape;
  Precision precision = Precision::fp32;
  bool fused_attention = true;
  bool reserve_workspace = true;  ///< for a back end whose libraries work in the caller's memory
  float learning_rate = 0.01F;
  std::uint64_t seed = 0;
  /// Or bf16, which halves the traffic. Never fp16: a sum of scaled gradients over many ranks could overflow it.
  DType bucket_type = DType::f32;
};

/// A whole training step as data, with a place in one arena for every buffer.
struct Program {
  Graph graph;
  std::vector<Op> reset;  ///< gives the weights their seeded values, and the optimiser no history
  std::vector<Instruction> step;
  int event_count = 0;

  Tensor weights, gradients;  ///< of all parameters, in bucket order, with zeros between: fp32; the buckets' type
  Tensor rendezvous;          ///< a zero that ranks all-reduce so that their devices start together
  Tensor workspace;           ///< scratch memory for whichever op the compute lane is running

  std::vector<Index> buffer_offsets;  ///< in bytes, by buffer
  Index arena_bytes = 0;

  Index parameter_count() const;
  /// Its part of `gradients`, which after a step is the sum over the ranks.
  Tensor applied_gradient(const Parameter& parameter) const;
};

Program build_program(const ProgramSpec& spec);

/// Describes the first pair of instructions that use the same memory, one of them writing, with no event between
/// them. Two steps in a row are checked, since a step can also race with the next.
std::optional<std::string> find_hazard(const Program& program);

}  // namespace gpuaccept::models
