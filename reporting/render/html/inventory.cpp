#include <algorithm>

#include "reporting/analysis/odd_ones_out.hpp"
#include "reporting/render/html/sections.hpp"
#include "reporting/render/wording.hpp"

namespace gpuaccept::render {
namespace {

Html inventory_of_run(const acceptance::Run& run, std::size_t /*most_cells*/) {
  constexpr std::size_t most_odd_values = 8;
  Table odd({"Among", "What", "Most have", "Odd one out", "Where"});
  std::vector<std::pair<std::string, Html>> alike;  // by what they are among
  for (const auto& [among, name, shares] : analysis::fact_spreads(run.results.inventory)) {
    if (shares.size() == 1) {
      if (alike.empty() || alike.back().first != among) alike.emplace_back(among, Html());
      alike.back().second +=
          html("{}{} <b>{}</b>", alike.back().second.empty() ? "" : "; ", name, clipped(shares[0].value, 100));
    }
    const auto counted_value = [](const analysis::FactSpread::Share& share) {
      return fmt::format("{} ({})", clipped(share.value, 100), grouped(static_cast<double>(share.parts.size())));
    };
    for (std::size_t place = 1; place < std::min(shares.size(), 1 + most_odd_values); ++place) {
      odd.add({among, name, counted_value(shares[0]), html("<b>{}</b>", counted_value(shares[place])),
               short_list(shares[place].parts, 8)});
    }
    if (shares.size() > 1 + most_odd_values)
      odd.add({among, name, "", counted(shares.size() - 1 - most_odd_values, "more value"), ""});
  }
  if (run.results.inventory.hosts.empty()) return {};
  Table same({"Alike in all", ""});
  for (const auto& [among, facts] : alike) same.add({among, facts});
  const Html odd_ones = odd.markup();
  return html("{}<br>{}",
              odd_ones.empty() ? html("<p>There is no odd one out among {}.</p>",
                                      counted(run.results.inventory.hosts.size(), "host"))
                               : odd_ones,
              same.markup());
}

}  // namespace

Html inventory_section(const Report& report) { return for_each_run(report, inventory_of_run); }

}  // namespace gpuaccept::render
