#pragma once

#include <climits>
#include <map>
#include <memory>

#include "reporting/rules/rule.hpp"
#include "tests/support/fleet/platform.hpp"

// A fleet of one platform, put through an acceptance. What to measure, and what to measure again, is the program's
// choice. How long it takes is decided here, from measured spreads and NCCL's own model, and from none of the rules.

namespace gpuaccept::testing {

struct Fleet {
  explicit Fleet(const Platform& its_platform, int its_hosts = 0);

  Platform platform;
  std::shared_ptr<const HostReading> usual_host;
  std::map<int, HostReading> odd_hosts;
  std::map<std::pair<int, GpuPart>, double> gpu_shares;  ///< of the fleet's median rate, by rank and part
  std::map<int, double> adapter_shares;                  ///< by the rank that the ports are there for
  std::map<int, double> nvlink_shares;                   ///< by host
  int stalling_adapter = -1;                             ///< a rank, a third of whose transfers take five times as long
  int stalling_gpu = -1;                                 ///< a rank, a fifth of whose kernels take three times as long
  int laggy_adapter = -1;                                ///< a rank, whose small messages take 60 us in place of 16
  int gpu_slow_to_other_trays = -1;                      ///< a rank
  int tray_outside_its_domain = -1;
  int tray_without_imex = -1;
  int first_unsteerable_host = INT_MAX;  ///< on it and those after it, NCCL keeps its own choice of ports
  double spine_share = 1;                ///< of the collectives across all hosts; pairs do not feel it
  double share_across_rails = 1;         ///< of a pair's rate; 0 where no switch joins the rails
  int host_without_routes = -1;          ///< it alone cannot cross rails
  bool has_pxn = true;                   ///< NCCL can pass data over NVLink to the right rail
  std::int64_t most_bytes = std::int64_t{8} << 30;

  int ranks() const { return platform.hosts * platform.gpus; }
  void break_host(int host, const HostFaults& faults);
  void break_every_host(const HostFaults& faults);
  /// Every link between hosts.
  void slow_network(double share);

  Results accept(std::uint64_t seed, const acceptance::Criteria& criteria = {}) const;
  Verdict judge(std::uint64_t seed = 1, const acceptance::Criteria& criteria = {}) const;
};

/// "node0007"
std::string name_of_host(int host);

/// Each is a shortfall from the fleet's median.
struct PlantedFault {
  enum class Kind : std::uint8_t { compute, memory, adapter } kind;
  double shortfall = 0;
};

struct FleetTally {
  std::map<Outcome, int> outcomes;
  std::map<std::string, int> short_checks;  ///< the fleets in which each warned, failed or left a gap
  std::vector<int> named;                   ///< [fault]: the fleets whose culprits include its GPU or adapter
  std::vector<int> drained;                 ///< [fault]
  int sound_hosts_drained = 0;              ///< the fleets in which any was
};

/// Of DGX H100s, on the quick plan's sizes. Each fault goes on a host of its own.
FleetTally tally_fleets(int gpus, int fleets, const std::vector<PlantedFault>& faults);

}  // namespace gpuaccept::testing
