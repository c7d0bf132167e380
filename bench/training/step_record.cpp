#include "bench/training/step_record.hpp"

#include <algorithm>
#include <new>

#include "reporting/text/lists.hpp"

namespace gpuaccept::training {
namespace {

std::int64_t steps_held(const Results& results) {
  std::int64_t held = 0;
  for (const TrainingTest& test : results.training) held += std::ssize(test.step_seconds);
  return held;
}

bool make_room_for_every_step(TrainingTest& test, std::int64_t steps) {
  try {
    resize_steps(test, steps);
  } catch (const std::bad_alloc&) {
    test.step_seconds = std::vector<float>();
    test.loss = std::vector<float>();
    return false;
  }
  return true;
}

}  // namespace

std::int64_t open_test(Results& results, TrainingTest test, int repeats, std::int64_t steps, bool by_the_clock,
                       std::int64_t most_steps_kept) {
  const auto rows = repeats * std::ssize(test.ranks);
  test.steps_planned.assign(repeats, steps);
  test.steps_run.assign(repeats, 0);
  test.repeat_start_seconds.assign(rows, never_run);
  test.repeat_end_seconds.assign(rows, never_run);
  const std::int64_t room = by_the_clock ? steps + steps / 10 : steps;
  std::int64_t held = steps_held(results);
  for (const Results& attempt : results.earlier_attempts) held += steps_held(attempt);
  test.summarised = room > (most_steps_kept - held) / rows || !make_room_for_every_step(test, room);
  std::int64_t window_steps = 0;
  if (test.summarised) {
    window_steps = analysis::steps_per_window(results, test.ranks.size(), repeats * room);
    // Pages that are never written cost nothing, while growing would hold two copies.
    test.cells.reserve((repeats * room / window_steps + repeats) * test.ranks.size());
  }
  results.training.push_back(std::move(test));
  return window_steps;
}

bool record_segment(Results& results, std::vector<SegmentReport> by_rank, std::int64_t steps,
                    std::int64_t window_steps) {
  TrainingTest& test = results.training.back();
  bool wrong = false;
  for (std::size_t place = 0; place < test.ranks.size(); ++place) {
    const SegmentReport& own = by_rank[test.ranks[place]];
    const SegmentReport& first_of_group = by_rank[test.ranks[place - place % test.world_size()]];
    wrong = wrong || own.summary.first_bad_loss || own.weights_digest != first_of_group.weights_digest;
    test.routed_choices += own.routed_choices;
    test.dropped_choices += own.dropped_choices;
  }
  const auto finished = transformed(by_rank, [](SegmentReport& report) { return std::move(report.steps); });
  if (!test.summarised) {
    merge_segments(results, finished);
    return wrong;
  }
  const auto summaries = transformed(test.ranks, [&](int rank) { return std::move(by_rank[rank].summary); });
  const StepWindow segment =
      window_of(test, finished, steps, static_cast<double>(steps) * summaries.front().cell.mean_seconds);
  analysis::add_segment(test, segment, summaries, window_steps);
  for (std::size_t place = 0; place < test.ranks.size(); ++place) {
    const std::size_t row = segment.repeat * test.ranks.size() + place;
    test.repeat_start_seconds[row] = finished[test.ranks[place]].place.repeat_start_seconds;
    test.repeat_end_seconds[row] = finished[test.ranks[place]].end_seconds;
  }
  return wrong;
}

}  // namespace gpuaccept::training
