#pragma once

#include <map>
#include <memory>
#include <vector>

#include "reporting/diagnosis/block_reader.hpp"
#include "reporting/diagnosis/gzip.hpp"
#include "reporting/diagnosis/health/table_reader.hpp"
#include "reporting/diagnosis/job/job_log_reader.hpp"
#include "reporting/diagnosis/job/launcher_reader.hpp"
#include "reporting/diagnosis/job/own_output_reader.hpp"
#include "reporting/diagnosis/kernel/kernel_reader.hpp"
#include "reporting/diagnosis/line_splitter.hpp"
#include "reporting/diagnosis/mpirun_xml.hpp"
#include "reporting/diagnosis/wrappers.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::logs {

/// One input. A job's output may hold every kind of text, so every reader sees every line.
/// Its InputErrors lack the file's name.
class Input {
 public:
  Input(Job& job, KernelReader& kernel, int file, std::optional<Since> since);
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;

  void feed(std::string_view bytes);
  InputSummary finish();
  /// What `finish` gives, but it throws nothing.
  InputSummary summarize();
  /// What the job printed, and that is not yet weighed by how it ended.
  Ledger& job_faults() { return output_.faults; }
  const JobCourse& course() const { return output_.course; }

 private:
  struct OpenBlock {
    const BlockKind* kind;
    std::unique_ptr<BlockReader> reader;
  };

  void feed_unpacked(std::string_view bytes);
  void unwrap(std::string_view text, std::int64_t number);
  void date(Line& line, std::optional<std::int64_t> time);
  void read_unless_xml(const Line& line);
  void read_from_xml(const Line& carrier, std::string_view text);
  void read(const Line& line);
  /// For a line that no reader knows: whether the job's program, and no tool or kernel, seems to have printed it.
  bool is_programs_own(const Line& line) const;
  void read_job_line(const Line& line, std::uint64_t routes);
  void read_in_tables(const Line& line, std::uint64_t routes);
  /// Reading goes on after a damaged table or document, since a fault may follow it.
  void note_damage(const Line& line, const InputError& error);
  void settle_job();
  /// Returns whether a block took the line.
  bool read_in_blocks(const Line& line, bool may_open);
  std::string kind() const;
  /// The reason why the input cannot show health, and the advice; both empty if it can.
  std::pair<std::string, std::string_view> gap() const;

  Learnt learnt_;
  KernelReader& kernel_;
  Line blank_line_;  ///< has only the file
  std::optional<Since> since_;
  std::string first_bytes_;
  std::optional<Gunzip> gunzip_;
  LineSplitter splitter_;
  MpirunXml mpirun_xml_;
  PlainLabels plain_labels_;
  JobOutput output_;
  Envelope envelope_;
  JobLogReader log_;
  LauncherReader launcher_;
  OwnOutputReader own_output_;
  TableReader tables_;
  std::map<std::string, std::vector<OpenBlock>> blocks_;  ///< by their source
  std::string source_;
  std::string plain_;
  std::string xml_plain_;
  std::string first_damage_;
  int damaged_lines_ = 0;
  std::int64_t lines_ = 0;
  std::int64_t old_lines_ = 0;
  std::int64_t undated_lines_ = 0;
  std::int64_t last_number_ = 0;
  bool last_was_long_ = false;
  bool kernel_lines_ = false;
  bool nccl_banner_ = false;
  bool bug_report_ = false;
  bool job_ends_before_since_ = false;  ///< a job's line was too old, and no newer date followed
  bool got_over_a_fault_ = false;
  std::optional<InputSummary> summary_;  ///< once it is made
};

}  // namespace gpuaccept::logs
