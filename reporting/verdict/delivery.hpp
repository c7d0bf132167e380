#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "reporting/evidence/evidence.hpp"

namespace gpuaccept::acceptance {

/// A GPU in one host. On CPUs, each rank of a host stands for one.
struct Board {
  struct Appearance {
    const Run* run;
    int rank;
  };

  std::vector<Appearance> appearances;  ///< in this host, in order of time
  std::string moved_to;                 ///< the host in which a later run found it; empty while it is here

  const Rank& latest() const { return appearances.back().run->results.ranks[appearances.back().rank]; }
};

/// A host as the runs last found it.
struct Machine {
  std::vector<Board> boards;  ///< empty for a node that was set aside before it ever ran
  /// The place in Delivery::runs() of the first run that had this machine with its present adapters. Earlier runs say
  /// nothing of its links.
  std::size_t first_run = 0;
};

/// What was delivered: which hosts the runs had, and what each holds now. It knows nothing of their results.
class Delivery {
 public:
  using RanksByHost = std::map<std::string, std::vector<int>>;

  explicit Delivery(const Evidence& evidence);

  /// The runs and their earlier attempts, in order of time.
  const std::vector<const Run*>& runs() const { return runs_; }
  std::size_t place_of(const Run& run) const { return indexes_.at(&run).place; }
  /// The attempts of the run's job, from the first up to the run itself.
  std::vector<const Run*> attempts_until(const Run& run) const;
  // For a job's last attempt, both of these give that attempt.
  const Run& next_attempt(const Run& run) const;
  const Run& last_attempt(const Run& run) const;
  const std::map<std::string, Machine>& machines() const { return machines_; }

  /// The one name of a host that Slurm calls "n3" and that calls itself "n3.hall2". The functions below use these.
  std::string name_of(const std::string& host) const;
  const std::string& host_of(const Run& run, int rank) const { return indexes_.at(&run).host_by_rank[rank]; }
  const RanksByHost& ranks_by_host(const Run& run) const { return indexes_.at(&run).ranks_by_host; }
  /// Empty if the run did not have the host.
  std::span<const int> ranks_on(const Run& run, const std::string& host) const;
  /// Sorted.
  std::vector<std::string> hosts_of(const Run& run, std::span<const int> ranks) const;
  std::size_t most_on_a_host(const Run& run) const { return indexes_.at(&run).most_on_a_host; }
  /// Whether the run had the machine that now goes by this name.
  bool had_present_machine(const Run& run, const std::string& host) const;

 private:
  struct RunIndex {
    std::size_t place = 0;
    RanksByHost ranks_by_host;
    std::vector<std::string> host_by_rank;
    std::size_t most_on_a_host = 0;
  };

  void learn_names(const Evidence& evidence);
  void index_ranks(const Run& run);
  void update_boards(const Run& run, const std::string& host, std::span<const int> ranks);
  void notice_new_adapters();
  void notice_moved_boards();

  std::vector<const Run*> runs_;
  std::map<std::string, std::string> names_;  ///< by node_name(); only where that fits one host
  std::map<const Run*, RunIndex> indexes_;
  std::map<std::string, Machine> machines_;
};

/// The results file that holds the run, which the attempts of one job share.
inline const std::string& job_of(const Run& run) { return run.continued_in.empty() ? run.file : run.continued_in; }

}  // namespace gpuaccept::acceptance
