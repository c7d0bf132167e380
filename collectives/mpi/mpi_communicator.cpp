#include "collectives/mpi/mpi_communicator.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <span>

#include "collectives/mpi/calls.hpp"

namespace gpuaccept::collectives::mpi {
namespace {

using Source = std::span<const float>;
using Target = std::span<float>;

/// MPI counts in an int, so anything longer goes in pieces.
constexpr std::size_t piece_floats = std::size_t{1} << 28;

template <typename Span>
Span take_piece(Span& rest) {
  const Span piece = rest.first(std::min(rest.size(), piece_floats));
  rest = rest.subspan(piece.size());
  return piece;
}

void add_into(Target sums, Source values) { std::ranges::transform(sums, values, sums.begin(), std::plus{}); }

class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(const Channel& channel, const Group& group)
      : channel_(channel),
        ranks_(group.ranks),
        size_(static_cast<int>(ranks_.size())),
        own_(static_cast<int>(std::ranges::find(ranks_, channel.own_rank) - ranks_.begin())) {}

  std::string name() const override { return "mpi"; }

  void all_reduce(float* values, std::int64_t count, void* /*stream*/) override {
    Target rest(values, count);
    if (size_ < channel_.job_size) return ring_all_reduce(rest);
    while (!rest.empty()) {
      const Target piece = take_piece(rest);
      complete("MPI_Iallreduce", [&](MPI_Request* request) {
        return MPI_Iallreduce(MPI_IN_PLACE, piece.data(), static_cast<int>(piece.size()), MPI_FLOAT, MPI_SUM,
                              channel_.job, request);
      });
    }
  }

  void exchange(Operation operation, const float* from, float* to, std::int64_t count, void* /*stream*/) override {
    const std::size_t all = count * size_;
    switch (operation) {
      case Operation::all_reduce:
        std::copy_n(from, count, to);
        return ring_all_reduce(Target(to, count));
      case Operation::all_gather:
        std::copy_n(from, count, to + own_ * count);
        return ring_all_gather(Target(to, all));
      case Operation::reduce_scatter:
        return ring_reduce_scatter(Source(from, all), Target(to, count));
      case Operation::broadcast:
        return tree_broadcast(Source(from, count), Target(to, count));
      case Operation::reduce:
        return tree_reduce(Source(from, count), Target(to, count));
      case Operation::all_to_all:
        for (int step = 0; step < size_; ++step) {
          trade(block(Source(from, all), own_ + step), own_ + step, block(Target(to, all), own_ - step), own_ - step);
        }
        return;
      case Operation::send_receive:
        return trade(Source(from, count), own_ + 1, Target(to, count), own_ - 1);
    }
  }

  void exchange_unequal(const float* from, float* to, std::int64_t stride, std::span<const std::int64_t> sent,
                        std::span<const std::int64_t> received, void* /*stream*/) override {
    for (int step = 0; step < size_; ++step) {
      const int receiver = wrapped(own_ + step);
      const int sender = wrapped(own_ - step);
      trade(Source(from + receiver * stride, sent[receiver]), receiver, Target(to + sender * stride, received[sender]),
            sender);
    }
  }

  void check_queued_work() override {}  // nothing is ever queued

 private:
  int wrapped(int position) const { return (position % size_ + size_) % size_; }

  /// One of `size_` nearly equal parts.
  template <typename Span>
  Span block(Span whole, int position) const {
    const std::size_t first = whole.size() * wrapped(position) / size_;
    return whole.subspan(first, whole.size() * (wrapped(position) + 1) / size_ - first);
  }

  /// Sends and receives at once. Either may be empty.
  void trade(Source outgoing, int receiver, Target incoming, int sender) const {
    while (!outgoing.empty() || !incoming.empty()) {
      MPI_Request receiving = MPI_REQUEST_NULL;
      if (const Target piece = take_piece(incoming); !piece.empty()) {
        const auto turn = take_turn();
        check(MPI_Irecv(piece.data(), static_cast<int>(piece.size()), MPI_FLOAT, ranks_[wrapped(sender)], channel_.tag,
                        channel_.job, &receiving),
              "MPI_Irecv");
      }
      if (const Source piece = take_piece(outgoing); !piece.empty()) {
        complete("MPI_Isend", [&](MPI_Request* request) {
          return MPI_Isend(piece.data(), static_cast<int>(piece.size()), MPI_FLOAT, ranks_[wrapped(receiver)],
                           channel_.tag, channel_.job, request);
        });
      }
      complete("MPI_Irecv", [&](MPI_Request* request) {
        *request = receiving;
        return MPI_SUCCESS;
      });
    }
  }

  Target scratch(std::size_t count) {
    if (scratch_.size() < count) scratch_.resize(count);
    return Target(scratch_).first(count);
  }

  /// Each rank starts with its own block in place.
  void ring_all_gather(Target all) const {
    for (int step = 0; step < size_ - 1; ++step) {
      trade(block(all, own_ - step), own_ + 1, block(all, own_ - step - 1), own_ - 1);
    }
  }

  /// Each block's sum starts on the rank after its owner, and goes round the ring to it.
  void ring_reduce_scatter(Source all, Target sum) {
    std::ranges::copy(block(all, own_ - 1), sum.begin());
    for (int step = 1; step < size_; ++step) {
      const Target partial = scratch(sum.size());
      trade(sum, own_ + 1, partial, own_ - 1);
      std::ranges::transform(partial, block(all, own_ - step - 1), sum.begin(), std::plus{});
    }
  }

  void ring_all_reduce(Target values) {
    for (int step = 1; step < size_; ++step) {
      const Target sums = block(values, own_ - step - 1);
      const Target partial = scratch(sums.size());
      trade(block(values, own_ - step), own_ + 1, partial, own_ - 1);
      add_into(sums, partial);
    }
    ring_all_gather(values);
  }

  /// In the binomial tree a rank's parent lies this far before it, and its children each lesser power of two after.
  int reach() const { return own_ == 0 ? static_cast<int>(std::bit_ceil(ranks_.size())) : own_ & -own_; }

  void tree_broadcast(Source from, Target to) const {
    if (own_ == 0) {
      std::ranges::copy(from, to.begin());
    } else {
      trade({}, own_, to, own_ - reach());
    }
    for (int distance = reach() / 2; distance > 0; distance /= 2) {
      if (own_ + distance < size_) trade(to, own_ + distance, {}, own_);
    }
  }

  void tree_reduce(Source from, Target to) {
    const Target both = scratch(2 * from.size());
    const Target partial = both.first(from.size());
    const Target sums = own_ == 0 ? to : both.last(from.size());
    std::ranges::copy(from, sums.begin());
    for (int distance = 1; distance < reach() && own_ + distance < size_; distance *= 2) {
      trade({}, own_, partial, own_ + distance);
      add_into(sums, partial);
    }
    if (own_ != 0) trade(sums, own_ - reach(), {}, own_);
  }

  Channel channel_;
  std::vector<int> ranks_;
  int size_;
  int own_;  ///< this rank's position in `ranks_`
  std::vector<float> scratch_;
};

}  // namespace

std::unique_ptr<Communicator> make_communicator(const Channel& channel, const Group& group) {
  return std::make_unique<MpiCommunicator>(channel, group);
}

}  // namespace gpuaccept::collectives::mpi
