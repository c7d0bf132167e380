#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "models/backend/burn_kernels.hpp"
#include "models/backend/cuda/kernels/kernels.hpp"
#include "models/backend/cuda/status.hpp"
#include "models/backend/cuda/streams.hpp"

namespace gpuaccept::models::cuda {
namespace {

/// The memory is reached through CUDA's IPC, since allocating on the peer would open a second context there.
struct Ticket {
  cudaIpcMemHandle_t handle;
  std::array<char, 32> pci_address;
};

/// Containers, MIG and virtual GPUs refuse IPC in many ways. A broken GPU fails its next call too, and is caught there.
void require_offered(cudaError_t status, const char* call) {
  try {
    check(status, call);
  } catch (const std::runtime_error& error) {
    throw Unsupported(error.what());
  }
}

int current_ordinal() {
  int ordinal = 0;
  check(cudaGetDevice(&ordinal), "cudaGetDevice");
  return ordinal;
}

class CudaInstruments final : public Instruments {
 public:
  CudaInstruments(Backend& backend, int multiprocessors)
      : backend_(backend), multiprocessors_(multiprocessors), most_blocks_(Index{8} * multiprocessors) {}

  void copy_later(void* to, const void* from, Index bytes) override {
    launch([=](void* stream) {
      check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)), "cudaMemcpyAsync");
    });
  }

  void copy_by_kernel_later(void* to, const void* from, Index bytes) override { launch(bind_copy(to, from, bytes)); }

  void write_pattern(void* words, Index count, Pattern pattern) override {
    launch(bind_pattern_writer(static_cast<std::uint32_t*>(words), count, pattern, blocks_over(count)));
  }

  std::uint64_t count_wrong_words(const void* words, Index count, Pattern pattern) override {
    const Index blocks = blocks_over(count);
    launch(bind_pattern_checker(static_cast<const std::uint32_t*>(words), count, pattern, blocks, totals()));
    return sum_of_totals(blocks);
  }

  std::uint64_t checksum(const void* words, Index count) override {
    const Index blocks = blocks_over(count);
    launch(bind_checksum(static_cast<const std::uint32_t*>(words), count, blocks, totals()));
    return sum_of_totals(blocks);
  }

  std::vector<float> sketch(const void* elements, const Region& region) override {
    const Index blocks = blocks_over(region.batches * region.rows * region.columns);
    std::vector<float> sums(blocks * scan_threads);
    launch(bind_sketch(elements, region, blocks, reinterpret_cast<float*>(totals())));
    backend_.download(sums.data(), totals(), std::ssize(sums) * size_of(DType::f32));
    return sums;
  }

  std::string share(const Memory& memory) override {
    Ticket ticket{};
    require_offered(cudaIpcGetMemHandle(&ticket.handle, memory.get()), "cudaIpcGetMemHandle");
    check(cudaDeviceGetPCIBusId(ticket.pci_address.data(), ticket.pci_address.size(), current_ordinal()),
          "cudaDeviceGetPCIBusId");
    return {reinterpret_cast<const char*>(&ticket), sizeof ticket};
  }

  Memory open_shared(const std::string& bytes) override {
    Ticket ticket{};
    if (bytes.size() != sizeof ticket) throw Unsupported("the other GPU's memory could not be shared");
    std::memcpy(&ticket, bytes.data(), sizeof ticket);
    int peer = 0;
    if (cudaDeviceGetByPCIBusId(&peer, ticket.pci_address.data()) != cudaSuccess) {
      static_cast<void>(cudaGetLastError());
      throw Unsupported("a rank sees no other GPU, as under --gpus-per-task");
    }
    int reachable = 0;  // MIG slices have their GPU's address, and so may find themselves
    if (peer != current_ordinal()) {
      check(cudaDeviceCanAccessPeer(&reachable, current_ordinal(), peer), "cudaDeviceCanAccessPeer");
    }
    if (reachable == 0) throw Unsupported("CUDA offers no peer access between these GPUs");
    void* address = nullptr;
    require_offered(cudaIpcOpenMemHandle(&address, ticket.handle, cudaIpcMemLazyEnablePeerAccess),
                    "cudaIpcOpenMemHandle");
    return {static_cast<std::byte*>(address), Destroyer<cudaIpcCloseMemHandle>{}};
  }

  std::unique_ptr<BurnKernels> make_burn_kernels() override { return cuda::make_burn_kernels(multiprocessors_); }

  std::function<void()> stretch(std::function<void()> launch_work, double factor) override {
    const Memory memory = backend_.allocate(sizeof(std::uint64_t));
    auto* start = reinterpret_cast<std::uint64_t*>(memory.get());
    return [this, memory, work = std::move(launch_work), before = bind_stopwatch(start),
            after = bind_delay(start, factor)] {
      launch(before);
      work();
      launch(after);
    };
  }

 private:
  void launch(const Kernel& kernel) { backend_.launch(Lane::compute, kernel); }
  Index blocks_over(Index count) const { return std::clamp(divide_up(count, scan_threads), Index{1}, most_blocks_); }

  std::uint64_t* totals() {
    if (!totals_) totals_ = backend_.allocate(most_blocks_ * scan_threads * size_of_total);
    return reinterpret_cast<std::uint64_t*>(totals_.get());
  }

  std::uint64_t sum_of_totals(Index blocks) {
    std::vector<std::uint64_t> by_thread(blocks * scan_threads);
    backend_.download(by_thread.data(), totals_.get(), std::ssize(by_thread) * size_of_total);
    return std::accumulate(by_thread.begin(), by_thread.end(), std::uint64_t{0});
  }

  static constexpr Index size_of_total = sizeof(std::uint64_t);
  Backend& backend_;
  int multiprocessors_;
  Index most_blocks_;
  Memory totals_;  ///< one for each thread of a scan
};

}  // namespace

std::unique_ptr<Instruments> make_instruments(Backend& backend, int multiprocessors) {
  return std::make_unique<CudaInstruments>(backend, multiprocessors);
}

}  // namespace gpuaccept::models::cuda
