// checking_benchmark [GPUS [HOURS]] plays rank 0's part in comparing a soak's checked steps, and prints what that
// costs. The ballots, their wire format and the vote are the real ones. The other ranks are stand-ins, so no MPI is
// included.
#include <cstdlib>
#include <ctime>
#include <numeric>

#include <fmt/format.h>
#include <sys/resource.h>

#include "bench/training/electorate.hpp"
#include "models/graph/random.hpp"
#include "reporting/results/wire.hpp"
#include "reporting/text/lists.hpp"

using namespace gpuaccept;

namespace {

double peak_mib() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

}  // namespace

int main(int count, char** words) {
  constexpr double segment_seconds = 20;
  constexpr std::size_t segment_steps = 715;  // of 28 ms
  const int gpus = count > 1 ? std::atoi(words[1]) : 16'384;
  const double hours = count > 2 ? std::atof(words[2]) : 72;
  const auto segments = static_cast<int>(hours * 3600 / segment_seconds);
  std::vector<int> ranks(gpus);
  std::iota(ranks.begin(), ranks.end(), 0);
  const training::Electorate electorate({ranks}, std::vector<std::string>(gpus, "H100"), false);

  std::vector<CheckedRank> record(gpus);
  training::CheckLog log(segment_steps + 1);
  int planted = 0;
  int named = 0;
  double early_mib = 0;
  for (int segment = 0; segment < segments; ++segment) {
    for (std::size_t step = 1; step < log.size(); ++step) log[step].gradients = models::random_bits(segment, step);
    std::vector<std::string> messages(gpus, to_wire(training::ballot_of(log, log)));
    const int faulty = segment % 10 == 0 ? models::random_below(1, segment, gpus) : -1;
    if (faulty >= 0) {
      ++planted;
      log.back().gradients ^= 1U;
      messages[faulty] = to_wire(training::ballot_of(log, log));
    }
    const std::vector<training::Ballot> ballots = transformed(messages, from_wire<training::Ballot>);
    if (electorate.needs_replay(ballots)) return 1;
    const std::vector<training::Standing> standings = electorate.tally(ballots);
    for (int rank = 0; rank < gpus; ++rank) {
      record[rank].checked_steps += standings[rank].compared ? segment_steps : 0;
      if (!standings[rank].is_sound()) named += rank == faulty ? 1 : gpus;
    }
    if (segment == segments / 72) early_mib = peak_mib();
  }
  const double cpu_seconds = static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
  const double share = cpu_seconds / (hours * 3600);
  fmt::print("{} GPUs, {} h: {} steps on each, and {} of {} glitches named\n", gpus, hours, record[0].checked_steps,
             named, planted);
  fmt::print(
      "{:.1f} s of CPU, or {:.4f}% of a core; peak memory {:.1f} MiB after the first 72nd, {:.1f} MiB at the end\n",
      cpu_seconds, 100 * share, early_mib, peak_mib());
  return named == planted && share < 0.01 && peak_mib() < early_mib + 1 ? 0 : 1;
}
