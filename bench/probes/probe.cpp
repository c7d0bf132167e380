#include "bench/probes/probe.hpp"

#include "bench/runtime/messages.hpp"

namespace gpuaccept::probes {

bool Measurement::is_full_size() const {
  return spec.capabilities.gpu && !spec.tiny && spec.allowed_bytes >= 2560 * mebibyte;
}

bool Measurement::time(const TimedWork& work) const {
  const ProbeRound round{.probe = kind.name,
                         .size = is_full_size() ? "full" : "tiny",
                         .recheck = request.number,
                         .work = static_cast<double>(work.work_per_launch) * work.sampling.launches};
  std::function<void()> sample = repeated(work.sampling, work.launch);
  if (kind.part == GpuPart::compute) sample = device.drills.on_compute(backend, sample);
  const Turns turns = turns_for(request, work.turns.empty() ? Turns(job.size(), 0) : work.turns);
  const auto measure = [&] {
    return work.launch ? time_samples(job, device, work.sampling, sample) : std::vector<float>{};
  };
  time_in_turns(job, results, round, turns, measure, work.peer);
  return work.launch && turns[job.rank()] >= 0;
}

void Measurement::record_copy(const std::optional<CopyTest>& own) const {
  const std::vector<std::optional<CopyTest>> by_rank = runtime::gather(job.control(), own);
  results.with([&](Results& all) {
    for (const std::optional<CopyTest>& test : by_rank) {
      if (test) all.probes.copy_tests.push_back(*test);
    }
  });
}

}  // namespace gpuaccept::probes
