#include "bench/probes/rounds.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "bench/runtime/progress.hpp"
#include "collectives/packing.hpp"

namespace gpuaccept::probes {

Turns turns_for(const acceptance::Retest& retest, const Turns& usual) {
  if (retest.alone.empty()) return usual;
  Turns turns(usual.size(), -1);
  int turn = 0;
  for (const int rank : retest.alone) turns.at(rank) = turn++;
  return turns;
}

void time_in_turns(runtime::Job& job, runtime::SharedResults& results, ProbeRound round, const Turns& turns,
                   const std::function<std::vector<float>()>& measure, int peer) {
  std::vector<float> seconds;
  for (int turn = 0, last = std::ranges::max(turns); turn <= last; ++turn) {
    job.control().barrier();
    if (turn == 0) round.start_seconds = job.seconds();
    if (turn == turns[job.rank()]) job.before_unwinding([&] { seconds = measure(); });
    job.note_progress();
  }
  const std::vector<std::string> by_rank =
      job.control().gather(collectives::pack({std::to_string(peer), collectives::to_bytes<float>(seconds)}));
  round.end_seconds = job.seconds();
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    const std::vector<std::string> parts = collectives::unpack(by_rank[rank]);
    const std::vector<float> row = collectives::from_bytes<float>(parts.at(1));
    if (row.empty()) continue;
    round.ranks.push_back(rank);
    round.peers.push_back(std::stoi(parts.at(0)));
    round.seconds.insert(round.seconds.end(), row.begin(), row.end());
  }
  if (!round.ranks.empty()) results.with([&](Results& all) { all.probes.rounds.push_back(std::move(round)); });
}

void retest_suspects(runtime::Job& job, runtime::SharedResults& results, const acceptance::Criteria& criteria,
                     const std::string& test, const std::function<void(const acceptance::Retest&)>& measure_again) {
  const auto packed_plan = [&](const Results& all) {
    std::vector<std::string> parts;
    for (const acceptance::Retest& retest : acceptance::plan_retests(all, criteria, test)) {
      parts.insert(parts.end(),
                   {retest.probe, std::to_string(retest.number), collectives::to_bytes<int>(retest.alone)});
    }
    return collectives::pack(parts);
  };
  for (std::string previous;;) {
    const std::string plan = job.control().broadcast(job.leads() ? results.with(packed_plan) : "");
    if (plan.empty() || plan == previous) return;  // the same again if its retests could measure nothing
    previous = plan;
    const std::vector<std::string> parts = collectives::unpack(plan);
    for (std::size_t i = 0; i < parts.size(); i += 3) {
      const acceptance::Retest retest{parts[i], std::stoi(parts.at(i + 1)),
                                      collectives::from_bytes<int>(parts.at(i + 2))};
      std::optional<runtime::Progress> progress;
      if (retest.number == 1) progress.emplace(job, fmt::format("retesting {}", find_probe(retest.probe)->title));
      measure_again(retest);
    }
  }
}

void record_copies(runtime::Job& job, runtime::SharedResults& results, std::string_view probe,
                   std::optional<CopyTest> own) {
  const std::vector<std::string> by_rank = job.control().gather(
      own ? collectives::to_bytes<std::int64_t>(std::array<std::int64_t, 3>{own->sender, own->bytes, own->wrong_words})
          : "");
  results.with([&](Results& all) {
    for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
      const std::vector<std::int64_t> field = collectives::from_bytes<std::int64_t>(by_rank[rank]);
      if (field.empty()) continue;
      all.probes.copy_tests.push_back({std::string(probe), rank, static_cast<int>(field[0]), field[1], field[2]});
    }
  });
}

void record_omissions(runtime::Job& job, runtime::SharedResults& results, std::string_view probe,
                      const std::string& reason) {
  const std::vector<std::string> by_rank = job.control().gather(reason);
  results.with([&](Results& all) {
    for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
      if (!by_rank[rank].empty()) all.probes.omissions.push_back({std::string(probe), rank, by_rank[rank]});
    }
  });
}

}  // namespace gpuaccept::probes
