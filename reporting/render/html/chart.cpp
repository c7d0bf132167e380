#include "reporting/render/html/chart.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "reporting/render/wording.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::render {
namespace {

/// Maps values to pixels.
class Scale {
 public:
  Scale(const Axis& axis, std::vector<double> values, double margin, double first_pixel, double last_pixel)
      : axis_(axis), first_pixel_(first_pixel), last_pixel_(last_pixel) {
    append(values, axis.includes);
    std::erase_if(values, [&](double value) { return !shows(value); });
    if (values.empty()) return;
    const auto [least, most] = std::ranges::minmax(values);
    low_ = linear(least);
    high_ = linear(most);
    const bool flat = high_ - low_ <= 1e-6 * std::abs(high_);
    const double room = flat ? std::max(0.1 * std::abs(high_), 0.1) : margin * (high_ - low_);
    if (axis.logarithmic || low_ != 0) low_ -= room;
    high_ += room;
  }

  /// Past this size a value is damage, and arithmetic on it would overflow.
  bool shows(double value) const { return std::abs(value) < 1e30 && (!axis_.logarithmic || value > 1e-30); }
  double pixel(double value) const {
    return first_pixel_ + (linear(value) - low_) / (high_ - low_) * (last_pixel_ - first_pixel_);
  }
  std::string label(double value) const { return axis_.label == nullptr ? plain_number(value) : axis_.label(value); }

  /// Those that fall on the axis, `gap` pixels or more apart.
  std::vector<double> ticks(double gap) const {
    std::vector<double> kept;
    for (const double tick : axis_.ticks.empty() ? round_numbers(gap) : axis_.ticks) {
      if (!shows(tick) || linear(tick) < low_ || linear(tick) > high_) continue;
      if (kept.empty() || std::abs(pixel(tick) - pixel(kept.back())) >= gap) kept.push_back(tick);
    }
    return kept;
  }

 private:
  double linear(double value) const { return axis_.logarithmic ? std::log10(value) : value; }

  std::vector<double> round_numbers(double gap) const {
    std::vector<double> numbers;
    if (axis_.logarithmic && high_ - low_ > 1) {
      for (auto decade = static_cast<int>(std::floor(low_)); decade <= high_; ++decade) {
        for (const double digit : {1, 2, 5}) {
          if (digit == 1 || high_ - low_ < 2.5) numbers.push_back(digit * std::pow(10, decade));
        }
      }
      return numbers;
    }
    const double low = axis_.logarithmic ? std::pow(10, low_) : low_;
    const double high = axis_.logarithmic ? std::pow(10, high_) : high_;
    const double least_step = (high - low) * 1.2 * gap / std::abs(last_pixel_ - first_pixel_);
    const double decade = std::pow(10, std::floor(std::log10(least_step)));
    const double step = decade * (least_step <= 2 * decade ? 2 : least_step <= 5 * decade ? 5 : 10);
    for (int count = 0; count < 50; ++count) numbers.push_back((std::ceil(low / step) + count) * step);
    return numbers;
  }

  const Axis& axis_;
  double first_pixel_;
  double last_pixel_;
  double low_ = 0;
  double high_ = 1;
};

Html marker(Pen pen, double x, double y, const Html& tip) {
  constexpr std::array shapes{"m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0", "m-3-3h6v6h-6z", "m0-4.5l4 7.5h-8z",
                              "m0-4.5l4.5 4.5l-4.5 4.5l-4.5-4.5z"};
  const auto number = static_cast<std::size_t>(pen);
  return html(R"(<path class="dot p{}" d="M{:.1f} {:.1f}{}">{}</path>)", number, x, y, shapes[number % shapes.size()],
              tip);
}

Html legend_of(const std::vector<Series>& all) {
  Html entries;
  for (const Series& series : all) {
    if (series.name.empty() || series.points.empty()) continue;
    entries += html(
        R"(<span><svg width="30" height="12" aria-hidden="true"><path class="line p{}" d="M0 6h30"/>{}</svg> {}</span>)",
        static_cast<int>(series.pen), series.markers ? marker(series.pen, 15, 6, {}) : Html(), series.name);
  }
  return entries.empty() ? entries : html("<div class=legend>{}</div>", entries);
}

class Plot {
 public:
  Plot(const Chart& chart, std::vector<double> xs, std::vector<double> ys)
      : chart_(chart),
        right_(chart.width - 14),
        bottom_(chart.height - (chart.x.title.empty() ? 20 : 36)),
        x_(chart.x, std::move(xs), chart.band.low.empty() ? 0.04 : 0, left, right_),
        y_(chart.y, std::move(ys), 0.08, bottom_, top) {}

  Html markup() const {
    Html svg = stretches();
    svg += axes();
    svg += band();
    for (const Series& series : chart_.series) {
      svg += html(R"(<path class="line p{}" d="{}"/>)", static_cast<int>(series.pen), path(series.points));
      for (const Point& point : series.points) {
        if (!series.markers || !shows(point)) continue;
        svg += marker(series.pen, x_.pixel(point.x), y_.pixel(point.y),
                      html("<title>{}: {} at {}</title>", series.name, y_.label(point.y), x_.label(point.x)));
      }
    }
    return svg;
  }

 private:
  static constexpr double left = 74;
  static constexpr double top = 16;

  bool shows(const Point& point) const { return x_.shows(point.x) && y_.shows(point.y); }

  Html path(std::span<const Point> points) const {
    std::string steps;
    bool drawing = false;
    for (const Point& point : points) {
      // "h0" makes a dot of a point that stands alone.
      if (shows(point))
        steps += fmt::format(fmt::runtime(drawing ? "L{:.1f} {:.1f}" : "M{:.1f} {:.1f}h0"), x_.pixel(point.x),
                             y_.pixel(point.y));
      drawing = shows(point);
    }
    return Html::trusted(steps);
  }

  Html band() const {
    const auto& [low, high] = chart_.band;
    Html outlines;
    for (std::size_t first = 0, end = 0; first < low.size(); first = end + 1) {
      for (end = first; end < low.size() && shows(low[end]) && shows(high[end]);) ++end;
      std::vector<Point> outline(high.begin() + first, high.begin() + end);
      outline.insert(outline.end(), low.rend() - end, low.rend() - first);
      if (!outline.empty()) outlines += html("{}z", path(outline));
    }
    return outlines.empty() ? outlines : html(R"(<path class="band" d="{}"/>)", outlines);
  }

  Html axes() const {
    Html svg;
    for (const double tick : y_.ticks(22)) {
      svg += html(R"(<path class="rule" d="M{0} {1:.1f}H{2}"/><text class="end" x="{3}" y="{1:.1f}" dy="4">{4}</text>)",
                  left, y_.pixel(tick), right_, left - 6, y_.label(tick));
    }
    for (const double tick : x_.ticks(chart_.x.ticks.empty() ? 55 : 34)) {
      svg += html(R"(<path class="frame" d="M{0:.1f} {1}v4"/><text class="mid" x="{0:.1f}" y="{1}" dy="16">{2}</text>)",
                  x_.pixel(tick), bottom_, x_.label(tick));
    }
    svg += html(R"(<path class="frame" d="M{} {}V{}H{}"/><text class="mid" x="{}" y="{}">{}</text>)", left, top,
                bottom_, right_, (left + right_) / 2, chart_.height - 4, chart_.x.title);
    svg += html(R"svg(<text class="mid" transform="translate(12 {}) rotate(-90)">{}</text>)svg", (top + bottom_) / 2,
                chart_.y.title);
    return svg;
  }

  Html stretches() const {
    constexpr double letter_pixels = 6.5;
    Html svg;
    for (const auto& [start, end, name] : chart_.stretches) {
      if (!x_.shows(start) || !x_.shows(end)) continue;
      const double x = std::clamp(x_.pixel(start), left, right_);
      const double width = std::clamp(x_.pixel(end), x, right_) - x;
      if (start == end) {
        svg +=
            html(R"(<path class="moment" d="M{:.1f} {}V{}l-4-7h8z"><title>{}</title></path>)", x, bottom_, top, name);
        continue;
      }
      svg += html(R"(<rect class="stretch" x="{:.1f}" y="{}" width="{:.1f}" height="{}"><title>{}</title></rect>)", x,
                  top, width, bottom_ - top, name);
      const auto fits = [&](const std::string& text) {
        return letter_pixels * static_cast<double>(text.size()) < width;
      };
      const std::string shown = fits(name) ? name : name.substr(name.rfind('-') + 1);  // of a test, its size
      if (chart_.names_stretches && fits(shown)) {
        svg += html(R"(<text class="mid" x="{:.1f}" y="{}">{}</text>)", x + width / 2, top - 4, shown);
      }
    }
    return svg;
  }

  const Chart& chart_;
  double right_;
  double bottom_;
  Scale x_;
  Scale y_;
};

}  // namespace

Html draw(const Chart& chart, std::string_view description) {
  std::vector<double> xs;
  std::vector<double> ys;
  const auto gather = [&](const std::vector<Point>& points) {
    for (const Point& point : points) {
      if (!std::isfinite(point.y)) continue;
      xs.push_back(point.x);
      ys.push_back(point.y);
    }
  };
  for (const Series& series : chart.series) gather(series.points);
  gather(chart.band.low);
  gather(chart.band.high);
  if (ys.empty()) return {};
  return html(R"(<svg class="chart" viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>{})", chart.width,
              chart.height, description, Plot(chart, std::move(xs), std::move(ys)).markup(), legend_of(chart.series));
}

}  // namespace gpuaccept::render
