#pragma once

#include <map>
#include <string>
#include <vector>

#include "reporting/render/html/markup.hpp"
#include "reporting/results/results.hpp"

namespace gpuaccept::render {

/// One that is not finite breaks its line.
struct Point {
  double x = 0;
  double y = 0;
};

/// Pens differ in dashes and markers as well as in colour.
enum class Pen : std::uint8_t { first, second, third, fourth, fifth, sixth, seventh, guide, limit, mean };

struct Series {
  std::string name;  ///< for the legend; empty to stay out of it
  Pen pen = Pen::first;
  std::vector<Point> points;
  bool markers = true;
};

/// From `low` to `high` in y, along rising x.
struct Band {
  std::vector<Point> low;
  std::vector<Point> high;
};

/// A stretch of x with a name; or a moment, where it starts as it ends.
struct Stretch {
  double start = 0;
  double end = 0;
  std::string name;
};

struct Axis {
  std::string title;
  bool logarithmic = false;
  std::vector<double> includes;            ///< values that it spans, besides the data
  std::vector<double> ticks;               ///< empty for round numbers
  std::string (*label)(double) = nullptr;  ///< null for a plain number
};

struct Chart {
  Axis x;
  Axis y;
  std::vector<Series> series;
  Band band;
  std::vector<Stretch> stretches;
  bool names_stretches = true;
  int width = 520;
  int height = 260;
};

/// As SVG, with its legend; `description` is for screen readers. Empty when there is no point to draw.
Html draw(const Chart& chart, std::string_view description);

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
