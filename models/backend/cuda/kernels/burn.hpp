#pragma once

#include "models/backend/burn_kernels.hpp"

// Our own kernels of the burn, as BurnKernels describes them. Their atomic sums are of integers, so order is no matter.
namespace gpuaccept::models::cuda {

Kernel bind_factor_fill(const Factor& factor, FactorMemory memory, int multiprocessors);
Kernel bind_digest(const ProductShape& shape, ValueRange range, std::byte* result, std::uint64_t* total,
                   int multiprocessors);
Kernel bind_digest_prediction(const Factor& left, const Factor& right, std::uint64_t* total);
/// With no `total`, it only writes.
Kernel bind_burn_pattern(std::byte* memory, Index bytes, const BurnPattern& expected, const BurnPattern& next,
                         std::uint64_t* total, int multiprocessors);

}  // namespace gpuaccept::models::cuda
