#include <utility>

#include <fmt/format.h>

#include "reporting/analysis/odd_ones_out.hpp"
#include "reporting/render/tables.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/utf8.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::render {
namespace {}  // namespace

std::string inventory_table(const Inventory& inventory) {
  constexpr std::size_t most_values = 6;
  std::string text;
  const auto add_line = [&](const std::string& line) { text += terminal_safe(line) + '\n'; };
  std::string heading;
  for (const analysis::FactSpread& spread : analysis::fact_spreads(inventory)) {
    if (std::exchange(heading, spread.among) != spread.among) {
      std::size_t count = 0;
      for (const auto& share : spread.shares) count += share.parts.size();
      add_line(spread.among == "hosts" ? counted(count, "host") : fmt::format("{} x {}", count, spread.among));
    }
    const auto& usual = spread.shares.front();
    add_line(fmt::format("  {:<21}{}{}", spread.name, usual.value,
                         spread.shares.size() > 1 ? fmt::format(" on {}", usual.parts.size()) : ""));
    for (std::size_t at = 1; at < std::min(spread.shares.size(), most_values); ++at) {
      const auto& [value, parts] = spread.shares[at];
      add_line(fmt::format("  {:>20} {} on {}", "but", value,
                           spread.among == "hosts" ? slurm_host_list(parts) : short_list(parts, 4)));
    }
    if (spread.shares.size() > most_values)
      add_line(fmt::format("  {:>20} {} other values", "and", spread.shares.size() - most_values));
  }
  return text.empty() ? text : text + '\n';
}

}  // namespace gpuaccept::render
