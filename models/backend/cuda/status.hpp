#pragma once

#include <memory>
#include <type_traits>

#include <cuda_runtime_api.h>

namespace gpuaccept::models::cuda {

/// Throws OutOfMemory or std::runtime_error, naming the call and the library's own reason.
void check(cudaError_t status, const char* call);

template <auto destroy>
struct Destroyer {
  // A failure here can only repeat one that a checked call has already thrown.
  template <typename Object>
  void operator()(Object* object) const {
    static_cast<void>(destroy(object));
  }
};

/// Owns one of the libraries' opaque pointers.
template <typename Pointer, auto destroy>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroyer<destroy>>;

}  // namespace gpuaccept::models::cuda
