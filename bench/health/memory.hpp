#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "bench/health/reading.hpp"
#include "reporting/results/verdict.hpp"

namespace gpuaccept::health {

/// The job whose prolog or epilog runs this check. Both are empty for any other check.
struct Occasion {
  std::string job_begins;
  std::string job_ended;
};

/// What a node knows from its earlier checks. It reads no clock or file.
struct Memory {
  struct Entry {
    Counter counter;
    double time_seconds = 0;
  };

  double time_seconds = 0;  ///< of the last check; 0 before the first
  Boot boot;
  std::vector<Entry> counters;
  bool has_read_log = false;
  std::int64_t last_record = -1;  ///< that was read of this boot's kernel log
  std::vector<std::string> jobs;  ///< whose prolog has run, and whose epilog has not
  bool has_epilog = false;        ///< without one, nothing tells that a job has ended
  std::set<std::string> faults;   ///< that the last check found

  /// Fills in the `period` and the `rises`, and remembers the reading in place of the last.
  void update(const Reading& reading, const Occasion& occasion, NodeCheck& check);

  /// Remembers the verdict's faults. True if the last check lacked one of those that decide it.
  bool note_faults(const Verdict& verdict);
};

/// A line of JSON, and one with its checksum.
std::string to_text(const Memory& memory);
/// Nothing if the text is damaged.
std::optional<Memory> memory_in(std::string_view text);

}  // namespace gpuaccept::health
