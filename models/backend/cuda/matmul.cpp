// cuBLASLt is column-major, and a row-major matrix is the column-major form of its transpose. So out = a b is asked
// for as out' = b' a': our `b` is its A, our `a` is its B, and our n columns are its rows.
#include "models/backend/cuda/matmul.hpp"

#include <fmt/format.h>

#include "models/backend/cuda/cublas_calls.hpp"

namespace gpuaccept::models::cuda {
namespace {

cudaDataType cublas_type(DType type) {
  switch (type) {
    case DType::bf16:
      return CUDA_R_16BF;
    case DType::f16:
      return CUDA_R_16F;
    case DType::f32:
      return CUDA_R_32F;
    case DType::e4m3:
      return CUDA_R_8F_E4M3;
    case DType::e5m2:
      return CUDA_R_8F_E5M2;
    case DType::i32:
    case DType::u8:
      break;
  }
  throw std::logic_error("cuBLASLt was given integers in place of real numbers");
}

cublasComputeType_t compute_type(Precision precision) {
  switch (precision) {
    case Precision::tf32:
      return CUBLAS_COMPUTE_32F_FAST_TF32;
    case Precision::fp32:
    case Precision::bf16:
    case Precision::fp16:
    case Precision::fp8:
      return CUBLAS_COMPUTE_32F;
  }
  __builtin_unreachable();
}

/// `rows` and `columns` are those of the matrix as the product sees it, after any transposition.
MatrixLayout layout_of(const Matrix& matrix, Index rows, Index columns, Index batches) {
  if (matrix.transposed) std::swap(rows, columns);
  MatrixLayout layout = make_layout(cublas_type(matrix.data.type), columns, rows, matrix.row_stride);
  if (batches > 1) {
    set<std::int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batches));
    set<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
  return layout;
}

/// The heuristics assume 256 bytes unless told otherwise, and a head inside the packed projections has less.
std::uint32_t alignment_of(const Matrix& matrix) {
  const Index bits = matrix.data.first_byte() | matrix.batch_stride * size_of(matrix.data.type) | 256;
  return static_cast<std::uint32_t>(bits & -bits);
}

/// cuBLASLt's C: laid out as `out`, but at an address of its own.
Matrix addend_of(const Matmul& op) {
  return {op.addend ? op.addend : op.out.data, op.out.row_stride, op.out.batch_stride};
}

bool has_epilogue(const Matmul& op) { return op.bias || op.relu_mask || op.gate_mask || op.a_sums; }

void set_epilogue(const Description& description, const Matmul& op, const Addresses& addresses) {
  const int kinds = static_cast<int>(op.bias || op.relu_mask) + static_cast<int>(static_cast<bool>(op.gate_mask)) +
                    static_cast<int>(static_cast<bool>(op.a_sums));
  if (kinds != 1) throw std::logic_error("cuBLASLt takes one kind of epilogue at a time");
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_BIAS;
  if (op.relu_mask) epilogue = op.bias ? CUBLASLT_EPILOGUE_RELU_AUX_BIAS : CUBLASLT_EPILOGUE_RELU_AUX;
  if (op.gate_mask) epilogue = CUBLASLT_EPILOGUE_DRELU;
  if (op.a_sums) epilogue = CUBLASLT_EPILOGUE_BGRADB;
  set<std::uint32_t>(description, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
  // A bias and a bias's gradient have the type of the result, which is cuBLASLt's default.
  if (const Tensor& vector = op.bias ? op.bias : op.a_sums) {
    set<void*>(description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, addresses.of(vector));
  }
  if (const Tensor& mask = op.relu_mask ? op.relu_mask : op.gate_mask) {
    set<void*>(description, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, addresses.of(mask));
    set<std::int64_t>(description, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, mask_row_bits(op.n));
  }
}

/// One product, described to cuBLASLt and bound to its addresses.
class Product {
 public:
  Product(cublasLtHandle_t handle, const Matmul& op, const Addresses& addresses, bool with_epilogue)
      : handle_(handle),
        op_(op),
        with_epilogue_(with_epilogue),
        a_layout_(layout_of(op.a, op.m, op.k, op.batches)),
        b_layout_(layout_of(op.b, op.k, op.n, op.batches)),
        out_layout_(layout_of(op.out, op.m, op.n, op.batches)),
        a_(addresses.of(op.a.data)),
        b_(addresses.of(op.b.data)),
        out_(addresses.of(op.out.data)),
        addend_(addresses.of(addend_of(op).data)),
        workspace_(addresses.of(addresses.workspace)),
        workspace_bytes_(addresses.workspace.bytes()) {
    description_ = make_description(compute_type(op.precision), CUDA_R_32F);
    set<std::int32_t>(description_, CUBLASLT_MATMUL_DESC_TRANSA, op.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    set<std::int32_t>(description_, CUBLASLT_MATMUL_DESC_TRANSB, op.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (op.precision == Precision::fp8) {
      set<void*>(description_, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, addresses.of(op.b.scale));
      set<void*>(description_, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, addresses.of(op.a.scale));
      set<std::int8_t>(description_, CUBLASLT_MATMUL_DESC_FAST_ACCUM, op.fast_accumulation ? 1 : 0);
    }
    if (with_epilogue) set_epilogue(description_, op, addresses);
  }

  std::vector<cublasLtMatmulAlgo_t> algorithms(int most, bool deterministic) const {
    const Preference preference = make_preference(workspace_bytes_, deterministic);
    set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(op_.b));
    set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(op_.a));
    set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(addend_of(op_)));
    set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(op_.out));
    const auto [status, usable] =
        suggest_algorithms(handle_, description_, b_layout_, a_layout_, out_layout_, preference, most);
    // Some releases call an epilogue that they lack for a shape an invalid value.
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || (status == CUBLAS_STATUS_INVALID_VALUE && with_epilogue_)) return {};
    check_cublas(status, "cublasLtMatmulAlgoGetHeuristic");
    return usable;
  }

  void run(const cublasLtMatmulAlgo_t& algorithm, void* stream) const {
    const float beta = op_.addend ? 1 : 0;
    check_cublas(cublasLtMatmul(handle_, description_.get(), &op_.alpha, b_, b_layout_.get(), a_, a_layout_.get(),
                                &beta, addend_, out_layout_.get(), out_, out_layout_.get(), &algorithm, workspace_,
                                workspace_bytes_, static_cast<cudaStream_t>(stream)),
                 "cublasLtMatmul");
  }

 private:
  cublasLtHandle_t handle_;
  Matmul op_;
  bool with_epilogue_;
  Description description_;
  MatrixLayout a_layout_, b_layout_, out_layout_;
  void *a_, *b_, *out_, *addend_, *workspace_;
  Index workspace_bytes_;
};

std::string matmul_problem(const Matmul& op) {
  const auto operand = [](const Matrix& matrix) {
    return fmt::format("stride {}/{}{}, aligned {}", matrix.row_stride, matrix.batch_stride,
                       matrix.transposed ? " transposed" : "", alignment_of(matrix));
  };
  return fmt::format("matmul, {}, {} of {}x{}x{}, a {}, b {}, out {} of {} bytes{}{}{}{}{}{}{}", name_of(op.precision),
                     op.batches, op.m, op.n, op.k, operand(op.a), operand(op.b), operand(op.out),
                     size_of(op.out.data.type), op.addend ? ", addend " + operand(addend_of(op)) : "",
                     op.bias ? ", bias" : "", op.relu_mask ? ", ReLU" : "", op.gate_mask ? ", gate" : "",
                     op.a_sums ? ", sums" : "", op.a.data.type == DType::e5m2 ? ", E5M2" : "",
                     op.fast_accumulation ? ", fast" : "");
}

}  // namespace

CublasHandle open_cublas() {
  cublasLtHandle_t handle = nullptr;
  check_cublas(cublasLtCreate(&handle), "cublasLtCreate");
  return CublasHandle(handle);
}

Candidates matmul_candidates(cublasLtHandle_t handle, const Matmul& op, const Context& context,
                             const CudaOptions& options) {
  std::vector<Kernel> kernels;
  const auto offer = [&](bool with_epilogue, int most, const Kernel& afterwards) {
    const auto product = std::make_shared<const Product>(handle, op, context.addresses, with_epilogue);
    for (const cublasLtMatmulAlgo_t& algorithm : product->algorithms(most, options.deterministic)) {
      kernels.emplace_back([=](void* stream) {
        product->run(algorithm, stream);
        if (afterwards) afterwards(stream);
      });
    }
  };
  if (has_epilogue(op)) {
    if (options.fuse_epilogues) offer(true, 4, {});
    offer(false, 2, prepare_epilogue(op, context));
  } else {
    offer(false, 6, {});
  }
  const int count = static_cast<int>(kernels.size());
  return {matmul_problem(op), count, [kernels = std::move(kernels)](int candidate) { return kernels[candidate]; }};
}

}  // namespace gpuaccept::models::cuda
