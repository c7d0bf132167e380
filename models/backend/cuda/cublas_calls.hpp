#pragma once

#include <vector>

#include <cublasLt.h>
#include <fmt/format.h>

#include "models/backend/cuda/candidates.hpp"
#include "models/backend/cuda/status.hpp"

// cuBLASLt's descriptors, with owners and checked calls.
namespace gpuaccept::models::cuda {

inline void check_cublas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message =
      fmt::format("{} failed: {} ({})", call, cublasLtGetStatusString(status), cublasLtGetStatusName(status));
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) throw AlgorithmRefused(message);
  throw std::runtime_error(message);
}

using Description = Handle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using MatrixLayout = Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Preference = Handle<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

// Each attribute has one legal size, so callers name the type.
template <typename Value>
void set(const Description& description, cublasLtMatmulDescAttributes_t name, std::type_identity_t<Value> value) {
  check_cublas(cublasLtMatmulDescSetAttribute(description.get(), name, &value, sizeof(Value)),
               "cublasLtMatmulDescSetAttribute");
}

template <typename Value>
void set(const MatrixLayout& layout, cublasLtMatrixLayoutAttribute_t name, std::type_identity_t<Value> value) {
  check_cublas(cublasLtMatrixLayoutSetAttribute(layout.get(), name, &value, sizeof(Value)),
               "cublasLtMatrixLayoutSetAttribute");
}

template <typename Value>
void set(const Preference& preference, cublasLtMatmulPreferenceAttributes_t name, std::type_identity_t<Value> value) {
  check_cublas(cublasLtMatmulPreferenceSetAttribute(preference.get(), name, &value, sizeof(Value)),
               "cublasLtMatmulPreferenceSetAttribute");
}

inline Description make_description(cublasComputeType_t compute, cudaDataType scale_type) {
  cublasLtMatmulDesc_t created = nullptr;
  check_cublas(cublasLtMatmulDescCreate(&created, compute, scale_type), "cublasLtMatmulDescCreate");
  return Description(created);
}

/// Column-major.
inline MatrixLayout make_layout(cudaDataType type, Index rows, Index columns, Index column_stride) {
  cublasLtMatrixLayout_t created = nullptr;
  check_cublas(cublasLtMatrixLayoutCreate(&created, type, rows, columns, column_stride), "cublasLtMatrixLayoutCreate");
  return MatrixLayout(created);
}

inline Preference make_preference(Index workspace_bytes, bool deterministic) {
  cublasLtMatmulPreference_t created = nullptr;
  check_cublas(cublasLtMatmulPreferenceCreate(&created), "cublasLtMatmulPreferenceCreate");
  Preference preference(created);
  set<std::uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes);
  if (deterministic)
    set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  return preference;
}

struct Suggestions {
  cublasStatus_t status;
  std::vector<cublasLtMatmulAlgo_t> algorithms;  ///< from the one that the heuristics favour
};

/// `out` is the layout of both C and D.
inline Suggestions suggest_algorithms(cublasLtHandle_t handle, const Description& description, const MatrixLayout& a,
                                      const MatrixLayout& b, const MatrixLayout& out, const Preference& preference,
                                      int most) {
  std::vector<cublasLtMatmulHeuristicResult_t> results(most);
  int count = 0;
  Suggestions found{cublasLtMatmulAlgoGetHeuristic(handle, description.get(), a.get(), b.get(), out.get(), out.get(),
                                                   preference.get(), most, results.data(), &count)};
  for (int i = 0; i < count && found.status == CUBLAS_STATUS_SUCCESS; ++i) {
    if (results[i].state == CUBLAS_STATUS_SUCCESS) found.algorithms.push_back(results[i].algo);
  }
  return found;
}

}  // namespace gpuaccept::models::cuda
