#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "reporting/results/fields.hpp"

// The raw record of the burn. It holds counts, so it is as large after three days as after three seconds.

namespace gpuaccept {

/// What came of one rank's products in one number format. Each count is of products.
struct ProductTally {
  int rank = 0;
  std::string format;   ///< "fp64"
  int peer_group = 0;   ///< the lowest rank with the same device and libraries. Only such ranks need agree
  std::string refusal;  ///< why the library would not run it; empty if it did, or if the device lacks the format
  std::int64_t products = 0;
  std::int64_t exact = 0;  ///< those whose answer is known
  std::int64_t wrong_exact = 0;
  std::int64_t unrepeated = 0;  ///< the others that differed from the rank's own usual result for the same factors
  std::int64_t compared = 0;    ///< those that were compared with another rank's
  std::int64_t outvoted = 0;    ///< more ranks agreed on another result
  std::int64_t disputed = 0;    ///< the ranks disagreed, and no result had the most votes

  bool is_wrong_by_itself() const { return wrong_exact > 0 || unrepeated > 0; }
  bool operator==(const ProductTally&) const = default;
  static constexpr void fields(auto& field) {
    constexpr Storage count{.range = Range{0, 1e15}};
    field("rank", &ProductTally::rank, {.range = rank_of_job});
    field("format", &ProductTally::format);
    field("peer_group", &ProductTally::peer_group, {.range = rank_of_job});
    field("refusal", &ProductTally::refusal);
    field("products", &ProductTally::products, count);
    field("exact", &ProductTally::exact, count);
    field("wrong_exact", &ProductTally::wrong_exact, count);
    field("unrepeated", &ProductTally::unrepeated, count);
    field("compared", &ProductTally::compared, count);
    field("outvoted", &ProductTally::outvoted, count);
    field("disputed", &ProductTally::disputed, count);
  }
};

/// What one rank stored, copied and summed beside its products. A word has 64 bits.
struct BurnTraffic {
  int rank = 0;
  std::int64_t memory_bytes = 0;  ///< the most that any turn covered
  std::int64_t memory_passes = 0;
  std::int64_t wrong_memory_words = 0;
  std::int64_t copied_bytes = 0;  ///< to the host and back
  std::int64_t wrong_copied_words = 0;
  std::int64_t summed_bytes = 0;  ///< by all-reduces
  std::int64_t wrong_summed_words = 0;

  bool operator==(const BurnTraffic&) const = default;
  static constexpr void fields(auto& field) {
    constexpr Storage count{.range = not_negative};
    constexpr Storage bytes{.units = "byte", .range = not_negative};
    field("rank", &BurnTraffic::rank, {.range = rank_of_job});
    field("memory_bytes", &BurnTraffic::memory_bytes, bytes);
    field("memory_passes", &BurnTraffic::memory_passes, count);
    field("wrong_memory_words", &BurnTraffic::wrong_memory_words, count);
    field("copied_bytes", &BurnTraffic::copied_bytes, bytes);
    field("wrong_copied_words", &BurnTraffic::wrong_copied_words, count);
    field("summed_bytes", &BurnTraffic::summed_bytes, bytes);
    field("wrong_summed_words", &BurnTraffic::wrong_summed_words, count);
  }
};

/// One stretch of the burn, on all ranks at once.
struct BurnTurn {
  double planned_seconds = 0;  ///< 0 for a single pass over every format, range and pattern
  double start_seconds = 0;    ///< on the run's clock
  double end_seconds = 0;      ///< so far
  bool tiny = false;
  bool finished = false;

  bool operator==(const BurnTurn&) const = default;
  static constexpr void fields(auto& field) {
    constexpr Storage seconds{.units = "s", .range = not_negative};
    field("planned_seconds", &BurnTurn::planned_seconds, seconds);
    field("start_seconds", &BurnTurn::start_seconds, seconds);
    field("end_seconds", &BurnTurn::end_seconds, seconds);
    field("tiny", &BurnTurn::tiny);
    field("finished", &BurnTurn::finished);
  }
};

struct Burn {
  int planned_turns = 0;  ///< 0 in a run that has begun no burn
  double planned_seconds = 0;
  std::vector<BurnTurn> turns;
  std::vector<ProductTally> products;  ///< over all the turns
  std::vector<BurnTraffic> traffic;

  bool operator==(const Burn&) const = default;
  static constexpr void fields(auto& field) {
    field("planned_turns", &Burn::planned_turns, {.range = above_zero});
    field("planned_seconds", &Burn::planned_seconds, {.range = not_negative});
    field.others(&Burn::turns, &Burn::products, &Burn::traffic);
  }
};

}  // namespace gpuaccept
