#include "reporting/rules/culprits.hpp"

#include <fmt/format.h>

namespace gpuaccept::acceptance {

std::string name_of_part(const Results& results, int rank) {
  const Rank& part = results.ranks.at(rank);
  if (!part.has_gpu()) return fmt::format("{}, rank {}", part.host, rank);
  // The number is only its place among the host's ranks, so something that stays with the board follows it.
  const std::string identity = part.serial.empty() ? part.gpu_uuid : "serial " + part.serial;
  return fmt::format("{}, GPU {}{}{}", part.host, part.local_rank, identity.empty() ? "" : ", ", identity);
}

void CulpritList::add(const std::string& text) {
  if (has_room()) told_ += (empty() ? "" : "; ") + text;
  ++count_;
}

std::string CulpritList::text() const {
  return count_ > most_told ? fmt::format("{}; and {} more", told_, count_ - most_told) : told_;
}

}  // namespace gpuaccept::acceptance
