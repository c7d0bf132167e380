#pragma once

#include <string>

#include "reporting/results/results.hpp"

// How every output names a rank's GPU. Each name is the one before it with more added.

namespace gpuaccept {

/// Its place in its host: "GPU 3", or "local rank 3" on a CPU.
std::string slot_name(const Rank& rank);
/// "n5, GPU 3"
std::string host_and_slot_name(const Rank& rank);
/// "n5, GPU 3, serial 1654922006536". The slot is only a place, so this adds what stays with the board.
std::string gpu_and_board_name(const Rank& rank);

}  // namespace gpuaccept
