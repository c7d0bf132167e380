#include "bench/burn/traffic.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gpuaccept::burn {
namespace {

/// Each summand is under twice this, and a float holds every whole number up to 2^24. So a sum is exact in any order.
std::int32_t summand_limit(int ranks) { return (1 << 23) / ranks; }

std::int32_t offset_of_rank(int rank, int ranks) { return rank % summand_limit(ranks) + 1; }

}  // namespace

Traffic::Traffic(runtime::Job& job, const runtime::Device& device, models::Backend& second,
                 models::BurnKernels& kernels, models::Index copy_bytes, models::Index sum_bytes)
    : job_(job),
      device_(device),
      kernels_(kernels),
      copy_bytes_(copy_bytes),
      sum_bytes_(device.communicator && job.size() > 1 ? sum_bytes : 0),
      wrong_(device.backend->allocate(sizeof(WrongWords))),
      memory_stream_(*device.backend, models::Lane::compute),
      copy_stream_(second, models::Lane::communication),
      sum_stream_(*device.backend, models::Lane::communication) {
  models::Backend& backend = *device.backend;
  if (copy_bytes_ > 0) {
    outgoing_ = backend.allocate(copy_bytes_);
    on_host_ = backend.allocate_staging(copy_bytes_);
    incoming_ = backend.allocate(copy_bytes_);
  }
  // A rank that has nothing to sum writes here all the same, which loads the patterns' kernel.
  const models::Index bytes = std::max<models::Index>(sum_bytes_, 16);
  summed_ = backend.allocate(bytes);
  sum_stream_.launch({kernels_.write(summed_.get(), bytes, summand(0))});
  sum_stream_.finish();
  for (int rank = 0; rank < job.size(); ++rank) sum_of_offsets_ += offset_of_rank(rank, job.size());
}

void Traffic::fit_to_rounds_of(double seconds) {
  const auto count_in_round = [&](const std::function<void()>& run_once) {
    constexpr double most = 256;
    run_once();  // NCCL connects at its first call
    job_.control().barrier();
    const double start_seconds = job_.seconds();
    run_once();
    const double each_seconds = job_.control().largest(job_.seconds() - start_seconds);
    return static_cast<std::int64_t>(std::clamp(seconds / 2 / std::max(each_seconds, 1e-6), 1.0, most));
  };
  if (copy_bytes_ > 0) {
    copies_in_round_ = count_in_round([&] {
      copy_once();
      copy_stream_.finish();
    });
  }
  if (sum_bytes_ > 0) {
    sums_in_round_ = count_in_round([&] {
      sum_once();
      finish_sums();
    });
  }
}

void Traffic::take_memory(models::Index most_bytes, double share_in_round) {
  blocks_ = take_free_memory(job_, device_, most_bytes);
  visits_in_round_ = static_cast<std::int64_t>(std::ceil(share_in_round * static_cast<double>(blocks_.size())));
  for (std::int64_t block = 0; block < std::ssize(blocks_); ++block)
    memory_stream_.launch({kernels_.write(blocks_[block].memory.get(), blocks_[block].bytes, memory_pattern(block))});
  memory_stream_.finish();
}

/// The visits go round the blocks. A block's key is its own, so that two blocks which reach the same cells disagree.
models::BurnPattern Traffic::memory_pattern(std::int64_t visit) const {
  const auto pass = static_cast<std::uint64_t>(visit / std::ssize(blocks_));
  return {.kind = static_cast<models::BurnPattern::Kind>(pass % memory_patterns / 2),
          .inverted = pass % 2 == 1,
          .key = models::random_bits(pass / 2, visit % std::ssize(blocks_))};
}

models::BurnPattern Traffic::summand(std::uint64_t number) const {
  return {.kind = models::BurnPattern::Kind::summand,
          .key = models::random_bits(0, number),
          .limit = summand_limit(job_.size()),
          .plus = offset_of_rank(job_.rank(), job_.size())};
}

models::BurnPattern Traffic::sum(std::uint64_t number) const {
  models::BurnPattern pattern = summand(number);
  pattern.times = job_.size();
  pattern.plus = sum_of_offsets_;
  return pattern;
}

/// It reads what the last visit wrote. All the other blocks were visited since, so no cache still holds that.
void Traffic::visit_next_block() {
  const MemoryBlock& block = blocks_[visits_ % std::ssize(blocks_)];
  memory_stream_.launch(
      {kernels_.check_and_write(block.memory.get(), block.bytes, memory_pattern(visits_),
                                memory_pattern(visits_ + std::ssize(blocks_)), &wrong_on_device()->memory)});
  if (++visits_ % std::ssize(blocks_) == 0) ++counts_.memory_passes;
}

void Traffic::copy_once() {
  const models::BurnPattern sent{.kind = models::BurnPattern::Kind::random,
                                 .key = models::random_bits(job_.rank(), copies_++)};
  copy_stream_.launch({kernels_.write(outgoing_.get(), copy_bytes_, sent),
                       kernels_.copy(on_host_.get(), outgoing_.get(), copy_bytes_),
                       kernels_.copy(incoming_.get(), on_host_.get(), copy_bytes_),
                       kernels_.check_and_write(incoming_.get(), copy_bytes_, sent, {}, &wrong_on_device()->copied)});
  counts_.copied_bytes += copy_bytes_;
}

void Traffic::sum_once() {
  const models::Kernel all_reduce = [this](void* stream) {
    device_.communicator->all_reduce(reinterpret_cast<float*>(summed_.get()), sum_bytes_ / size_of(models::DType::f32),
                                     stream);
  };
  job_.exchange_with(everyone_, [&] {
    sum_stream_.launch({all_reduce, kernels_.check_and_write(summed_.get(), sum_bytes_, sum(sums_), summand(sums_ + 1),
                                                             &wrong_on_device()->summed)});
  });
  ++sums_;
  counts_.summed_bytes += sum_bytes_;
}

void Traffic::finish_sums() {
  job_.exchange_with(everyone_, [&] { device_.wait_for(sum_stream_.end()); });
  sum_stream_.finish();
}

void Traffic::launch_round() {
  for (std::int64_t i = 0; i < visits_in_round_; ++i) visit_next_block();
  for (std::int64_t i = 0; i < copies_in_round_; ++i) copy_once();
  for (std::int64_t i = 0; i < sums_in_round_; ++i) sum_once();
}

bool Traffic::has_finished_round() {
  return memory_stream_.end().happened() && copy_stream_.end().happened() && sum_stream_.end().happened();
}

void Traffic::finish_round() {
  memory_stream_.finish();
  copy_stream_.finish();
  finish_sums();
}

BurnTraffic Traffic::take_counts() {
  WrongWords wrong;
  const WrongWords none;
  device_.backend->download(&wrong, wrong_.get(), sizeof wrong);
  device_.backend->upload(wrong_.get(), &none, sizeof none);
  BurnTraffic counts = std::exchange(counts_, {});
  counts.rank = job_.rank();
  for (const MemoryBlock& block : blocks_) counts.memory_bytes += block.bytes;
  counts.wrong_memory_words = static_cast<std::int64_t>(wrong.memory);
  counts.wrong_copied_words = static_cast<std::int64_t>(wrong.copied);
  counts.wrong_summed_words = static_cast<std::int64_t>(wrong.summed);
  return counts;
}

}  // namespace gpuaccept::burn
