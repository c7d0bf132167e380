#include "collectives/mpi/control_plane.hpp"

#include <atomic>
#include <cstdlib>
#include <limits>
#include <list>
#include <numeric>

#include "collectives/launcher_output.hpp"
#include "collectives/mpi/calls.hpp"
#include "collectives/mpi/mpi_communicator.hpp"
#include "collectives/packing.hpp"

namespace gpuaccept::collectives {
namespace {

int as_count(std::size_t count) {
  if (count > std::numeric_limits<int>::max()) throw std::length_error("a message is too large for MPI");
  return static_cast<int>(count);
}

/// Where each rank's bytes lie in one buffer.
struct Concatenation {
  explicit Concatenation(std::vector<int> rank_sizes) : sizes(std::move(rank_sizes)) {
    std::size_t total = 0;
    for (const int size : sizes) {
      offsets.push_back(as_count(total));
      total += size;
    }
    bytes.resize(total);
  }

  std::vector<std::string> split() const {
    std::vector<std::string> parts(sizes.size());
    for (std::size_t rank = 0; rank < sizes.size(); ++rank) parts[rank] = bytes.substr(offsets[rank], sizes[rank]);
    return parts;
  }

  std::vector<int> sizes, offsets;
  std::string bytes;
};

}  // namespace

struct ControlPlane::State {
  struct Transfer {
    Message message;
    MPI_Request request = MPI_REQUEST_NULL;

    bool done() {
      int finished = 0;
      mpi::check(MPI_Test(&request, &finished, MPI_STATUS_IGNORE), "MPI_Test");
      return finished != 0;
    }
  };

  template <typename Start>
  void collective(const char* call, const Start& start) {
    waiting = true;
    mpi::complete(call, start);
    waiting = false;
  }

  int rank = 0;
  int size = 1;
  MPI_Comm data = MPI_COMM_NULL;  ///< the Communicator's collectives come from another thread, in an order of their own
  int communicators_made = 0;
  std::atomic<bool> waiting = false;
  std::list<Transfer> outgoing, incoming;  ///< lists, since MPI holds pointers into them
};

ControlPlane::ControlPlane() : state_(std::make_unique<State>()) {
  int provided = 0;
  mpi::check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided), "MPI_Init_thread");
  if (provided < MPI_THREAD_SERIALIZED) throw std::runtime_error("this MPI was built without support for threads");
  mpi::check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  mpi::check(MPI_Comm_rank(MPI_COMM_WORLD, &state_->rank), "MPI_Comm_rank");
  mpi::check(MPI_Comm_size(MPI_COMM_WORLD, &state_->size), "MPI_Comm_size");
}

ControlPlane::~ControlPlane() {
  hand_over_output();  // once any rank has left, the launcher may end the others
  MPI_Finalize();
}

int ControlPlane::rank() const { return state_->rank; }
int ControlPlane::size() const { return state_->size; }
bool ControlPlane::waiting() const { return state_->waiting; }

void ControlPlane::barrier() {
  state_->collective("MPI_Ibarrier", [](MPI_Request* request) { return MPI_Ibarrier(MPI_COMM_WORLD, request); });
}

std::string ControlPlane::broadcast(std::string bytes) {
  int count = as_count(bytes.size());
  state_->collective("MPI_Ibcast",
                     [&](MPI_Request* request) { return MPI_Ibcast(&count, 1, MPI_INT, 0, MPI_COMM_WORLD, request); });
  bytes.resize(count);
  state_->collective("MPI_Ibcast", [&](MPI_Request* request) {
    return MPI_Ibcast(bytes.data(), count, MPI_BYTE, 0, MPI_COMM_WORLD, request);
  });
  return bytes;
}

std::vector<std::string> ControlPlane::gather(const std::string& bytes) {
  const int count = as_count(bytes.size());
  std::vector<int> counts(rank() == 0 ? size() : 0);
  state_->collective("MPI_Igather", [&](MPI_Request* request) {
    return MPI_Igather(&count, 1, MPI_INT, counts.data(), 1, MPI_INT, 0, MPI_COMM_WORLD, request);
  });
  Concatenation all(std::move(counts));
  state_->collective("MPI_Igatherv", [&](MPI_Request* request) {
    return MPI_Igatherv(bytes.data(), count, MPI_BYTE, all.bytes.data(), all.sizes.data(), all.offsets.data(), MPI_BYTE,
                        0, MPI_COMM_WORLD, request);
  });
  return all.split();
}

// A gather and a broadcast. MPI_Iallgatherv sends between every pair, which opens ranks x ranks connections.
std::vector<std::string> ControlPlane::all_gather(const std::string& bytes) {
  return unpack(broadcast(pack(gather(bytes))));
}

double ControlPlane::largest(double value) {
  state_->collective("MPI_Iallreduce", [&](MPI_Request* request) {
    return MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD, request);
  });
  return value;
}

void ControlPlane::post(int receiver, int kind, std::string bytes) {
  const auto turn = mpi::take_turn();
  state_->outgoing.remove_if([](State::Transfer& transfer) { return transfer.done(); });
  State::Transfer& transfer = state_->outgoing.emplace_back(State::Transfer{{rank(), kind, std::move(bytes)}});
  const std::string& sent = transfer.message.bytes;
  mpi::check(MPI_Isend(sent.data(), as_count(sent.size()), MPI_BYTE, receiver, kind, MPI_COMM_WORLD, &transfer.request),
             "MPI_Isend");
}

std::optional<ControlPlane::Message> ControlPlane::take_message() {
  const auto turn = mpi::take_turn();
  // A probe looks first and makes progress after, so a message that has just come shows only to the second.
  for (int misses = 0; misses < 2;) {
    int found = 0;
    MPI_Status status;
    mpi::check(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, &status), "MPI_Iprobe");
    if (found == 0) {
      ++misses;
      continue;
    }
    int count = 0;
    mpi::check(MPI_Get_count(&status, MPI_BYTE, &count), "MPI_Get_count");
    State::Transfer& transfer =
        state_->incoming.emplace_back(State::Transfer{{status.MPI_SOURCE, status.MPI_TAG, std::string(count, '\0')}});
    mpi::check(MPI_Irecv(transfer.message.bytes.data(), count, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG,
                         MPI_COMM_WORLD, &transfer.request),
               "MPI_Irecv");
  }
  for (auto transfer = state_->incoming.begin(); transfer != state_->incoming.end(); ++transfer) {
    if (!transfer->done()) continue;
    Message message = std::move(transfer->message);
    state_->incoming.erase(transfer);
    return message;
  }
  return std::nullopt;
}

void ControlPlane::leave(int exit_code) {
  hand_over_output();
  const auto turn = mpi::take_turn();
  MPI_Finalize();
  std::_Exit(exit_code);
}

void ControlPlane::abort(int exit_code) {
  hand_over_output();
  const auto turn = mpi::take_turn();
  if (size() > 1) MPI_Abort(MPI_COMM_WORLD, exit_code);
  std::_Exit(exit_code);
}

Group ControlPlane::everyone() const {
  Group group{std::vector<int>(size())};
  std::iota(group.ranks.begin(), group.ranks.end(), 0);
  return group;
}

std::unique_ptr<Communicator> ControlPlane::make_communicator(const Group& group) {
  if (state_->data == MPI_COMM_NULL) {
    state_->collective("MPI_Comm_idup",
                       [&](MPI_Request* request) { return MPI_Comm_idup(MPI_COMM_WORLD, &state_->data, request); });
  }
  constexpr int tags_in_any_mpi = 32768;
  const int tag = state_->communicators_made++ % tags_in_any_mpi;
  if (group.ranks.empty()) return nullptr;
  return mpi::make_communicator({.job = state_->data, .job_size = size(), .own_rank = rank(), .tag = tag}, group);
}

std::string mpi_version() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = "";
  int length = 0;
  mpi::check(MPI_Get_library_version(text, &length), "MPI_Get_library_version");
  const std::string version = text;
  return version.substr(0, version.find_first_of(",\n"));
}

}  // namespace gpuaccept::collectives
