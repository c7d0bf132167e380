#pragma once

#include <filesystem>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "bench/telemetry/nccl_connections.hpp"
#include "collectives/forced_variable.hpp"
#include "reporting/results/telemetry.hpp"

namespace gpuaccept::telemetry {

using NcclSettings = std::map<std::string, std::string>;

/// The NCCL_* variables as NCCL will see them: the environment's, then those of NCCL_CONF_FILE or ~/.nccl.conf, then
/// those of `root`/etc/nccl.conf.
NcclSettings nccl_settings(const std::filesystem::path& root);

enum class DebugLevel { none, version, warn, everything };

DebugLevel debug_level(const NcclSettings& settings);

/// NCCL_DEBUG_FILE with its %h, %p and %% expanded as NCCL does it.
std::string expand_debug_file(const std::string& pattern);

/// The few lines of a rank's NCCL log from which the whole job can be diagnosed: who has which address, what carried
/// the data, and what went wrong.
class LogDigest {
 public:
  /// `line` ends with its newline.
  void add(std::string_view line);
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::map<std::string, int> warnings_;  ///< by source file and line
  std::set<std::string_view> kinds_seen_;
};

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

  /// See ConnectionLog.
  Connections take_connections();
  /// While errors are expected, the log is only passed on. It would otherwise blame hosts for them.
  void expect_errors(bool expected);

 private:
  class Pump;

  NcclSettings settings_;
  std::list<collectives::ForcedVariable> variables_;
  int write_end_ = -1;
  std::shared_ptr<Pump> pump_;  ///< null if there could be no pipe, and NCCL is then left alone
};

}  // namespace gpuaccept::telemetry
