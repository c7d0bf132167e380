// cuBLASLt's matmul as its documentation gives it: column-major D = epilogue(alpha op(A) op(B) + beta C).
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include <cublasLt.h>

#include "tests/support/cuda/machine.hpp"
#include "tests/support/cuda/numbers.hpp"

namespace gpuaccept::fake {
namespace {

using std::int64_t;

struct Layout {
  cudaDataType type;
  int64_t rows, columns, leading;
  std::int32_t batches = 1;
  int64_t batch_stride = 0;

  int64_t at(int64_t batch, int64_t row, int64_t column) const { return batch * batch_stride + column * leading + row; }
  std::size_t bytes() const { return (at(batches - 1, rows - 1, columns - 1) + 1) * element_bits(type) / 8; }
};

/// The values of cublasLtMatmulMatrixScale_t, and the attributes that take them. Toolkits before 12.8 lack the names.
constexpr std::int32_t one_scale = 0;
constexpr std::int32_t ue4m3_for_16 = 1;
constexpr std::int32_t ue8m0_for_32 = 2;
constexpr int a_scale_mode_attribute = 31;
constexpr int b_scale_mode_attribute = 32;

/// One factor's block scales, as under "1D Block Scaling Factors Layout": tiles of 128 by 4, which lie row by row.
struct BlockScales {
  const void* data;
  std::int32_t mode;
  int64_t depth;

  int64_t block() const { return mode == ue4m3_for_16 ? 16 : 32; }
  int64_t tiles_across() const { return (depth + 4 * block() - 1) / (4 * block()); }
  std::size_t bytes(int64_t outer_size) const { return (outer_size + 127) / 128 * tiles_across() * 512; }

  float of(int64_t outer, int64_t k) const {
    if (mode == one_scale) return 1;
    const int64_t inner = k / block();
    const int64_t at =
        (outer / 128 * tiles_across() + inner / 4) * 512 + outer % 32 * 16 + outer % 128 / 32 * 4 + inner % 4;
    if (mode == ue4m3_for_16) return std::abs(read_element(data, CUDA_R_8F_E4M3, at));
    return std::ldexp(1.0F, static_cast<const std::uint8_t*>(data)[at] - 127);
  }
};

struct Operation {
  cublasComputeType_t compute;
  cudaDataType scale_type;
  std::int32_t transpose_a = CUBLAS_OP_N;
  std::int32_t transpose_b = CUBLAS_OP_N;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  void* bias = nullptr;
  void* mask = nullptr;
  int64_t mask_leading = 0;        ///< in bits
  const float* a_scale = nullptr;  ///< on the device, and read as the product runs
  const float* b_scale = nullptr;
  std::int8_t fast_accumulation = 0;
  std::int32_t a_scale_mode = one_scale;
  std::int32_t b_scale_mode = one_scale;

  bool adds_bias() const { return epilogue == CUBLASLT_EPILOGUE_BIAS || epilogue == CUBLASLT_EPILOGUE_RELU_AUX_BIAS; }
  bool rectifies() const {
    return epilogue == CUBLASLT_EPILOGUE_RELU_AUX || epilogue == CUBLASLT_EPILOGUE_RELU_AUX_BIAS;
  }
  bool gates() const { return epilogue == CUBLASLT_EPILOGUE_DRELU; }
  bool sums_b() const { return epilogue == CUBLASLT_EPILOGUE_BGRADB; }
};

/// An algorithm is simply the promises that were made to get it.
struct Promises {
  std::uint64_t workspace_bytes = 0;
  std::uint32_t alignment[4] = {256, 256, 256, 256};
  std::uint32_t reduction_mask = 0;
  std::uint32_t rank = 0;
};
static_assert(sizeof(Promises) <= sizeof(cublasLtMatmulAlgo_t));

template <typename Field>
cublasStatus_t set_field(Field& field, const void* value, std::size_t bytes) {
  if (value == nullptr || bytes != sizeof(Field)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename Object, typename Handle>
Object& object_of(Handle handle) {
  return *reinterpret_cast<Object*>(handle);
}

template <typename Handle, typename Object>
cublasStatus_t create(Handle* handle, const Object& object) {
  *handle = reinterpret_cast<Handle>(new Object(object));
  return CUBLAS_STATUS_SUCCESS;
}

template <typename Object, typename Handle>
cublasStatus_t destroy(Handle handle) {
  delete &object_of<Object>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

struct Problem {
  Operation operation;
  Layout a, b, c, d;

  Problem(cublasLtMatmulDesc_t description, cublasLtMatrixLayout_t a_layout, cublasLtMatrixLayout_t b_layout,
          cublasLtMatrixLayout_t c_layout, cublasLtMatrixLayout_t d_layout)
      : operation(object_of<Operation>(description)),
        a(object_of<Layout>(a_layout)),
        b(object_of<Layout>(b_layout)),
        c(object_of<Layout>(c_layout)),
        d(object_of<Layout>(d_layout)) {}

  bool a_transposed() const { return operation.transpose_a == CUBLAS_OP_T; }
  bool b_transposed() const { return operation.transpose_b == CUBLAS_OP_T; }
  int64_t depth() const { return a_transposed() ? a.rows : a.columns; }

  bool has_block_scales() const { return operation.a_scale_mode != one_scale || operation.b_scale_mode != one_scale; }
  BlockScales a_scales() const { return {operation.a_scale, operation.a_scale_mode, depth()}; }
  BlockScales b_scales() const { return {operation.b_scale, operation.b_scale_mode, depth()}; }

  /// As the faults name it.
  std::string format() const {
    if (has_block_scales()) return is_fp4(a.type) ? "nvfp4" : "mxfp8";
    if (is_fp8(a.type)) return "fp8";
    if (a.type == CUDA_R_32F) return operation.compute == CUBLAS_COMPUTE_32F ? "fp32" : "tf32";
    if (a.type == CUDA_R_64F || a.type == CUDA_R_8I) return a.type == CUDA_R_64F ? "fp64" : "int8";
    return a.type == CUDA_R_16BF ? "bf16" : "fp16";
  }

  cublasStatus_t validate() const {
    for (const Layout* layout : {&a, &b, &c, &d}) {
      if (layout->leading < layout->rows || layout->batches != d.batches) return CUBLAS_STATUS_INVALID_VALUE;
    }
    const bool shapes_agree =
        (a_transposed() ? a.columns : a.rows) == d.rows && (b_transposed() ? b.rows : b.columns) == d.columns &&
        (b_transposed() ? b.columns : b.rows) == depth() && c.rows == d.rows && c.columns == d.columns;
    const bool masked = operation.rectifies() || operation.gates();
    if (!shapes_agree || (masked && (operation.mask_leading % 128 != 0 || operation.mask_leading < d.rows))) {
      return CUBLAS_STATUS_INVALID_VALUE;
    }
    if (has_fault("no_" + format())) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (has_block_scales() || is_fp4(a.type)) return validate_block_scaled();
    if (is_fp8(a.type) || is_fp8(b.type)) return validate_fp8();
    if (operation.a_scale != nullptr || operation.b_scale != nullptr) return CUBLAS_STATUS_INVALID_VALUE;
    if (a.type == CUDA_R_64F || a.type == CUDA_R_8I) return validate_fp64_or_int8();
    const bool fast = operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32 && a.type == CUDA_R_32F;
    const bool types_agree = (operation.compute == CUBLAS_COMPUTE_32F || fast) && operation.scale_type == CUDA_R_32F &&
                             a.type == b.type && c.type == d.type && (d.type == a.type || d.type == CUDA_R_32F);
    const bool plain = operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT;
    const bool known = plain || operation.adds_bias() || masked || (operation.sums_b() && b_transposed());
    const bool too_old = a.type == CUDA_R_16BF && compute_capability() < 80;
    if (!types_agree || !known || too_old || (!plain && has_fault("no_epilogues"))) return CUBLAS_STATUS_NOT_SUPPORTED;
    return CUBLAS_STATUS_SUCCESS;
  }

  /// The requirements and the table of types under "FP8 kernels" in the documentation of cublasLtMatmul. That table has
  /// only a bias, so other epilogues are refused.
  cublasStatus_t validate_fp8() const {
    const auto in_16_bytes = [](const Layout& layout) {
      return (layout.rows | layout.leading) * element_bytes(layout.type) % 16 == 0;
    };
    const bool any_layout = compute_capability() / 10 == 10 || compute_capability() / 10 == 11;
    const bool types = is_fp8(a.type) && is_fp8(b.type) && (a.type == CUDA_R_8F_E4M3 || b.type == CUDA_R_8F_E4M3) &&
                       c.type == d.type && !is_fp8(d.type) && operation.compute == CUBLAS_COMPUTE_32F &&
                       operation.scale_type == CUDA_R_32F;
    const bool epilogue =
        operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
        (operation.epilogue == CUBLASLT_EPILOGUE_BIAS && d.type != CUDA_R_32F && !has_fault("no_epilogues"));
    const bool supported = compute_capability() >= 89 && types && epilogue &&
                           (any_layout || (a_transposed() && !b_transposed())) && in_16_bytes(a) && in_16_bytes(b) &&
                           in_16_bytes(d);
    return supported ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
  }

  /// The same under "block-scaled FP4 kernels". MXFP8 has FP8's requirements. Only Blackwell has either.
  cublasStatus_t validate_block_scaled() const {
    if (operation.a_scale == nullptr || operation.b_scale == nullptr) return CUBLAS_STATUS_INVALID_VALUE;
    const std::int32_t mode = is_fp4(a.type) ? ue4m3_for_16 : ue8m0_for_32;
    if (compute_capability() < 100 || operation.a_scale_mode != mode || operation.b_scale_mode != mode)
      return CUBLAS_STATUS_NOT_SUPPORTED;
    if (!is_fp4(a.type)) return validate_fp8();
    const bool types = is_fp4(b.type) && c.type == d.type && element_bits(d.type) >= 16 &&
                       operation.compute == CUBLAS_COMPUTE_32F && operation.scale_type == CUDA_R_32F;
    const bool in_16_bytes = (depth() | a.leading | b.leading) % 32 == 0 && (d.rows | d.leading) % 8 == 0;
    const bool supported = types && in_16_bytes && a_transposed() && !b_transposed();
    return supported ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
  }

  /// The first table of types, and for integers the requirements of "IMMA kernels" in a regular data ordering.
  cublasStatus_t validate_fp64_or_int8() const {
    const bool integers = a.type == CUDA_R_8I;
    const cudaDataType sums = integers ? CUDA_R_32I : CUDA_R_64F;
    const bool types = b.type == a.type && c.type == sums && d.type == sums && operation.scale_type == sums &&
                       operation.compute == (integers ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_64F);
    const bool suits_imma =
        a_transposed() && !b_transposed() && (a.leading | b.leading | c.leading | d.rows | depth()) % 4 == 0;
    const bool supported = types && operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT && (!integers || suits_imma);
    return supported ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
  }

  /// For fp64 and int8, whose alpha and beta have the type of their sums.
  template <typename Element, typename Sum>
  std::function<void()> wide_product(const void* alpha, const void* a_data, const void* b_data, const void* beta,
                                     void* d_data) const {
    if (*static_cast<const Sum*>(beta) != 0 || d.batches > 1) violation("the double has only plain fp64 and int8");
    return [=, *this, scale = *static_cast<const Sum*>(alpha)] {
      for (int64_t at = 0; at < d.rows * d.columns; ++at) {
        const int64_t row = at % d.rows;
        const int64_t column = at / d.rows;
        Sum sum = 0;
        for (int64_t k = 0; k < depth(); ++k) {
          sum += static_cast<const Element*>(a_data)[a_transposed() ? a.at(0, k, row) : a.at(0, row, k)] *
                 static_cast<const Element*>(b_data)[b_transposed() ? b.at(0, column, k) : b.at(0, k, column)];
        }
        static_cast<Sum*>(d_data)[d.at(0, row, column)] = scale * sum;
      }
    };
  }

  /// A unit that only one format uses is faulty: the lowest bit of one element is wrong, in every product or in one.
  void apply_fault_of_format(void* d_data) const {
    static long products = 0;
    if (!has_fault("wrong_" + format())) return;
    const long number = ++products;
    if (setting("FAKE_FAULT_PRODUCT", number) != number) return;
    static_cast<std::byte*>(d_data)[d.at(0, d.rows / 2, d.columns / 3) * element_bytes(d.type)] ^= std::byte{1};
  }

  /// op(matrix), packed column by column.
  std::vector<float> as_floats(const void* data, const Layout& layout, int64_t batch, bool transposed) const {
    std::vector<float> values(layout.rows * layout.columns);
    for (int64_t column = 0; column < layout.columns; ++column) {
      for (int64_t row = 0; row < layout.rows; ++row) {
        const float value = read_element(data, layout.type, layout.at(batch, row, column));
        values[transposed ? row * layout.columns + column : column * layout.rows + row] =
            operation.compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? to_tf32(value) : value;
      }
    }
    return values;
  }

  float finish(float value, int64_t row, int64_t column) const {
    if (operation.adds_bias()) value += read_element(operation.bias, d.type, row);
    if (!operation.rectifies() && !operation.gates()) return value;
    auto& byte = static_cast<std::uint8_t*>(operation.mask)[(column * operation.mask_leading + row) / 8];
    const unsigned bit = 1U << row % 8;
    if (operation.rectifies()) byte = value > 0 ? byte | bit : byte & ~bit;
    return (byte & bit) != 0 ? value : 0;
  }

  void multiply(float alpha, const void* a_data, const void* b_data, float beta, const void* c_data,
                void* d_data) const {
    for (const float* scale : {operation.a_scale, operation.b_scale})
      alpha *= scale == nullptr || has_block_scales() ? 1 : *scale;
    if (has_fault("wrong_product")) alpha *= 1.25F;
    if (has_fault("inexact_product")) alpha *= 1.001F;  // within the self-test's tolerance in 16 bits
    for (int64_t batch = 0; batch < d.batches; ++batch) {
      std::vector<float> left = as_floats(a_data, a, batch, a_transposed());
      std::vector<float> right = as_floats(b_data, b, batch, b_transposed());
      if (has_block_scales()) {
        for (int64_t at = 0; at < std::ssize(left); ++at) left[at] *= a_scales().of(at % d.rows, at / d.rows);
        for (int64_t at = 0; at < std::ssize(right); ++at) right[at] *= b_scales().of(at / depth(), at % depth());
      }
      std::vector<float> sums;
      for (int64_t column = 0; column < d.columns; ++column) {
        const auto factors = right.begin() + column * depth();
        sums.assign(d.rows, 0);
        for (int64_t k = 0; k < depth(); ++k) add_multiple(sums.data(), 1, factors[k], &left[k * d.rows], 1, d.rows);
        for (int64_t row = 0; row < d.rows; ++row) {
          float value = alpha * sums[row];
          if (beta != 0) value += beta * read_element(c_data, c.type, c.at(batch, row, column));
          write_element(d_data, d.type, d.at(batch, row, column), finish(value, row, column));
        }
        if (operation.sums_b()) write_element(operation.bias, d.type, column, std::reduce(factors, factors + depth()));
      }
    }
  }

  /// As if a weight's gradient were summed over the batch with atomics. So few bits change that no tolerance notices.
  void scramble_last_bits(void* d_data) const {
    static std::mt19937 bits(std::random_device{}());
    if (d.type != CUDA_R_32F || !b_transposed() || d.batches > 1) return;
    for (int64_t row = 0; row < std::min<int64_t>(d.rows, 32); ++row)
      static_cast<std::uint32_t*>(d_data)[row] ^= bits() % 4;
  }

  /// The last bit of a weight's gradient flips: now and then, or whenever that gradient has certain values.
  void flip_rarely(void* d_data) const {
    if (d.type != CUDA_R_32F || !b_transposed() || d.batches > 1) return;
    std::uint32_t& word = *static_cast<std::uint32_t*>(d_data);
    const bool by_value = has_fault("rare_values") && word != 0 && word % setting("FAKE_FAULT_PERIOD", 1000) == 0;
    if (by_value || strikes_now("rare_product")) word ^= 1U;
  }
};

void require_matrix(const void* data, const Layout& layout, std::uint32_t alignment, const std::string& name) {
  require_device_range(data, layout.bytes(), alignment, "cublasLtMatmul's " + name);
  if (layout.batch_stride * element_bytes(layout.type) % alignment != 0) violation(name + "'s batches are misaligned");
}

}  // namespace
}  // namespace gpuaccept::fake

namespace fake = gpuaccept::fake;

std::size_t cublasLtGetVersion() { return CUBLAS_VERSION; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return fake::create(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return fake::destroy<int>(handle); }

const char* cublasLtGetStatusName(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return "CUBLAS_STATUS_NOT_SUPPORTED";
  return status == CUBLAS_STATUS_INVALID_VALUE ? "CUBLAS_STATUS_INVALID_VALUE" : "CUBLAS_STATUS_EXECUTION_FAILED";
}

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "the double refused"; }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* description, cublasComputeType_t compute,
                                        cudaDataType_t scale_type) {
  return fake::create(description, fake::Operation{compute, scale_type});
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, std::uint64_t rows,
                                          std::uint64_t columns, std::int64_t leading) {
  return fake::create(layout,
                      fake::Layout{type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(columns), leading});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return fake::create(preference, fake::Promises{});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) { return fake::destroy<fake::Operation>(handle); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return fake::destroy<fake::Layout>(handle);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return fake::destroy<fake::Promises>(handle);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t name,
                                              const void* value, std::size_t bytes) {
  auto& operation = fake::object_of<fake::Operation>(handle);
  if (name == CUBLASLT_MATMUL_DESC_TRANSA) return fake::set_field(operation.transpose_a, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_TRANSB) return fake::set_field(operation.transpose_b, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return fake::set_field(operation.epilogue, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return fake::set_field(operation.bias, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER) return fake::set_field(operation.mask, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD) return fake::set_field(operation.mask_leading, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_A_SCALE_POINTER) return fake::set_field(operation.a_scale, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_B_SCALE_POINTER) return fake::set_field(operation.b_scale, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_FAST_ACCUM) return fake::set_field(operation.fast_accumulation, value, bytes);
  if (name == fake::a_scale_mode_attribute) return fake::set_field(operation.a_scale_mode, value, bytes);
  if (name == fake::b_scale_mode_attribute) return fake::set_field(operation.b_scale_mode, value, bytes);
  fake::violation("the double does not know this matmul attribute");
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle, cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, std::size_t bytes) {
  auto& layout = fake::object_of<fake::Layout>(handle);
  if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return fake::set_field(layout.batches, value, bytes);
  if (name == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET) return fake::set_field(layout.batch_stride, value, bytes);
  fake::violation("the double does not know this layout attribute");
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t name, const void* value,
                                                    std::size_t bytes) {
  auto& promises = fake::object_of<fake::Promises>(handle);
  if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return fake::set_field(promises.workspace_bytes, value, bytes);
  if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return fake::set_field(promises.reduction_mask, value, bytes);
  if (name >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES && name <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES) {
    return fake::set_field(promises.alignment[name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], value, bytes);
  }
  fake::violation("the double does not know this preference");
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[], int* count) {
  if (const cublasStatus_t status = fake::Problem(description, a, b, c, d).validate();
      status != CUBLAS_STATUS_SUCCESS) {
    return status;
  }
  auto promises = fake::object_of<fake::Promises>(preference);
  const bool deterministic = promises.reduction_mask == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  if (deterministic && fake::has_fault("no_deterministic_engine")) return CUBLAS_STATUS_NOT_SUPPORTED;
  *count = std::min(wanted, 2);
  for (int i = 0; i < *count; ++i, ++promises.rank) {
    results[i] = {.workspaceSize = promises.workspace_bytes, .state = CUBLAS_STATUS_SUCCESS};
    std::memcpy(&results[i].algo, &promises, sizeof promises);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, std::size_t workspace_bytes,
                              cudaStream_t stream) {
  const fake::Problem problem(description, a_layout, b_layout, c_layout, d_layout);
  if (const cublasStatus_t status = problem.validate(); status != CUBLAS_STATUS_SUCCESS) return status;
  fake::Promises promises;
  std::memcpy(static_cast<void*>(&promises), algorithm, sizeof promises);
  if (promises.rank == 0 && fake::has_fault("refused_algorithm")) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (promises.rank == 1 && fake::has_fault("failing_algorithm")) return CUBLAS_STATUS_EXECUTION_FAILED;
  if (fake::load_code(reinterpret_cast<const void*>(cublasLtMatmul), 32) != cudaSuccess)
    return CUBLAS_STATUS_EXECUTION_FAILED;
  if (workspace_bytes < promises.workspace_bytes) return CUBLAS_STATUS_INVALID_VALUE;
  fake::require_device_range(workspace, workspace_bytes, 256, "cublasLtMatmul's workspace");
  fake::require_matrix(a, problem.a, promises.alignment[0], "A");
  fake::require_matrix(b, problem.b, promises.alignment[1], "B");
  fake::require_matrix(c, problem.c, promises.alignment[2], "C");
  fake::require_matrix(d, problem.d, promises.alignment[3], "D");
  if (d == a || d == b) fake::violation("cublasLtMatmul's result overwrites a factor");
  const fake::Operation& operation = problem.operation;
  if (operation.adds_bias() || operation.sums_b()) {
    const std::int64_t length = operation.sums_b() ? problem.d.columns : problem.d.rows;
    fake::require_device_range(operation.bias, length * fake::element_bytes(problem.d.type), 16, "the bias");
  }
  if (operation.rectifies() || operation.gates()) {
    fake::require_device_range(operation.mask, operation.mask_leading / 8 * problem.d.columns, 16, "the ReLU mask");
  }
  for (const float* scale : {operation.a_scale, operation.b_scale}) {
    if (scale != nullptr) fake::require_device_range(scale, sizeof(float), 16, "an FP8 scale");
  }
  if (problem.has_block_scales()) {
    fake::require_device_range(operation.a_scale, problem.a_scales().bytes(problem.d.rows), 16, "A's block scales");
    fake::require_device_range(operation.b_scale, problem.b_scales().bytes(problem.d.columns), 16, "B's block scales");
  }
  for (const void* matrix : {a, b, c, static_cast<const void*>(d)}) {
    if (fake::is_fp8(problem.a.type)) fake::require_device_range(matrix, 16, 16, "a matrix of an FP8 product");
  }
  if (fake::on_device(alpha) || fake::on_device(beta))
    fake::violation("alpha and beta are read on the host by default");

  // The heuristic's first choice is not the fastest, so that tuning has something to find.
  const double seconds = promises.rank == 1 ? 10e-6 : 20e-6;
  const float error = promises.rank == 1 && fake::has_fault("wrong_tuned_algorithm") ? 1.25F : 1;
  std::function<void()> multiply;
  if (problem.a.type == CUDA_R_64F) {
    multiply = problem.wide_product<double, double>(alpha, a, b, beta, d);
  } else if (problem.a.type == CUDA_R_8I) {
    multiply = problem.wide_product<std::int8_t, std::int32_t>(alpha, a, b, beta, d);
  } else {
    multiply = [=, alpha = *static_cast<const float*>(alpha), beta = *static_cast<const float*>(beta)] {
      problem.multiply(alpha * error, a, b, beta, c, d);
    };
  }
  const auto run = [=] {
    std::memset(workspace, 0xff, std::min<std::size_t>(workspace_bytes, 4096));
    multiply();
    problem.apply_fault_of_format(d);
    if (fake::has_fault("unordered_sums")) problem.scramble_last_bits(d);
    problem.flip_rarely(d);
  };
  return fake::enqueue(stream, seconds, run) == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
