#include "models/backend/cpu/cpu_backend.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include <oneapi/dnnl/dnnl.h>
#include <unistd.h>

#include "models/backend/cpu/instruments.hpp"
#include "models/backend/cpu/kernels.hpp"
#include "models/backend/cpu/lanes.hpp"
#include "models/plan/memory_plan.hpp"

// Declared here because each compiler has an <omp.h> that the other cannot read.
extern "C" void omp_set_num_threads(int threads);

namespace gpuaccept::models {
namespace {

/// What Linux can give without swapping, or the container's limit if that is lower.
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

class CpuBackend final : public Backend {
 public:
  Memory allocate(Index bytes) override {
    void* memory = std::aligned_alloc(buffer_alignment_bytes, round_up(bytes, buffer_alignment_bytes));
    if (memory == nullptr) throw OutOfMemory("the host is out of memory for " + std::to_string(bytes) + " bytes");
    return {static_cast<std::byte*>(std::memset(memory, 0, bytes)), std::free};
  }
  Memory allocate_staging(Index bytes) override { return allocate(bytes); }
  Index free_bytes() const override { return available_host_bytes(); }

  void upload(void* device, const void* host, Index bytes) override { std::memcpy(device, host, bytes); }
  void download(void* host, const void* device, Index bytes) override { std::memcpy(host, device, bytes); }
  void download_later(void* staging, const void* device, Index bytes) override { download(staging, device, bytes); }

  bool supports(const Op& /*op*/, Index /*workspace_bytes*/) override { return true; }
  void tune(const Op& /*op*/, const Addresses& /*addresses*/) override {}  // oneDNN offers no choice to time
  Tuning& tuning() override { return tuning_; }
  Kernel prepare(const Op& op, const Addresses& addresses) override {
    return std::visit([&](const auto& alternative) { return cpu::prepare(alternative, {addresses, scratch_}); }, op);
  }

  void launch(Lane lane, const Kernel& kernel) override {
    if (lane == Lane::compute) {
      kernel(nullptr);
    } else {
      communication_.launch(kernel);
    }
  }
  std::unique_ptr<Event> make_event(bool /*timed*/) override { return cpu::make_event(communication_); }
  std::function<void()> record(std::function<void()> launch_step) override { return launch_step; }
  Instruments& instruments() override { return *instruments_; }
  std::shared_ptr<void> mark_range(const std::string& /*name*/) override { return nullptr; }

 private:
  cpu::Scratch scratch_;
  cpu::CommunicationLane communication_;
  Tuning tuning_;
  std::unique_ptr<Instruments> instruments_ = cpu::make_instruments();
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(int threads) {
  omp_set_num_threads(threads);
  return std::make_unique<CpuBackend>();
}

std::string onednn_version() {
  const dnnl_version_t* version = dnnl_version();
  return std::to_string(version->major) + "." + std::to_string(version->minor) + "." + std::to_string(version->patch);
}

}  // namespace gpuaccept::models
