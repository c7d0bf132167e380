#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "bench/launch/launcher.hpp"
#include "reporting/store/results_file.hpp"

namespace gpuaccept::launching {

/// How far an acceptance has come. An attempt that leaves as much as the last has got nowhere.
struct Advance {
  std::size_t tests_finished = 0;
  std::size_t tests_left = 0;
  double soak_seconds = 0;  ///< that this attempt has earned
  double soak_seconds_left = 0;
  double planned_soak_seconds = 0;
};

/// The results that a job step has left. Ranks that are killed cannot say so, and the launcher adds what it saw.
class Attempt {
 public:
  /// Throws InputError.
  explicit Attempt(std::string path);

  const Results& results() const { return file_.results; }
  const store::StoredCriteria& criteria() const { return file_.criteria; }
  /// The first of that kind; null without one.
  const Event* event(EventKind kind) const;
  /// Those that the events of that kind name.
  std::set<std::string> hosts_with(EventKind kind) const;
  Advance advance() const;
  /// Empty unless rank 0 is the only one that the ranks named as hung.
  std::string host_if_only_rank_0_hung() const;
  /// The number in this attempt of a host's first rank, second rank...; -1 if it had none such.
  int rank_of(const std::string& host, int local_rank) const;

  void add(Event event);
  /// Takes in the errors of hardware, such as Xids, that a short job on some of its hosts has seen.
  void add_hardware_errors_of(const Attempt& trial);
  /// After a crash the launcher stops the other ranks. That they were stopped, and who failed to answer, is no news.
  void discount_stop();
  void set_aside(const SetAside& node);
  /// Takes back the blame for the crashes and hangs of these hosts, in every attempt.
  void clear(const std::set<std::string>& hosts);

  /// Writes it, if it was changed or is a checkpoint. No reader will take the job to be running after that.
  void save();

 private:
  std::string path_;
  store::ResultsFile file_;
  bool unsaved_ = false;
};

}  // namespace gpuaccept::launching
