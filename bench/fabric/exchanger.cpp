#include "bench/fabric/exchanger.hpp"

#include <algorithm>
#include <bit>

namespace gpuaccept::fabric {
namespace {

using models::Index;

/// A prime, so that data which lands a power of two away from its place is noticed.
constexpr Index pattern_period = 65521;
constexpr Index float_bytes = sizeof(float);
/// No result is negative, so a value that a collective fails to write cannot pass for an earlier one's.
constexpr float unwritten = -1;

float* floats_in(const models::Memory& memory) { return static_cast<float*>(static_cast<void*>(memory.get())); }

collectives::Operation operation_of(Collective collective) {
  using collectives::Operation;
  constexpr std::array in_the_order_of_collectives{
      Operation::all_reduce, Operation::all_gather, Operation::reduce_scatter, Operation::broadcast,
      Operation::reduce,     Operation::all_to_all, Operation::send_receive};
  return in_the_order_of_collectives.at(static_cast<std::size_t>(collective));
}

/// The bits of a whole number up to 256, which both types hold exactly.
std::uint32_t half_bits(collectives::Element element, int number) {
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(number));
  if (element == collectives::Element::bf16 || number == 0) return bits >> 16U;
  constexpr std::uint32_t gap_of_biases = (127U - 15U) << 23U;
  return (bits - gap_of_biases) >> 13U;
}

/// Any length up to `most`, and for a quarter of the blocks none, as where an expert gets no token.
Index length_of_block(int sender, int receiver, Index most) {
  const std::uint64_t key = static_cast<std::uint64_t>(sender) << 32U | static_cast<std::uint64_t>(receiver);
  return (sender + 2 * receiver + most) % 4 == 0 ? 0
                                                 : 1 + models::random_below(key, most, static_cast<std::int32_t>(most));
}

}  // namespace

Exchanger::Exchanger(runtime::Job& job, runtime::Device& device, Index most_bytes, collectives::Element element)
    : job_(job),
      device_(device),
      backend_(*device.backend),
      element_(element),
      source_(backend_.allocate(most_bytes)),
      target_(backend_.allocate(most_bytes)),
      rendezvous_(backend_.allocate(float_bytes)),
      // Whole periods, and at most 16 MiB: the host never holds a whole buffer.
      staging_floats_(std::min(models::round_up(most_bytes / float_bytes, pattern_period), 64 * pattern_period)),
      staging_(backend_.allocate_staging(staging_floats_ * float_bytes)) {}

void Exchanger::join(const collectives::Group& group, Index bytes) {
  if (std::ssize(group.ranks) < job_.size() || group.ring_only) return join_apart(group, bytes);
  join_devices_group(group.ranks, bytes);
  job_.note_progress();
}

void Exchanger::join_apart(const collectives::Group& group, Index bytes) {
  leave();
  own_communicator_ = device_.connect(group);
  communicator_ = own_communicator_.get();
  members_ = group.ranks;
  if (!members_.empty()) fill_source(bytes / float_bytes);
  job_.note_progress();
}

void Exchanger::join_devices_group(const std::vector<int>& ranks, Index bytes) {
  leave();
  communicator_ = device_.communicator.get();
  members_ = ranks;
  fill_source(bytes / float_bytes);
}

std::vector<float> Exchanger::make_float_pattern() {
  // A value is under twice this, and a float holds every whole number up to 2^24.
  value_limit_ = static_cast<std::int32_t>((1 << 23) / std::ssize(members_));
  for (Index i = 0; i < pattern_period; ++i) pattern_[i] = static_cast<float>(models::random_below(1, i, value_limit_));
  std::vector<float> sent = pattern_;
  for (float& value : sent) value += offset_of(position_);
  return sent;
}

// bf16 holds whole numbers only up to 256. So at most 16 ranks add to each place, at most 15 each, and the others send
// zero there. The pattern is that of the sums. Each of its floats has the bits of two values.
std::vector<float> Exchanger::make_half_pattern() {
  constexpr Index most_senders = 16;
  constexpr Index largest_value = 15;
  const Index size = std::ssize(members_);
  const Index stride = models::divide_up(size, most_senders);
  std::vector<float> sent(pattern_period);
  for (Index pair = 0; pair < pattern_period; ++pair) {
    std::uint32_t own_bits = 0;
    std::uint32_t sum_bits = 0;
    for (const Index place : {2 * pair + 1, 2 * pair}) {
      int own = 0;
      int sum = 0;
      for (Index sender = place % stride; sender < size; sender += stride) {
        const int value = 1 + static_cast<int>(models::random_below(sender + 1, place, largest_value));
        if (sender == position_) own = value;
        sum += value;
      }
      own_bits = own_bits << 16U | half_bits(element_, own);
      sum_bits = sum_bits << 16U | half_bits(element_, sum);
    }
    sent[pair] = std::bit_cast<float>(own_bits);
    pattern_[pair] = std::bit_cast<float>(sum_bits);
  }
  return sent;
}

void Exchanger::fill_source(Index count) {
  position_ = static_cast<int>(std::ranges::find(members_, job_.rank()) - members_.begin());
  pattern_.resize(pattern_period);
  const std::vector<float> sent = element_ == collectives::Element::fp32 ? make_float_pattern() : make_half_pattern();
  float* const staged = floats_in(staging_);
  for (Index first = 0; first < staging_floats_; first += pattern_period) std::ranges::copy(sent, staged + first);
  for (Index first = 0; first < count; first += staging_floats_) {
    backend_.upload(floats_in(source_) + first, staged, std::min(staging_floats_, count - first) * float_bytes);
  }
}

float Exchanger::offset_of(int position) const { return static_cast<float>(position % value_limit_ + 1); }

models::Kernel Exchanger::spoil_target(Index floats) {
  return backend_.prepare(models::RandomUniform{.out = {.buffer = 0, .count = floats}, .centre = unwritten},
                          {{target_.get()}, {}});
}

void Exchanger::finish() {
  const std::unique_ptr<models::Event> done = backend_.make_event(false);
  done->signal(models::Lane::compute);
  if (communicator_ != nullptr) return runtime::wait_for(*done, *communicator_);
  device_.wait_for(*done);
}

bool Exchanger::arrives(const collectives::Group& group, Collective collective, Index bytes) {
  const Index small_bytes = std::min<Index>(bytes, 1 << 20);
  const models::Kernel exchange = [&](void* stream) {
    const Index count = block_floats(collective, small_bytes, static_cast<int>(members_.size()));
    communicator_->exchange(operation_of(collective), floats_in(source_), floats_in(target_), count, stream);
  };
  bool arrived = true;
  job_.exchange_with(group.ranks, [&] {
    try {
      join_apart(group, small_bytes);
      if (!members_.empty()) backend_.launch(models::Lane::compute, exchange);
      finish();
    } catch (const collectives::CommunicationError&) {
      arrived = false;
    }
  });
  job_.note_progress();
  // When a rank's kernel ends, NCCL's proxy thread may still be sending its data, or its neighbours'. To leave aborts
  // that thread, and the receivers would then miss their deadline on a sound network.
  job_.control().barrier();
  leave();
  communicator_ = nullptr;
  finish();
  return arrived;
}

Exchanger::Mistakes Exchanger::check_unequal_blocks(Index count) {
  std::vector<Block> blocks = blocks_of(Collective::all_to_all, count);
  std::vector<Index> sent;
  std::vector<Index> received;
  for (Block& block : blocks) {
    block.length = length_of_block(block.sender, position_, count);
    received.push_back(block.length);
    sent.push_back(length_of_block(position_, block.sender, count));
  }
  const models::Kernel spoil = spoil_target(std::ssize(blocks) * count);
  const models::Kernel exchange = [&](void* stream) {
    communicator_->exchange_unequal(floats_in(source_), floats_in(target_), count, sent, received, stream);
  };
  job_.exchange_with(members_, [&] {
    backend_.launch(models::Lane::compute, spoil);
    backend_.launch(models::Lane::compute, exchange);
    finish();
  });
  return compare(blocks, count);
}

std::vector<float> Exchanger::time(Collective collective, Index count, const Repetitions& repetitions) {
  constexpr models::Lane lane = models::Lane::compute;
  const models::Kernel spoil = spoil_target(std::max<Index>(1, std::ssize(blocks_of(collective, count))) * count);
  const models::Kernel meet = [&](void* stream) { communicator_->all_reduce(floats_in(rendezvous_), 1, stream); };
  const models::Kernel exchange = [&](void* stream) {
    if (element_ == collectives::Element::fp32) {
      communicator_->exchange(operation_of(collective), floats_in(source_), floats_in(target_), count, stream);
    } else {
      communicator_->exchange_as(element_, operation_of(collective), source_.get(), target_.get(), 2 * count, stream);
    }
    job_.note_progress();
  };
  std::vector<std::unique_ptr<models::Event>> marks(repetitions.batches + 1);
  for (auto& mark : marks) mark = backend_.make_event(true);

  job_.exchange_with(members_, [&] {
    for (int i = 0; i < repetitions.warmups; ++i) backend_.launch(lane, exchange);
    backend_.launch(lane, spoil);
    backend_.launch(lane, meet);  // so that no rank's clock starts while another is still on its way
    marks[0]->signal(lane);
    for (int batch = 0; batch < repetitions.batches; ++batch) {
      for (int i = 0; i < repetitions.in_each_batch; ++i) backend_.launch(lane, exchange);
      marks[batch + 1]->signal(lane);
    }

    for (const auto& mark : marks) runtime::wait_for(*mark, *communicator_);
  });

  std::vector<float> seconds(repetitions.batches);
  for (int batch = 0; batch < repetitions.batches; ++batch) {
    seconds[batch] = static_cast<float>(marks[batch + 1]->seconds_since(*marks[batch]) / repetitions.in_each_batch);
  }
  job_.note_progress();
  return seconds;
}

std::vector<Exchanger::Block> Exchanger::blocks_of(Collective collective, Index count) const {
  const auto size = static_cast<int>(members_.size());
  Block sum{.scale = static_cast<float>(size)};
  for (int position = 0; position < size; ++position) sum.offset += offset_of(position);
  if (element_ != collectives::Element::fp32) sum = {};  // the pattern holds the sums themselves
  const auto copy_from = [&](int sender, Index first) { return Block{first, 1, offset_of(sender), sender}; };
  std::vector<Block> blocks;
  switch (collective) {
    case Collective::all_reduce:
      return {sum};
    case Collective::reduce:
      return position_ == 0 ? std::vector{sum} : blocks;
    case Collective::reduce_scatter:
      sum.first = position_ * count;
      return {sum};
    case Collective::broadcast:
      return {copy_from(0, 0)};
    case Collective::send_receive:
      return {copy_from((position_ + size - 1) % size, 0)};
    case Collective::all_gather:
    case Collective::all_to_all:
      break;
  }
  const Index first = collective == Collective::all_to_all ? position_ * count : 0;
  blocks.reserve(size);
  for (int sender = 0; sender < size; ++sender) blocks.push_back(copy_from(sender, first));
  return blocks;
}

std::int64_t Exchanger::count_wrong(const Block& block, Index first, std::span<const float> values) const {
  const std::span<const float> beyond = values.subspan(std::clamp<Index>(block.length - first, 0, std::ssize(values)));
  std::int64_t wrong = std::ssize(beyond) - std::ranges::count(beyond, unwritten);
  values = values.first(values.size() - beyond.size());
  // A period at a time, so that the inner loop has no division and vectorises.
  for (Index at = 0; at < std::ssize(values);) {
    const Index phase = (block.first + first + at) % pattern_period;
    const Index run = std::min(pattern_period - phase, std::ssize(values) - at);
    int wrong_in_run = 0;
    for (Index i = 0; i < run; ++i)
      wrong_in_run += values[at + i] == block.scale * pattern_[phase + i] + block.offset ? 0 : 1;
    wrong += wrong_in_run;
    at += run;
  }
  return wrong;
}

Exchanger::Mistakes Exchanger::check(Collective collective, Index count) {
  return compare(blocks_of(collective, count), count);
}

// One download may hold many blocks, since a large job has thousands of small ones.
Exchanger::Mistakes Exchanger::compare(const std::vector<Block>& blocks, Index count) {
  const Index total = std::ssize(blocks) * count;
  std::vector<std::int64_t> wrong(blocks.size());
  for (Index first = 0; first < total; first += staging_floats_) {
    const std::span<float> staged(floats_in(staging_), std::min(staging_floats_, total - first));
    backend_.download(staged.data(), floats_in(target_) + first, std::ssize(staged) * float_bytes);
    for (Index at = 0; at < std::ssize(staged);) {
      const Index block = (first + at) / count;
      const Index place = (first + at) % count;
      const Index run = std::min(count - place, std::ssize(staged) - at);
      wrong[block] += count_wrong(blocks[block], place, staged.subspan(at, run));
      at += run;
    }
  }
  Mistakes mistakes;
  for (std::size_t block = 0; block < blocks.size(); ++block) {
    if (wrong[block] == 0) continue;
    const int sender = blocks[block].sender;
    mistakes.sender = mistakes.values == 0 && sender >= 0 ? members_[sender] : -1;
    mistakes.values += wrong[block];
  }
  job_.note_progress();
  return mistakes;
}

}  // namespace gpuaccept::fabric
