#pragma once

#include <optional>

#include "bench/runtime/device.hpp"
#include "bench/runtime/job.hpp"

namespace gpuaccept::speed {

/// The best that plain loops reach on the slowest rank's device. No step can be faster.
struct Ceilings {
  double gemm_flops_per_second = 0;          ///< in the step's precision
  double copy_bytes_per_second = 0;          ///< read and written
  std::optional<double> all_reduce_seconds;  ///< of all the gradients in one call; none on one rank
  std::optional<double> all_reduce_bus_bytes_per_second;
};

/// Every rank calls this together.
Ceilings measure_ceilings(runtime::Job& job, const runtime::Device& device, bool on_gpu,
                          const models::ProgramSpec& spec, const models::Tensor& gradients);

}  // namespace gpuaccept::speed
