#include "models/verify/step_trace.hpp"

#include <algorithm>

namespace gpuaccept::models {

StepTrace trace_step(Executor& executor, const Communicate& communicate) {
  constexpr Index word_bytes = sizeof(std::uint32_t);
  StepTrace trace;
  executor.step_launcher(communicate, [&](const Op& op) {
    std::uint64_t digest = 0;
    for (const Tensor& tensor : traits_of(op).writes) {
      // The other lane is still adding to the checks, and they differ between sound ranks.
      if (tensor.buffer == executor.program().checks.buffer || tensor.first_byte() % word_bytes != 0) continue;
      const void* words = executor.addresses().of(tensor);
      digest = random_bits(digest, executor.backend().instruments().checksum(words, tensor.bytes() / word_bytes));
    }
    trace.push_back(digest);
  })();
  return trace;
}

std::string first_difference(const Program& program, const StepTrace& one, const StepTrace& other) {
  std::size_t position = 0;
  for (const Instruction& instruction : program.step) {
    const Op* op = std::get_if<Op>(&instruction.action);
    if (op == nullptr || instruction.lane != Lane::compute) continue;
    if (one.at(position) != other.at(position)) return describe_op(program.graph, *op, position);
    ++position;
  }
  return "";
}

std::string describe_op(const Graph& graph, const Op& op, std::size_t position) {
  const OpTraits traits = traits_of(op);
  const std::string text = "op " + std::to_string(position) + " (" + std::string(traits.kind);
  for (const Parameter& parameter : graph.parameters) {
    if (std::ranges::count(traits.reads, parameter.working.buffer, &Tensor::buffer) > 0 ||
        std::ranges::count(traits.writes, parameter.written_gradient.buffer, &Tensor::buffer) > 0) {
      return text + ", for " + parameter.name + ")";
    }
  }
  return text + ")";
}

}  // namespace gpuaccept::models
