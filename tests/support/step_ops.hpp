#pragma once

#include "models/plan/program.hpp"

namespace gpuaccept::models {

/// The ops of one step, without its events and all-reduces.
inline std::vector<Op> step_ops(const Program& program) {
  std::vector<Op> ops;
  for (const Instruction& instruction : program.step) {
    if (const Op* op = std::get_if<Op>(&instruction.action)) ops.push_back(*op);
  }
  return ops;
}

}  // namespace gpuaccept::models
