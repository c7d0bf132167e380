#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "models/graph/tensor.hpp"

namespace gpuaccept::models {

/// Prepared work. It is given the lane's native stream: a cudaStream_t, or null on the CPU.
using Kernel = std::function<void(void* stream)>;

/// Where a graph's buffers are on the device.
struct Addresses {
  std::vector<std::byte*> buffers;
  Tensor workspace;

  /// Null for an absent tensor.
  template <typename Element = void>
  Element* of(const Tensor& tensor) const {
    if (!tensor) return nullptr;
    return static_cast<Element*>(static_cast<void*>(buffers[tensor.buffer] + tensor.first_byte()));
  }
};

}  // namespace gpuaccept::models
