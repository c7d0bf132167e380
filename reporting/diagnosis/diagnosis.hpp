#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "reporting/results/finding.hpp"

namespace gpuaccept {

/// The bits of NVML's mask of clock event reasons that mean a fault. A software power cap (0x4) is normal.
namespace slowdown {
inline constexpr std::uint64_t hardware = 0x8;
inline constexpr std::uint64_t software_thermal = 0x20;
inline constexpr std::uint64_t hardware_thermal = 0x40;
inline constexpr std::uint64_t power_brake = 0x80;
}  // namespace slowdown

/// One GPU over a table or a run, as the rules need it. What was not read is empty.
struct GpuSummary {
  std::string host;
  std::string label;  ///< "GPU 2"
  std::string name;   ///< "NVIDIA H100 80GB HBM3"
  std::optional<double> max_temp_c;
  std::optional<std::uint64_t> slowdown_reasons;  ///< every bit that was ever set
  std::optional<double> utilization;              ///< the mean while it worked, as a fraction
  std::optional<double> memory_growth;            ///< while it worked, as a fraction
  std::optional<std::int64_t> corrected_ecc;
  std::optional<std::int64_t> uncorrected_ecc;
  std::optional<std::int64_t> pcie_replays;  ///< how far the counter rose
  std::set<int> xids;
  bool lost = false;  ///< it stopped answering, or asked for a reset
  std::optional<double> max_memory_temp_c;
};

/// The tables of nvidia-smi and dcgmi in one input.
struct TelemetryTable {
  std::vector<GpuSummary> gpus;
  std::int64_t samples = 0;  ///< rows: one GPU at one moment
  std::optional<double> max_temp_c;
  std::optional<double> mean_power_w;
};

/// The tables of nccl-tests in one input.
struct NcclTestsTable {
  std::int64_t rows = 0;
  std::int64_t ranks = 0;
  std::set<std::string> hosts;
  std::optional<double> peak_busbw_gbps;  ///< out of place, in GB/s as nccl-tests prints it
  std::int64_t wrong = 0;
  bool checked = false;  ///< the results were compared with the right ones, which `-c 0` turns off
};

struct InputSummary {
  std::string file;
  std::string kind;        ///< "nccl", "kernel", "nccl-tests" or "telemetry"; a job's output may hold the others too
  std::string unfinished;  ///< why it cannot show health (cut short, job killed...); empty when it can
  bool has_kernel_lines = false;
  std::optional<NcclTestsTable> nccl_tests;
  std::optional<TelemetryTable> telemetry;
};

struct Diagnosis {
  std::vector<InputSummary> inputs;
  std::vector<Finding> findings;  ///< sorted by id
  NcclTransport transport;        ///< over all hosts
};

/// Reads logs and tables as the evidence of one job, so that an address in one file names the host in another.
/// It streams, in bounded memory. Throws InputError for an input that is empty, foreign or holds impossible numbers.
class Diagnoser {
 public:
  Diagnoser();
  ~Diagnoser();

  /// Reads one input, whose bytes may come in pieces of any size.
  void begin(const std::string& name);
  void feed(std::string_view bytes);
  void end();

  /// Drops the faults seen so far but keeps their context, such as which links are up.
  void forget_faults();

  /// May be called at any time. It holds the findings of an input that is still open, but not its summary.
  Diagnosis diagnosis() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// A finding with its check, cause and advice filled in. Ids that are not in the catalogue get general ones.
Finding describe_finding(const std::string& id);

}  // namespace gpuaccept
