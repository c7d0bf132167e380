#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "reporting/diagnosis/text.hpp"

// What launchers and log collectors put around a program's own text. It is taken off once, before any reader.

namespace gpuaccept::logs {

/// The words without a digit that have been seen as a host's label, before some tool's first line.
using PlainLabels = std::set<std::string, std::less<>>;

/// Moves a line's prefixes, in any nesting, from its text to its label:
///
///   "8: " (srun -l), "[8] " (Hydra), "[1,8]<stdout>:" (mpirun), "[default0]:" and "[rank8]:" (torchrun), "node07: "
///   (pdsh, clush),
///   "[pod/NAME/main] " and "2026-03-10T08:14:10.1Z stdout F " (Kubernetes), "(worker pid=8) " (Ray),
///   "Mar 10 08:14:10 node07 python[88]: " (syslog and journalctl).
void strip_prefixes(Line& line, PlainLabels& hosts);

/// A row of a table without the tags that its launcher repeated wherever the program flushed. It may lie in `buffer`.
std::string_view without_inner_tags(const Line& line, std::string& buffer);

/// Opens a line of Docker's json-file log or of `journalctl -o json`.
class Envelope {
 public:
  Envelope();
  ~Envelope();

  /// Returns whether the text was such a line. What it gives lives until the next call.
  bool open(std::string_view text);

  std::string_view message;  ///< may hold several lines
  Label label;
  std::string_view written_time;            ///< as Docker gives it
  std::optional<std::int64_t> utc_seconds;  ///< as the journal gives it

 private:
  struct Parser;
  std::unique_ptr<Parser> parser_;
};

}  // namespace gpuaccept::logs
