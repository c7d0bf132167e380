#include "models/backend/burn_kernels.hpp"

#include <cmath>
#include <set>

#include "models/backend/cuda/cuda_backend.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/cuda/numbers.hpp"
#include "tests/support/scoped_variable.hpp"

namespace gpuaccept::models {
namespace {

/// One product on an emulated Blackwell. The double decodes its factors with NVIDIA's own types.
class BurnProductRun {
 public:
  BurnProductRun(const ProductShape& shape, ValueRange range) : shape_(shape), range_(range) {
    const auto allocate = [&](Index bytes) { return buffers_.emplace_back(backend_->allocate(bytes)).get(); };
    for (FactorMemory* factor : {&memory_.left, &memory_.right})
      *factor = {allocate(shape.factor_bytes()), shape.scale_bytes() > 0 ? allocate(shape.scale_bytes()) : nullptr};
    memory_.result = allocate(shape.result_bytes());
    memory_.workspace = allocate(memory_.workspace_bytes = 4096);
    total_ = reinterpret_cast<std::uint64_t*>(allocate(sizeof *total_));
    for (const Kernel& kernel : {kernels_->fill(factor(false), memory_.left),
                                 kernels_->fill(factor(true), memory_.right), kernels_->multiply(shape, memory_)})
      backend_->launch(Lane::compute, kernel);
  }

  std::vector<double> result() const {
    return with_result_type(shape_.format, [&]<typename Number>(Number /*element*/) {
      std::vector<Number> numbers(shape_.side * shape_.side);
      backend_->download(numbers.data(), memory_.result, shape_.result_bytes());
      return std::vector<double>(numbers.begin(), numbers.end());
    });
  }
  std::uint64_t digest() { return total_of(kernels_->take_digest(shape_, range_, memory_.result, total_)); }
  std::uint64_t exact_digest() { return total_of(kernels_->predict_digest(factor(false), factor(true), total_)); }

 private:
  Factor factor(bool is_right) const { return {shape_, range_, 7, is_right}; }

  std::uint64_t total_of(const Kernel& kernel) {
    std::uint64_t total = 0;
    backend_->upload(total_, &total, sizeof total);
    backend_->launch(Lane::compute, kernel);
    backend_->download(&total, total_, sizeof total);
    return total;
  }

  testing::ScopedVariable blackwell_{"FAKE_GPU_CAPABILITY", "100"};
  ProductShape shape_;
  ValueRange range_;
  std::unique_ptr<Backend> backend_ = make_cuda_backend(find_gpus().gpus.at(0), {});
  std::unique_ptr<BurnKernels> kernels_ = backend_->instruments().make_burn_kernels();
  std::vector<Memory> buffers_;
  ProductMemory memory_;
  std::uint64_t* total_ = nullptr;
};

TEST_CASE("the burn's products are finite and varied in every format and range, and the exact ones are predicted") {
  for (std::size_t at = 0; at < number_format_names.size() * value_ranges; ++at) {
    const auto format = static_cast<NumberFormat>(at / value_ranges);
    const auto range = static_cast<ValueRange>(at % value_ranges);
    INFO(name_of(format) << " in range " << at % value_ranges);
    const bool exact = has_exact_answer(format, range);
    // An exact sum must stay exact at the depth that real GPUs are given.
    const ProductShape shape =
        traits_of(format).scale_block > 0
            ? ProductShape{format, 128, 128}
            : ProductShape{format, 8, range == ValueRange::whole ? traits_of(format).most_depth : 64};
    BurnProductRun run(shape, range);
    const std::vector<double> result = run.result();
    CHECK(std::ranges::all_of(result, [](double value) { return std::isfinite(value); }));
    CHECK(std::set(result.begin(), result.end()).size() > 50);
    const std::uint64_t digest = run.digest();
    if (exact) CHECK(digest == run.exact_digest());
    CHECK(run.digest() != digest);  // the result was spoilt as it was read
  }
}

TEST_CASE("an exact FP8 sum stays far inside the 14 bits that Hopper keeps of it") {
  const ProductShape shape{NumberFormat::fp8, 16, traits_of(NumberFormat::fp8).most_depth};
  const auto decoded = [&](bool is_right) {
    std::vector<std::uint64_t> words(shape.factor_bytes() / 8);
    for (Index at = 0; at < std::ssize(words); ++at) words[at] = Factor{shape, ValueRange::whole, 3, is_right}.word(at);
    std::vector<float> values(shape.side * shape.depth);
    for (Index at = 0; at < std::ssize(values); ++at) values[at] = fake::read_element(words.data(), CUDA_R_8F_E4M3, at);
    return values;
  };
  const std::vector<float> left = decoded(false);
  const std::vector<float> right = decoded(true);
  float largest = 0;
  for (Index row = 0; row < shape.side; ++row) {
    float sum = 0;
    for (Index at = row * shape.depth; at < (row + 1) * shape.depth; ++at) {
      sum += left[at] * right[at];
      largest = std::max(largest, std::abs(sum));
    }
  }
  CHECK((largest > 0x1p7 && largest < 0x1p11));
}

}  // namespace
}  // namespace gpuaccept::models
