#pragma once

#include "models/backend/backend.hpp"

namespace gpuaccept::models {

/// oneDNN and our own loops, in fp32 only. It is the reference that GPUs are checked against.
std::unique_ptr<Backend> make_cpu_backend(int threads);

/// The width of the vector instructions that were chosen for this node.
int cpu_vector_bits();

std::string onednn_version();

}  // namespace gpuaccept::models
