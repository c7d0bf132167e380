#pragma once

#include <string>

#include "models/plan/program.hpp"

namespace gpuaccept::training {

/// The memory that the job's tightest rank has.
struct MemoryBudget {
  std::string device;  ///< "GPU 3 of node07"
  models::Index free_bytes = 0;
  models::Index allowed_bytes = 0;  ///< less than is free when --memory-fraction says so
};

/// Throws InputError that says what is needed, what is free, and which batch would fit.
void require_fit(const models::ProgramSpec& spec, const MemoryBudget& budget);

/// "1.5 GiB", "12 MiB".
std::string memory_text(models::Index bytes);

}  // namespace gpuaccept::training
