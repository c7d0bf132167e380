#pragma once

#include "models/backend/backend.hpp"

namespace gpuaccept::models::cuda {

/// For the GPU that `backend` has made current.
std::unique_ptr<Instruments> make_instruments(Backend& backend, int multiprocessors);

}  // namespace gpuaccept::models::cuda
