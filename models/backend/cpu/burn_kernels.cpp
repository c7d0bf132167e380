#include "models/backend/burn_kernels.hpp"

#include <cstring>

#include "models/backend/cpu/gemm.hpp"
#include "models/backend/cpu/host_memory.hpp"

namespace gpuaccept::models::cpu {
namespace {

constexpr Index burn_word_bytes = sizeof(std::uint64_t);

template <typename Value>
Value value_at(const std::byte* memory, Index position) {
  Value value{};
  std::memcpy(&value, memory + position * sizeof value, sizeof value);
  return value;
}

template <typename Value>
void put_value(std::byte* memory, Index position, Value value) {
  std::memcpy(memory + position * sizeof value, &value, sizeof value);
}

/// For the formats in which the models never multiply.
template <typename Element, typename Sum>
Kernel plain_product(const ProductShape& shape, const ProductMemory& memory) {
  return [=](void* /*stream*/) {
    for (Index at = 0; at < shape.side * shape.side; ++at) {
      Sum sum = 0;
      for (Index k = 0; k < shape.depth; ++k) {
        sum += value_at<Element>(memory.left.elements, at / shape.side * shape.depth + k) *
               value_at<Element>(memory.right.elements, at % shape.side * shape.depth + k);
      }
      put_value(memory.result, at, sum);
    }
  };
}

class CpuBurnKernels final : public BurnKernels {
 public:
  Kernel fill(const Factor& factor, FactorMemory memory) override {
    return [=](void* /*stream*/) {
      for (Index at = 0; at < factor.shape.factor_bytes() / burn_word_bytes; ++at)
        put_value(memory.elements, at, factor.word(at));
    };
  }

  Kernel multiply(const ProductShape& shape, const ProductMemory& memory) override {
    if (shape.format == NumberFormat::fp64) return plain_product<double, double>(shape, memory);
    if (shape.format == NumberFormat::int8) return plain_product<std::int8_t, std::int32_t>(shape, memory);
    if (shape.format != NumberFormat::fp32) throw Unsupported("the CPU multiplies only in fp64, fp32 and int8");
    return [=](void* /*stream*/) {
      const auto floats = [](void* bytes) { return static_cast<float*>(bytes); };
      gemm(shape.side, shape.side, shape.depth, 1, {floats(memory.left.elements), shape.depth},
           {floats(memory.right.elements), shape.depth, true}, nullptr, floats(memory.result), shape.side);
    };
  }

  Kernel take_digest(const ProductShape& shape, ValueRange range, std::byte* result, std::uint64_t* total) override {
    return with_result_type(shape.format, [&]<typename Number>(Number /*element*/) -> Kernel {
      return [=, digest = Digest::of(shape, range)](void* /*stream*/) {
        for (Index at = 0; at < shape.side * shape.side; ++at)
          *total += digest.template term<Number>(value_at<BitsOf<Number>>(result, at), at);
        std::memset(result, 0xff, shape.result_bytes());
      };
    });
  }

  Kernel predict_digest(const Factor& left, const Factor& right, std::uint64_t* total) override {
    return [=](void* /*stream*/) {
      for (Index k = 0; k < left.shape.depth; ++k) *total += left.column_digest(k) * right.column_digest(k);
    };
  }

  Kernel write(std::byte* memory, Index bytes, const BurnPattern& pattern) override {
    return [=](void* /*stream*/) {
      for (Index at = 0; at < bytes / burn_word_bytes; ++at) put_value(memory, at, pattern.word(at));
    };
  }

  Kernel check_and_write(std::byte* memory, Index bytes, const BurnPattern& expected, const BurnPattern& next,
                         std::uint64_t* total) override {
    return [=](void* /*stream*/) {
      for (Index at = 0; at < bytes / burn_word_bytes; ++at) {
        if (value_at<std::uint64_t>(memory, at) != expected.word(at)) ++*total;
        put_value(memory, at, next.word(at));
      }
    };
  }

  Kernel copy(std::byte* to, const std::byte* from, Index bytes) override {
    return [=](void* /*stream*/) { std::memcpy(to, from, bytes); };
  }
};

}  // namespace

std::unique_ptr<BurnKernels> make_burn_kernels() { return std::make_unique<CpuBurnKernels>(); }

}  // namespace gpuaccept::models::cpu
