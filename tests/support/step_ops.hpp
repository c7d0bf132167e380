#pragma once

#include "models/plan/program.hpp"

namespace gpuaccept::models {

/// The ops of one step, without its events and collectives.
inline std::vector<Op> step_ops(const Program& program) {
  std::vector<Op> ops;
  for (const Instruction& instruction : program.step) {
    const Op* op = std::get_if<Op>(&instruction.action);
    if (op != nullptr && !std::holds_alternative<CollectiveOp>(*op)) ops.push_back(*op);
  }
  return ops;
}

}  // namespace gpuaccept::models
