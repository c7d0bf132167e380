#include "bench/training/live_segment.hpp"

#include <algorithm>

#include "collectives/packing.hpp"
#include "reporting/results/step_axis.hpp"

namespace gpuaccept::training {
namespace {

struct SegmentHead {
  LiveSegment::Place place;
  std::size_t steps = 0;
  double end_seconds = 0;
};

SegmentHead head_of(std::string_view bytes) {
  const auto heads = collectives::from_bytes<SegmentHead>(bytes.substr(0, sizeof(SegmentHead)));
  return heads.empty() ? SegmentHead{} : heads.front();
}

}  // namespace

std::span<StepSample> LiveSegment::begin(const Place& place, std::size_t steps) {
  const std::lock_guard lock(mutex_);
  place_ = place;
  finished_ = 0;
  samples_.resize(steps);
  return samples_;
}

void LiveSegment::note_finished(std::size_t steps, double now_seconds) {
  end_seconds_ = now_seconds;
  finished_ = steps;
}

std::string LiveSegment::bytes() const {
  const std::lock_guard lock(mutex_);
  const SegmentHead head{place_, finished_, end_seconds_};
  return collectives::to_bytes<SegmentHead>({&head, 1}) +
         collectives::to_bytes<StepSample>(std::span(samples_).first(head.steps));
}

void merge_segments(Results& results, const std::vector<std::string>& bytes_by_rank) {
  if (results.training.empty() || bytes_by_rank.size() != results.ranks.size()) return;
  TrainingTest& test = results.training.back();
  const LiveSegment::Place place = head_of(bytes_by_rank[test.ranks.front()]).place;
  if (place.test != std::ssize(results.training) - 1) return;
  std::size_t steps = SIZE_MAX;
  for (const int rank : test.ranks) {
    const SegmentHead head = head_of(bytes_by_rank[rank]);
    steps = std::min(steps, head.place.same_steps(place) ? head.steps : 0);
  }
  std::int64_t& steps_run = test.steps_run[place.repeat];
  const std::size_t end = place.first_step + steps;
  if (place.first_step > steps_run || static_cast<std::int64_t>(end) <= steps_run) return;

  if (end > test.steps()) resize_steps(test, std::max(end, test.steps() + test.steps() / 4));
  const std::size_t axis = test.steps();
  for (std::size_t member = 0; member < test.ranks.size(); ++member) {
    const std::string_view bytes = bytes_by_rank[test.ranks[member]];
    const auto samples = collectives::from_bytes<StepSample>(bytes.substr(sizeof(SegmentHead)));
    const std::size_t row = place.repeat * test.ranks.size() + member;
    for (std::size_t step = 0; step < steps; ++step) {
      test.step_seconds[row * axis + place.first_step + step] = samples[step].seconds;
      test.loss[row * axis + place.first_step + step] = samples[step].loss;
    }
    test.repeat_start_seconds[row] = head_of(bytes).place.repeat_start_seconds;
    test.repeat_end_seconds[row] = head_of(bytes).end_seconds;
  }
  steps_run = static_cast<std::int64_t>(end);
}

}  // namespace gpuaccept::training
