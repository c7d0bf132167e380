#pragma once

#include "models/backend/backend.hpp"

namespace gpuaccept::models {

/// Runs a collective with the other ranks of its group, in the order of `stream`.
using Communicate = std::function<void(const CollectiveOp& op, const void* from, void* to, void* stream)>;

/// Queues some work on the device.
using Launch = std::function<void()>;

/// One function that calls each of these, but for the empty ones.
Launch in_order(std::vector<Launch> launches);

/// A Program in a device's memory, ready to run.
class Executor {
 public:
  Executor(Backend& backend, Program program);
  Executor(const Executor&) = delete;  // recorded steps point back at this executor
  Executor& operator=(const Executor&) = delete;

  /// Times the algorithms on the numbers of one step, for as long as `go_on`, which is asked before each op.
  void tune(const std::function<bool()>& go_on);
  /// Binds every op to the algorithm that the back end's tuning names.
  void prepare();

  /// By instruction of the step. With no `communicate`, those of the collectives are empty, or are their stand-ins.
  std::vector<Launch> launches(const Communicate& communicate) const;
  /// Returns a function that launches one step. With no `communicate`, the step leaves out its collectives.
  /// `after_op` is called as each op has been launched on the compute lane.
  std::function<void()> step_launcher(const Communicate& communicate,
                                      const std::function<void(const Op&)>& after_op = {});
  Kernel bind(const CollectiveOp& op, const Communicate& communicate) const;
  /// Back to the seeded weights and the first batch. `ranks` is how many gradients each all-reduce will sum.
  void reset(std::uint64_t data_key, bool fixed_batch, int ranks);
  /// After a reset: the next step takes this batch, counted from 0.
  void go_to_batch(std::uint64_t batch_number);
  /// Before a reset: zeroes all the memory, as it was at first.
  void clear();

  /// How many of the tokens' choices found their expert full, since the reset.
  double dropped_choices();
  std::vector<float> read(const Tensor& tensor);
  Backend& backend() const { return backend_; }
  const Program& program() const { return program_; }
  const Addresses& addresses() const { return addresses_; }

 private:
  Backend& backend_;
  Program program_;
  Memory arena_;
  Addresses addresses_;
  std::vector<std::unique_ptr<Event>> events_;
  Kernel clear_kernel_;
  std::vector<Kernel> reset_kernels_;
  std::vector<Kernel> step_kernels_;  ///< by instruction; empty for events, and for collectives without a stand-in
};

}  // namespace gpuaccept::models
