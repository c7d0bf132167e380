#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "reporting/diagnosis/diagnosis.hpp"
#include "reporting/diagnosis/health/gpu_table.hpp"
#include "reporting/diagnosis/job/nccl_job.hpp"

// A block is output whose lines make sense only together: a table, a report or a document. Under pdsh or srun the lines
// of many hosts' blocks are shuffled, so each block has a reader of its own, which sees only its own source's lines.

namespace gpuaccept::logs {

/// What is learnt over all the inputs.
struct Job {
  Names names;
  Ledger ledger;
  NcclJob nccl{names};
  std::size_t test_runs = 0;       ///< those of nccl-tests that are kept
  std::size_t test_run_hosts = 0;  ///< and the hosts in them, each time counted
  std::size_t ports = 0;
  std::size_t listed_gpus = 0;
};

/// What is learnt of one input.
struct Learnt {
  Job& job;
  InputSummary summary;
  GpuTable gpus{summary};
  std::size_t held_bytes = 0;  ///< of the blocks that are not yet whole

  /// The first kind and the first reason stay.
  void note_kind(std::string_view kind) {
    if (summary.kind.empty()) summary.kind = kind;
  }
  void note_unfinished(std::string_view why) {
    if (summary.unfinished.empty()) summary.unfinished = why;
  }
};

/// Its InputErrors name neither the file nor the line.
class BlockReader {
 public:
  BlockReader(Learnt& learnt, const Line& first) : learnt_(learnt), origin_(learnt.job.names.origin_of(first)) {}
  BlockReader(const BlockReader&) = delete;
  BlockReader& operator=(const BlockReader&) = delete;
  virtual ~BlockReader() = default;

  /// Returns whether the line was surely the block's. Other programs' lines may come between those.
  virtual bool read(const Line& line) = 0;
  /// Called if the input ends while the block is open.
  virtual void cut_off() {}
  bool is_open() const { return open_; }
  void close() { open_ = false; }

 protected:
  Learnt& learnt() const { return learnt_; }
  Name origin() const { return origin_; }

 private:
  Learnt& learnt_;
  Name origin_;
  bool open_ = true;
};

struct BlockKind {
  std::span<const std::string_view> phrases;  ///< a line that opens such a block has one of them, or starts with '{'
  bool (*opens)(std::string_view trimmed_text);
  std::unique_ptr<BlockReader> (*make)(Learnt&, const Line& first);
};

template <class Reader>
std::unique_ptr<BlockReader> make_reader(Learnt& learnt, const Line& first) {
  return std::make_unique<Reader>(learnt, first);
}

/// The text of a block that a library reads once it is whole.
class HeldText {
 public:
  explicit HeldText(Learnt& learnt) : total_(learnt.held_bytes) {}
  HeldText(const HeldText&) = delete;
  HeldText& operator=(const HeldText&) = delete;
  ~HeldText() { clear(); }

  static constexpr std::size_t most_bytes = std::size_t{4} << 20U;
  /// Returns false, and adds nothing, where this block or all of them together would grow too large.
  bool add(std::string_view more) {
    if (text_.size() + more.size() > most_bytes || total_ + more.size() > 6 * most_bytes) return false;
    text_ += more;
    total_ += more.size();
    return true;
  }
  void clear() {
    total_ -= text_.size();
    std::string().swap(text_);
  }
  const std::string& text() const { return text_; }

 private:
  std::size_t& total_;
  std::string text_;
};

namespace blocks {
extern const BlockKind nccl_tests, json_document, ras_report, smi_summary, smi_query, smi_xml, dcgm_diag, ibstat,
    gpu_list, gpu_burn;
}

}  // namespace gpuaccept::logs
