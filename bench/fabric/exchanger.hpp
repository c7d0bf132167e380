#pragma once

#include <memory>
#include <span>
#include <vector>

#include "bench/runtime/device.hpp"
#include "bench/runtime/job.hpp"
#include "reporting/results/fabric.hpp"

namespace gpuaccept::fabric {

/// Runs, times and checks one rank's collectives, out of place.
///
/// The rank at position p of its group sends pattern[i % period] + p + 1 as its i-th value. These are whole numbers,
/// small enough for any sum of them to be exact in any order, so every value of every result is known.
class Exchanger {
 public:
  /// Takes two buffers of `most_bytes` on the device. An `element` of 16 bits is only for collectives that sum. Counts
  /// are then still of four bytes each, and so of pairs of values.
  Exchanger(runtime::Job& job, runtime::Device& device, models::Index most_bytes,
            collectives::Element element = collectives::Element::fp32);

  /// Leaves the last group, and fills the first `bytes` of the source for this one. Every rank calls this together; one
  /// that sits out gives an empty group. The whole job uses the device's own communicator.
  void join(const collectives::Group& group, models::Index bytes);
  /// The same, always on a new communicator. What NCCL allocates for it is freed as the group is left.
  void join_apart(const collectives::Group& group, models::Index bytes);
  /// The same for the group of the device's own communicator. This rank may call it alone.
  void join_devices_group(const std::vector<int>& ranks, models::Index bytes);
  void leave() { own_communicator_.reset(); }
  const std::vector<int>& members() const { return members_; }

  struct Repetitions {
    int warmups = 0;
    int batches = 1;
    int in_each_batch = 1;
  };
  /// The mean time of a collective in each batch, on the device's clock. The group's ranks call this together.
  std::vector<float> time(Collective collective, models::Index count, const Repetitions& repetitions);

  struct Mistakes {
    std::int64_t values = 0;
    int sender = -1;  ///< the job's rank that they all came from, if there is one
  };
  /// Compares every value that `time` has just left in the target.
  Mistakes check(Collective collective, models::Index count);
  /// Runs and checks an all-to-all whose blocks have any length up to `count`.
  Mistakes check_unequal_blocks(models::Index count);

  /// Joins a group that has a deadline, tries a small collective of at most `bytes`, and leaves. Every rank calls this
  /// together.
  bool arrives(const collectives::Group& group, Collective collective, models::Index bytes);

 private:
  /// A run of the target that must hold scale x pattern[(first + i) % period] + offset.
  struct Block {
    models::Index first = 0;
    float scale = 1;
    float offset = 0;
    int sender = -1;                   ///< a position in the group; -1 for a sum
    models::Index length = INT64_MAX;  ///< what lies beyond it must be as `spoil_target` left it
  };

  void fill_source(models::Index count);
  /// Both set `pattern_`, and return one period of what this rank sends.
  std::vector<float> make_float_pattern();
  std::vector<float> make_half_pattern();
  float offset_of(int position) const;
  models::Kernel spoil_target(models::Index floats);
  /// Returns when the compute lane has done all that was launched on it.
  void finish();
  Mistakes compare(const std::vector<Block>& blocks, models::Index count);
  std::vector<Block> blocks_of(Collective collective, models::Index count) const;
  /// `values` are those of the block from its `first` on.
  std::int64_t count_wrong(const Block& block, models::Index first, std::span<const float> values) const;

  runtime::Job& job_;
  runtime::Device& device_;
  models::Backend& backend_;
  collectives::Element element_;
  models::Memory source_, target_, rendezvous_;
  models::Index staging_floats_;
  models::Memory staging_;

  std::vector<int> members_;
  int position_ = 0;
  std::int32_t value_limit_ = 1;
  std::vector<float> pattern_;
  std::unique_ptr<collectives::Communicator> own_communicator_;
  collectives::Communicator* communicator_ = nullptr;
};

}  // namespace gpuaccept::fabric
