#include "bench/training/shared_tuning.hpp"

#include <algorithm>

#include "collectives/packing.hpp"

namespace gpuaccept::training {
namespace {

std::string tuning_bytes(const models::Tuning& tuning) {
  std::vector<std::string> parts;
  for (const auto& [problem, choice] : tuning) parts.insert(parts.end(), {problem, std::to_string(choice)});
  return collectives::pack(parts);
}

models::Tuning tuning_from(const std::string& bytes) {
  const std::vector<std::string> parts = collectives::unpack(bytes);
  models::Tuning tuning;
  for (std::size_t i = 0; i < parts.size(); i += 2) tuning[parts[i]] = std::stoi(parts.at(i + 1));
  return tuning;
}

}  // namespace

void tune_once_per_kind(runtime::Job& job, models::Backend& backend, const std::string& kind,
                        const std::function<void()>& tune) {
  const std::vector<std::string> kinds = job.control().all_gather(kind);
  const auto tuner = std::ranges::find(kinds, kind) - kinds.begin();
  job.together([&] {
    if (tuner == job.rank()) tune();
  });
  models::Tuning& tuning = backend.tuning();
  tuning = tuning_from(job.control().all_gather(tuner == job.rank() ? tuning_bytes(tuning) : "")[tuner]);
}

}  // namespace gpuaccept::training
