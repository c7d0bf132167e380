#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>

namespace gpuaccept::telemetry {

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

}  // namespace gpuaccept::telemetry
