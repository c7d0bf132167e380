#include "tests/support/simulated_gpus.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>
#include <set>

#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/suspects.hpp"
#include "tests/support/example_results.hpp"

namespace gpuaccept::testing {
namespace {

class FleetSimulator {
 public:
  FleetSimulator(const GpuFleet& fleet, std::uint64_t seed) : fleet_(fleet), random_(seed), normals_(1 << 16) {
    for (float& value : normals_) value = static_cast<float>(normal());
  }

  /// Returns the check, and gives the faulty ranks.
  Check judge_next(std::set<int>& faulty) {
    for (std::vector<double>& speeds : speeds_) {
      speeds.resize(fleet_.gpus);
      for (double& speed : speeds) speed = 1 + fleet_.spread * normal();
    }
    for (const SlowPart& fault : fleet_.faults) {
      int rank = 0;
      do {
        rank = static_cast<int>(random_() % fleet_.gpus);
      } while (!faulty.insert(rank).second);
      speeds_.at(static_cast<std::size_t>(fault.part))[rank] *= 1 - fault.shortfall;
    }

    Results results = example_results({.ranks = fleet_.gpus, .steps = 1, .gpu_name = "Simulated"});
    for (const ProbeKind& kind : released_probes()) {
      if (kind.name != probe::solo_step) add_round(results, kind, 0);
    }
    recheck(results, "");
    results.training[0].solo_step_seconds = draw_seconds(GpuPart::compute, 100);
    recheck(results, results.training[0].name);
    return acceptance::rules::straggler.of_run(results, criteria_).at(0);
  }

 private:
  /// By Box and Muller, since std::normal_distribution differs between libraries.
  double normal() {
    const auto uniform = [&] { return (static_cast<double>(random_() >> 11) + 0.5) * 0x1p-53; };
    const double radius = std::sqrt(-2 * std::log(uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

  /// Each GPU's noise is a stretch of one long sequence, which is far quicker than drawing millions of values.
  std::vector<float> draw_seconds(GpuPart part, int samples) {
    std::vector<float> seconds;
    seconds.reserve(static_cast<std::size_t>(fleet_.gpus) * samples);
    for (const double speed : speeds_.at(static_cast<std::size_t>(part))) {
      const std::size_t first = random_() % (normals_.size() - samples);
      for (int i = 0; i < samples; ++i) {
        seconds.push_back(static_cast<float>(0.03 / speed * (1 + fleet_.noise * normals_[first + i])));
      }
    }
    return seconds;
  }

  void add_round(Results& results, const ProbeKind& kind, int recheck_number) {
    const bool step = kind.name == probe::solo_step;
    const int samples =
        kind.part == GpuPart::host_link || kind.part == GpuPart::peer_link ? 25 : 50;  // as at full size
    results.probes.rounds.push_back({.probe = kind.name,
                                     .test = step ? results.training[0].name : "",
                                     .recheck = recheck_number,
                                     .work = step ? 64 : 1e12,
                                     .ranks = results.training[0].ranks,
                                     .peers = std::vector(fleet_.gpus, -1),
                                     .seconds = draw_seconds(kind.part, samples)});
  }

  void recheck(Results& results, const std::string& test) {
    acceptance::recheck_until_settled(
        [&] { return plan_rechecks(results, criteria_, test); },
        [&](const auto& each) { add_round(results, *find_probe(each.probe), each.number); });
  }

  const GpuFleet& fleet_;
  acceptance::Criteria criteria_;
  std::mt19937_64 random_;
  std::vector<float> normals_;
  std::array<std::vector<double>, 4> speeds_;  ///< by part and rank
};

}  // namespace

GpuFleetTally simulate_gpu_fleets(const GpuFleet& fleet, int fleets, std::uint64_t seed) {
  FleetSimulator simulator(fleet, seed);
  GpuFleetTally tally;
  for (int done = 0; done < fleets; ++done) {
    std::set<int> faulty;
    const Check check = simulator.judge_next(faulty);
    const bool found = std::ranges::includes(check.ranks(), faulty);
    tally.all_found += found ? 1 : 0;
    tally.all_failed += found && check.status == Status::fail ? 1 : 0;
    tally.healthy_accused += std::ranges::includes(faulty, check.ranks()) ? 0 : 1;
    tally.unsettled += check.status == Status::not_measured ? 1 : 0;
  }
  return tally;
}

}  // namespace gpuaccept::testing
