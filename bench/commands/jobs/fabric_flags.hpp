#pragma once

#include "bench/cli/flags.hpp"
#include "bench/fabric/fabric.hpp"

namespace gpuaccept::cli {

/// The flags of `collectives` that say what to measure, which are also the keys of a plan's [fabric] table.
Flags fabric_flags();
/// Throws InputError.
fabric::FabricSpec fabric_spec(const Arguments& arguments, bool on_gpus);

}  // namespace gpuaccept::cli
