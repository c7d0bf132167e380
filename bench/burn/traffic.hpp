#pragma once

#include "bench/burn/free_memory.hpp"
#include "bench/burn/stream.hpp"
#include "models/backend/burn_kernels.hpp"

namespace gpuaccept::burn {

/// Each of four patterns, and then its inverse.
inline constexpr int memory_patterns = 8;

/// What runs beside one rank's products: patterns in its memory, copies to the host and back, and all-reduces. The data
/// is new each time, and every word is checked on the device. Every rank makes each call together.
class Traffic {
 public:
  /// The device's own back end lends both its lanes, and `second` its communication lane. Without `copy_bytes` there
  /// are no copies. It waits for no other rank.
  Traffic(runtime::Job& job, const runtime::Device& device, models::Backend& second, models::BurnKernels& kernels,
          models::Index copy_bytes, models::Index sum_bytes);

  /// Runs the copies and the all-reduce, to see how many will fill half of a round.
  void fit_to_rounds_of(double seconds);
  /// After that: takes the free memory, and writes the first pattern. Each round will visit `share_in_round` of it.
  void take_memory(models::Index most_bytes, double share_in_round);

  void launch_round();
  bool has_finished_round();
  void finish_round();

  /// Between rounds: what has been done since the last call.
  BurnTraffic take_counts();

 private:
  struct WrongWords {
    std::uint64_t memory = 0;
    std::uint64_t copied = 0;
    std::uint64_t summed = 0;
  };

  WrongWords* wrong_on_device() const { return reinterpret_cast<WrongWords*>(wrong_.get()); }
  models::BurnPattern memory_pattern(std::int64_t visit) const;
  /// This rank's part of an all-reduce, or its result.
  models::BurnPattern summand(std::uint64_t number) const;
  models::BurnPattern sum(std::uint64_t number) const;
  void visit_next_block();
  void copy_once();
  void sum_once();
  void finish_sums();

  runtime::Job& job_;
  const runtime::Device& device_;
  models::BurnKernels& kernels_;
  models::Index copy_bytes_, sum_bytes_;
  models::Memory wrong_, outgoing_, on_host_, incoming_, summed_;
  std::vector<MemoryBlock> blocks_;
  Stream memory_stream_, copy_stream_, sum_stream_;
  std::int64_t visits_in_round_ = 0, copies_in_round_ = 0, sums_in_round_ = 0;
  std::int64_t visits_ = 0;
  std::uint64_t copies_ = 0, sums_ = 0;
  std::vector<int> everyone_ = job_.control().everyone().ranks;
  std::int32_t sum_of_offsets_ = 0;
  BurnTraffic counts_;
};

}  // namespace gpuaccept::burn
