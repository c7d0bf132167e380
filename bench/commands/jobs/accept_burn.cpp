#include "bench/commands/jobs/accept_burn.hpp"

#include <algorithm>

namespace gpuaccept::cli {
namespace {

double planned_burn_in(const FittedPlan::Test& test) {
  return test.burn_share * test.timing.duration_seconds.value_or(0);
}

}  // namespace

std::optional<double> burn_seconds(const Arguments& arguments) {
  return arguments.text("burn") == "0" ? 0 : arguments.duration_seconds("burn", 7 * 24 * 3600);
}

BurnSchedule::BurnSchedule(const FittedPlan& plan, const std::vector<const FittedPlan::Test*>& tests,
                           const Arguments& arguments, bool on_gpus) {
  const std::optional<double> asked_seconds = burn_seconds(arguments);
  double planned_seconds = plan.burn_seconds;
  int turns_in_soaks = 0;
  for (const FittedPlan::Test* test : tests) {
    planned_seconds += planned_burn_in(*test);
    if (test->burn_share > 0) turns_in_soaks += test->timing.repeats;
  }
  const bool is_wanted = asked_seconds ? *asked_seconds > 0 : planned_seconds > 0 || turns_in_soaks > 0;
  if (!is_wanted) return;
  const bool tiny =
      !on_gpus || std::ranges::all_of(tests, [](const auto* test) { return test->workload.spec.shape.tiny; });
  // A tiny burn heats nothing, so each of its turns is a single pass, unless a length is asked for.
  const double seconds = asked_seconds.value_or(tiny ? 0 : planned_seconds);
  whole_ = {.turns = 1 + turns_in_soaks, .seconds = seconds, .tiny = tiny};
  scale_ = planned_seconds > 0 ? seconds / planned_seconds : 0;
  first_seconds_ = planned_seconds > 0 ? scale_ * plan.burn_seconds : seconds;
}

std::optional<session::Stage> BurnSchedule::first_turn() const {
  if (whole_.turns == 0) return std::nullopt;
  return stages::burn_turn(whole_, first_seconds_);
}

void BurnSchedule::add_turns(const FittedPlan::Test& planned, stages::TimedTest& test) const {
  if (whole_.turns == 0 || planned.burn_share == 0) return;
  const models::Index held_bytes =
      models::build_program(planned.workload.in_group(test.teams.groups.front().size()).spec).arena_bytes;
  test.soak_burn = stages::burn_turn(whole_, scale_ * planned_burn_in(planned) / planned.timing.repeats, held_bytes);
  if (test.timing.duration_seconds) *test.timing.duration_seconds -= std::min(scale_, 1.0) * planned_burn_in(planned);
}

}  // namespace gpuaccept::cli
