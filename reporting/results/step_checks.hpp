#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "reporting/results/fabric.hpp"
#include "reporting/results/fields.hpp"

// What a training test holds of its checks. Steps are counted from 1, through all the test's repeats.

namespace gpuaccept {

inline constexpr Range step_count{0, 1e15};

/// One rank's part in a checked test.
struct CheckedRank {
  int pool = 0;  ///< ranks with the same number have one kind of device and libraries, and so were compared
  std::int64_t checked_steps = 0;
  std::int64_t wrong_steps = 0;  ///< in which its gradients were wrong; only the first few have a WrongStep

  bool operator==(const CheckedRank&) const = default;
  static constexpr void fields(auto& field) {
    field("checked_pool", &CheckedRank::pool, {.range = not_negative});
    field("checked_steps", &CheckedRank::checked_steps, {.range = step_count});
    field("wrong_gradient_steps", &CheckedRank::wrong_steps, {.range = step_count});
  }
};

enum class StepFault : std::uint8_t {
  minority,    ///< its gradients were unlike those of most of its pool
  unrepeated,  ///< they were unlike its own in a replay
  tied,        ///< it repeated them, and so did as many ranks that had others
  state,       ///< its weights or its optimiser's state changed between two updates
  replica,     ///< the sums that it received, or the update that it made of them, were unlike its replicas'
  sum,         ///< it received a sum that its group's equal gradients cannot add up to
  gather,      ///< several ranks of its sharded group were wrong alike, as when they gather the same wrong weights
};
inline constexpr std::array<std::string_view, 7> step_fault_names{"minority", "unrepeated", "tied",  "state",
                                                                  "replica",  "sum",        "gather"};

inline bool is_of_gradients(StepFault fault) { return fault <= StepFault::tied; }

struct WrongStep {
  int rank = 0;
  StepFault fault = StepFault::minority;
  std::int64_t step = 0;
  // With these two as --seed and --replay, a run repeats the step.
  std::uint64_t seed = 0;
  std::int64_t batch = 0;
  bool traced = false;         ///< the step was replayed op by op
  std::string first_wrong_op;  ///< empty unless it went wrong again then

  bool operator==(const WrongStep&) const = default;
  static constexpr void fields(auto& field) {
    field("wrong_step_rank", &WrongStep::rank, {.range = rank_of_job});
    field("wrong_step_fault", &WrongStep::fault, {.words = step_fault_names});
    field("wrong_step_number", &WrongStep::step, {.range = step_count});
    field("wrong_step_seed", &WrongStep::seed);
    field("wrong_step_batch", &WrongStep::batch, {.range = step_count});
    field("wrong_step_traced", &WrongStep::traced);
    field("wrong_step_op", &WrongStep::first_wrong_op);
  }
};

/// The first time that a rank received wrong values in one collective, when its group exchanged known ones.
struct WrongCollective {
  int rank = 0;
  Collective collective = Collective::all_reduce;
  std::int64_t after_step = 0;
  int sender = -1;  ///< the one rank that all the wrong values came from, if there is one

  bool operator==(const WrongCollective&) const = default;
  static constexpr void fields(auto& field) {
    field("wrong_collective_rank", &WrongCollective::rank, {.range = rank_of_job});
    field("wrong_collective_name", &WrongCollective::collective, {.words = collective_names});
    field("wrong_collective_after_step", &WrongCollective::after_step, {.range = step_count});
    field("wrong_collective_sender", &WrongCollective::sender, {.range = rank_or_none});
  }
};

}  // namespace gpuaccept
