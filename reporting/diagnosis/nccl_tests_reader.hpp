#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "reporting/diagnosis/diagnosis.hpp"
#include "reporting/diagnosis/names.hpp"
#include "reporting/diagnosis/phrase_finder.hpp"
#include "reporting/diagnosis/text.hpp"

namespace gpuaccept::logs {

/// Reads the tables of nccl-tests by their headers, since the columns vary with the version and the collective.
class NcclTestsReader {
 public:
  explicit NcclTestsReader(Names& names) : names_(names) {}

  /// Adds the phrases of the lines that `read_comment` takes.
  static void add_phrases(PhraseFinder& finder, std::uint64_t tag);
  void read_comment(const Line& line);
  /// Takes a row or a piece of one. Throws InputError, without the file's name, for an impossible number.
  void read_row(std::string_view text, const Line& line);

  bool in_table() const { return in_table_; }
  bool saw_banner() const { return saw_banner_; }
  bool saw_table() const { return width_ > 0; }
  /// Whether a run began and did not print its footer.
  bool cut_short() const { return cut_short_ || in_run_; }
  const NcclTestsTable& table() const { return table_; }

 private:
  void read_header(std::string_view text);
  void read_footer(std::string_view text, const Line& line);
  void take_row(const Line& line);

  Names& names_;
  NcclTestsTable table_;
  std::size_t width_ = 0;  ///< the words in a row, without a timestamp
  std::size_t busbw_column_ = 0;
  std::vector<std::size_t> measured_columns_;
  std::vector<std::size_t> wrong_columns_;
  bool has_error_column_ = false;  ///< the old layout's rounding error, which counts nothing
  std::string row_start_;          ///< of a row that another line cut in two
  std::vector<std::string_view> words_;
  std::int64_t ranks_in_run_ = 0;
  std::int64_t wrong_in_run_ = 0;
  bool saw_banner_ = false;
  bool in_run_ = false;
  bool in_table_ = false;
  bool cut_short_ = false;
};

}  // namespace gpuaccept::logs
