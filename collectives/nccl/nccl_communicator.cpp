#include "collectives/nccl/nccl_communicator.hpp"

#include <thread>

#include <nccl.h>

#include "collectives/packing.hpp"

namespace gpuaccept::collectives {
namespace {

void check_nccl(ncclResult_t status, const char* call) {
  if (status == ncclSuccess) return;
  std::string message = std::string(call) + " failed: " + ncclGetErrorString(status);
  if (const std::string detail = ncclGetLastError(nullptr); !detail.empty()) message += ": " + detail;
  throw CommunicationError(message);
}

class NcclCommunicator final : public Communicator {
 public:
  // Blocking calls, whose deadline is the job's watchdog: it also covers hangs that NCCL itself would never report.
  explicit NcclCommunicator(ControlPlane& control) {
    ncclUniqueId id{};
    if (control.rank() == 0) check_nccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
    id = from_bytes<ncclUniqueId>(control.broadcast(to_bytes<ncclUniqueId>({&id, 1}))).at(0);
    settle(ncclCommInitRank(&communicator_, control.size(), id, control.rank()), "ncclCommInitRank");
  }

  ~NcclCommunicator() override {
    // Destroying waits for queued work, which after an error never ends.
    static_cast<void>(failed_ ? ncclCommAbort(communicator_) : ncclCommDestroy(communicator_));
  }

  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  std::string name() const override { return "nccl"; }

  // A sum, not ncclAvg, which would rule out reduction in the NVSwitch. The optimiser divides.
  void all_reduce(float* values, std::int64_t count, void* stream) override {
    settle(ncclAllReduce(values, values, count, ncclFloat32, ncclSum, communicator_, static_cast<cudaStream_t>(stream)),
           "ncclAllReduce");
  }

  void check_queued_work() override { settle(state(), "a queued NCCL collective"); }

 private:
  ncclResult_t state() {
    ncclResult_t state = ncclSuccess;
    check_nccl(ncclCommGetAsyncError(communicator_, &state), "ncclCommGetAsyncError");
    return state;
  }

  /// NCCL_COMM_BLOCKING=0 in the user's environment makes any call return early. Its work is then not yet on the
  /// stream, and nothing else may use the communicator or the stream until it is.
  void settle(ncclResult_t status, const char* call) {
    while (status == ncclInProgress) {
      std::this_thread::yield();
      status = state();
    }
    failed_ = failed_ || status != ncclSuccess;
    check_nccl(status, call);
  }

  ncclComm_t communicator_ = nullptr;
  bool failed_ = false;
};

}  // namespace

std::unique_ptr<Communicator> make_nccl_communicator(ControlPlane& control) {
  return std::make_unique<NcclCommunicator>(control);
}

std::string nccl_version() {
  int version = 0;
  check_nccl(ncclGetVersion(&version), "ncclGetVersion");
  return std::to_string(version / 10000) + "." + std::to_string(version / 100 % 100) + "." +
         std::to_string(version % 100);
}

}  // namespace gpuaccept::collectives
