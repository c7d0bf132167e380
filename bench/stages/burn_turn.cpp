#include "bench/burn/burn.hpp"
#include "bench/session/session.hpp"
#include "bench/stages/stages.hpp"

namespace gpuaccept::stages {

Stage burn_turn(const BurnPlan& whole, double seconds, models::Index held_bytes) {
  constexpr double set_up_seconds = 2;  // to take the memory, and to fill it once
  const auto run = [=](Session& session) {
    session.results().with([&](Results& all) {
      all.probes.burn.planned_turns = whole.turns;
      all.probes.burn.planned_seconds = whole.seconds;
    });
    burn::TurnSpec spec{.seconds = seconds,
                        .tiny = whole.tiny,
                        .host_copies = whole.host_copies,
                        .spare_bytes = session.memory_budget(held_bytes).allowed_bytes,
                        .after_wrong_result = [&] { session.look_for_faults(); }};
    if (session.spec().memory_fraction) spec.most_pattern_bytes = spec.spare_bytes;
    const runtime::Device& device = session.device();
    std::unique_ptr<models::BurnKernels> kernels;
    session.job().on_each_rank([&] { kernels = device.backend->instruments().make_burn_kernels(); });
    burn::run_turn(session.job(), device, *kernels, session.assignment().ranks, spec, session.results());
  };
  return {.name = "the burn", .allowance_seconds = set_up_seconds + seconds, .run = run};
}

}  // namespace gpuaccept::stages
