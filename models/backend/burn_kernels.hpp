#pragma once

#include "models/backend/addresses.hpp"
#include "models/backend/burn_data.hpp"

namespace gpuaccept::models {

/// A factor's memory on the device.
struct FactorMemory {
  std::byte* elements = nullptr;
  std::byte* scales = nullptr;
};

struct ProductMemory {
  FactorMemory left, right;
  std::byte* result = nullptr;
  std::byte* workspace = nullptr;
  Index workspace_bytes = 0;
};

/// The burn's work on one device. Each kernel may be launched on any lane, of any back end of that device, and none
/// makes the host wait. Sizes are multiples of 16 bytes. A `total` is on the device, and the kernel adds to it.
class BurnKernels {
 public:
  virtual ~BurnKernels() = default;

  virtual Kernel fill(const Factor& factor, FactorMemory memory) = 0;
  /// By a deterministic algorithm. This, or the kernel's first launch, throws Unsupported if the library refuses.
  virtual Kernel multiply(const ProductShape& shape, const ProductMemory& memory) = 0;
  /// It then sets every bit of the result, so that a product which writes nothing cannot pass for the one before it.
  virtual Kernel take_digest(const ProductShape& shape, ValueRange range, std::byte* result, std::uint64_t* total) = 0;
  /// The digest that the product of these factors must have, if its answer is exact.
  virtual Kernel predict_digest(const Factor& left, const Factor& right, std::uint64_t* total) = 0;

  virtual Kernel write(std::byte* memory, Index bytes, const BurnPattern& pattern) = 0;
  /// Counts the words that differ from `expected`, and writes `next` in their place.
  virtual Kernel check_and_write(std::byte* memory, Index bytes, const BurnPattern& expected, const BurnPattern& next,
                                 std::uint64_t* total) = 0;
  /// Between the device's memory and staging memory.
  virtual Kernel copy(std::byte* to, const std::byte* from, Index bytes) = 0;
};

}  // namespace gpuaccept::models
