#include "reporting/analysis/burn.hpp"

#include <algorithm>

#include "reporting/render/html/sections.hpp"
#include "reporting/render/wording.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::render {
namespace {

/// One format's tallies, summed over the ranks.
struct FormatTotals {
  std::string format;
  double products = 0;
  double exact = 0;
  double compared = 0;
  std::vector<std::string> odd_gpus;
  std::string refusal;
};

Html burn_format_table(const Results& results) {
  std::vector<FormatTotals> formats;
  for (const ProductTally& tally : results.probes.burn.products) {
    if (tally.products == 0 && tally.refusal.empty()) continue;
    const auto known = std::ranges::find(formats, tally.format, &FormatTotals::format);
    FormatTotals& totals = known == formats.end() ? formats.emplace_back(FormatTotals{tally.format}) : *known;
    totals.products += static_cast<double>(tally.products);
    totals.exact += static_cast<double>(tally.exact);
    totals.compared += static_cast<double>(tally.compared);
    if (tally.is_wrong_by_itself() || tally.outvoted > 0)
      totals.odd_gpus.push_back(acceptance::name_of_rank(results, tally.rank));
    if (!tally.refusal.empty()) totals.refusal = "Refused: " + tally.refusal;
  }
  Table table({"Format", ">Products", ">With an exact answer", ">Compared between ranks", "Wrong or odd results"});
  for (const FormatTotals& totals : formats) {
    table.add({totals.format, grouped(totals.products), grouped(totals.exact), grouped(totals.compared),
               totals.odd_gpus.empty() ? totals.refusal : first_few(totals.odd_gpus)});
  }
  return table.markup();
}

Html burn_traffic_table(const std::vector<BurnTraffic>& traffic) {
  if (traffic.empty()) return {};
  Table table({"Beside the products", ">Least on a rank, GB", ">Wrong words on all ranks"});
  const auto least = [&](std::int64_t BurnTraffic::*count) { return std::ranges::min(transformed(traffic, count)); };
  const auto add = [&](const std::string& title, std::int64_t BurnTraffic::*bytes, std::int64_t BurnTraffic::*wrong) {
    double wrong_words = 0;
    for (const BurnTraffic& own : traffic) wrong_words += static_cast<double>(own.*wrong);
    table.add({title, plain_number(1e-9 * static_cast<double>(least(bytes))), grouped(wrong_words)});
  };
  add("Memory, under " + counted(least(&BurnTraffic::memory_passes), "pattern"), &BurnTraffic::memory_bytes,
      &BurnTraffic::wrong_memory_words);
  add("Copies to the host and back", &BurnTraffic::copied_bytes, &BurnTraffic::wrong_copied_words);
  add("All-reduces", &BurnTraffic::summed_bytes, &BurnTraffic::wrong_summed_words);
  return table.markup();
}

Html burn_summary(const Results& results) {
  const std::vector<BurnTurn>& turns = results.probes.burn.turns;
  double seconds = 0;
  for (const BurnTurn& turn : turns) seconds += turn.end_seconds - turn.start_seconds;
  std::string text = fmt::format("The burn took {}, in {}{}.", duration_of(seconds), counted(turns.size(), "turn"),
                                 std::ranges::any_of(turns, &BurnTurn::tiny) ? ", at the tiny size" : "");
  if (const std::vector<analysis::BurnPower> powers = analysis::burn_powers(results); !powers.empty()) {
    text += fmt::format(" The GPUs drew from {} to {} of their power limits. The lowest was {}, with {:.0f} W.",
                        quantity(powers.front().share(), "fraction"), quantity(powers.back().share(), "fraction"),
                        acceptance::name_of_rank(results, powers.front().rank), powers.front().mean_w);
  }
  return html("<p>{}</p>\n", text);
}

}  // namespace

Html burn_section(const Report& report) {
  return for_each_run(report, [](const acceptance::Run& run, std::size_t /*most_cells*/) -> Html {
    const Results& results = run.results;
    if (results.probes.burn.turns.empty()) return {};
    return html("{}{}{}", burn_summary(results), burn_format_table(results),
                burn_traffic_table(results.probes.burn.traffic));
  });
}

}  // namespace gpuaccept::render
