#pragma once

#include <functional>
#include <optional>

#include "bench/burn/free_memory.hpp"
#include "bench/probes/gpu_probes.hpp"
#include "bench/probes/plain_work.hpp"
#include "bench/runtime/job.hpp"
#include "models/backend/burn_data.hpp"
#include "reporting/rules/suspects.hpp"

// What a probe's own file needs. docs/architecture.md shows how to add one.

namespace gpuaccept::probes {

// How the ranks take a probe together, and how its results reach rank 0. Every rank makes each call together.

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

using burn::mebibyte;

/// A probe's settings, for each size that it runs at.
template <typename Sizes>
struct BySize {
  Sizes full;  ///< may take 2.5 GiB of the GPU's memory
  Sizes tiny;  ///< for --size tiny, and for a GPU with less than that to spare
  Sizes cpu;
};

struct TimedWork {
  Sampling sampling;
  models::Index work_per_launch = 0;  ///< in the probe's `work_units`
  std::function<void()> launch;       ///< queues that work on the compute lane
  Turns turns;                        ///< empty for all ranks at once
  int peer = -1;                      ///< the rank that this one copies to
};

/// One rank's part in one measurement of a probe. Every rank makes each call together.
struct Measurement {
  runtime::Job& job;
  const runtime::Device& device;
  models::Backend& backend;
  const ProbeSpec& spec;
  const ProbeKind& kind;
  const acceptance::Recheck& request;  ///< its number is 0 for the first measurement
  runtime::SharedResults& results;
  std::string test;  ///< the training test that has just heated the GPUs, if one has

  bool is_full_size() const;
  template <typename Sizes>
  const Sizes& choose(const BySize<Sizes>& sizes) const {
    if (!spec.capabilities.gpu) return sizes.cpu;
    return is_full_size() ? sizes.full : sizes.tiny;
  }

  /// Times the work, and adds a round to the results. A rank without a `launch` sits out, and so may others in a
  /// recheck. Returns whether this rank took part.
  bool time(const TimedWork& work) const;
  /// For a product, whose rate is limited by power. It times a `trial`, and goes by the job's fastest GPU, since every
  /// rank must take as many samples of the same work.
  Sampling sustained_sampling(const Sampling& trial, const std::function<void()>& launch) const;
  /// Adds what came of one product, from the digests of its results before and after it was timed.
  void record_products(models::NumberFormat format, const std::vector<std::uint64_t>& digests) const;
  /// Adds what the copies delivered, from the ranks that received any.
  void record_copy(const std::optional<CopyTest>& own) const;
};

struct Probe {
  ProbeKind kind;
  std::function<void(const Measurement&)> measure;
};

/// `format` is "bf16", for example.
ProbeKind gemm_kind(std::string_view format);

/// Those that ranks with these capabilities can take, in the order in which they do.
std::vector<Probe> all_probes(const training::Capabilities& capabilities);

}  // namespace gpuaccept::probes
