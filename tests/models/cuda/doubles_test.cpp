// The doubles prove something only if they are strict, so their strictness is tested too.
#include <cublasLt.h>
#include <cuda_runtime.h>

#include "tests/support/catch.hpp"
#include "tests/support/cuda/machine.hpp"
#include "tests/support/scoped_variable.hpp"

namespace {

struct TwoStreams {
  TwoStreams() {
    cudaStreamCreateWithPriority(&first, cudaStreamNonBlocking, 0);
    cudaStreamCreateWithPriority(&second, cudaStreamNonBlocking, 0);
    cudaEventCreate(&event);
  }
  ~TwoStreams() {
    cudaEventDestroy(event);
    cudaStreamDestroy(first);
    cudaStreamDestroy(second);
    cudaGetLastError();
  }

  void note(cudaStream_t stream, char letter) {
    gpuaccept::fake::enqueue(stream, 1e-6, [this, letter] { order += letter; });
  }
  void hand_over(cudaStream_t from, cudaStream_t to) const {
    cudaEventRecord(event, from);
    cudaStreamWaitEvent(to, event);
  }

  cudaStream_t first = nullptr;
  cudaStream_t second = nullptr;
  cudaEvent_t event = nullptr;
  cudaGraph_t graph = nullptr;
  std::string order;
};

}  // namespace

TEST_CASE_METHOD(TwoStreams, "the runtime's double runs work only as stream order demands", "[doubles]") {
  const bool waits = GENERATE(false, true);
  note(first, 'a');
  if (waits) hand_over(first, second);
  note(second, 'b');
  hand_over(second, first);
  CHECK(order.empty());
  cudaStreamSynchronize(first);
  CHECK(order == (waits ? "ab" : "ba"));
}

TEST_CASE_METHOD(TwoStreams, "allocating or waiting spoils a capture", "[doubles]") {
  const bool allocates = GENERATE(false, true);
  void* memory = nullptr;
  cudaStreamBeginCapture(first, cudaStreamCaptureModeThreadLocal);
  CHECK((allocates ? cudaMalloc(&memory, 8) : cudaStreamSynchronize(first)) == cudaErrorStreamCaptureUnsupported);
  CHECK(cudaStreamEndCapture(first, &graph) == cudaErrorStreamCaptureInvalidated);
}

TEST_CASE_METHOD(TwoStreams, "a capture must join every stream that it forked", "[doubles]") {
  cudaStreamBeginCapture(first, cudaStreamCaptureModeThreadLocal);
  note(first, 'a');
  hand_over(first, second);
  note(second, 'b');
  CHECK(cudaStreamEndCapture(first, &graph) == cudaErrorStreamCaptureUnjoined);
  CHECK(order.empty());
}

TEST_CASE("cuBLASLt's double refuses what the documentation forbids", "[doubles]") {
  const auto status_of = [](cudaDataType a_type, cudaDataType d_type, std::int64_t leading, std::uint32_t epilogue) {
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatrixLayout_t a = nullptr;
    cublasLtMatrixLayout_t d = nullptr;
    cublasLtMatmulPreference_t preference = nullptr;
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue);
    cublasLtMatrixLayoutCreate(&a, a_type, 8, 8, leading);
    cublasLtMatrixLayoutCreate(&d, d_type, 8, 8, 8);
    cublasLtMatmulPreferenceCreate(&preference);
    cublasLtMatmulHeuristicResult_t result{};
    int count = 0;
    return cublasLtMatmulAlgoGetHeuristic(nullptr, operation, a, a, d, d, preference, 1, &result, &count);
  };
  constexpr std::uint32_t plain = CUBLASLT_EPILOGUE_DEFAULT;
  CHECK(status_of(CUDA_R_16BF, CUDA_R_32F, 8, plain) == CUBLAS_STATUS_SUCCESS);
  CHECK(status_of(CUDA_R_16BF, CUDA_R_32F, 7, plain) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(status_of(CUDA_R_32F, CUDA_R_16BF, 8, plain) == CUBLAS_STATUS_NOT_SUPPORTED);
  CHECK(status_of(CUDA_R_32F, CUDA_R_32F, 8, CUBLASLT_EPILOGUE_RELU_AUX) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(status_of(CUDA_R_32F, CUDA_R_32F, 8, CUBLASLT_EPILOGUE_BGRADB) == CUBLAS_STATUS_NOT_SUPPORTED);
}

TEST_CASE("cuBLASLt's double holds FP8 to the documented layouts, types and sizes", "[doubles]") {
  const auto takes = [](const char* capability, cudaDataType a_type, cudaDataType b_type, std::int32_t transpose_a,
                        std::int64_t depth) {
    const gpuaccept::testing::ScopedVariable model("FAKE_GPU_CAPABILITY", capability);
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatrixLayout_t a = nullptr;
    cublasLtMatrixLayout_t b = nullptr;
    cublasLtMatrixLayout_t d = nullptr;
    cublasLtMatmulPreference_t preference = nullptr;
    cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transpose_a, sizeof transpose_a);
    cublasLtMatrixLayoutCreate(&a, a_type, depth, 16, depth);
    cublasLtMatrixLayoutCreate(&b, b_type, depth, 16, depth);
    cublasLtMatrixLayoutCreate(&d, CUDA_R_16BF, 16, 16, 16);
    cublasLtMatmulPreferenceCreate(&preference);
    cublasLtMatmulHeuristicResult_t result{};
    int count = 0;
    return cublasLtMatmulAlgoGetHeuristic(nullptr, operation, a, b, d, d, preference, 1, &result, &count) ==
           CUBLAS_STATUS_SUCCESS;
  };
  CHECK(takes("89", CUDA_R_8F_E4M3, CUDA_R_8F_E5M2, CUBLAS_OP_T, 16));
  CHECK(takes("100", CUDA_R_8F_E4M3, CUDA_R_8F_E4M3, CUBLAS_OP_N, 16));
  CHECK_FALSE(takes("90", CUDA_R_8F_E4M3, CUDA_R_8F_E4M3, CUBLAS_OP_N, 16));
  CHECK_FALSE(takes("80", CUDA_R_8F_E4M3, CUDA_R_8F_E4M3, CUBLAS_OP_T, 16));
  CHECK_FALSE(takes("90", CUDA_R_8F_E5M2, CUDA_R_8F_E5M2, CUBLAS_OP_T, 16));
  CHECK_FALSE(takes("90", CUDA_R_8F_E4M3, CUDA_R_16BF, CUBLAS_OP_T, 16));
  CHECK_FALSE(takes("90", CUDA_R_8F_E4M3, CUDA_R_8F_E4M3, CUBLAS_OP_T, 24));
}
