#include "bench/training/digests.hpp"

#include "collectives/packing.hpp"

namespace gpuaccept::training {

void record_digests(runtime::Job& job, runtime::SharedResults& results, std::string_view subject,
                    const std::string& test, const std::string& kind, std::optional<std::uint64_t> value) {
  const std::vector<std::string> by_rank =
      job.control().gather(value ? collectives::pack({kind, std::to_string(*value)}) : "");
  DigestRound round{.subject = std::string(subject), .test = test, .time_seconds = job.seconds()};
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    if (by_rank[rank].empty()) continue;
    const std::vector<std::string> parts = collectives::unpack(by_rank[rank]);
    round.ranks.push_back(rank);
    round.kinds.push_back(parts.at(0));
    round.values.push_back(std::stoull(parts.at(1)));
  }
  if (!round.ranks.empty()) results.with([&](Results& all) { all.probes.digests.push_back(std::move(round)); });
}

}  // namespace gpuaccept::training
