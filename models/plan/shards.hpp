#pragma once

#include "models/plan/buckets.hpp"

namespace gpuaccept::models {

/// Divides each layer's parameters among `spec.shards` ranks, and writes the program's step, its gathers, and the part
/// of its reset that only a sharded step needs.
ParameterLayout shard_and_schedule(Program& program, const ProgramSpec& spec);

}  // namespace gpuaccept::models
