#include "models/backend/cpu/host_memory.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include <sys/mman.h>
#include <unistd.h>

#include "models/plan/memory_plan.hpp"

namespace gpuaccept::models::cpu {

Memory allocate_on_host(Index bytes) {
  const Index alignment = bytes >= huge_page_bytes ? huge_page_bytes : buffer_alignment_bytes;
  void* memory = std::aligned_alloc(alignment, round_up(bytes, alignment));
  if (memory == nullptr) throw OutOfMemory("the host is out of memory for " + std::to_string(bytes) + " bytes");
  // Only advice: where it is refused, the steps are a little slower.
  if (alignment == huge_page_bytes) madvise(memory, round_up(bytes, alignment), MADV_HUGEPAGE);
  return {static_cast<std::byte*>(std::memset(memory, 0, bytes)), std::free};
}

Index available_host_bytes() {
  Index available = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  std::ifstream meminfo("/proc/meminfo");
  for (std::string word; meminfo >> word;) {
    if (Index kib = 0; word == "MemAvailable:" && meminfo >> kib) available = kib * 1024;
  }
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (Index limit = 0; std::ifstream(path) >> limit) available = std::min(available, limit);
  }
  return available;
}

}  // namespace gpuaccept::models::cpu
