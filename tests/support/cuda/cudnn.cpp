// cuDNN's back-end API, under NVIDIA's real frontend. Every graph is offered the same engines.
#include <algorithm>

#include "tests/support/cuda/cudnn_descriptor.hpp"

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace gpuaccept::fake {
namespace {

Descriptor& descriptor_of(cudnnBackendDescriptor_t handle) { return *static_cast<Descriptor*>(handle); }

std::size_t attribute_bytes(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR) return 1;
  const bool wide =
      type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE;
  return wide ? 8 : 4;
}

struct Engine {
  double seconds;
  std::vector<cudnnBackendNumericalNote_t> notes;
};

/// The heuristic's two, the fallback, and one that only the faults of tuning offer.
const Engine engines[] = {{30e-6, {CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}},
                          {20e-6, {CUDNN_NUMERICAL_NOTE_TENSOR_CORE}},
                          {30e-6, {}},
                          {10e-6, {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC}}};
constexpr std::int64_t faulty_engine = 3;
constexpr std::int64_t engine_workspace_bytes = 4096;

void offer_engines(Descriptor& heuristic) {
  const Descriptor& graph = heuristic.child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  const bool attention = graph.attribute(CUDNN_ATTR_OPERATIONGRAPH_OPS).count > 1;
  const bool refused = attention && (compute_capability() < 80 || has_fault("no_flash_attention"));
  const bool fallback = heuristic.value<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE) == CUDNN_HEUR_MODE_FALLBACK;
  Descriptor::Attribute results;
  const std::int64_t end = !fallback ? 2 : has_fault("wrong_tuned_algorithm") || has_fault("failing_algorithm") ? 4 : 3;
  for (std::int64_t index = fallback ? 2 : 0; index < end && !refused; ++index, ++results.count) {
    Descriptor engine{CUDNN_BACKEND_ENGINE_DESCRIPTOR, true};
    engine.attributes[CUDNN_ATTR_ENGINE_OPERATION_GRAPH] = {1, "", {graph}};
    engine.set<std::int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, {index});
    engine.set(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, engines[index].notes);
    Descriptor& configuration = results.children.emplace_back(Descriptor{CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, true});
    configuration.attributes[CUDNN_ATTR_ENGINECFG_ENGINE] = {1, "", {engine}};
    configuration.set<std::int64_t>(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, {engine_workspace_bytes});
    configuration.set<std::int32_t>(CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED, {0});
  }
  heuristic.attributes[CUDNN_ATTR_ENGINEHEUR_RESULTS] = results;
}

}  // namespace
}  // namespace gpuaccept::fake

namespace fake = gpuaccept::fake;

std::size_t cudnnGetVersion() { return fake::setting("FAKE_CUDNN_VERSION", CUDNN_VERSION); }
std::size_t cudnnGetCudartVersion() { return CUDART_VERSION - (fake::has_fault("cudnn_for_other_cuda") ? 1000 : 0); }
void cudnnGetLastErrorString(char* message, std::size_t /*size*/) { *message = '\0'; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_BAD_PARAM ? "CUDNN_STATUS_BAD_PARAM" : "CUDNN_STATUS_EXECUTION_FAILED";
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  *stream = handle->stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* handle) {
  *handle = new fake::Descriptor{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  delete static_cast<fake::Descriptor*>(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t count, const void* values) {
  if (fake::descriptor_of(handle).finalized) return CUDNN_STATUS_BAD_PARAM;
  fake::Descriptor::Attribute attribute{count};
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    for (std::int64_t i = 0; i < count; ++i) {
      attribute.children.push_back(fake::descriptor_of(static_cast<const cudnnBackendDescriptor_t*>(values)[i]));
      if (!attribute.children.back().finalized) return CUDNN_STATUS_BAD_PARAM;
    }
  } else if (count > 0) {
    attribute.bytes.assign(static_cast<const char*>(values), count * fake::attribute_bytes(type));
  }
  fake::descriptor_of(handle).attributes[name] = std::move(attribute);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t wanted, std::int64_t* count,
                                       void* values) {
  const fake::Descriptor& descriptor = fake::descriptor_of(handle);
  if (!descriptor.finalized) return CUDNN_STATUS_BAD_PARAM;
  const std::int64_t held = descriptor.has(name) ? descriptor.attribute(name).count : 0;
  const std::int64_t given = values == nullptr ? 0 : std::min(held, wanted);
  if (count != nullptr) *count = values == nullptr ? held : given;
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    for (std::int64_t i = 0; i < given; ++i) {
      fake::descriptor_of(static_cast<cudnnBackendDescriptor_t*>(values)[i]) = descriptor.attribute(name).children[i];
    }
  } else if (given > 0) {
    std::memcpy(values, descriptor.attribute(name).bytes.data(), given * fake::attribute_bytes(type));
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  fake::Descriptor& descriptor = fake::descriptor_of(handle);
  if (descriptor.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) fake::offer_engines(descriptor);
  if (descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    if (fake::outside_capture() != cudaSuccess) return CUDNN_STATUS_EXECUTION_FAILED;  // a plan loads code
    descriptor.set<std::int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, {fake::engine_workspace_bytes});
  }
  descriptor.finalized = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t variant_pack) {
  const fake::Descriptor& pack = fake::descriptor_of(variant_pack);
  const auto uids = pack.values<std::int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto addresses = pack.values<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  std::map<std::int64_t, void*> pointers;
  for (std::size_t i = 0; i < uids.size(); ++i) pointers[uids[i]] = addresses.at(i);
  void* workspace = pack.value<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  fake::require_device_range(workspace, fake::engine_workspace_bytes, 16, "cuDNN's workspace");

  const fake::Descriptor& engine =
      fake::descriptor_of(plan).child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).child(CUDNN_ATTR_ENGINECFG_ENGINE);
  const auto index = engine.value<std::int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
  if (index == fake::faulty_engine && fake::has_fault("failing_algorithm")) return CUDNN_STATUS_EXECUTION_FAILED;
  if (fake::load_code(reinterpret_cast<const void*>(cudnnBackendExecute), 32) != cudaSuccess)
    return CUDNN_STATUS_EXECUTION_FAILED;
  const auto evaluate = fake::bind_operation_graph(engine.child(CUDNN_ATTR_ENGINE_OPERATION_GRAPH), pointers, index < 2,
                                                   index == fake::faulty_engine ? 1.25F : 1);
  const bool attention_backward = std::ranges::count_if(addresses, fake::on_device) > 8;  // no other graph has as many
  const bool reads_workspace = attention_backward && cudnnGetVersion() < 91800;
  const cudaError_t status = fake::enqueue(handle->stream, fake::engines[index].seconds, [=] {
    if (reads_workspace && *static_cast<const char*>(workspace) != 0)
      fake::violation("attention read a stale workspace");
    std::memset(workspace, 0xff, fake::engine_workspace_bytes);
    evaluate();
  });
  return status == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}

// The frontend names these for its int8 support. Neither it nor we call them here.
cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t*) { return CUDNN_STATUS_NOT_SUPPORTED; }
cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t) { return CUDNN_STATUS_NOT_SUPPORTED; }

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t, cudnnDataType_t, cudnnTensorFormat_t, int,
                                         const int*) {
  return CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnReorderFilterAndBias(cudnnHandle_t, cudnnFilterDescriptor_t, cudnnReorderType_t, const void*, void*,
                                        int, const void*, void*) {
  return CUDNN_STATUS_NOT_SUPPORTED;
}
