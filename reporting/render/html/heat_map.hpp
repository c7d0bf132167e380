#pragma once

#include <map>
#include <string>
#include <vector>

#include "reporting/render/html/markup.hpp"
#include "reporting/results/results.hpp"

namespace gpuaccept::render {

struct HeatCell {
  double value = 0;   ///< more is worse, and darker
  std::string label;  ///< a few letters, shown where the cells are large
  std::string tip;
  bool blamed = false;
};

/// The values of the lightest and the darkest shade, and what the legend calls them.
struct HeatScale {
  double light = 0;
  double dark = 1;
  std::string light_name;
  std::string dark_name;
};

struct HeatMap {
  HeatScale scale;
  std::vector<std::string> columns;
  std::vector<std::string> rows;
  std::map<std::pair<int, int>, HeatCell> cells;  ///< by column and row; the others were not measured
};

/// As SVG in one hue, with its legend. Many columns are folded into bands. Empty without cells.
Html draw(const HeatMap& map, std::string_view description);

/// Two figures, which share a line where they fit. Empty where both are.
inline Html side_by_side(const Html& one, const Html& other) {
  return one.empty() && other.empty() ? one : html("<div class=maps>{}{}</div>", one, other);
}

/// A column for each host and a row for each local rank. Past `most_cells` it keeps the worst hosts, and says so.
Html draw_by_host(const std::vector<Rank>& ranks, const std::map<int, HeatCell>& cells_by_rank, const HeatScale& scale,
                  std::string_view row_name, std::size_t most_cells, std::string_view description);

}  // namespace gpuaccept::render
