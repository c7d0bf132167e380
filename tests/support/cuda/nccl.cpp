// NCCL between the processes of one machine, through a shared file that the unique id names.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <memory>
#include <thread>
#include <utility>

#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/cuda/machine.hpp"

namespace gpuaccept::fake {

constexpr std::size_t most_floats = std::size_t{4} << 20;

/// What one rank shows the others. The counters say how many collectives it has put in, and taken out.
struct Mailbox {
  std::atomic<int> gpu_plus_one;
  std::atomic<long> entered, left;
  std::size_t count;
  double start_seconds;
  float values[most_floats];
};

}  // namespace gpuaccept::fake

namespace fake = gpuaccept::fake;

struct ncclComm {
  int rank = 0;
  int size = 0;
  fake::Mailbox* mailboxes = nullptr;
  bool connected = false;  ///< NCCL connects, and allocates, at the first collective
  /// With NCCL_COMM_BLOCKING=0: what the last call left for a background thread, and the polls until that is done.
  std::function<ncclResult_t()> unfinished;
  int polls_left = 0;
  /// Queued and captured collectives hold copies of this.
  std::shared_ptr<int> users = std::make_shared<int>();

  ncclResult_t perhaps_later(std::function<ncclResult_t()> call) {
    if (unfinished) fake::violation("a communicator was used while its state was ncclInProgress");
    if (fake::setting("NCCL_COMM_BLOCKING", 1) != 0) return call();
    unfinished = std::move(call);
    polls_left = 2;
    return ncclInProgress;
  }

  template <typename Condition>
  bool everyone(const Condition& holds) const {
    return std::all_of(mailboxes, mailboxes + size, holds);
  }

  /// One try at an all-reduce. Like the real one, it never ends if a peer never comes.
  bool try_all_reduce(const float* from, float* to, std::size_t count, double& seconds) const {
    fake::Mailbox& own = mailboxes[rank];
    if (fake::has_fault("nccl_error") || fake::has_fault("nccl_stall")) return false;
    if (own.entered == own.left) {
      if (!everyone([&](const fake::Mailbox& other) { return other.left >= own.left; })) return false;
      std::memcpy(own.values, from, count * sizeof(float));
      own.count = count;
      own.start_seconds = seconds;
      ++own.entered;
    }
    if (!everyone([&](const fake::Mailbox& other) { return other.entered >= own.entered; })) return false;
    std::fill_n(to, count, 0.0F);
    for (const fake::Mailbox* other = mailboxes; other < mailboxes + size; ++other) {
      if (other->count != count) fake::violation("the ranks' collectives differ, or come in different orders");
      for (std::size_t i = 0; i < count; ++i) to[i] += other->values[i];
      seconds = std::max(seconds, other->start_seconds);
    }
    seconds += 2e-6;
    ++own.left;
    return true;
  }
};

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclRemoteError) return "remote process exited or there was a network error";
  if (result == ncclUnhandledCudaError) return "unhandled cuda error";
  return result == ncclInvalidUsage ? "invalid usage" : "unhandled system error";
}

const char* ncclGetLastError(ncclComm_t /*communicator*/) {
  return fake::has_fault("nccl_error") ? "NET/IB: Got completion with status=12" : "";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::snprintf(id->internal, sizeof id->internal, "%s/fake-nccl-XXXXXX", P_tmpdir);
  const int file = mkstemp(id->internal);
  return file >= 0 && close(file) == 0 ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRank(ncclComm_t* communicator, int size, ncclUniqueId id, int rank) {
  ncclComm* self = *communicator = new ncclComm{rank, size};
  return self->perhaps_later([=] {
    const std::size_t bytes = size * sizeof(fake::Mailbox);
    const int file = open(id.internal, O_RDWR);
    if (file < 0 || ftruncate(file, static_cast<off_t>(bytes)) != 0) return ncclSystemError;
    self->mailboxes = static_cast<fake::Mailbox*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    close(file);
    self->mailboxes[rank].gpu_plus_one = fake::physical_gpu() + 1;
    while (!self->everyone([](const fake::Mailbox& other) { return other.gpu_plus_one > 0; })) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    unlink(id.internal);
    if (fake::has_fault("nccl_init_error")) return ncclSystemError;
    const auto shares_my_gpu = [](const fake::Mailbox& other) {
      return other.gpu_plus_one == fake::physical_gpu() + 1;
    };
    return std::count_if(self->mailboxes, self->mailboxes + size, shares_my_gpu) == 1 ? ncclSuccess : ncclInvalidUsage;
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t communicator, ncclResult_t* state) {
  if (communicator->unfinished) {
    *state = --communicator->polls_left > 0 ? ncclInProgress : std::exchange(communicator->unfinished, {})();
  } else {
    *state = fake::has_fault("nccl_error") ? ncclRemoteError : ncclSuccess;
  }
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, std::size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t communicator, cudaStream_t stream) {
  if (type != ncclFloat32 || operation != ncclSum || count > fake::most_floats) {
    fake::violation("the double knows only sums of up to 4M floats");
  }
  fake::require_device_range(from, count * sizeof(float), sizeof(float), "ncclAllReduce's source");
  fake::require_device_range(to, count * sizeof(float), sizeof(float), "ncclAllReduce's target");
  if (!std::exchange(communicator->connected, true) && fake::outside_capture() != cudaSuccess) {
    return ncclUnhandledCudaError;
  }
  return communicator->perhaps_later([=] {
    const cudaError_t status = fake::enqueue(stream, [=, user = communicator->users](double& seconds) {
      return communicator->try_all_reduce(static_cast<const float*>(from), static_cast<float*>(to), count, seconds);
    });
    return status == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
  });
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  munmap(communicator->mailboxes, communicator->size * sizeof(fake::Mailbox));
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  if (fake::finish_all_streams() != cudaSuccess) return ncclUnhandledCudaError;
  if (communicator->users.use_count() > 1) fake::violation("ncclCommDestroy would wait for ever for a live CUDA graph");
  return ncclCommAbort(communicator);
}
