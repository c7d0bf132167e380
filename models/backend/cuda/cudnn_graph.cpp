#include "models/backend/cuda/cudnn_graph.hpp"

#include <cmath>
#include <stdexcept>

#include <cudnn_frontend.h>

namespace gpuaccept::models::cuda {
namespace {

namespace fe = cudnn_frontend;
using GraphTensor = std::shared_ptr<fe::graph::Tensor_attributes>;

struct TensorLayout {
  std::int64_t uid;
  std::vector<std::int64_t> sizes, strides;
};

/// cuDNN always lists sizes as N, C, H, W. The strides say that channels are innermost.
TensorLayout channels_last(std::int64_t id, Index count, Index channels, Index size) {
  return {id, {count, channels, size, size}, {size * size * channels, 1, size * channels, channels}};
}

/// cuDNN always lists sizes as batch, head, position, width. In memory the position is outermost.
TensorLayout position_major(std::int64_t id, const AttentionShape& shape, const HeadLayout& layout) {
  return {id,
          {shape.batch, layout.heads, shape.positions, shape.head_width},
          {layout.heads * layout.stride, layout.stride, shape.batch * layout.heads * layout.stride, 1}};
}

TensorLayout result_layout(std::int64_t id, const AttentionShape& shape) {
  return position_major(id, shape, {0, shape.heads, shape.head_width});
}

/// The query's, the key's and the value's names are consecutive, from `first_id`.
TensorLayout projection_layout(std::int64_t first_id, const AttentionShape& shape, Projection part) {
  return position_major(first_id + static_cast<int>(part), shape, shape.layout_of(part));
}

TensorLayout one_per_query(const AttentionShape& shape) {
  return {uid::log_sum_exp,
          {shape.batch, shape.heads, shape.positions, 1},
          {shape.heads * shape.positions, shape.positions, 1, 1}};
}

fe::DataType_t frontend_type(DType type) {
  switch (type) {
    case DType::bf16:
      return fe::DataType_t::BFLOAT16;
    case DType::f16:
      return fe::DataType_t::HALF;
    case DType::f32:
      return fe::DataType_t::FLOAT;
    case DType::e4m3:
    case DType::e5m2:
    case DType::i32:
    case DType::u8:
      break;
  }
  throw std::logic_error("cuDNN was given a type that it does not compute in");
}

/// Each query sees the keys up to its own position: the band ends at the diagonal that starts top left.
template <typename Attributes>
Attributes causal_attention(const AttentionShape& shape) {
  Attributes attributes;
  attributes.set_attn_scale(1 / std::sqrt(static_cast<float>(shape.head_width)))
      .set_diagonal_alignment(fe::DiagonalAlignment_t::TOP_LEFT)
      .set_diagonal_band_right_bound(0);
  return attributes;
}

/// Cases that cuDNN would plan and then get wrong. Unfused attention takes their place.
std::string known_hazard(const AttentionBackward& op, const CudnnTarget& target) {
  // The frontend puts one float for each query, unpadded, in front of the engine's workspace, which must stay aligned.
  if (op.log_sum_exp.bytes() % 16 != 0) return "batch x heads x positions is not a multiple of 4";
  // For these the frontend uploads a padding mask from a temporary, which a captured graph would read once it is freed.
  if (cudnnGetVersion() <= 91500 && op.shape.positions % 128 != 0) {
    return "before cuDNN 9.15.1, only multiples of 128 positions can be captured";
  }
  // NVIDIA's Transformer Engine avoids these too.
  if (target.deterministic && target.compute_capability < 90) return "before sm_90, it may not be deterministic";
  if (target.compute_capability == 120 && (cudnnGetVersion() < 91801 || target.deterministic)) {
    return "on sm_120, training needs cuDNN 9.18.1 and cannot be deterministic";
  }
  return "";
}

template <typename Attributes>
Attributes sliding(const Window& window) {
  Attributes attributes;
  attributes.set_padding({window.padding(), window.padding()})
      .set_stride({window.stride, window.stride})
      .set_dilation({1, 1});
  return attributes;
}

}  // namespace

struct CudnnGraph::Frontend {
  Frontend(DType type, const CudnnTarget& target) {
    graph.set_io_data_type(frontend_type(type))
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT)
        .set_sm_version(target.compute_capability);
    // The back end keeps every plan for longer than any recorded step, so a step's launch need not pay to hold them.
    graph.set_cuda_graph_retention(fe::CudaGraphRetention_t::NONE);
    if (target.handle != nullptr) return;
    auto properties = std::make_shared<fe::DeviceProperties>();
    if (!accepted(properties->deserialize({target.description.begin(), target.description.end()}))) {
      throw std::runtime_error("cuDNN cannot read the GPU's description: " + refusal);
    }
    graph.set_device_properties(properties);
  }

  GraphTensor input(const TensorLayout& layout) {
    return graph.tensor(
        fe::graph::Tensor_attributes().set_uid(layout.uid).set_dim(layout.sizes).set_stride(layout.strides));
  }

  static GraphTensor output(const GraphTensor& tensor, const TensorLayout& layout) {
    tensor->set_output(true).set_uid(layout.uid).set_dim(layout.sizes).set_stride(layout.strides);
    return tensor;
  }

  bool accepted(fe::error_t status) {
    if (status.is_bad()) refusal = status.get_message();
    return status.is_good();
  }

  void list_candidates(const CudnnTarget& target, bool tensor_cores) {
    if (!accepted(graph.validate()) || !accepted(graph.build_operation_graph(target.handle)) ||
        !accepted(graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}))) {
      return;
    }
    // Given floats, tensor cores compute in TF32, and engines that "down convert" compute in 16 bits.
    std::vector<fe::NumericalNote_t> unwanted{fe::NumericalNote_t::DOWN_CONVERT_INPUTS};
    if (!tensor_cores) unwanted.push_back(fe::NumericalNote_t::TENSOR_CORE);
    if (target.deterministic) unwanted.push_back(fe::NumericalNote_t::NONDETERMINISTIC);
    graph.deselect_numeric_notes(unwanted);
    candidates = static_cast<int>(graph.get_execution_plan_count());
  }

  fe::graph::Graph graph;
  int candidates = 0;
  bool needs_zeroed_workspace = false;
  std::string refusal;
};

CudnnGraph::CudnnGraph(const Convolution& op, const CudnnTarget& target)
    : frontend_(std::make_unique<Frontend>(op.input.type, target)) {
  const Window& window = op.window;
  const TensorLayout x = channels_last(uid::input, window.batch, window.in_channels, window.in_size);
  const TensorLayout w = channels_last(uid::filter, window.out_channels, window.in_channels, window.kernel);
  const TensorLayout y = channels_last(uid::output, window.batch, window.out_channels, window.out_size());
  Frontend& f = *frontend_;
  switch (op.pass) {
    case Convolution::Pass::forward:
      Frontend::output(f.graph.conv_fprop(f.input(x), f.input(w), sliding<fe::graph::Conv_fprop_attributes>(window)),
                       y);
      break;
    case Convolution::Pass::input_gradient:
      Frontend::output(f.graph.conv_dgrad(f.input(y), f.input(w), sliding<fe::graph::Conv_dgrad_attributes>(window)),
                       x);
      break;
    case Convolution::Pass::filter_gradient:
      Frontend::output(f.graph.conv_wgrad(f.input(y), f.input(x), sliding<fe::graph::Conv_wgrad_attributes>(window)),
                       w);
      break;
  }
  f.list_candidates(target, traits_of(op.precision).tensor_cores);
}

CudnnGraph::CudnnGraph(const Attention& op, const CudnnTarget& target)
    : frontend_(std::make_unique<Frontend>(op.qkv.type, target)) {
  Frontend& f = *frontend_;
  const auto packed = [&](Projection part) { return f.input(projection_layout(uid::query, op.shape, part)); };
  const auto [y, log_sum_exp] =
      f.graph.sdpa(packed(Projection::query), packed(Projection::key), packed(Projection::value),
                   causal_attention<fe::graph::SDPA_attributes>(op.shape).set_generate_stats(true));
  Frontend::output(y, result_layout(uid::output, op.shape));
  Frontend::output(log_sum_exp, one_per_query(op.shape))->set_data_type(fe::DataType_t::FLOAT);
  f.list_candidates(target, true);
}

CudnnGraph::CudnnGraph(const AttentionBackward& op, const CudnnTarget& target)
    : frontend_(std::make_unique<Frontend>(op.qkv.type, target)) {
  Frontend& f = *frontend_;
  f.refusal = known_hazard(op, target);
  if (!f.refusal.empty()) return;
  // Before 9.18, this pass could read what the op before it had left there: NVIDIA/TransformerEngine issue 2186.
  f.needs_zeroed_workspace = cudnnGetVersion() < 91800;
  const auto packed = [&](Projection part) { return f.input(projection_layout(uid::query, op.shape, part)); };
  const GraphTensor log_sum_exp = f.input(one_per_query(op.shape));
  log_sum_exp->set_data_type(fe::DataType_t::FLOAT);
  const auto [dquery, dkey, dvalue] = f.graph.sdpa_backward(
      packed(Projection::query), packed(Projection::key), packed(Projection::value),
      f.input(result_layout(uid::output, op.shape)), f.input(result_layout(uid::doutput, op.shape)), log_sum_exp,
      causal_attention<fe::graph::SDPA_backward_attributes>(op.shape).set_deterministic_algorithm(
          target.deterministic));
  Frontend::output(dquery, projection_layout(uid::dquery, op.shape, Projection::query));
  Frontend::output(dkey, projection_layout(uid::dquery, op.shape, Projection::key));
  Frontend::output(dvalue, projection_layout(uid::dquery, op.shape, Projection::value));
  f.list_candidates(target, true);
}

CudnnGraph::~CudnnGraph() = default;

int CudnnGraph::candidate_count() const { return frontend_->candidates; }

bool CudnnGraph::build(int candidate, Index workspace_bytes) {
  Frontend& f = *frontend_;
  f.graph.deselect_workspace_greater_than(workspace_bytes);  // spares compiling a plan that cannot be used
  std::int64_t needed = 0;
  if (!f.accepted(f.graph.build_plan_at_index(candidate)) ||
      !f.accepted(f.graph.get_workspace_size_plan_at_index(candidate, needed))) {
    return false;
  }
  // The frontend puts tensors of its own in front of the engine's workspace, which the filter above does not count.
  if (needed > workspace_bytes) f.refusal = "the plan needs " + std::to_string(needed) + " bytes of workspace";
  return needed <= workspace_bytes;
}

const std::string& CudnnGraph::last_refusal() const { return frontend_->refusal; }

void CudnnGraph::execute(int candidate, cudnnHandle_t handle, CudnnPointers& pointers, void* workspace) const {
  if (frontend_->needs_zeroed_workspace) {
    cudaStream_t stream = nullptr;
    if (cudnnGetStream(handle, &stream) != CUDNN_STATUS_SUCCESS ||
        cudaMemsetAsync(workspace, 0, frontend_->graph.get_workspace_size_plan_at_index(candidate), stream) !=
            cudaSuccess) {
      throw std::runtime_error("cuDNN's workspace could not be cleared");
    }
  }
  fe::error_t status = frontend_->graph.execute_plan_at_index(handle, pointers, workspace, candidate);
  if (status.is_bad()) throw std::runtime_error("cudnnBackendExecute failed: " + status.get_message());
}

}  // namespace gpuaccept::models::cuda
