#include <algorithm>

#include "bench/runtime/messages.hpp"
#include "bench/training/agreement.hpp"

namespace gpuaccept::training {

void tune_once_per_kind(runtime::Job& job, models::Backend& backend, const std::string& kind,
                        const std::function<void()>& tune) {
  const std::vector<std::string> kinds = job.control().all_gather(kind);
  const auto tuner = std::ranges::find(kinds, kind) - kinds.begin();
  job.together([&] {
    if (tuner == job.rank()) tune();
  });
  models::Tuning& tuning = backend.tuning();
  tuning = runtime::all_gather(job.control(), tuner == job.rank() ? tuning : models::Tuning{})[tuner];
}

}  // namespace gpuaccept::training
