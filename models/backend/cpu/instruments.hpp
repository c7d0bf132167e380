#pragma once

#include "models/backend/backend.hpp"

namespace gpuaccept::models::cpu {

std::unique_ptr<Instruments> make_instruments();

}  // namespace gpuaccept::models::cpu
