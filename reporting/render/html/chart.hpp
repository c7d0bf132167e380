#pragma once

#include <string>
#include <vector>

#include "reporting/render/html/markup.hpp"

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

}  // namespace gpuaccept::render
