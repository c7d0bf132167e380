#include "models/backend/cuda/cudnn_ops.hpp"

#include <fmt/format.h>

namespace gpuaccept::models::cuda {
namespace {

void check_cudnn(cudnnStatus_t status, const char* call) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  throw std::runtime_error(fmt::format("{} failed: {}", call, cudnnGetErrorString(status)));
}

std::string attention_problem(std::string_view pass, const AttentionShape& shape, DType type) {
  return fmt::format("attention {}, {}, batch {}, {} heads of {} with {} of keys, {} positions", pass, name_of(type),
                     shape.batch, shape.heads, shape.head_width, shape.kv_heads, shape.positions);
}

/// The three parts of packed projections have consecutive names.
void add_packed(CudnnPointers& pointers, std::int64_t first_uid, const Tensor& packed, const AttentionShape& shape,
                const Addresses& addresses) {
  for (int part = 0; part < 3; ++part)
    pointers[first_uid + part] = addresses.of(packed.from(shape.layout_of(static_cast<Projection>(part)).first));
}

}  // namespace

std::string problem_of(const Convolution& op) {
  constexpr std::string_view passes[] = {"forward", "input gradient", "filter gradient"};
  const Window& window = op.window;
  return fmt::format("convolution {}, {}, batch {}, {} pixels, {} to {} channels, kernel {}, stride {}",
                     passes[static_cast<int>(op.pass)], name_of(op.precision), window.batch, window.in_size,
                     window.in_channels, window.out_channels, window.kernel, window.stride);
}

std::string problem_of(const Attention& op) { return attention_problem("forward", op.shape, op.qkv.type); }
std::string problem_of(const AttentionBackward& op) { return attention_problem("backward", op.shape, op.qkv.type); }

std::string CudnnPlans::refusal(const Op& op, Index workspace_bytes) {
  return std::visit(
      [&]<typename Alternative>(const Alternative& alternative) -> std::string {
        if constexpr (CudnnOp<Alternative>) {
          const std::shared_ptr<CudnnGraph> graph = graph_for(alternative);
          for (int candidate = 0; candidate < graph->candidate_count(); ++candidate) {
            if (graph->build(candidate, workspace_bytes)) return "";
          }
          return fmt::format("cuDNN has no engine for {}: {}", problem_of(alternative), graph->last_refusal());
        }
        return "";
      },
      op);
}

CudnnPointers CudnnPlans::pointers_of(const Convolution& op, const Addresses& addresses) {
  return {{uid::input, addresses.of(op.input)},
          {uid::filter, addresses.of(op.filter)},
          {uid::output, addresses.of(op.output)}};
}

CudnnPointers CudnnPlans::pointers_of(const Attention& op, const Addresses& addresses) {
  CudnnPointers pointers{{uid::output, addresses.of(op.y)}, {uid::log_sum_exp, addresses.of(op.log_sum_exp)}};
  add_packed(pointers, uid::query, op.qkv, op.shape, addresses);
  return pointers;
}

CudnnPointers CudnnPlans::pointers_of(const AttentionBackward& op, const Addresses& addresses) {
  CudnnPointers pointers = pointers_of(Attention{op.shape, op.qkv, op.y, op.log_sum_exp}, addresses);
  pointers[uid::doutput] = addresses.of(op.dy);
  add_packed(pointers, uid::dquery, op.dqkv, op.shape, addresses);
  return pointers;
}

Candidates CudnnPlans::bind_graph(std::string problem, const std::shared_ptr<CudnnGraph>& graph,
                                  const CudnnPointers& pointers, const Addresses& addresses) const {
  if (graph->candidate_count() == 0) {
    throw Unsupported(fmt::format("cuDNN has no engine for {}: {}", problem, graph->last_refusal()));
  }
  const auto bind = [graph, pointers, handle = target_.handle, workspace = addresses.of(addresses.workspace),
                     workspace_bytes = addresses.workspace.bytes()](int candidate) -> Kernel {
    if (!graph->build(candidate, workspace_bytes)) return {};
    return [=, bound = pointers](void* stream) mutable {
      check_cudnn(cudnnSetStream(handle, static_cast<cudaStream_t>(stream)), "cudnnSetStream");
      try {
        graph->execute(candidate, handle, bound, workspace);
      } catch (const std::runtime_error& error) {
        // The frontend gives cuDNN's status only as text.
        if (std::string_view(error.what()).find("NOT_SUPPORTED") == std::string_view::npos) throw;
        throw AlgorithmRefused(error.what());
      }
    };
  };
  return {std::move(problem), graph->candidate_count(), bind};
}

CudnnHandle open_cudnn() {
  cudnnHandle_t handle = nullptr;
  check_cudnn(cudnnCreate(&handle), "cudnnCreate");
  return CudnnHandle(handle);
}

}  // namespace gpuaccept::models::cuda
