#pragma once

#include "models/backend/backend.hpp"

namespace gpuaccept::models {

/// oneDNN and plain loops, in fp32 only. It is the reference that GPUs are checked against.
std::unique_ptr<Backend> make_cpu_backend(int threads);

std::string onednn_version();

}  // namespace gpuaccept::models
