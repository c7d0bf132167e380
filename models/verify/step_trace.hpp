#pragma once

#include "models/backend/executor.hpp"

// Finds the first op in which two runs of one step differ.
namespace gpuaccept::models {

/// A checksum of what each op of the compute lane wrote, in order.
using StepTrace = std::vector<std::uint64_t>;

/// Runs the next step op by op, and waits for each. An op may leave gaps in what it writes, so traces can be compared
/// only if the executor was cleared before its reset.
StepTrace trace_step(Executor& executor, const Communicate& communicate);

/// As describe_op() words it; empty if the traces are equal.
std::string first_difference(const Program& program, const StepTrace& one, const StepTrace& other);

/// "op 12 (matmul, for layer0.qkv.weight)"
std::string describe_op(const Graph& graph, const Op& op, std::size_t position);

}  // namespace gpuaccept::models
