#include "bench/runtime/messages.hpp"
#include "bench/training/agreement.hpp"

namespace gpuaccept::training {

void record_digests(runtime::Job& job, runtime::SharedResults& results, std::string_view subject,
                    const std::string& test, const std::string& kind, std::optional<std::uint64_t> value) {
  const auto by_rank = runtime::gather(job.control(), std::pair(kind, value));
  DigestRound round{.subject = std::string(subject), .test = test, .time_seconds = job.seconds()};
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    const auto& [its_kind, its_value] = by_rank[rank];
    if (!its_value) continue;
    round.ranks.push_back(rank);
    round.kinds.push_back(its_kind);
    round.values.push_back(*its_value);
  }
  if (!round.ranks.empty()) results.with([&](Results& all) { all.probes.digests.push_back(std::move(round)); });
}

}  // namespace gpuaccept::training
