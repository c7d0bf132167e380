#pragma once

#include <optional>
#include <vector>

#include "reporting/evidence/evidence.hpp"

// What a further attempt of an acceptance must still run. It goes by the judge's own credit, so the two agree.

namespace gpuaccept::acceptance {

/// What the earlier attempts did on the GPUs of a new one. The ranks are the new attempt's.
struct WorkDone {
  /// A test that was finished, other than a soak.
  struct Test {
    int row_number = 0;
    Workload workload;
    double planned_seconds = 0;
    int world_size = 0;
    bool on_all_ranks = false;  ///< of its own attempt, in one group
    std::vector<int> ranks;     ///< for which it stands

    static constexpr void fields(auto& field) {
      field.others(&Test::row_number, &Test::workload, &Test::planned_seconds, &Test::world_size, &Test::on_all_ranks,
                   &Test::ranks);
    }
  };

  /// The credit for one row of the plan.
  struct Soak {
    int row_number = 0;
    Workload workload;
    std::vector<double> seconds;  ///< [rank]

    static constexpr void fields(auto& field) { field.others(&Soak::row_number, &Soak::workload, &Soak::seconds); }
  };

  std::vector<Test> tests;
  std::vector<Soak> soaks;
  double burn_seconds = 0;  ///< the least that any GPU has had
  /// Those that were trained, and whose fingerprint and probes of the hot GPUs were not taken afterwards.
  std::vector<Workload> unconcluded;

  static constexpr void fields(auto& field) {
    field.others(&WorkDone::tests, &WorkDone::soaks, &WorkDone::burn_seconds, &WorkDone::unconcluded);
  }
};

/// `results` are those of the new attempt, with its ranks and its earlier attempts. They are only borrowed, since a
/// copy would double the steps in memory.
WorkDone work_done(Results& results, const Criteria& criteria);

/// A test of the plan, fitted to the new attempt.
struct WantedTest {
  int row_number = 0;
  Workload workload;
  std::vector<std::vector<int>> groups;  ///< none for a row that does not fit
  double seconds = 0;                    ///< 0 if it goes by steps
  bool soak = false;
  double shortest_seconds = 0;  ///< of a soak that can be judged
};

/// [test]: how long it must run now; nothing if it need not. Every rank trains, even if nothing is left, since the last
/// attempt must show each GPU under load.
std::vector<std::optional<double>> work_left(const std::vector<WantedTest>& tests, const WorkDone& done,
                                             std::size_t ranks);

}  // namespace gpuaccept::acceptance
