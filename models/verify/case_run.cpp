#include "models/verify/case_run.hpp"

#include <algorithm>
#include <cmath>

#include "models/backend/transfer.hpp"

namespace gpuaccept::models {
namespace {

/// A NaN in fp32, bf16 and fp16 alike.
constexpr std::byte poison{0xff};

}  // namespace

std::vector<float> exact_values(const CaseGraph::Input& input, std::uint64_t key) {
  std::vector<float> values(input.tensor.count);
  for (Index i = 0; i < input.tensor.count; ++i) {
    const float uniform = random_signed(key, i);
    values[i] = input.is_bias ? (2 * std::floor(64 * uniform) + 1) / 128 : std::round(8 * uniform) / 8;
  }
  return values;
}

CaseRun::CaseRun(Backend& backend, CaseGraph graph, Index guard_bytes)
    : backend_(backend), case_(std::move(graph)), guard_bytes_(guard_bytes) {
  addresses_.workspace = case_.graph.add_tensor(DType::u8, case_workspace_bytes);
  for (const Buffer& buffer : case_.graph.buffers) {
    const Index bytes = buffer.bytes + 2 * guard_bytes;
    memory_.push_back(backend_.allocate(bytes));
    std::vector<std::byte> fill(bytes, poison);
    backend_.upload(memory_.back().get(), fill.data(), bytes);
    addresses_.buffers.push_back(memory_.back().get() + guard_bytes);
  }
  for (const Op& op : case_.graph.ops) kernels_.push_back(backend_.prepare(op, addresses_));
}

void CaseRun::write(const Tensor& tensor, const std::vector<float>& values) {
  write_tensor(backend_, addresses_, tensor, values);
}

void CaseRun::run() {
  const StepState state{.data_key = 7, .batch_number = 3, .gradient_scale = 0.5F};
  backend_.upload(addresses_.of(case_.graph.state), &state, sizeof state);
  for (const Constant& constant : case_.graph.constants) write(constant.tensor, constant.values());
  for (const Kernel& kernel : kernels_) backend_.launch(Lane::compute, kernel);
}

std::vector<float> CaseRun::read(const Tensor& tensor) { return read_tensor(backend_, addresses_, tensor); }

bool CaseRun::guards_intact() {
  std::vector<std::byte> guard(guard_bytes_);
  for (std::size_t buffer = 0; buffer < memory_.size() && guard_bytes_ > 0; ++buffer) {
    for (const Index offset : {Index{0}, guard_bytes_ + case_.graph.buffers[buffer].bytes}) {
      backend_.download(guard.data(), memory_[buffer].get() + offset, guard_bytes_);
      if (std::ranges::count(guard, poison) != guard_bytes_) return false;
    }
  }
  return true;
}

}  // namespace gpuaccept::models
