#include <algorithm>
#include <set>

#include "bench/session/session.hpp"
#include "bench/stages/stages.hpp"

namespace gpuaccept::stages {

Stage fabric_tests(const Allocation& allocation, const fabric::FabricSpec& spec) {
  constexpr double each_sweep_seconds = 6;
  constexpr double each_round_of_pairs_seconds = 8;
  const std::size_t hosts = std::set(allocation.hosts.begin(), allocation.hosts.end()).size();
  constexpr std::size_t sweeps_between_rails = 3;  // across rails, between hosts, and of unequal blocks
  const std::size_t sweeps = (hosts == 1 ? 1 : 2) * spec.collectives.size() +
                             (hosts > 1 && spec.all_to_all_hosts > 0 ? sweeps_between_rails : 0);
  constexpr double each_pairing_seconds = 4;
  const std::size_t rounds = hosts == 1 ? 0 : spec.pairs == fabric::FabricSpec::Pairs::all ? hosts : 3;
  const bool loads_all_links =
      hosts > 1 && spec.pairs != fabric::FabricSpec::Pairs::none && spec.bisection_pairings > 0;
  const int pairings = loads_all_links ? std::max(spec.bisection_pairings, spec.uneven_pairings) : 0;
  const auto run = [=](Session& session) {
    fabric::measure_fabric(session.job(), session.device(), session.assignment().ranks, spec,
                           session.recorder().criteria(), session.results(),
                           {[&] { return session.recorder().take_connections(); },
                            [&](bool expected) { session.recorder().expect_nccl_errors(expected); }});
  };
  return {.name = "the fabric",
          .allowance_seconds = each_sweep_seconds * static_cast<double>(sweeps) +
                               each_round_of_pairs_seconds * static_cast<double>(rounds) +
                               each_pairing_seconds * pairings,
          .run = run};
}

}  // namespace gpuaccept::stages
