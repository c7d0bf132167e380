#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "reporting/diagnosis/job/job_output.hpp"
#include "reporting/diagnosis/job/nccl_job.hpp"
#include "reporting/diagnosis/ledger.hpp"
#include "reporting/diagnosis/signature_table.hpp"

namespace gpuaccept::logs {

// The wordings of faults in NCCL 2.8 to 2.30, aws-ofi-nccl, CUDA, nccl-tests and PyTorch.

/// Those of NCCL's warnings.
const SignatureTable& warning_table();

/// The meaning of an NCCL warning; `source` is what precedes the message. The id is empty for a harmless one,
/// and there is no result for an unknown one.
std::optional<Meaning> classify_warning(std::string_view source, std::string_view message);

/// The meaning of a line that NCCL did not print. Only unmistakable wordings count there. The id is empty for a
/// harmless one.
std::optional<Signature> classify_plain_line(std::string_view text);

/// Adds the phrases without which `classify_plain_line` finds nothing.
void add_plain_fault_phrases(PhraseFinder& finder, std::uint64_t tag);

/// The address or host name of the other end, or "".
std::string_view peer_in(std::string_view message);

/// "host:pid:tid [device]", with which NCCL starts its lines.
struct NcclStamp {
  std::string_view before;
  std::string_view host;
  int pid = 0;
};

/// Reads what a job printed into one input: NCCL's lines, and its framework's errors.
class JobLogReader {
 public:
  JobLogReader(Names& names, JobOutput& output, NcclJob& job, int file)
      : names_(names), output_(output), ledger_(output.faults), job_(job), file_(names.file(file)) {}

  void read_nccl_line(const Line& line);
  /// The text before NCCL's own, which may be the start of another program's line.
  std::string_view before_nccl(const Line& line) const;
  /// Returns whether a signature explains the line.
  bool read_plain_fault(const Line& line);

  bool recognised() const { return recognised_; }

 private:
  void read_message(std::string_view source, std::string_view text, const Line& line);
  void record(const Meaning& fault, Name origin, std::string_view message, const Line& line);
  std::optional<NcclStamp> stamp_in(std::string_view source) const;
  NcclJob::Speaker speaker_of(std::string_view source, const Line& line);

  Names& names_;
  JobOutput& output_;
  Ledger& ledger_;
  NcclJob& job_;
  Name file_;  ///< stands for the host of lines that name none, if the input has only one
  bool recognised_ = false;
};

}  // namespace gpuaccept::logs
