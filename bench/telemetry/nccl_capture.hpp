#pragma once

#include <filesystem>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "bench/telemetry/nccl_settings.hpp"
#include "collectives/forced_variable.hpp"
#include "reporting/results/telemetry.hpp"

namespace gpuaccept::telemetry {

/// Leads this process's NCCL log through a pipe, and passes on what the user asked to see, to where they asked.
///
/// NCCL reads its settings once, so make one of these before the first call that logs (any but ncclGetVersion). It
/// changes the environment, so no other thread should be reading that meanwhile.
class NcclCapture {
 public:
  /// `console` is the descriptor for lines that NCCL would have printed on standard output.
  NcclCapture(const std::filesystem::path& root, int console);
  /// Restores the environment. Lines are passed on for as long as NCCL keeps the pipe open.
  ~NcclCapture();
  NcclCapture(const NcclCapture&) = delete;
  NcclCapture& operator=(const NcclCapture&) = delete;

  /// Sets `transport`, `nccl_variables` and `nccl_log` from everything logged so far. Any thread may call it.
  void report(RankTelemetry& record) const;

 private:
  class Pump;

  NcclSettings settings_;
  std::list<collectives::ForcedVariable> variables_;
  int write_end_ = -1;
  std::shared_ptr<Pump> pump_;  ///< null if there could be no pipe, and NCCL is then left alone
};

}  // namespace gpuaccept::telemetry
