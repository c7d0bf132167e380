#pragma once

#include <map>

#include "bench/runtime/job.hpp"
#include "models/backend/burn_data.hpp"

// How the ranks' products become counts in the results. The burn and the GEMM probes share it.
namespace gpuaccept::burn {

/// What one rank made of one pair of factors, which it multiplied several times.
struct RoundResult {
  std::uint64_t digest = 0;  ///< the commonest
  std::int32_t products = 0;
  std::int32_t wrong = 0;  ///< unlike the exact answer; or without one, unlike the commonest
  models::NumberFormat format = models::NumberFormat::fp32;
  bool exact = false;
};

/// From each product's digest.
RoundResult result_of_round(models::NumberFormat format, const std::vector<std::uint64_t>& digests,
                            std::optional<std::uint64_t> exact_digest = std::nullopt);

/// The library's reason for each format that it refused.
using Refusals = std::map<models::NumberFormat, std::string>;

/// One rank's part of some rounds. All ranks had the same factors in a round, if they had the same format.
struct RankRounds {
  std::string kind;  ///< as Device::kind
  Refusals refusals;
  std::vector<RoundResult> rounds;  ///< as many on every rank

  static constexpr void fields(auto& field) {
    field.others(&RankRounds::kind, &RankRounds::refusals, &RankRounds::rounds);
  }
};

/// Ranks of one kind vote on each result that has no exact answer. `tallies` is empty or from an earlier call, and has
/// an entry for each rank and format. Returns whether any result was wrong or in dispute.
bool add_to_tallies(std::vector<ProductTally>& tallies, const std::vector<RankRounds>& by_rank);

}  // namespace gpuaccept::burn
