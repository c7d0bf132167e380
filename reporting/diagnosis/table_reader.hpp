#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "reporting/diagnosis/diagnosis.hpp"
#include "reporting/diagnosis/phrase_finder.hpp"
#include "reporting/diagnosis/prefix.hpp"
#include "reporting/diagnosis/table_columns.hpp"
#include "reporting/diagnosis/text.hpp"

namespace gpuaccept::logs {

struct Reading {
  const Column* column;
  double value;
};

/// One GPU's rows of a table, in constant memory. A table does not mark its active phase, so a GPU is taken to work
/// from its first busy sample to its last.
class GpuHistory {
 public:
  explicit GpuHistory(GpuSummary identity) : summary_(std::move(identity)) {}

  void add(std::span<const Reading> row);
  void mark_lost() { summary_.lost = true; }
  const std::string& name() const { return summary_.name; }
  GpuSummary summary() const;

 private:
  struct Sum {
    double total = 0;
    std::int64_t count = 0;
  };

  void add_counter(const Reading& reading, std::optional<std::int64_t>& errors);
  void add_utilization(double percent);
  void add_memory(double mebibytes);

  GpuSummary summary_;
  std::map<std::string, double> first_counts_;  ///< of the lifetime counters, by column
  bool started_ = false;
  bool idle_now_ = false;
  Sum since_start_;
  Sum until_last_busy_;
  double last_busy_percent_ = 0;
  std::vector<float> memory_;  ///< every `memory_stride_`th busy sample
  std::int64_t memory_stride_ = 1;
  std::int64_t memory_samples_ = 0;
};

/// Reads `nvidia-smi --query-gpu` (also as a spreadsheet saves it), `nvidia-smi dmon`, `dcgmi dmon`, and the boxed
/// summary of plain `nvidia-smi`.
class TableReader {
 public:
  /// Adds phrases by which a header shows anywhere in a long log.
  static void add_phrases(PhraseFinder& finder, std::uint64_t tag);
  /// Returns whether the line was a header, which then describes the rows that follow.
  bool read_header(const Line& line);
  /// Throws InputError, without the file's name, for an impossible number.
  void read_row(const Line& line);

  bool saw_header() const { return layout_ != Layout::none; }
  /// The first row that is cut short or has too many cells; 0 when there is none.
  std::int64_t first_damaged_line() const { return first_damaged_line_; }
  TelemetryTable table() const;

 private:
  enum class Layout { none, delimited, aligned, boxed };

  bool read_delimited_header(std::string_view text);
  bool read_aligned_header(std::string_view text);
  bool adopt(Layout layout, std::vector<Column> columns);
  // Each leaves one cell for each column in `cells_`, or returns false.
  bool split_delimited_row(std::string_view text, const Line& line);
  bool split_aligned_row(std::string_view text, const Line& line);
  bool split_boxed_row(std::string_view text);
  GpuHistory& gpu_of_row(const Prefix& prefix);
  void take_row(const Prefix& prefix, const Line& line);
  void note_damage(const Line& line);

  Layout layout_ = Layout::none;
  char delimiter_ = ',';
  bool has_entity_column_ = false;  ///< dcgmi's "GPU 0", which is two words
  std::vector<Column> columns_;
  std::vector<std::string_view> cells_;
  std::vector<Reading> readings_;
  std::string header_;
  std::string boxed_first_line_;
  std::string boxed_row_;  ///< holds the cells that came from the first line
  char row_start_ = '0';   ///< how the last good row began; any digit counts as '0'
  std::string key_;
  std::unordered_map<std::string, std::size_t> places_;
  std::vector<GpuHistory> gpus_;
  std::int64_t samples_ = 0;
  std::int64_t power_samples_ = 0;
  double total_power_w_ = 0;
  std::int64_t first_damaged_line_ = 0;
};

}  // namespace gpuaccept::logs
