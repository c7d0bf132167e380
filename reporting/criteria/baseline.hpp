#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "reporting/criteria/hardware.hpp"
#include "reporting/criteria/waivers.hpp"
#include "reporting/results/results.hpp"

namespace gpuaccept::acceptance {

struct ExpectedResult {
  double samples_per_second = 0;
  std::optional<double> efficiency;  ///< the low end of its range

  bool operator==(const ExpectedResult&) const = default;
};

/// What one GPU model is expected to do on one workload.
struct BaselineTable {
  std::string gpu_name;
  Workload workload;
  std::map<int, ExpectedResult> by_world_size;

  bool operator==(const BaselineTable&) const = default;
};

/// What one GPU model is expected to sustain in the probes.
struct ProbeTable {
  std::string gpu_name;
  std::string size = "full";
  std::map<std::string, double> rates;  ///< by ProbeKind::rate_key

  bool operator==(const ProbeTable&) const = default;
};

/// What one collective is expected to reach on one shape of group. A pair test is an all-reduce on 2 hosts of 1 GPU.
struct CollectiveTable {
  std::string gpu_name;
  Collective collective = Collective::all_reduce;
  int hosts = 0;
  int gpus_per_host = 0;
  RatesBySize rates;

  bool operator==(const CollectiveTable&) const = default;
};

/// One board's own figures, to which `check-node` holds it.
struct AcceptedGpu {
  std::string size = "full";
  std::map<std::string, double> rates;  ///< by ProbeKind::rate_key
  OptionalCount uncorrected_errors;     ///< in its life, before the acceptance

  bool operator==(const AcceptedGpu&) const = default;
};

struct AcceptedHost {
  int gpus = 0;
  std::vector<double> port_gbps;          ///< as active_port_rates() gives them
  std::map<std::string, double> figures;  ///< by HostFigure::key; the lowest, where several of its parts have one

  bool operator==(const AcceptedHost&) const = default;
};

/// What a board is known by: its serial, or its UUID if it has none.
inline const std::string& board_name(const Rank& rank) { return rank.serial.empty() ? rank.gpu_uuid : rank.serial; }
/// Of the RDMA ports that are up, from the fastest; 0 where a rate is unknown.
std::vector<double> active_port_rates(const HostInventory& host);
inline OptionalCount uncorrected_in_its_life(const GpuCounters& counters) {
  return std::max(counters.lifetime_uncorrected_ecc, counters.uncorrected_remaps);
}

/// Expected results: the playbook's, or a site's own.
struct Baseline {
  std::vector<BaselineTable> tables;
  std::vector<ProbeTable> probes;
  std::vector<CollectiveTable> collectives;
  std::map<std::string, AcceptedGpu> gpus;    ///< by board_name()
  std::map<std::string, AcceptedHost> hosts;  ///< by node_name()
  Waivers waivers;                            ///< of the acceptance, which `check-node` goes on applying

  bool empty() const {
    return tables.empty() && probes.empty() && collectives.empty() && gpus.empty() && hosts.empty() && waivers.empty();
  }
  /// Null when there is no table for this GPU and workload.
  const BaselineTable* find(std::string_view gpu_name, const Workload& workload) const;
  const ProbeTable* find_probes(std::string_view gpu_name, std::string_view size) const;
  const CollectiveTable* find_collective(std::string_view gpu_name, Collective collective, int host_count,
                                         int gpus_per_host) const;
  /// Empty for no tables; otherwise parse_baseline() reads it back.
  std::string to_toml() const;

  bool operator==(const Baseline&) const = default;
};

/// Throws InputError.
Baseline parse_baseline(std::string_view toml_bytes, const std::string& file);

const Baseline& playbook_baseline();

}  // namespace gpuaccept::acceptance
