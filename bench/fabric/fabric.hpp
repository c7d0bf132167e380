#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "bench/runtime/device.hpp"
#include "bench/runtime/job.hpp"
#include "reporting/criteria/policy.hpp"
#include "reporting/results/fabric.hpp"

namespace gpuaccept::fabric {

struct FabricSpec {
  enum class Pairs : std::uint8_t { none, screen, all };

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
};

/// All seven collectives at every size, and the pair tests.
FabricSpec default_fabric_spec(bool on_gpus);

/// Sweeps inside each host, then across all, then tests pairs of hosts. Rank 0 adds a FabricTest to `results`.
///
/// Every rank calls this together, inside Job::supervise and with the device's communicator open. Only rank 0's
/// `policy` is read: it tells what is slow enough to measure again. The device's memory is free again on return.
void measure_fabric(runtime::Job& job, runtime::Device& device, const std::vector<Rank>& ranks, const FabricSpec& spec,
                    const acceptance::Policy& policy, runtime::SharedResults& results);

/// The active RDMA port in `root`/sys that shares most of its way to the CPU with the GPU, and the fastest of several.
/// NCCL chooses much the same way, unless it is told otherwise.
Adapter nearest_adapter(const std::filesystem::path& root, const std::string& gpu_pci_address);

/// Every RDMA port's error counters, as `before`, and with no host. What cannot be read is left out.
std::vector<PortCounter> read_error_counters(const std::filesystem::path& root);

}  // namespace gpuaccept::fabric
