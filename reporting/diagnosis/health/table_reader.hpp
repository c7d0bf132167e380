#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "reporting/diagnosis/health/gpu_table.hpp"
#include "reporting/diagnosis/phrase_finder.hpp"

namespace gpuaccept::logs {

/// Cells without their padding and quotes. No cell that we read holds a quote of its own.
void split_cells(std::string_view text, char delimiter, std::vector<std::string_view>& cells);

/// Reads `nvidia-smi --query-gpu` (also as a spreadsheet saves it), `nvidia-smi dmon` and `dcgmi dmon`. Each row stands
/// by itself, so one header serves all the hosts.
class TableReader {
 public:
  explicit TableReader(GpuTable& gpus) : gpus_(gpus) {}

  /// Adds phrases by which a header shows anywhere in a long log.
  static void add_phrases(PhraseFinder& finder, std::uint64_t tag);
  /// Returns whether the line was a header, which then describes the rows that follow.
  bool read_header(const Line& line);
  /// Throws InputError, without the file's name or the line, for an impossible number.
  void read_row(const Line& line);

  bool saw_header() const { return layout_ != Layout::none; }
  /// The first row that is cut short or has too many cells; 0 when there is none.
  std::int64_t first_damaged_line() const { return first_damaged_line_; }

 private:
  enum class Layout { none, delimited, aligned };

  bool read_delimited_header(std::string_view text);
  bool read_aligned_header(std::string_view text);
  bool adopt(Layout layout, std::vector<Column> columns);
  // Each leaves one cell for each column in `cells_`, or returns false.
  bool split_delimited_row(std::string_view text, const Line& line);
  bool split_aligned_row(std::string_view text, const Line& line);
  GpuHistory& gpu_of_row(Label label);
  void note_damage(const Line& line);

  GpuTable& gpus_;
  Layout layout_ = Layout::none;
  char delimiter_ = ',';
  bool has_entity_column_ = false;  ///< dcgmi's "GPU 0", which is two words
  std::vector<Column> columns_;
  std::vector<std::string_view> cells_;
  std::string header_;
  std::string last_cell_above_;
  char row_start_ = '0';      ///< how the last good row began; any digit counts as '0'
  bool interrupted_ = false;  ///< since that row
  std::int64_t first_damaged_line_ = 0;
};

}  // namespace gpuaccept::logs
