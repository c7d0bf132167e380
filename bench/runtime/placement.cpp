#include "bench/runtime/placement.hpp"

#include <algorithm>
#include <cstdio>

#include "reporting/text/words.hpp"

namespace gpuaccept::runtime {

std::size_t choose_gpu(const std::vector<std::vector<std::string>>& visible, std::size_t local_rank) {
  const std::vector<std::string>& own = visible.at(local_rank);
  const std::size_t turn = std::count(visible.begin(), visible.begin() + static_cast<std::ptrdiff_t>(local_rank), own);
  return turn % own.size();
}

CpuSet parse_cpu_list(const std::string& text) {
  constexpr int most_cpus = 1 << 16;
  CpuSet cpus;
  for (const std::string& range : split(text, ',')) {
    const bool leaves_out = range.starts_with('^');
    int first = 0;
    int last = 0;
    const int numbers = std::sscanf(range.c_str() + (leaves_out ? 1 : 0), "%6d-%6d", &first, &last);
    if (numbers == 1) last = first;
    if (numbers < 1 || first < 0 || last >= most_cpus) return {};
    for (int cpu = first; cpu <= last; ++cpu) leaves_out ? void(cpus.erase(cpu)) : void(cpus.insert(cpu));
  }
  return cpus;
}

std::string cpu_list_text(const CpuSet& cpus) {
  std::string text;
  for (const int cpu : cpus) {
    if (!cpus.contains(cpu - 1)) {
      text += (text.empty() ? "" : ",") + std::to_string(cpu);
    } else if (!cpus.contains(cpu + 1)) {
      text += "-" + std::to_string(cpu);
    }
  }
  return text;
}

CpuSet choose_cpus(const std::vector<CpuSet>& cores, const CpuSet& usable, const std::vector<CpuSet>& near_gpu,
                   std::size_t local_rank) {
  const CpuSet& near = near_gpu.at(local_rank);
  std::vector<CpuSet> candidates;
  for (CpuSet core : cores) {
    std::erase_if(core, [&](int cpu) { return !usable.contains(cpu) || !near.contains(cpu); });
    if (!core.empty()) candidates.push_back(std::move(core));
  }
  const std::size_t sharers = std::ranges::count(near_gpu, near);
  const std::size_t turn =
      std::count(near_gpu.begin(), near_gpu.begin() + static_cast<std::ptrdiff_t>(local_rank), near);
  // A rank has busy threads besides its own, such as NCCL's proxy. Short of two cores each, they all share.
  const bool split = candidates.size() >= 2 * sharers;
  const std::size_t first = split ? turn * candidates.size() / sharers : 0;
  const std::size_t end = split ? (turn + 1) * candidates.size() / sharers : candidates.size();
  CpuSet chosen;
  for (std::size_t core = first; core < end; ++core) chosen.insert(candidates[core].begin(), candidates[core].end());
  return chosen;
}

}  // namespace gpuaccept::runtime
