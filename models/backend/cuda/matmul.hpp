#pragma once

#include <cublasLt.h>

#include "models/backend/cuda/candidates.hpp"
#include "models/backend/cuda/cuda_backend.hpp"
#include "models/backend/cuda/kernels/kernels.hpp"
#include "models/backend/cuda/status.hpp"

namespace gpuaccept::models::cuda {

using CublasHandle = Handle<cublasLtHandle_t, cublasLtDestroy>;
CublasHandle open_cublas();

/// First the algorithms that do the whole op in cuBLASLt's epilogue; then plain products followed by our own kernels.
/// Which epilogues exist, and whether they are any faster, differs between GPUs and between releases.
Candidates matmul_candidates(cublasLtHandle_t handle, const Matmul& op, const Context& context,
                             const CudaOptions& options);

}  // namespace gpuaccept::models::cuda
