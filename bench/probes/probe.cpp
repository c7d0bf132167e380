#include "bench/probes/probe.hpp"

#include <algorithm>

#include "bench/burn/tally.hpp"
#include "bench/runtime/messages.hpp"
#include "bench/runtime/progress.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::probes {

Turns turns_for(const acceptance::Recheck& recheck, const Turns& usual) {
  if (recheck.alone.empty()) return usual;
  Turns turns(usual.size(), -1);
  int turn = 0;
  for (const int rank : recheck.alone) turns.at(rank) = turn++;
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
  const auto by_rank = runtime::gather(job.control(), std::pair{peer, seconds});
  round.end_seconds = job.seconds();
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    const auto& [its_peer, row] = by_rank[rank];
    if (row.empty()) continue;
    round.ranks.push_back(rank);
    round.peers.push_back(its_peer);
    append(round.seconds, row);
  }
  if (!round.ranks.empty()) results.with([&](Results& all) { all.probes.rounds.push_back(std::move(round)); });
}

void recheck_suspects(runtime::Job& job, runtime::SharedResults& results, const acceptance::Criteria& criteria,
                      const std::string& test, const std::function<void(const acceptance::Recheck&)>& measure_again) {
  const auto plan = [&] {
    std::vector<acceptance::Recheck> rechecks;
    if (job.leads()) rechecks = results.with([&](const Results& all) { return plan_rechecks(all, criteria, test); });
    return runtime::broadcast(job.control(), rechecks);
  };
  acceptance::recheck_until_settled(plan, [&](const acceptance::Recheck& recheck) {
    const std::string title = results.with([&](const Results& all) { return all.probes.kind_of(recheck.probe).title; });
    std::optional<runtime::Progress> progress;
    if (recheck.number == 1)
      progress.emplace(job, recheck.probe == probe::solo_step ? "the solo step again" : "rechecking " + title);
    measure_again(recheck);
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

bool Measurement::is_full_size() const {
  return spec.capabilities.gpu && !spec.tiny && spec.allowed_bytes >= 2560 * mebibyte;
}

bool Measurement::time(const TimedWork& work) const {
  const ProbeRound round{.probe = kind.name,
                         .test = test,
                         .size = is_full_size() ? "full" : "tiny",
                         .recheck = request.number,
                         .work = static_cast<double>(work.work_per_launch) * work.sampling.launches};
  std::function<void()> sample = repeated(work.sampling, work.launch);
  if (kind.part == GpuPart::compute) sample = device.drills.on_compute(backend, sample);
  const Turns turns = turns_for(request, work.turns.empty() ? Turns(job.size(), 0) : work.turns);
  const auto measure = [&] {
    return work.launch ? time_samples(job, device, work.sampling, sample) : std::vector<float>{};
  };
  time_in_turns(job, results, round, turns, measure, work.peer);
  return work.launch && turns[job.rank()] >= 0;
}

Sampling Measurement::sustained_sampling(const Sampling& trial, const std::function<void()>& launch) const {
  double own_seconds = 0;
  job.before_unwinding([&] { own_seconds = std::ranges::min(time_samples(job, device, trial, launch)); });
  return probes::sustained_sampling(-job.control().largest(-own_seconds));
}

void Measurement::record_products(models::NumberFormat format, const std::vector<std::uint64_t>& digests) const {
  const burn::RankRounds own{.kind = device.kind, .rounds = {burn::result_of_round(format, digests)}};
  const std::vector<burn::RankRounds> by_rank = runtime::gather(job.control(), own);
  results.with([&](Results& all) { burn::add_to_tallies(all.probes.products, by_rank); });
}

void Measurement::record_copy(const std::optional<CopyTest>& own) const {
  const std::vector<std::optional<CopyTest>> by_rank = runtime::gather(job.control(), own);
  results.with([&](Results& all) {
    for (const std::optional<CopyTest>& copy : by_rank) {
      if (copy) all.probes.copy_tests.push_back(*copy);
    }
  });
}

}  // namespace gpuaccept::probes
