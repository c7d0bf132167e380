#include "reporting/results/part_names.hpp"

#include <fmt/format.h>

namespace gpuaccept {

std::string slot_name(const Rank& rank) {
  return fmt::format("{} {}", rank.has_gpu() ? "GPU" : "local rank", rank.local_rank);
}

std::string host_and_slot_name(const Rank& rank) { return rank.host + ", " + slot_name(rank); }

std::string gpu_and_board_name(const Rank& rank) {
  if (!rank.serial.empty()) return host_and_slot_name(rank) + ", serial " + rank.serial;
  if (!rank.gpu_uuid.empty()) return host_and_slot_name(rank) + ", " + rank.gpu_uuid;
  return host_and_slot_name(rank);
}

}  // namespace gpuaccept
