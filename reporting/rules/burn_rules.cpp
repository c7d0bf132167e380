// `burn`: whether any of the burn's results was wrong. `burn_formats` and `burn_power`: whether it was as hard as
// meant.
#include <map>
#include <set>

#include "reporting/analysis/burn.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/coverage_limits.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/rules/wrong_products.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

constexpr Limit least_burn_power{
    "burn_power.least_share",
    0.90,
    Unit::fraction,
    Source::ours,
    std::nullopt,
    "Under this, the check is not_measured, since the GPU was not tested at full power. That blocks no pass."};

constexpr std::string_view burn_copies = "the burn's host copies";
constexpr std::string_view burn_sums = "the burn's all-reduces";

std::vector<int> ranks_with(const Burn& burn, std::int64_t BurnTraffic::*count) {
  std::vector<int> ranks;
  for (const BurnTraffic& own : burn.traffic) {
    if (own.*count > 0) ranks.push_back(own.rank);
  }
  return ranks;
}

/// What went wrong in a GPU's memory, or in its copies.
struct TrafficFault {
  std::int64_t BurnTraffic::*wrong_words;
  std::string_view id;
  std::string_view where;
  std::string_view advice;
  Conditions conditions;
};

Grades rows_of_traffic_fault(const Results& results, const TrafficFault& fault, bool may_be_shared,
                             const Policy& policy) {
  const Burn& burn = results.probes.burn;
  const std::vector<int> ranks = ranks_with(burn, fault.wrong_words);
  PartResult row{.status = Status::fail,
                 .value = 1,
                 .fault = std::string(fault.id),
                 .advice = std::string(fault.advice),
                 .conditions = fault.conditions};
  if (may_be_shared && is_shared_fault(ranks.size(), results.ranks.size(), policy)) {
    row.part = part_of_ranks(Part::Kind::group, results, ranks);
    row.detail = fmt::format("{} of {} GPUs had wrong words {}", ranks.size(), results.ranks.size(), fault.where);
    row.advice = "Drain nothing for this. Look at what the GPUs share: the driver, their clocks, and the IOMMU.";
    row.conditions.stays_with_board = false;
    return as_shared_fault(row, results);
  }
  Grades grades;
  for (const BurnTraffic& own : burn.traffic) {
    if (own.*fault.wrong_words == 0) continue;
    row.part = part_of_gpu(results, own.rank);
    row.detail = fmt::format("{}, had {} {}", name_of_rank(results, own.rank),
                             counted(own.*fault.wrong_words, "wrong word"), fault.where);
    grades.add(row);
  }
  return grades;
}

Grades wrong_memory_and_copies(const Results& results, const Policy& policy) {
  const TrafficFault memory{&BurnTraffic::wrong_memory_words,
                            "wrong.memory",
                            "in the burn's memory patterns",
                            "The memory of these GPUs fails when it is hot. Drain their hosts, and have the boards "
                            "replaced.",
                            {.stays_with_board = true}};
  const TrafficFault copies{&BurnTraffic::wrong_copied_words,
                            "wrong.copy",
                            "in the burn's copies to the host and back",
                            "Drain these hosts. Check the GPUs' PCIe links, ACS and the IOMMU, and the host's memory.",
                            {.measurements = {std::string(burn_copies)}}};
  Grades grades = rows_of_traffic_fault(results, memory, true, policy);
  // If all of one host's GPUs copy wrongly, that points at the host.
  grades.add(rows_of_traffic_fault(results, copies, spans_hosts(results), policy));
  return grades;
}

/// A wrong value spreads to every rank that an all-reduce reaches after it. So only a host that alone got wrong sums is
/// blamed. A GPU that is known to be faulty may have spoilt them, and then they show nothing of the other hosts.
std::optional<PartResult> wrong_sums(const Results& results, bool has_faulty_gpu) {
  const std::vector<int> ranks = ranks_with(results.probes.burn, &BurnTraffic::wrong_summed_words);
  if (ranks.empty()) return std::nullopt;
  PartResult row{.status = Status::fail,
                 .part = part_of_ranks(Part::Kind::group, results, ranks),
                 .fault = "wrong.collective",
                 .detail = fmt::format("{} of {} got wrong sums from the burn's all-reduces", ranks.size(),
                                       counted(results.ranks.size(), "rank")),
                 .advice =
                     "Any rank or link may have spoilt them. Run the burn on each half of the nodes, and "
                     "'gpuaccept collectives', which tells senders from receivers.",
                 .conditions = {.across_hosts = spans_hosts(results), .measurements = {std::string(burn_sums)}}};
  if (row.part.hosts.size() == 1) {
    row.part.kind = ranks.size() == 1 ? Part::Kind::gpu : Part::Kind::host;
    row.advice = "No other host got a wrong sum. Drain this one, and check its GPUs, NVLinks and adapters for errors.";
  } else if (has_faulty_gpu) {
    row.status = Status::not_measured;
    row.advice = "The faulty GPU may have spoilt them. Run the burn again without its host.";
  }
  return row;
}

/// The formats that every rank multiplied in, in the order of the results.
std::vector<std::string> formats_of_all(const Results& results) {
  std::map<std::string_view, std::size_t> ranks;
  std::vector<std::string> formats;
  for (const ProductTally& tally : results.probes.burn.products) {
    if (tally.products > 0 && ++ranks[tally.format] == results.ranks.size()) formats.push_back(tally.format);
  }
  return formats;
}

Grades burn_gaps(const Results& results) {
  const Burn& burn = results.probes.burn;
  const auto finished = std::ranges::count(burn.turns, true, &BurnTurn::finished);
  if (finished < burn.planned_turns)
    return PartResult{.detail = fmt::format("{} of the burn's {} ran", finished, counted(burn.planned_turns, "turn"))};
  std::vector<bool> multiplied(results.ranks.size());
  std::vector<bool> patterned(results.ranks.size());
  for (const ProductTally& tally : burn.products) multiplied[tally.rank] = multiplied[tally.rank] || tally.exact > 0;
  for (const int rank : ranks_with(burn, &BurnTraffic::memory_passes)) patterned[rank] = true;
  std::vector<int> unchecked;
  for (int rank = 0; rank < std::ssize(results.ranks); ++rank) {
    if (!multiplied[rank] || !patterned[rank]) unchecked.push_back(rank);
  }
  if (unchecked.empty()) return {};
  return PartResult{.part = part_of_ranks(Part::Kind::gpu, results, unchecked),
                    .detail = fmt::format("{}, had no {} in the burn", name_of_rank(results, unchecked.front()),
                                          multiplied[unchecked.front()] ? "memory pattern" : "product")};
}

PartResult burn_pass(const Results& results) {
  const Burn& burn = results.probes.burn;
  PartResult row{.status = Status::pass};
  double products = 0;
  for (const ProductTally& tally : burn.products) {
    products += static_cast<double>(tally.products);
    if (tally.products > 0) row.conditions.measurements.insert(products_in(tally.format));
  }
  std::vector<std::string> checked{grouped(products) + " products", "the memory patterns"};
  if (!ranks_with(burn, &BurnTraffic::copied_bytes).empty()) {
    checked.emplace_back("the host copies");
    row.conditions.measurements.emplace(burn_copies);
  }
  if (!ranks_with(burn, &BurnTraffic::summed_bytes).empty()) {
    checked.emplace_back("the all-reduces");
    row.conditions.measurements.emplace(burn_sums);
  }
  const std::string length = burn.planned_seconds > 0 ? duration_of(analysis::burned_seconds(results)) : "one pass";
  row.detail = fmt::format("all right in {}: {}", length, joined(checked, ", "));
  return row;
}

Grades burn_of(const Results& results, const Criteria& criteria) {
  if (results.probes.burn.planned_turns == 0) return {};
  Grades grades = wrong_products_of_burn(results, criteria.policy);
  grades.add(wrong_memory_and_copies(results, criteria.policy));
  const auto blames_a_gpu = [](const PartResult& row) {
    return falls_short(row.status) && is_on_one_host(row.part.kind);
  };
  grades.add(wrong_sums(results, std::ranges::any_of(grades.rows, blames_a_gpu)));
  // As for a fault in training that takes time to show.
  const double seconds_to_show =
      std::min(criteria.policy.value(coverage_limits::share_to_show) * analysis::burned_seconds(results),
               criteria.policy.value(coverage_limits::longest_to_show));
  for (PartResult& row : grades.rows) row.conditions.burn_seconds = seconds_to_show;
  grades.add(burn_gaps(results));
  grades.add(burn_pass(results));
  return grades;
}

Grades burn_formats_of(const Results& results, const Criteria& /*criteria*/) {
  std::map<std::string, std::vector<const ProductTally*>> refused;  // by format
  for (const ProductTally& tally : results.probes.burn.products) {
    if (!tally.refusal.empty()) refused[tally.format].push_back(&tally);
  }
  Grades grades;
  if (const std::vector<std::string> formats = formats_of_all(results); !formats.empty())
    grades.add({.status = Status::pass, .detail = joined(formats, ", ")});
  for (const auto& [format, tallies] : refused) {
    // Which Blackwell GPUs get these two depends on the release of cuBLAS.
    const bool has_block_scales = format == "mxfp8" || format == "nvfp4";
    grades.add({.required = !has_block_scales,
                .part = part_of_ranks(Part::Kind::gpu, results, transformed(tallies, &ProductTally::rank)),
                .detail = fmt::format("{} was refused on {}: {}", format, counted(tallies.size(), "GPU"),
                                      tallies.front()->refusal),
                .advice = "Nothing was multiplied in that format. Rerun with a later release of cuBLAS."});
  }
  return grades;
}

Grades burn_power_of(const Results& results, const Criteria& criteria) {
  const std::vector<BurnTurn>& turns = results.probes.burn.turns;
  if (turns.empty() || on_cpus(results.ranks)) return {};
  const std::vector<analysis::BurnPower> powers = analysis::burn_powers(results);
  if (powers.empty() && std::ranges::all_of(turns, &BurnTurn::tiny))
    return PartResult{.status = Status::not_applicable, .detail = "the burn was tiny"};
  if (powers.empty()) return PartResult{.detail = "NVML gave no power limit, or no reading of power during the burn"};

  const analysis::BurnPower& lowest = powers.front();
  const double least_share = criteria.policy.value(least_burn_power);
  const auto short_gpus = std::ranges::count_if(
      powers, [&](const analysis::BurnPower& own) { return own.share() + rounding_error < least_share; });
  PartResult row{.status = Status::pass,
                 .value = lowest.share(),
                 .threshold = least_share,
                 .comparison = ">=",
                 .unit = "fraction",
                 .source = criteria.policy.source(least_burn_power),
                 .detail = fmt::format("the GPU that drew least: {:.0f} of {:.0f} W", lowest.mean_w, lowest.limit_w)};
  if (short_gpus > 0) {
    row.status = Status::not_measured;
    row.detail = fmt::format("the burn fell short of {:g}% of the power limit on {} of {}; {}, drew {:.0f} of {:.0f} W",
                             100 * least_share, short_gpus, counted(powers.size(), "GPU"),
                             name_of_rank(results, lowest.rank), lowest.mean_w, lowest.limit_w);
    row.advice =
        "These GPUs, their cooling and their power supplies were not tested at full power. If only a few are short, "
        "look at their clocks and temperatures.";
  } else if (powers.size() < results.ranks.size()) {
    row.status = Status::not_measured;
    row.detail += fmt::format("; {} gave no reading", counted(results.ranks.size() - powers.size(), "GPU"));
  }
  return row;
}

}  // namespace

const Rule rules::burn{.id = "burn",
                       .need = Need::like_the_first,
                       .retest = {Redo::any_training, Load::any},
                       .source = Source::ours,
                       .value = "Wrong results in the burn, and in the GEMM probes.",
                       .limits = {shared_fault_share},
                       .of_run = burn_of,
                       .of_node = burn_of};

const Rule rules::burn_formats{.id = "burn_formats",
                               .need = Need::optional,
                               .retest = {Redo::any_training, Load::any},
                               .source = Source::ours,
                               .of_run = burn_formats_of};

const Rule rules::burn_power{.id = "burn_power",
                             .need = Need::optional,
                             .retest = {Redo::any_training, Load::any},
                             .source = Source::ours,
                             .value = "Each GPU's mean power during the burn, as a share of its limit.",
                             .limits = {least_burn_power},
                             .of_run = burn_power_of,
                             .rests_on_speed = true};

}  // namespace gpuaccept::acceptance
