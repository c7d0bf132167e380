#pragma once

#include <optional>
#include <vector>

#include "models/plan/program.hpp"

namespace gpuaccept::models {

/// One of a step's passes through its graph.
struct Pass {
  int number = 0;
  int count = 1;

  bool is_first() const { return number == 0; }
  bool is_last() const { return number == count - 1; }
};

/// The one scheduler. The graph's ops run in order on the compute lane, but for its collectives. Those run on the
/// communication lane, with whatever work the buckets and the shards place beside the graph. Places are the numbers of
/// the graph's ops.
class Schedule {
 public:
  Schedule(Program& program, const Pass& pass);

  const Pass& pass() const { return pass_; }

  /// The communication lane does `work` once the ops before `place` are done, and after what it was given earlier.
  void start(std::size_t place, const Op& work);
  /// Holds back the op at `needed_at` until all that has so far been started at `place` is done.
  void await(std::size_t place, std::size_t needed_at);
  /// The compute lane does `work` just before the op at `place`, and after that op's waits.
  void precede(std::size_t place, const Op& work);

  /// Appends the pass to the program's step. It ends with both lanes joined.
  void write();

 private:
  void append(const std::vector<Instruction>& instructions);
  void write_collective(std::size_t place);

  Program& program_;
  Pass pass_;
  std::vector<std::vector<Instruction>> started_, preceding_;  ///< by place
};

}  // namespace gpuaccept::models
