#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "reporting/diagnosis/names.hpp"

namespace gpuaccept::logs {

/// Decides which of the names in one input are hosts.
///
/// Ranks that share a file write it in pieces, so lines get torn. The end of one is then glued to the host's name in
/// the next ("...1/Inode07:52:52 [0]"), or a name loses its start ("de07:52:52 [0]"). And any program may begin a line
/// with "word: ", as pdsh does with a host's name.
class HostEvidence {
 public:
  explicit HostEvidence(Names& names) : names_(names) {}

  /// NCCL's "host:pid:tid".
  void note_stamp(Name host, int pid, bool starts_line);
  /// To be called for every line.
  void note_label(const Label& label);
  /// A line of NCCL without one. It has lost it, unless all the file's lines are so.
  void note_missing_stamp() { stamp_missing_ = true; }
  void note_torn_line() { torn_ = true; }
  /// Tells Names which hosts are sure, and which to doubt.
  void settle();

 private:
  struct Stamps {
    std::int64_t lines = 0;
    std::int64_t lines_started = 0;  ///< those with nothing before the stamp
    bool repeated = false;           ///< one process printed two of them
  };
  struct Labels {
    std::int64_t lines = 0;
    bool sure = false;
  };

  bool is_damaged_form(Name name, Name whole) const;
  /// Whether a name is on one line only, and ends with that of a host that is on more.
  bool looks_glued(Name name) const;
  /// Maps each damaged name to the one that was meant.
  std::unordered_map<Name, Name> damaged_names();
  void settle_label(const std::string& host, const Labels& labels);

  Names& names_;
  std::unordered_map<Name, Stamps> stamps_;
  std::unordered_set<std::uint64_t> processes_;  ///< host << 32 | pid
  std::unordered_map<std::string, Labels> labels_;
  std::pair<const std::string, Labels>* last_label_ = nullptr;
  std::int64_t lines_ = 0;
  std::int64_t labelled_lines_ = 0;
  bool stamp_missing_ = false;
  bool torn_ = false;
};

}  // namespace gpuaccept::logs
