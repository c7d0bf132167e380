#pragma once

#include "reporting/diagnosis/diagnosis.hpp"
#include "reporting/diagnosis/job_log_reader.hpp"
#include "reporting/diagnosis/kernel_reader.hpp"
#include "reporting/diagnosis/line_splitter.hpp"
#include "reporting/diagnosis/nccl_tests_reader.hpp"
#include "reporting/diagnosis/table_reader.hpp"

namespace gpuaccept::logs {

/// What is learnt over all the inputs.
struct Job {
  Names names;
  Ledger ledger;
  NcclJob nccl{names};
  KernelReader kernel{names, ledger};
};

/// One input. A job's output may hold every kind of text, so all readers see it and its kind is told at the end.
/// Its InputErrors lack the file's name.
class Input {
 public:
  Input(Job& job, int file);
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;

  void feed(std::string_view bytes);
  InputSummary finish();

 private:
  void read(const Line& line);
  std::string kind() const;
  std::string why_unfinished() const;

  Job& job_;
  int file_;
  LineSplitter splitter_;
  JobLogReader log_;
  NcclTestsReader tests_;
  TableReader tables_;
  std::int64_t lines_ = 0;
  bool kernel_lines_ = false;
  bool nccl_banner_ = false;
};

}  // namespace gpuaccept::logs
