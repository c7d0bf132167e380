#pragma once

#include <functional>

#include "bench/runtime/job.hpp"
#include "reporting/rules/suspects.hpp"

// How the ranks take a probe together, and how its results reach rank 0. Every rank makes each call together.
namespace gpuaccept::probes {

/// When each rank is measured, by rank: those with one number go at once, and those with -1 sit out.
using Turns = std::vector<int>;

/// A recheck's turns, given those of the first round.
Turns turns_for(const acceptance::Recheck& recheck, const Turns& usual);

/// Calls `measure` in this rank's turn. Rank 0 adds `round` to the results, with each rank's seconds.
void time_in_turns(runtime::Job& job, runtime::SharedResults& results, ProbeRound round, const Turns& turns,
                   const std::function<std::vector<float>()>& measure, int peer = -1);

/// Calls `measure_again` for each recheck that the results so far call for, until they call for none.
/// `test` is as in acceptance::plan_rechecks(). Only rank 0's criteria count.
void recheck_suspects(runtime::Job& job, runtime::SharedResults& results, const acceptance::Criteria& criteria,
                      const std::string& test, const std::function<void(const acceptance::Recheck&)>& measure_again);

/// Rank 0 adds an omission for each rank that gives a reason.
void record_omissions(runtime::Job& job, runtime::SharedResults& results, std::string_view probe,
                      const std::string& reason);

}  // namespace gpuaccept::probes
