#pragma once

#include <set>
#include <string>
#include <vector>

#include "reporting/evidence/evidence.hpp"

namespace gpuaccept::acceptance {

/// Which measurements may set a bar for others: those of accepted nodes, from runs in which nothing of theirs failed.
class SoundParts {
 public:
  explicit SoundParts(const Verdict& verdict);
  /// Takes every measurement, and knows only what was waived.
  static SoundParts whatever_failed(const Verdict& verdict);

  bool has_accepted_nodes() const { return has_accepted_nodes_; }
  /// Unless something failed or broke off, every host counts as accepted: a run on CPUs accepts none.
  bool is_accepted(const std::string& host) const { return !left_out_.contains(node_name(host)); }
  bool is_waived(const Run& run, int rank) const { return waived_.contains({run.file, rank}); }

  bool includes(const std::string& file, const std::set<std::string>& hosts) const;
  bool includes(const Run& run, const std::vector<int>& ranks) const;
  bool includes_most_of(const Run& run) const;

 private:
  bool has_accepted_nodes_ = false;
  std::set<std::string> left_out_;
  std::set<std::pair<std::string, std::string>> failed_;  ///< by file and node, even if a retest has cleared it since
  std::set<std::pair<std::string, int>> waived_;          ///< by file and rank
};

}  // namespace gpuaccept::acceptance
