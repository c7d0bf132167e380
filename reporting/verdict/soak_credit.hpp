#pragma once

#include <functional>
#include <optional>

#include "reporting/verdict/delivery.hpp"

// The hours of soak that each GPU has had, over all attempts, jobs and retests.

namespace gpuaccept::acceptance {

/// A full-size soak that is briefer has too few steps to be judged, so no job and no printed retest plans one.
inline constexpr double shortest_soak_seconds = 600;

/// [rank of the run]: what one soak earns. One that was finished earns its planned length. One that was cut short earns
/// only the time whose steps were stored and compared, while the GPU was watched, less what goodput counts as lost.
std::vector<double> credit_for_soak(const Results& results, const TrainingTest& soak, const Policy& policy);

/// The sum of a figure over a board's runs. A run that is given twice, as in an old checkpoint and in the final
/// results, counts once.
double total_over_runs(const Board& board, const std::function<double(const Run&, int rank)>& figure);

/// What the longest soak of a job trains. Another model, or a smaller batch, may load a GPU far less.
class SoakWork {
 public:
  /// Every soak does this work.
  SoakWork() = default;
  /// Of the run's job, as it was by the end of that run.
  SoakWork(const Run& run, const Delivery& delivery);

  /// With its steps checked or not.
  bool is_done_by(const TrainingTest& soak) const;
  bool is_tiny() const { return workload_ && workload_->size != "full"; }

 private:
  std::optional<Workload> workload_;
  std::string planned_name_;  ///< it starts with the model's, which is all that is known of a soak that never began
};

class SoakLedger {
 public:
  enum class Steps : std::uint8_t { any, checked };

  /// `owed_in` is the run whose soak every node owes; null if there is none.
  SoakLedger(const Delivery& delivery, const Policy& policy, const Run* owed_in);

  const Run* owed_in() const { return owed_in_; }

  /// A node's credit for the soak that is owed: the least of the boards that it holds now. 0 for a host that never ran.
  double seconds_of(const std::string& host, Steps steps = Steps::any) const { return seconds_of(host, owed_, steps); }
  double seconds_of(const std::string& host, const SoakWork& work, Steps steps = Steps::any) const;
  /// What one run earned for the host.
  double seconds_in(const Run& run, const std::string& host, const SoakWork& work = {}) const;
  /// The same for the last attempt that had the host, of `run` and the attempts before it. If the host ended that
  /// attempt, this is how long its fault took to show.
  double seconds_in_last_attempt(const Run& run, const std::string& host) const;

 private:
  struct Entry {
    const TrainingTest* soak;
    std::vector<double> seconds;  ///< [rank of its run]
  };

  double earned(const Run& run, int rank, const SoakWork& work, Steps steps) const;

  const Delivery& delivery_;
  const Run* owed_in_;
  SoakWork owed_;
  std::map<const Run*, std::vector<Entry>> entries_;
};

/// The burn that the boards of a host have all had.
double burn_seconds_of(const Machine& machine);

}  // namespace gpuaccept::acceptance
