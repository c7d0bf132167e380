#include "collectives/nccl/nccl_communicator.hpp"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <optional>
#include <thread>

#include <nccl.h>

#include "collectives/forced_variable.hpp"
#include "collectives/nccl/graph_file.hpp"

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
  // The usual deadline is the job's watchdog: it also covers hangs that NCCL itself would never report. To keep a
  // deadline of its own, a communicator must not block, since its first collective connects inside the call.
  NcclCommunicator(const ncclUniqueId& id, const Group& group, int position)
      : size_(static_cast<int>(group.ranks.size())), position_(position) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    if (group.most_sms > 0) config.maxCTAs = group.most_sms;  // each of NCCL's blocks has an SM to itself
    if (group.deadline_seconds > 0) config.blocking = 0;
    // Before 2.22, and without cuMem or NCCL_RUNTIME_CONNECT, NCCL connects its rings as it starts. A group that has
    // only a ring is a small one, which takes no time to start otherwise.
    if (group.ring_only) start_deadline(group);
    try {
      settle(ncclCommInitRankConfig(&communicator_, size_, id, position, &config), "ncclCommInitRank");
    } catch (const CommunicationError&) {
      if (group.deadline_seconds > 0) static_cast<void>(ncclCommAbort(communicator_));  // the job will go on
      throw;
    }
    start_deadline(group);
  }

  ~NcclCommunicator() override {
    // Destroying waits for queued work, which after an error never ends. A peer may have missed the deadline.
    static_cast<void>(failed_ || deadline_ ? ncclCommAbort(communicator_) : ncclCommDestroy(communicator_));
  }

  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  std::string name() const override { return "nccl"; }

  // A sum, not ncclAvg, which would rule out reduction in the NVSwitch. The optimiser divides.
  void all_reduce(float* values, std::int64_t count, void* stream) override {
    settle(ncclAllReduce(values, values, count, ncclFloat32, ncclSum, communicator_, static_cast<cudaStream_t>(stream)),
           "ncclAllReduce");
  }

  void all_reduce_bf16(void* values, std::int64_t count, void* stream) override {
    settle(
        ncclAllReduce(values, values, count, ncclBfloat16, ncclSum, communicator_, static_cast<cudaStream_t>(stream)),
        "ncclAllReduce");
  }

  void all_max(const float* from, float* to, std::int64_t count, void* stream) override {
    settle(ncclAllReduce(from, to, count, ncclFloat32, ncclMax, communicator_, static_cast<cudaStream_t>(stream)),
           "ncclAllReduce");
  }

  void exchange(Operation operation, const float* from, float* to, std::int64_t count, void* stream) override {
    exchange_as(Element::fp32, operation, from, to, count, stream);
  }

  void exchange_as(Element element, Operation operation, const void* from, void* to, std::int64_t count,
                   void* stream) override {
    auto* const lane = static_cast<cudaStream_t>(stream);
    const ncclDataType_t type = element == Element::fp32   ? ncclFloat32
                                : element == Element::bf16 ? ncclBfloat16
                                                           : ncclFloat16;
    const std::int64_t block_bytes = count * (element == Element::fp32 ? 4 : 2);
    constexpr int root = 0;
    switch (operation) {
      case Operation::all_reduce:
        return settle(ncclAllReduce(from, to, count, type, ncclSum, communicator_, lane), "ncclAllReduce");
      case Operation::all_gather:
        return settle(ncclAllGather(from, to, count, type, communicator_, lane), "ncclAllGather");
      case Operation::reduce_scatter:
        return settle(ncclReduceScatter(from, to, count, type, ncclSum, communicator_, lane), "ncclReduceScatter");
      case Operation::broadcast:
        return settle(ncclBroadcast(from, to, count, type, root, communicator_, lane), "ncclBroadcast");
      case Operation::reduce:
        return settle(ncclReduce(from, to, count, type, ncclSum, root, communicator_, lane), "ncclReduce");
      case Operation::all_to_all:
        return as_one_call([&] {
          for (int peer = 0; peer < size_; ++peer) {
            add(ncclSend(static_cast<const char*>(from) + peer * block_bytes, count, type, peer, communicator_, lane),
                "ncclSend");
            add(ncclRecv(static_cast<char*>(to) + peer * block_bytes, count, type, peer, communicator_, lane),
                "ncclRecv");
          }
        });
      case Operation::send_receive:
        return as_one_call([&] {
          add(ncclSend(from, count, type, (position_ + 1) % size_, communicator_, lane), "ncclSend");
          add(ncclRecv(to, count, type, (position_ + size_ - 1) % size_, communicator_, lane), "ncclRecv");
        });
    }
  }

  void exchange_unequal(const float* from, float* to, std::int64_t stride, std::span<const std::int64_t> sent,
                        std::span<const std::int64_t> received, void* stream) override {
    auto* const lane = static_cast<cudaStream_t>(stream);
    as_one_call([&] {
      for (int peer = 0; peer < size_; ++peer) {
        add(ncclSend(from + peer * stride, sent[peer], ncclFloat32, peer, communicator_, lane), "ncclSend");
        add(ncclRecv(to + peer * stride, received[peer], ncclFloat32, peer, communicator_, lane), "ncclRecv");
      }
    });
  }

  void check_queued_work() override { settle(state(), "a queued NCCL collective"); }

 private:
  void start_deadline(const Group& group) {
    if (group.deadline_seconds > 0)
      deadline_ = std::chrono::steady_clock::now() + std::chrono::duration<double>(group.deadline_seconds);
  }

  /// Sends and receives wait for each other, so they must start together.
  template <typename Calls>
  void as_one_call(const Calls& calls) {
    add(ncclGroupStart(), "ncclGroupStart");
    calls();
    settle(ncclGroupEnd(), "ncclGroupEnd");
  }

  /// Inside a group of calls nothing has started, so there is nothing to wait for yet.
  void add(ncclResult_t status, const char* call) { settle(status == ncclInProgress ? ncclSuccess : status, call); }

  ncclResult_t state() {
    if (deadline_ && std::chrono::steady_clock::now() > *deadline_)
      throw CommunicationError("NCCL missed its deadline");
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

  int size_;
  int position_;
  ncclComm_t communicator_ = nullptr;
  bool failed_ = false;
  std::optional<std::chrono::time_point<std::chrono::steady_clock, std::chrono::duration<double>>> deadline_;
};

}  // namespace

std::unique_ptr<Communicator> make_nccl_communicator(ControlPlane& control, const Group& group) {
  const auto size = static_cast<int>(group.ranks.size());
  const auto position = static_cast<int>(std::ranges::find(group.ranks, control.rank()) - group.ranks.begin());

  // NCCL_COMM_ID names one address on rank 0's host, where other groups cannot meet.
  std::optional<ForcedVariable> own_address;
  if (size < control.size()) own_address.emplace("NCCL_COMM_ID", nullptr);
  // NCCL reads NCCL_ALGO anew as each communicator starts (ncclTopoTuneModel), and keeps the choice in that one alone.
  std::optional<ForcedVariable> ring;
  // A site's own choice stands, and so does that of Google's shim.
  const bool chosen = std::getenv("NCCL_ALGO") != nullptr || std::getenv(shim_config_variable) != nullptr;
  if (group.ring_only && !chosen) ring.emplace("NCCL_ALGO", "Ring");
  std::optional<GraphFile> graph;
  if (group.ring_only) graph.emplace(group);

  ncclUniqueId id{};
  const bool is_root = size > 0 && position == 0;
  if (is_root) check_nccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
  const std::vector<std::string> ids = control.all_gather({id.internal, is_root ? sizeof id.internal : 0});
  if (size == 0) return nullptr;
  ids.at(group.ranks[0]).copy(id.internal, sizeof id.internal);
  return std::make_unique<NcclCommunicator>(id, group, position);
}

std::string nccl_version() {
  int version = 0;
  check_nccl(ncclGetVersion(&version), "ncclGetVersion");
  return std::to_string(version / 10000) + "." + std::to_string(version / 100 % 100) + "." +
         std::to_string(version % 100);
}

}  // namespace gpuaccept::collectives
