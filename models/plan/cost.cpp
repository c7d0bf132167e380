#include "models/plan/cost.hpp"

#include <algorithm>

namespace gpuaccept::models {

double Peaks::least_seconds(const OpTraits& op) const {
  return std::max(static_cast<double>(op.flops) / flops_per_second, static_cast<double>(op.bytes()) / bytes_per_second);
}

StepCost count_cost(const Program& program, const Peaks& peaks) {
  StepCost cost{.total = {"total"}};
  for (const Instruction& instruction : program.step) {
    if (const auto* reduce = std::get_if<AllReduce>(&instruction.action)) {
      cost.bucket_bytes.push_back(reduce->gradients.bytes());
    }
    const Op* op = std::get_if<Op>(&instruction.action);
    if (op == nullptr) continue;
    const OpTraits traits = traits_of(*op);
    auto row = std::ranges::find(cost.by_kind, traits.kind, &Cost::kind);
    if (row == cost.by_kind.end()) row = cost.by_kind.insert(row, {std::string(traits.kind)});
    for (Cost* sum : {&*row, &cost.total}) {
      sum->flops += traits.flops;
      sum->bytes += traits.bytes();
      sum->launches += traits.launches;
      sum->roofline_seconds += peaks.least_seconds(traits);
    }
  }
  return cost;
}

}  // namespace gpuaccept::models
