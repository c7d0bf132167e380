#include <map>

#include "bench/probes/copies.hpp"

namespace gpuaccept::probes {
namespace {

enum class Direction : bool { to_device, to_host };

constexpr BySize<CopySizes> host_copy_sizes{.full = {256 * mebibyte, {.warm_up = 3, .samples = 25}},
                                            .tiny = {mebibyte / 16, {.warm_up = 1, .samples = 5}},
                                            .cpu = {mebibyte / 4, {.warm_up = 3, .samples = 15, .launches = 4}}};

/// A host's GPUs take turns, since those behind one PCIe switch would share its link, and look half as fast.
Turns one_on_each_host(const runtime::Job& job) {
  Turns turns;
  std::map<std::string, int> taken;
  for (const std::string& host : job.hosts()) turns.push_back(taken[host]++);
  return turns;
}

template <Direction direction>
void time_host_copies(const Measurement& run) {
  constexpr bool inward = direction == Direction::to_device;
  const auto [bytes, sampling] = run.choose(host_copy_sizes);
  const int rank = run.job.rank();
  const CopyBuffer on_device(run, bytes);
  const models::Memory on_host = run.backend.allocate_staging(bytes);
  const std::span host_words(reinterpret_cast<std::uint32_t*>(on_host.get()), bytes / word_bytes);
  const models::Pattern sent = pattern_of(rank);
  for (models::Index at = 0; at < std::ssize(host_words); ++at)
    host_words[at] = inward ? sent.word(at) : ~sent.word(at);
  if (inward) on_device.clear_for(rank);

  const auto copy = inward ? copier(run.backend, on_device.memory(), on_host, bytes)
                           : copier(run.backend, on_host, on_device.memory(), bytes);
  std::optional<CopyTest> delivered;
  if (run.time({sampling, bytes, copy, run.spec.capabilities.gpu ? one_on_each_host(run.job) : Turns{}})) {
    delivered = {.probe = run.kind.name, .rank = rank, .bytes = bytes};
    if (inward) {
      delivered->wrong_words = on_device.wrong_words_from(rank);
    } else {
      for (models::Index at = 0; at < std::ssize(host_words); ++at)
        delivered->wrong_words += host_words[at] == sent.word(at) ? 0 : 1;
    }
  }
  run.record_copy(delivered);
}

}  // namespace

std::vector<Probe> host_copy_probes(const training::Capabilities& /*capabilities*/) {
  return {
      {bandwidth("host_to_device", "host-to-device copies", GpuPart::host_link),
       time_host_copies<Direction::to_device>},
      {bandwidth("device_to_host", "device-to-host copies", GpuPart::host_link), time_host_copies<Direction::to_host>}};
}

}  // namespace gpuaccept::probes
