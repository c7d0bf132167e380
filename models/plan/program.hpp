#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "models/graph/graph.hpp"
#include "models/graph/op_traits.hpp"
#include "models/nets/model.hpp"

namespace gpuaccept::models {

/// Work on one lane runs in order. The lanes run side by side, ordered only by Signal and Await.
enum class Lane : std::uint8_t { compute, communication };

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
  std::variant<Op, Signal, Await> action;

  /// Null unless it is an op of that kind.
  template <typename Wanted>
  const Wanted* op() const {
    return std::get_if<Wanted>(std::get_if<Op>(&action));
  }
};

/// How the ranks that train together divide something. Each set of `parts` neighbours holds all of it between them.
struct Division {
  int parts = 1;
  int own_part = 0;
  int replicas =
      1;  ///< how many such sets there are. It is 1 where nothing is divided, which suits any number of ranks

  /// The ranks that hold the other parts.
  RankGroup group() const { return replicas == 1 ? RankGroup{} : RankGroup::neighbours(parts); }
  /// The ranks that hold the same part; none if no other does.
  std::optional<RankGroup> replica_group() const {
    return replicas == 1 ? std::nullopt : std::optional(RankGroup::across(parts));
  }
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
  Division shards;          ///< of the weights, the gradients and the optimiser's state
  Division experts;         ///< experts that are divided are not sharded too
  int passes = 1;           ///< forward and backward, each on a batch of its own, whose gradients one update takes
  bool recompute = false;   ///< see Builder::layer()
  bool checked = false;     ///< see add_step_checks(). The weights then follow the reset's key, and not `seed`
  bool can_glitch = false;  ///< for a drill

  /// How many ranks the step is planned for; 1 if it suits any number.
  int ranks() const { return std::max(shards.parts * shards.replicas, experts.parts * experts.replicas); }
  /// The groups of the step's collectives, but for that of all the ranks.
  std::set<RankGroup> smaller_groups() const;
};

/// A whole training step as data, with a place in one arena for every buffer.
struct Program {
  Graph graph;
  std::vector<Op> reset;  ///< gives the weights their seeded values, and the optimiser no history
  std::vector<Instruction> step;
  int event_count = 0;
  int passes = 1;  ///< through the graph. The loss is that of the last

  Tensor weights, gradients;   ///< of this rank's shares, with zeros between: fp32; the buckets' type
  std::vector<Share> shares;   ///< by parameter
  Index replicated_count = 0;  ///< the leading part of `weights`, which is the same on every rank
  Tensor expert_weights;  ///< the part of them that follows, which is the same on the ranks that have the same experts
  std::vector<CollectiveOp> gathers;  ///< those that between them bring every sharded weight once
  Tensor rendezvous;                  ///< a zero that ranks all-reduce so that their devices start together
  Tensor workspace;                   ///< scratch memory for whichever op the compute lane is running
  Tensor checks;                      ///< the StepChecks of a checked step
  Tensor glitch_mask;                 ///< of its Glitch, if it has one

  std::vector<Index> buffer_offsets;  ///< in bytes, by buffer
  Index arena_bytes = 0;

  Index parameter_count() const;
  /// Of a step, without the graph's spare ones. Published rates count these.
  Index model_flops() const;
  /// Its share of `gradients`, which after a step is the sum over the ranks. `parameter` is one of the graph's own.
  Tensor applied_gradient(const Parameter& parameter) const;

  /// Holds back the later work of one lane until the other's so far is done.
  void hand_over(Lane from, Lane to);
};

Program build_program(const ProgramSpec& spec);

/// Describes the first pair of instructions that use the same memory, one of them writing, with no event between
/// them; or the first two collectives that have none between them. Two steps in a row are checked, since a step can
/// also race with the next.
std::optional<std::string> find_hazard(const Program& program);

/// A digest of the step's collectives in their order: kinds, groups, types and sizes. A step without a hazard runs them
/// one at a time. So if all ranks have the same digest, no rank can wait in one communicator for a peer that waits in
/// another.
std::uint64_t order_of_collectives(const Program& program);

}  // namespace gpuaccept::models
