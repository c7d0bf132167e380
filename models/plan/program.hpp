#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "models/graph/graph.hpp"
#include "models/graph/op_traits.hpp"
#include "models/nets/model.hpp"

namespace gpuaccept::models {

/// Work on one lane runs in order. The lanes run side by side, ordered only by Signal and Await.
enum class Lane : std::uint8_t { compute, communication };

/// Which of the ranks take part in a collective. Tensor and expert parallelism would add their groups here.
enum class RankGroup : std::uint8_t { data_parallel };

struct CollectiveOp {
  enum class Kind : std::uint8_t {
    all_reduce,      ///< `to` is the sum of every `from`, and for bf16 must be `from` itself
    all_gather,      ///< `to` is every rank's `from`, in the group's order
    reduce_scatter,  ///< `to` is this rank's part of the sum of every `from`
    all_max,         ///< `to` has the largest that any rank's `from` has in each place
  };
  Kind kind = Kind::all_reduce;
  Tensor from, to;
  RankGroup group = RankGroup::data_parallel;

  /// Of the whole, of which a rank may hold a part.
  Index bytes() const { return std::max(from.bytes(), to.bytes()); }
};

inline CollectiveOp all_reduce_of(const Tensor& values) { return {CollectiveOp::Kind::all_reduce, values, values}; }
OpTraits traits_of(const CollectiveOp& op);

/// The part of a parameter that this rank keeps and updates. Without sharding, all of it.
struct Share {
  Index first = 0;  ///< in the parameter
  Index count = 0;
  Index place = 0;  ///< in the rank's flat buffers
};

struct Signal {
  int event = 0;
};

struct Await {
  int event = 0;
};

struct Instruction {
  Lane lane = Lane::compute;
  std::variant<Op, CollectiveOp, Signal, Await> action;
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
  /// How many ranks divide the weights, the gradients and the optimiser's state among them, with fp32 buckets.
  int shards = 1;
  int own_shard = 0;
  bool checked = false;     ///< see add_step_checks(). The weights then follow the reset's key, and not `seed`
  bool can_glitch = false;  ///< for a drill
};

/// A whole training step as data, with a place in one arena for every buffer.
struct Program {
  Graph graph;
  std::vector<Op> reset;  ///< gives the weights their seeded values, and the optimiser no history
  std::vector<Instruction> step;
  int event_count = 0;

  Tensor weights, gradients;          ///< of this rank's shares, with zeros between: fp32; the buckets' type
  std::vector<Share> shares;          ///< by parameter
  Index replicated_count = 0;         ///< the leading part of `weights`, which is the same on every rank
  std::vector<CollectiveOp> gathers;  ///< those that between them bring every sharded weight once
  Tensor rendezvous;                  ///< a zero that ranks all-reduce so that their devices start together
  Tensor workspace;                   ///< scratch memory for whichever op the compute lane is running
  Tensor checks;                      ///< the StepChecks of a checked step
  Tensor glitch_mask;                 ///< of its Glitch, if it has one

  std::vector<Index> buffer_offsets;  ///< in bytes, by buffer
  Index arena_bytes = 0;

  Index parameter_count() const;
  /// Its share of `gradients`, which after a step is the sum over the ranks. `parameter` is one of the graph's own.
  Tensor applied_gradient(const Parameter& parameter) const;

  /// Holds back the later work of one lane until the other's so far is done.
  void hand_over(Lane from, Lane to);
};

Program build_program(const ProgramSpec& spec);

/// Describes the first pair of instructions that use the same memory, one of them writing, with no event between
/// them. Two steps in a row are checked, since a step can also race with the next.
std::optional<std::string> find_hazard(const Program& program);

}  // namespace gpuaccept::models
