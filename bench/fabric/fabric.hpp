#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "bench/runtime/device.hpp"
#include "bench/runtime/job.hpp"
#include "bench/telemetry/nccl_connections.hpp"
#include "reporting/analysis/network/fabric_schedule.hpp"
#include "reporting/evidence/evidence.hpp"
#include "reporting/results/fabric.hpp"

namespace gpuaccept::fabric {

struct FabricSpec {
  using Pairs = analysis::Pairing;

  std::string name = "fabric";  ///< of the record; each pass in one run needs its own
  std::vector<Collective> collectives;
  std::int64_t least_bytes = 8;
  std::int64_t most_bytes = 0;  ///< lowered to what memory allows
  int size_factor = 2;
  int warmups = 0;
  int iterations = 0;
  /// A size that would take longer than this gets fewer warm-ups and iterations.
  std::optional<double> seconds_for_each_size;
  double memory_fraction = 1;  ///< of the free memory, of which two thirds are the most that is ever taken

  Pairs pairs = Pairs::screen;
  std::int64_t most_pair_bytes = 0;
  int pair_iterations = 0;
  std::filesystem::path root = "/";  ///< under which sys is read
  bool serves_order = false;         ///< it also measures whatever an order promises
  int bisection_pairings = analysis::usual_bisection_pairings;
  int all_to_all_hosts = 0;  ///< the most in each group of the all-to-all between hosts; 0 for no such sweep
  int uneven_pairings =
      0;  ///< what the policy gives an uneven network in their place; only the time allowance reads it
};

/// With the collectives that the order names, at the size that such promises are made for, if the spec serves it.
FabricSpec with_order(FabricSpec spec, const acceptance::Order& order, bool on_gpus);

/// All seven collectives at every size, and the pair tests.
FabricSpec default_fabric_spec(bool on_gpus);

/// This rank's NCCL log; see NcclCapture.
struct NcclLog {
  std::function<telemetry::Connections()> take_connections;
  std::function<void(bool)> expect_errors;
};

/// Runs the tasks of a FabricSchedule. Rank 0 adds a FabricTest to `results`.
///
/// Every rank calls this together, inside Job::supervise and with the device's communicator open. Only rank 0's
/// `criteria` are read: they tell what is slow enough to measure again. The device's memory is free again on return.
void measure_fabric(runtime::Job& job, runtime::Device& device, const std::vector<Rank>& ranks, const FabricSpec& spec,
                    const acceptance::Criteria& criteria, runtime::SharedResults& results, const NcclLog& log);

/// A benchmark's point.
struct ChosenCollective {
  Collective collective = Collective::all_reduce;
  std::string type = "fp32";  ///< or "bf16" or "fp16"
  std::string grouping;       ///< see Sweep
  int repeats = 3;            ///< of the whole sweep
};

/// Sweeps one collective through the sizes of `spec`, on all the groups at once. It is called like measure_fabric, and
/// adds a FabricTest too. Throws AgreedError, with nothing recorded, if the buffers do not fit.
void measure_collective(runtime::Job& job, runtime::Device& device, const std::vector<Rank>& ranks, FabricSpec spec,
                        const ChosenCollective& chosen, const std::vector<std::vector<int>>& groups,
                        runtime::SharedResults& results);

}  // namespace gpuaccept::fabric
