#include "reporting/render/inventory_table.hpp"

#include <span>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "reporting/analysis/odd_ones_out.hpp"
#include "reporting/text/host_list.hpp"
#include "reporting/text/utf8.hpp"

namespace gpuaccept::render {
namespace {

std::string parts_text(const analysis::FactSpread& spread, const std::vector<std::string>& parts) {
  constexpr std::size_t most_shown = 4;
  if (spread.among == "hosts") return slurm_host_list(parts);
  const auto shown = std::span(parts).first(std::min(parts.size(), most_shown));
  return fmt::format("{}{}", fmt::join(shown, ", "),
                     parts.size() > most_shown ? fmt::format(" and {} more", parts.size() - most_shown) : "");
}

}  // namespace

std::string inventory_table(const Inventory& inventory) {
  constexpr std::size_t most_values = 6;
  std::string text;
  const auto add_line = [&](const std::string& line) { text += terminal_safe(line) + '\n'; };
  std::string heading;
  for (const analysis::FactSpread& spread : analysis::fact_spreads(inventory)) {
    if (std::exchange(heading, spread.among) != spread.among) {
      std::size_t count = 0;
      for (const auto& share : spread.shares) count += share.parts.size();
      add_line(spread.among == "hosts" ? fmt::format("{} host{}", count, count == 1 ? "" : "s")
                                       : fmt::format("{} x {}", count, spread.among));
    }
    const auto& usual = spread.shares.front();
    add_line(fmt::format("  {:<21}{}{}", spread.name, usual.value,
                         spread.shares.size() > 1 ? fmt::format(" on {}", usual.parts.size()) : ""));
    for (std::size_t at = 1; at < std::min(spread.shares.size(), most_values); ++at) {
      add_line(fmt::format("  {:>20} {} on {}", "but", spread.shares[at].value,
                           parts_text(spread, spread.shares[at].parts)));
    }
    if (spread.shares.size() > most_values)
      add_line(fmt::format("  {:>20} {} other values", "and", spread.shares.size() - most_values));
  }
  return text.empty() ? text : text + '\n';
}

}  // namespace gpuaccept::render
