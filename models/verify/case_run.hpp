#pragma once

#include "models/backend/backend.hpp"
#include "models/verify/op_cases.hpp"

namespace gpuaccept::models {

/// Random inputs that every precision holds exactly: eighths, and odd 128ths for biases. Their products then sum
/// without rounding and never to zero, so a ReLU makes the same choices on every device.
std::vector<float> exact_values(const CaseGraph::Input& input, std::uint64_t key);

/// A case on a back end. Each buffer is an allocation of its own between two guards, and starts full of NaN, so that
/// a stray write changes a guard, and a stray read or a missing write spoils the result.
class CaseRun {
 public:
  /// With no guards, a memory checker sees every overrun itself.
  CaseRun(Backend& backend, CaseGraph graph, Index guard_bytes);

  void write(const Tensor& tensor, const std::vector<float>& values);
  void run();
  std::vector<float> read(const Tensor& tensor);
  bool guards_intact();
  const CaseGraph& graph() const { return case_; }

 private:
  Backend& backend_;
  CaseGraph case_;
  Index guard_bytes_;
  std::vector<Memory> memory_;  ///< by buffer
  Addresses addresses_;
  std::vector<Kernel> kernels_;
};

}  // namespace gpuaccept::models
