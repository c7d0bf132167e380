#include <fmt/format.h>

#include "bench/training/workload.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::training {
namespace {

using models::Index;

/// The arena, and a tenth more, up to 512 MiB, for what the libraries take as they start: code, graphs and buffers.
Index needed_bytes(models::ProgramSpec spec, Index batch) {
  spec.shape.batch = batch;
  const Index arena = models::build_program(spec).arena_bytes;
  return arena + std::min(arena / 10, Index{512} << 20);
}

}  // namespace

std::string memory_text(Index bytes) {
  const double mib = static_cast<double>(bytes) / (1 << 20);
  if (mib >= 1024) return fmt::format("{:.1f} GiB", mib / 1024);
  return mib >= 1 ? fmt::format("{:.1f} MiB", mib) : fmt::format("{:.1f} KiB", mib * 1024);
}

void require_fit(const models::ProgramSpec& spec, const MemoryBudget& budget) {
  const Index needed = needed_bytes(spec, spec.shape.batch);
  if (needed <= budget.allowed_bytes) return;
  Index fits = 0;
  for (Index too_large = spec.shape.batch; too_large - fits > 1;) {
    const Index middle = (fits + too_large) / 2;
    (needed_bytes(spec, middle) <= budget.allowed_bytes ? fits : too_large) = middle;
  }
  const std::string limit =
      budget.allowed_bytes < budget.free_bytes
          ? fmt::format(", of which --memory-fraction allows {}", memory_text(budget.allowed_bytes))
          : "";
  const std::string remedy =
      fits > 0 ? fmt::format("--batch-size {} would fit", fits)
               : fmt::format("No batch would fit: a batch of 1 needs {}", memory_text(needed_bytes(spec, 1)));
  throw InputError(fmt::format("{} at batch {} needs {} of memory, but {} has {} free{}. {}.", spec.model.name,
                               spec.shape.batch, memory_text(needed), budget.device, memory_text(budget.free_bytes),
                               limit, remedy));
}

}  // namespace gpuaccept::training
