#pragma once

#include <span>
#include <vector>

#include "models/backend/backend.hpp"

// Moves whole tensors between the device and the host, where they are floats whatever their type.
namespace gpuaccept::models {

std::vector<float> read_tensor(Backend& backend, const Addresses& addresses, const Tensor& tensor);

/// Throws unless the tensor's type holds every value exactly.
void write_tensor(Backend& backend, const Addresses& addresses, const Tensor& tensor, std::span<const float> values);

}  // namespace gpuaccept::models
