// cuBLASLt takes every format in the layout that it calls TN, and INT8, NVFP4 and Hopper's FP8 in no other. Our rows
// are its columns, so our right factor is its transposed A, and our left factor is its B.
#include "models/backend/burn_kernels.hpp"

#include <fmt/format.h>

#include "models/backend/cuda/cublas_calls.hpp"
#include "models/backend/cuda/kernels/burn.hpp"
#include "models/backend/cuda/matmul.hpp"
#include "models/backend/cuda/streams.hpp"

namespace gpuaccept::models::cuda {
namespace {

/// A row of the tables of types in the documentation of cublasLtMatmul. Alpha and beta have the type of the result.
struct ProductTypes {
  cudaDataType factors;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  cudaDataType result = CUDA_R_32F;
  std::int32_t scale_mode = 0;
};

ProductTypes types_of(NumberFormat format) {
  switch (format) {
    case NumberFormat::fp64:
      return {CUDA_R_64F, CUBLAS_COMPUTE_64F, CUDA_R_64F};
    case NumberFormat::fp32:
      return {CUDA_R_32F};
    case NumberFormat::tf32:
      return {CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32};
    case NumberFormat::bf16:
      return {CUDA_R_16BF};
    case NumberFormat::fp16:
      return {CUDA_R_16F};
    case NumberFormat::fp8:
      return {CUDA_R_8F_E4M3};
    case NumberFormat::int8:
      return {CUDA_R_8I, CUBLAS_COMPUTE_32I, CUDA_R_32I};
#if CUBLAS_VERSION >= 120800
    case NumberFormat::mxfp8:
      return {.factors = CUDA_R_8F_E4M3, .scale_mode = CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0};
    case NumberFormat::nvfp4:
      return {.factors = CUDA_R_4F_E2M1, .scale_mode = CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3};
#else
    case NumberFormat::mxfp8:
    case NumberFormat::nvfp4:
      throw Unsupported("this program was built with a cuBLAS older than 12.8, which has no block scales");
#endif
  }
  __builtin_unreachable();
}

/// One of the burn's products, described to cuBLASLt and bound to its addresses.
class BurnProduct {
 public:
  BurnProduct(std::shared_ptr<cublasLtContext> handle, const ProductShape& shape, const ProductMemory& memory)
      : handle_(std::move(handle)), format_(shape.format), memory_(memory) {
    const ProductTypes types = types_of(format_);
    description_ = make_description(types.compute, types.result);
    factor_layout_ = make_layout(types.factors, shape.depth, shape.side, shape.depth);
    result_layout_ = make_layout(types.result, shape.side, shape.side, shape.side);
    set<std::int32_t>(description_, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
#if CUBLAS_VERSION >= 120800
    if (shape.scale_bytes() == 0) return;
    set<std::int32_t>(description_, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, types.scale_mode);
    set<std::int32_t>(description_, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, types.scale_mode);
    set<void*>(description_, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, memory.right.scales);
    set<void*>(description_, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, memory.left.scales);
#endif
  }

  std::vector<cublasLtMatmulAlgo_t> algorithms() const {
    constexpr int most = 4;
    const Preference preference = make_preference(memory_.workspace_bytes, true);
    const Suggestions found = suggest_algorithms(handle_.get(), description_, factor_layout_, factor_layout_,
                                                 result_layout_, preference, most);
    check_cublas(found.status, "cublasLtMatmulAlgoGetHeuristic");
    return found.algorithms;
  }

  void run(const cublasLtMatmulAlgo_t& algorithm, void* stream) const {
    with_result_type(format_, [&]<typename Number>(Number beta) {
      const Number alpha = 1;
      check_cublas(
          cublasLtMatmul(handle_.get(), description_.get(), &alpha, memory_.right.elements, factor_layout_.get(),
                         memory_.left.elements, factor_layout_.get(), &beta, memory_.result, result_layout_.get(),
                         memory_.result, result_layout_.get(), &algorithm, memory_.workspace, memory_.workspace_bytes,
                         static_cast<cudaStream_t>(stream)),
          "cublasLtMatmul");
    });
  }

 private:
  std::shared_ptr<cublasLtContext> handle_;
  NumberFormat format_;
  ProductMemory memory_;
  Description description_;
  MatrixLayout factor_layout_, result_layout_;
};

class CudaBurnKernels final : public BurnKernels {
 public:
  explicit CudaBurnKernels(int multiprocessors) : multiprocessors_(multiprocessors) {}

  Kernel fill(const Factor& factor, FactorMemory memory) override {
    return bind_factor_fill(factor, memory, multiprocessors_);
  }

  // Nothing is timed, so that like GPUs all take the library's first choice, and get the same bits.
  Kernel multiply(const ProductShape& shape, const ProductMemory& memory) override {
    std::shared_ptr<const BurnProduct> product;
    std::vector<cublasLtMatmulAlgo_t> algorithms;
    try {
      product = std::make_shared<const BurnProduct>(cublas_, shape, memory);
      algorithms = product->algorithms();
    } catch (const std::runtime_error& error) {
      throw Unsupported(error.what());  // nothing has run on the GPU, so whatever the status, it is a refusal
    }
    const auto bind = [=](int candidate) -> Kernel {
      return [product, algorithm = algorithms[candidate]](void* stream) { product->run(algorithm, stream); };
    };
    return choose({fmt::format("a product in {}", name_of(shape.format)), static_cast<int>(algorithms.size()), bind},
                  {});
  }

  Kernel take_digest(const ProductShape& shape, ValueRange range, std::byte* result, std::uint64_t* total) override {
    return bind_digest(shape, range, result, total, multiprocessors_);
  }

  Kernel predict_digest(const Factor& left, const Factor& right, std::uint64_t* total) override {
    return bind_digest_prediction(left, right, total);
  }

  Kernel write(std::byte* memory, Index bytes, const BurnPattern& pattern) override {
    return bind_burn_pattern(memory, bytes, {}, pattern, nullptr, multiprocessors_);
  }

  Kernel check_and_write(std::byte* memory, Index bytes, const BurnPattern& expected, const BurnPattern& next,
                         std::uint64_t* total) override {
    return bind_burn_pattern(memory, bytes, expected, next, total, multiprocessors_);
  }

  Kernel copy(std::byte* to, const std::byte* from, Index bytes) override {
    return [=](void* stream) {
      check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)), "cudaMemcpyAsync");
    };
  }

 private:
  int multiprocessors_;
  std::shared_ptr<cublasLtContext> cublas_ = open_cublas();
};

}  // namespace

std::unique_ptr<BurnKernels> make_burn_kernels(int multiprocessors) {
  return std::make_unique<CudaBurnKernels>(multiprocessors);
}

}  // namespace gpuaccept::models::cuda
