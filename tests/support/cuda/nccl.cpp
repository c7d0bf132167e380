// NCCL between the processes of one machine, through a shared file that the unique id names.
//
// FAKE_NVLINK_MB_PER_SECOND and FAKE_NETWORK_MB_PER_SECOND give a process's links a rate, inside its host and to other
// hosts; a collective goes at the pace of its slowest rank. The faults nccl_bad_sender and nccl_bad_receiver flip a
// bit. FAKE_NCCL_TRACE=1 prints the size and the algorithm of each new communicator.
// FAKE_NCCL_TRACE_CALLS=1 prints each call's size, and its communicator's limit on blocks, or 0.
// With FAKE_SEPARATE_RAILS=N, a GPU's number modulo N is its rail, and no switch joins the rails.
// The fault nccl_bad_unequal flips a bit where a rank's sends differ in length.
// Hosts with the same FAKE_RACK and FAKE_CLIQUE are joined by NVLink, and only they and those with FAKE_PORTS log
// their channels. nccl_network.hpp describes the ports.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/cuda/machine.hpp"
#include "tests/support/cuda/nccl_network.hpp"
#include "tests/support/cuda/numbers.hpp"

namespace gpuaccept::fake {

constexpr std::size_t most_floats = std::size_t{4} << 20;
constexpr int most_ranks = 64;

/// A send or a receive.
struct Leg {
  int peer;
  float* values;
  std::size_t count;
};

/// One call, or one group of sends and receives, which the double takes to involve every rank.
struct Call {
  enum class Kind : std::uint8_t { all_reduce, all_gather, reduce_scatter, broadcast, reduce, point_to_point };

  Kind kind = Kind::point_to_point;
  const float* from = nullptr;
  float* to = nullptr;
  std::size_t count = 0;
  int root = 0;
  std::vector<Leg> sends, receives;
  cudaDataType type = CUDA_R_32F;  ///< a sum may be of 16 bits, whatever its pointers say
  ncclRedOp_t operation = ncclSum;

  std::size_t floats_in(int rank, int size) const {
    if (kind == Kind::broadcast && rank != root) return 0;
    return kind == Kind::reduce_scatter ? count * size : count;
  }
  std::size_t floats_out(int rank, int size) const {
    if (kind == Kind::reduce && rank != root) return 0;
    return kind == Kind::all_gather ? count * size : count;
  }
  /// Through each rank's link, in each direction.
  double floats_moved(int rank, int size) const {
    const auto block = static_cast<double>(count);
    if (kind == Kind::all_reduce) return block * 2 * (size - 1) / size;
    if (kind == Kind::all_gather || kind == Kind::reduce_scatter) return block * (size - 1);
    double moved = block;
    for (const Leg& send : sends) moved += send.peer == rank ? 0 : static_cast<double>(send.count);
    return moved;
  }
};

/// Between ncclGroupStart and ncclGroupEnd.
struct OpenGroup {
  bool open = false;
  Call call;
  ncclComm_t communicator = nullptr;
  cudaStream_t stream = nullptr;
} open_group;

/// The one whose collective this rank has entered, and not yet left.
const ncclComm* running_communicator = nullptr;

bool algorithm_is(const char* name) {
  const char* chosen = std::getenv("NCCL_ALGO");
  return chosen != nullptr && strcasecmp(chosen, name) == 0;
}

void flip_a_bit(float& value) { *reinterpret_cast<unsigned char*>(&value) ^= 1U; }

/// What one rank shows the others. The counters say how many collectives it has put in, and taken out.
struct Mailbox {
  std::atomic<int> gpu_plus_one;
  std::atomic<long> entered, left;
  std::atomic<bool> has_aborted;  ///< which stops its proxy thread, and whatever that had yet to send
  char host[256];
  long rack, clique, most_blocks;
  Call::Kind kind;
  cudaDataType type;
  ncclRedOp_t operation;
  std::size_t count;
  int root;
  std::size_t sent_first[most_ranks], sent_count[most_ranks];  ///< where in `values` each peer's message lies
  double start_seconds, transfer_seconds;
  float values[most_floats];
};

}  // namespace gpuaccept::fake

namespace fake = gpuaccept::fake;

struct ncclComm {
  int rank = 0;
  int size = 0;
  fake::Mailbox* mailboxes = nullptr;
  std::vector<int> ports;
  long most_blocks = 0;                              ///< 0 for as many as NCCL likes
  bool has_only_trees = fake::algorithm_is("Tree");  ///< ncclTopoTuneModel reads this as each communicator starts
  bool connected = false;                            ///< NCCL connects, and allocates, at the first collective
  bool connected_pairs = false;  ///< sends and receives have connections of their own (p2pTaskAppend, src/enqueue.cc)
  /// With NCCL_COMM_BLOCKING=0: what the last call left for a background thread, and the polls until that is done.
  std::function<ncclResult_t()> unfinished;
  int polls_left = 0;
  bool blocks = true;
  mutable bool logged_error = false;
  /// Queued and captured collectives hold copies of this. ncclCommAbort sets it, and they then end.
  std::shared_ptr<bool> aborted = std::make_shared<bool>();

  ncclResult_t perhaps_later(std::function<ncclResult_t()> call) {
    if (unfinished) fake::violation("a communicator was used while its state was ncclInProgress");
    if (fake::setting("NCCL_COMM_BLOCKING", blocks ? 1 : 0) != 0) return call();
    unfinished = std::move(call);
    polls_left = 2;
    return ncclInProgress;
  }

  template <typename Condition>
  bool everyone(const Condition& holds) const {
    return std::all_of(mailboxes, mailboxes + size, holds);
  }

  bool shares_my_host(const fake::Mailbox& other) const { return std::strcmp(other.host, mailboxes[rank].host) == 0; }

  bool shares_my_nvlink(const fake::Mailbox& other) const {
    const fake::Mailbox& own = mailboxes[rank];
    return shares_my_host(other) || (own.rack > 0 && other.rack == own.rack && other.clique == own.clique &&
                                     fake::setting("NCCL_MNNVL_ENABLE", 2) != 0);
  }

  long gpus_of_my_host() const {
    return std::count_if(mailboxes, mailboxes + size,
                         [&](const fake::Mailbox& other) { return shares_my_host(other); });
  }

  bool uses_only_nvlink() const {
    return everyone([&](const fake::Mailbox& other) { return shares_my_nvlink(other); });
  }

  /// A ring enters and leaves a host on one rail, if it has several GPUs there. A send first goes over NVLink to the
  /// GPU on the receiver's rail, if the communicator has it and PXN is on (ncclTopoGetNetDev, src/graph/search.cc).
  bool has_no_way(const fake::Call& call) const {
    const long rails = fake::setting("FAKE_SEPARATE_RAILS", 0);
    const bool can_change_rail =
        call.kind != fake::Call::Kind::point_to_point || fake::setting("NCCL_PXN_DISABLE", 0) == 0;
    if (rails == 0 || (gpus_of_my_host() > 1 && can_change_rail)) return false;
    return !everyone([&](const fake::Mailbox& other) {
      return shares_my_nvlink(other) || (other.gpu_plus_one - mailboxes[rank].gpu_plus_one) % rails == 0;
    });
  }

  /// In the words of NCCL's src/transport/p2p.cc and net.cc.
  void log_connection() const {
    const fake::Mailbox& own = mailboxes[rank];
    if (own.rack == 0 && fake::setting("FAKE_PORTS", 0) == 0) return;
    const auto log_channel = [&](int from, int to, const std::string& route) {
      const auto end = [&](int one) {
        return std::to_string(one) + "[" + std::to_string(mailboxes[one].gpu_plus_one - 1) + "]";
      };
      fake::write_nccl_log(own.host, "NCCL INFO Channel 00/0 : " + end(from) + " -> " + end(to) + " " + route);
    };
    const int next = (rank + 1) % size;
    if (shares_my_nvlink(mailboxes[next]))
      log_channel(rank, next, shares_my_host(mailboxes[next]) ? "via P2P/CUMEM" : "via P2P/MNNVL");
    if (uses_only_nvlink()) return;
    // Each GPU is where some ring enters its host, and where one leaves.
    for (const int port : ports) {
      const std::string route = " via NET/IB/" + std::to_string(port) + "/GDRDMA";
      log_channel((rank + size - 1) % size, rank, "[receive]" + route);
      log_channel(rank, next, "[send]" + route);
    }
  }

  void put_in(const fake::Call& call, fake::Mailbox& own) const {
    std::size_t used = call.floats_in(rank, size);
    const bool gathers = call.kind == fake::Call::Kind::all_gather;
    if (gathers && fake::strikes_now("rare_flip_in_shard")) fake::flip_a_bit(*const_cast<float*>(call.from));
    for (std::size_t i = 0; i < used; ++i) own.values[i] = fake::read_element(call.from, call.type, i);
    if (used > 0 && fake::has_fault("nccl_bad_sender")) fake::flip_a_bit(own.values[used - 1]);
    if (used > 1 && !gathers && fake::strikes_now("nccl_rare_sum")) own.values[0] += 1;
    std::fill_n(own.sent_count, size, 0);
    for (const fake::Leg& send : call.sends) {
      std::copy_n(send.values, send.count, own.values + used);
      if (send.count > 0 && send.count != call.sends.front().count && fake::has_fault("nccl_bad_unequal"))
        fake::flip_a_bit(own.values[used]);
      own.sent_first[send.peer] = used;
      own.sent_count[send.peer] = send.count;
      used += send.count;
    }
    if (!call.sends.empty() && fake::strikes_now("nccl_rare_message"))
      fake::flip_a_bit(own.values[own.sent_first[call.sends[(rank + 1) % call.sends.size()].peer]]);
    own.kind = call.kind;
    own.type = call.type;
    own.operation = call.operation;
    own.count = call.count;
    own.root = call.root;
    const bool by_nvlink = uses_only_nvlink();
    const long rate = fake::setting(by_nvlink ? "FAKE_NVLINK_MB_PER_SECOND" : "FAKE_NETWORK_MB_PER_SECOND", 0);
    const double bytes = call.floats_moved(rank, size) * static_cast<double>(fake::element_bytes(call.type));
    const double links = by_nvlink ? 1 : fake::send_through(ports, bytes);
    own.transfer_seconds = rate == 0 ? 0 : bytes / (1e6 * static_cast<double>(rate) * links);
  }

  /// NCCL gives every rank the same result, but promises no order of summing. It may change with the algorithm.
  std::vector<int> order_of_sum(std::size_t count) const {
    std::vector<int> peers(count == 0 ? 0 : size);
    std::iota(peers.begin(), peers.end(), 0);
    if (fake::has_fault("nccl_varying_order")) std::ranges::shuffle(peers, std::mt19937(mailboxes[rank].entered));
    return peers;
  }

  void take_out(const fake::Call& call) const {
    using Kind = fake::Call::Kind;
    const std::size_t count = call.floats_out(rank, size);
    if (count > 0) std::memset(call.to, 0, count * fake::element_bytes(call.type));
    bool is_first = true;
    for (const int peer : order_of_sum(count)) {
      if (call.kind == Kind::broadcast && peer != call.root) continue;
      const float* from = mailboxes[peer].values + (call.kind == Kind::reduce_scatter ? rank * call.count : 0);
      float* to = call.to + (call.kind == Kind::all_gather ? peer * call.count : 0);
      if (call.kind == Kind::all_gather) {  // which copies bytes, whatever they are
        std::memcpy(to, from, call.count * sizeof(float));
        continue;
      }
      for (std::size_t i = 0; i < call.count; ++i) {  // rounding at every rank, as a ring does
        const float so_far = fake::read_element(to, call.type, i);
        const float largest = is_first ? from[i] : std::max(so_far, from[i]);
        fake::write_element(to, call.type, i, call.operation == ncclMax ? largest : so_far + from[i]);
      }
      is_first = false;
    }
    if (count > 0 &&
        (fake::has_fault("nccl_bad_receiver") || (call.kind == Kind::all_gather && fake::has_fault("nccl_bad_gather"))))
      fake::flip_a_bit(call.to[call.type == CUDA_R_32F ? count - 1 : 0]);

    const auto sends_to_me = [&](const fake::Mailbox& other) { return other.sent_count[rank] > 0; };
    const auto has_values = [](const fake::Leg& receive) { return receive.count > 0; };
    if (std::count_if(mailboxes, mailboxes + size, sends_to_me) != std::ranges::count_if(call.receives, has_values)) {
      fake::violation("the sends to a rank are not as many as its receives");
    }
    for (const fake::Leg& receive : call.receives) {
      const fake::Mailbox& sender = mailboxes[receive.peer];
      if (sender.sent_count[rank] != receive.count) fake::violation("a receive has no send of its size");
      std::copy_n(sender.values + sender.sent_first[rank], receive.count, receive.values);
    }
  }

  /// One try at a collective. Like the real one, it never ends if a peer never comes.
  bool try_call(const fake::Call& call, double& seconds) const {
    fake::Mailbox& own = mailboxes[rank];
    if (fake::has_fault("nccl_error") || fake::has_fault("nccl_stall")) return false;
    if (has_no_way(call)) {
      if (!std::exchange(logged_error, true))
        fake::write_nccl_log(own.host,
                             "transport/net_ib.cc:2453 NCCL WARN NET/IB: Got completion from peer 10.0.1.2<40001> with "
                             "status=12 opcode=129 len=0 vendor err 129 (Recv)");
      return false;
    }
    if (own.entered == own.left) {
      if (!everyone([&](const fake::Mailbox& other) { return other.left >= own.left; })) return false;
      // NCCL's guide, "Using multiple NCCL communicators concurrently": only a fixed order is safe from deadlock.
      if (std::exchange(fake::running_communicator, this) != nullptr)
        fake::violation("two communicators' collectives ran at once on one GPU, which can deadlock");
      put_in(call, own);
      own.start_seconds = seconds;
      ++own.entered;
    }
    if (!everyone([&](const fake::Mailbox& other) { return other.entered >= own.entered; })) return false;
    double transfer_seconds = 0;
    for (const fake::Mailbox* other = mailboxes; other < mailboxes + size; ++other) {
      if (other->kind != call.kind || other->type != call.type || other->count != call.count ||
          other->root != call.root || other->operation != call.operation) {
        fake::violation("the ranks' collectives differ, or come in different orders");
      }
      seconds = std::max(seconds, other->start_seconds);
      transfer_seconds = std::max(transfer_seconds, other->transfer_seconds);
    }
    if (!everyone([](const fake::Mailbox& other) { return !other.has_aborted; })) return false;
    take_out(call);
    seconds += 2e-6 + transfer_seconds;
    ++own.left;
    fake::running_communicator = nullptr;
    return true;
  }

  ncclResult_t enqueue(fake::Call call, ncclDataType_t type, ncclRedOp_t operation, cudaStream_t stream) {
    using Kind = fake::Call::Kind;
    const bool sums = call.kind == Kind::all_reduce || call.kind == Kind::reduce_scatter || call.kind == Kind::reduce;
    if (sums && type == ncclBfloat16) call.type = CUDA_R_16BF;
    if (sums && type == ncclFloat16) call.type = CUDA_R_16F;
    const bool known_type = type == ncclFloat32 || call.type != CUDA_R_32F;
    // Since 2.24, topoGetAlgoInfo in NCCL's src/enqueue.cc refuses a collective that NCCL_ALGO leaves no algorithm for.
    const bool needs_algorithm = size > 1 && call.sends.empty();
    if (has_only_trees && needs_algorithm && call.kind != Kind::all_reduce && fake::nccl_version() >= 22400)
      return ncclInvalidUsage;
    const bool known_operation =
        operation == ncclSum || (operation == ncclMax && call.kind == fake::Call::Kind::all_reduce);
    call.operation = operation;
    std::size_t floats = call.floats_in(rank, size);
    const auto require_floats = [bytes = fake::element_bytes(call.type)](const float* first, std::size_t count,
                                                                         const char* what) {
      if (count > 0) fake::require_device_range(first, count * bytes, bytes, what);
    };
    require_floats(call.from, floats, "a collective's source");
    require_floats(call.to, call.floats_out(rank, size), "a collective's target");
    for (const fake::Leg& send : call.sends) floats += send.count;
    if (!known_type || !known_operation || floats > fake::most_floats || fake::open_group.open) {
      fake::violation(
          "the double knows only sums, maxima and copies of up to 4M floats, and groups of sends and receives");
    }
    if (call.root < 0 || call.root >= size) return ncclInvalidArgument;
    if (!connected && !connected_pairs) log_connection();
    if (call.kind == fake::Call::Kind::all_reduce && fake::capturing(stream))
      fake::register_captured_buffer(mailboxes[rank].host, gpus_of_my_host());
    if (rank == 0 && fake::setting("FAKE_NCCL_TRACE_CALLS", 0) != 0)
      std::fprintf(stderr, "collective of %zu values on at most %ld blocks\n", call.count, most_blocks);
    const bool was_connected = std::exchange(call.kind == Kind::point_to_point ? connected_pairs : connected, true);
    if (!was_connected && fake::outside_capture() != cudaSuccess) return ncclUnhandledCudaError;
    return perhaps_later([this, call, stream] {
      const auto work = [this, call, ended = aborted](double& seconds) { return *ended || try_call(call, seconds); };
      return fake::enqueue(stream, work) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
    });
  }
};

namespace gpuaccept::fake {
namespace {

ncclResult_t free_communicator(ncclComm_t communicator) {
  if (running_communicator == communicator) running_communicator = nullptr;
  *communicator->aborted = true;
  munmap(communicator->mailboxes, communicator->size * sizeof(Mailbox));
  delete communicator;
  return ncclSuccess;
}

Call collective_call(Call::Kind kind, const void* from, void* to, std::size_t count, int root = 0) {
  return {kind, static_cast<const float*>(from), static_cast<float*>(to), count, root};
}

/// As parseCommConfig in NCCL's src/init.cc checks it.
bool is_valid(const ncclConfig_t& config) {
  const ncclConfig_t fresh = NCCL_CONFIG_INITIALIZER;
  const auto unset_or_positive = [](int blocks) { return blocks == NCCL_CONFIG_UNDEF_INT || blocks > 0; };
  return config.size == fresh.size && config.magic == fresh.magic && unset_or_positive(config.minCTAs) &&
         unset_or_positive(config.maxCTAs) && config.minCTAs <= config.maxCTAs;
}

/// As in envConfigOverride there: NCCL_MAX_CTAS beats the configuration, but NCCL_MIN_CTAS gives way to either.
long most_blocks(const ncclConfig_t& config) {
  return setting("NCCL_MAX_CTAS", config.maxCTAs == NCCL_CONFIG_UNDEF_INT ? 0 : config.maxCTAs);
}

ncclResult_t add_leg(std::vector<Leg>& legs, const Leg& leg, ncclDataType_t type, ncclComm_t communicator,
                     cudaStream_t stream) {
  if (!open_group.open) violation("a send or a receive outside a group would wait for its peer's for ever");
  if (leg.peer < 0 || leg.peer >= communicator->size) return ncclInvalidArgument;
  const bool another =
      open_group.communicator != nullptr && (open_group.communicator != communicator || open_group.stream != stream);
  if (type != ncclFloat32 || another || std::ranges::count(legs, leg.peer, &Leg::peer) > 0) {
    violation("the double's groups hold one message of floats for each peer, on one communicator and stream");
  }
  if (leg.count > 0)
    require_device_range(leg.values, leg.count * sizeof(float), sizeof(float), "a send's or a receive's buffer");
  open_group.communicator = communicator;
  open_group.stream = stream;
  legs.push_back(leg);
  return ncclSuccess;
}

}  // namespace
}  // namespace gpuaccept::fake

ncclResult_t ncclGetVersion(int* version) {
  *version = fake::nccl_version();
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

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (!fake::is_valid(*config)) return ncclInvalidArgument;
  ncclComm* self = *communicator = new ncclComm{rank, size};
  self->most_blocks = fake::most_blocks(*config);
  self->blocks = config->blocking != 0;
  if (rank < 0 || rank >= size || size > fake::most_ranks) return ncclInvalidArgument;
  return self->perhaps_later([=] {
    // The real one reads NCCL_ALGO here too: after the call has returned, if the communicator does not block.
    if (const char* algorithm = std::getenv("NCCL_ALGO"); rank == 0 && fake::setting("FAKE_NCCL_TRACE", 0) != 0) {
      std::fprintf(stderr, "communicator of %d ranks uses %s\n", size, algorithm == nullptr ? "any" : algorithm);
    }
    const std::size_t bytes = size * sizeof(fake::Mailbox);
    const int file = open(id.internal, O_RDWR);
    if (file < 0 || ftruncate(file, static_cast<off_t>(bytes)) != 0) return ncclSystemError;
    self->mailboxes = static_cast<fake::Mailbox*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    close(file);
    // As in NCCL's getHostHash, NCCL_HOSTID stands for the host.
    auto& host = self->mailboxes[rank].host;
    gethostname(host, sizeof host - 1);
    if (const char* stated = std::getenv("NCCL_HOSTID")) std::snprintf(host, sizeof host, "%s", stated);
    self->mailboxes[rank].rack = fake::setting("FAKE_RACK", 0);
    self->mailboxes[rank].clique = fake::setting("FAKE_CLIQUE", 0);
    self->mailboxes[rank].most_blocks = self->most_blocks;
    self->mailboxes[rank].gpu_plus_one = fake::physical_gpu() + 1;
    while (!self->everyone([](const fake::Mailbox& other) { return other.gpu_plus_one > 0; })) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    unlink(id.internal);
    if (!self->everyone([self](const fake::Mailbox& other) { return other.most_blocks == self->most_blocks; }))
      fake::violation("the ranks' maxCTAs differ, so they would cut a collective into different channels");
    self->ports = fake::choose_ports(self->gpus_of_my_host());
    if (self->ports.empty() || fake::has_fault("nccl_init_error")) return ncclSystemError;
    const bool connects_rings_now = fake::setting("NCCL_RUNTIME_CONNECT", 1) == 0;  // initTransportsRank, src/init.cc
    if (connects_rings_now && self->has_no_way({.kind = fake::Call::Kind::all_reduce})) return ncclSystemError;
    const auto shares_my_gpu = [self](const fake::Mailbox& other) {
      return self->shares_my_host(other) && other.gpu_plus_one == fake::physical_gpu() + 1;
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
  return communicator->enqueue(fake::collective_call(fake::Call::Kind::all_reduce, from, to, count), type, operation,
                               stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, std::size_t count, ncclDataType_t type, ncclComm_t communicator,
                           cudaStream_t stream) {
  return communicator->enqueue(fake::collective_call(fake::Call::Kind::all_gather, from, to, count), type, ncclSum,
                               stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, std::size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t communicator, cudaStream_t stream) {
  return communicator->enqueue(fake::collective_call(fake::Call::Kind::reduce_scatter, from, to, count), type,
                               operation, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, std::size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
  return communicator->enqueue(fake::collective_call(fake::Call::Kind::broadcast, from, to, count, root), type, ncclSum,
                               stream);
}

ncclResult_t ncclReduce(const void* from, void* to, std::size_t count, ncclDataType_t type, ncclRedOp_t operation,
                        int root, ncclComm_t communicator, cudaStream_t stream) {
  return communicator->enqueue(fake::collective_call(fake::Call::Kind::reduce, from, to, count, root), type, operation,
                               stream);
}

ncclResult_t ncclGroupStart() {
  if (std::exchange(fake::open_group.open, true)) fake::violation("the double does not nest groups");
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* from, std::size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  const fake::Leg leg{peer, static_cast<float*>(const_cast<void*>(from)), count};
  return fake::add_leg(fake::open_group.call.sends, leg, type, communicator, stream);
}

ncclResult_t ncclRecv(void* to, std::size_t count, ncclDataType_t type, int peer, ncclComm_t communicator,
                      cudaStream_t stream) {
  return fake::add_leg(fake::open_group.call.receives, {peer, static_cast<float*>(to), count}, type, communicator,
                       stream);
}

ncclResult_t ncclGroupEnd() {
  const fake::OpenGroup group = std::exchange(fake::open_group, {});
  if (!group.open) return ncclInvalidUsage;
  if (group.communicator == nullptr) return ncclSuccess;
  return group.communicator->enqueue(group.call, ncclFloat32, ncclSum, group.stream);
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  if (communicator->mailboxes != nullptr) communicator->mailboxes[communicator->rank].has_aborted = true;
  return fake::free_communicator(communicator);
}

ncclResult_t ncclCommDestroy(ncclComm_t communicator) {
  if (fake::finish_all_streams() != cudaSuccess) return ncclUnhandledCudaError;
  if (communicator->aborted.use_count() > 1)
    fake::violation("ncclCommDestroy would wait for ever for a live CUDA graph");
  return fake::free_communicator(communicator);
}
