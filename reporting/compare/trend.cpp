#include <cmath>
#include <numeric>

#include <fmt/format.h>

#include "reporting/compare/history.hpp"
#include "reporting/compare/rising_errors.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::acceptance {
namespace {

using analysis::Observation;
using Kind = Part::Kind;

// The chances of naming anything in a sound fleet, which all the measures share.
constexpr double false_parts = 0.003;
constexpr double false_hosts = 0.001;
constexpr double false_fleets = 0.001;
constexpr double day_seconds = 24 * 3600;

class TrendSearch {
 public:
  explicit TrendSearch(History history) : history_(std::move(history)) { put_in_order_of_time(); }

  Trend find() {
    trend_.runs = static_cast<int>(history_.occasions.size());
    trend_.notes = history_.notes;
    if (trend_.runs == 0) return trend_;
    trend_.first_date = history_.occasions.front().date;
    trend_.last_date = history_.occasions.back().date;
    find_changes();
    for (const auto& [name, measure] : history_.measures) search(name, measure);
    search_arithmetic_together();
    search_counters();
    for (const int part : followed_) {
      const Kind kind = history_.subjects[part].kind;
      trend_.gpus += kind == Kind::gpu ? 1 : 0;
      trend_.adapters += kind == Kind::adapter ? 1 : 0;
      trend_.hosts += kind == Kind::host ? 1 : 0;
    }
    list_culprits();
    return trend_;
  }

 private:
  static constexpr int whole_fleet = -1;

  void put_in_order_of_time() {
    std::vector<int> order(history_.occasions.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int run) { return history_.occasions[run].unix_seconds; });
    std::vector<int> place(order.size());
    for (int at = 0; at < std::ssize(order); ++at) place[order[at]] = at;
    history_.occasions = transformed(order, [&](int run) { return std::move(history_.occasions[run]); });
    for (auto& [name, measure] : history_.measures) {
      for (Observation& each : measure.observations) each.run = place[each.run];
      std::ranges::stable_sort(measure.observations, {}, &Observation::run);
    }
    for (auto& [name, by_place] : history_.counters) {
      for (auto& [where, readings] : by_place) {
        for (History::CounterReading& each : readings) each.run = place[each.run];
      }
    }
    for (auto& [part, runs] : history_.runs_that_omit_zeros) {
      for (int& run : runs) run = place[run];
    }
  }

  double day_of(int run) const { return history_.day_of(run); }

  /// Hosts that are checked one by one are upgraded on the same day, but not in the same run.
  void find_changes() {
    std::map<std::pair<std::string, std::string>, std::string> last;
    std::map<std::array<std::string, 4>, std::size_t> places;
    for (const History::Occasion& occasion : history_.occasions) {
      for (const auto& [host, facts] : occasion.setups) {
        for (const auto& [fact, value] : facts) {
          const std::string before = std::exchange(last[{host, fact}], value);
          if (before.empty() || before == value) continue;
          const auto [place, is_new] =
              places.try_emplace({occasion.date.substr(0, 10), fact, before, value}, trend_.changes.size());
          if (is_new) trend_.changes.push_back({occasion.date, fact, before, value});
          trend_.changes[place->second].hosts.push_back(host);
          for (const std::string& whose : {host, std::string()})
            changes_by_day_[{occasion.date.substr(0, 10), whose}].insert(
                fmt::format("{} {} to {}", fact, before, value));
        }
      }
    }
  }

  void add_course(const std::string& name, const History::Measure& measure) {
    std::map<double, std::vector<double>> by_day;
    // Runs of one day make one point, unless there are only a few days.
    const double grain = day_of(trend_.runs - 1) > 3 ? 1 : 1e-3;
    for (const Observation& each : measure.observations)
      by_day[std::round(day_of(each.run) / grain) * grain].push_back(each.value);
    FleetCourse& course = trend_.courses.emplace_back(FleetCourse{name, measure.kind.scale.unit});
    for (const auto& [day, values] : by_day) {
      course.lowest.push_back({day, std::ranges::min(values)});
      course.median.push_back({day, analysis::median(values)});
      course.highest.push_back({day, std::ranges::max(values)});
    }
  }

  /// `shown` has the values that a reader should see, of the parts that `searched` has.
  void add_losses(const std::string& name, const Scale& scale, const std::vector<Observation>& searched,
                  const std::vector<Observation>& shown, double least_share, double false_alarms,
                  bool of_fleet = false) {
    // A scale's least change is some six times the noise between runs.
    const analysis::LossSearch search{scale.least_change / 6, least_share * scale.least_change,
                                      false_alarms / static_cast<double>(history_.measures.size() + 1)};
    std::map<int, std::pair<analysis::Loss, Decline>> found;
    for (const analysis::Loss& loss : analysis::find_losses(searched, search)) {
      found[loss.part] = {loss,
                          {.measure = name,
                           .unit = scale.unit,
                           .change = scale.more_is_better ? -loss.fraction : 1 / (1 - loss.fraction) - 1,
                           .since = history_.occasions[loss.first_run].date}};
    }
    for (const Observation& each : shown) {
      const auto entry = found.find(each.part);
      if (entry == found.end()) continue;
      auto& [loss, decline] = entry->second;
      decline.points.push_back({day_of(each.run), each.value});
      decline.runs_since += each.run >= loss.first_run ? 1 : 0;
    }
    for (auto& [part, each] : found) {
      Decline& decline = each.second;
      const std::vector<double> values = transformed(decline.points, &TrendPoint::value);
      decline.before = analysis::median({values.begin(), values.end() - decline.runs_since});
      decline.now = values.back();
      declines_[of_fleet ? whole_fleet : part].push_back(std::move(decline));
    }
  }

  /// For what is no one part's own rate.
  void add_relative_losses(const std::string& name, Scale scale, std::vector<Observation> series, double least_share,
                           double false_alarms, bool of_fleet = false) {
    std::ranges::stable_sort(series, {}, &Observation::run);
    std::vector<Observation> shown = series;
    for (Observation& each : shown) each.value = 100 * std::exp(each.own_value());
    scale.unit = "% of its usual";
    add_losses(name, scale, series, shown, least_share, false_alarms, of_fleet);
  }

  void search(const std::string& name, const History::Measure& measure) {
    const Scale& scale = measure.kind.scale;
    std::vector<Observation> logarithms = measure.observations;
    for (Observation& each : logarithms) each.value = (scale.more_is_better ? 1 : -1) * std::log(each.value);
    const std::vector<int> days = transformed(history_.occasions, [](const History::Occasion& each) {
      return static_cast<int>(std::max(0.0, each.unix_seconds) / day_seconds);
    });
    const analysis::Levels levels = analysis::split_levels(std::move(logarithms), days);
    if (levels.parts.empty()) return;
    add_course(name, measure);
    for (const Observation& each : levels.parts) {
      followed_.insert({each.part, each.host});
      if (measure.kind.computes && scale.least_change == least_gpu_change)
        arithmetic_[{each.part, each.run}].push_back(each);
    }
    add_losses(name, scale, levels.parts, measure.observations, 0.5, false_parts, measure.kind.of == Kind::fleet);
    if (!scale.more_is_better) return;  // a hall's temperature follows the weather
    add_relative_losses(name, scale, levels.hosts, 2.0 / 3, false_hosts);
    add_relative_losses(name, scale, levels.fleet, 2.0 / 3, false_fleets, true);
  }

  /// A slower GPU is slower in every precision and in training, and those together show less than any one can.
  void search_arithmetic_together() {
    std::vector<Observation> together;
    for (const auto& [key, rates] : arithmetic_) {
      if (rates.size() < 2) continue;
      together.push_back({.run = key.second,
                          .part = key.first,
                          .value = analysis::mean(transformed(rates, &Observation::value)),
                          .shared = analysis::mean(transformed(rates, &Observation::shared))});
    }
    add_relative_losses("all its arithmetic", {"", least_gpu_change}, together, 0.5,
                        false_parts * static_cast<double>(history_.measures.size() + 1) / 2);
  }

  void search_counters() {
    for (const auto& [name, by_place] : history_.counters) {
      for (const auto& [place, readings] : by_place) {
        if (readings.front().run != readings.back().run) followed_.insert(place.first);
      }
    }
    for (const auto& [part, declines] : rising_errors(history_)) {
      followed_.insert(part);
      append(declines_[part], declines);
    }
  }

  void list_culprits() {
    const auto size = [](const Decline& decline) { return std::abs(decline.change); };
    for (auto& [part, declines] : declines_) {
      const History::Subject subject =
          part == whole_fleet ? History::Subject{Kind::fleet, "the whole fleet"} : history_.subjects[part];
      // A measured rate says more than an index.
      std::ranges::stable_sort(declines, std::greater{},
                               [&](const Decline& each) { return std::pair(!each.unit.starts_with('%'), size(each)); });
      const std::set<std::string>& changes = changes_by_day_[{declines.front().since.substr(0, 10), subject.host}];
      trend_.culprits.push_back({subject.kind,
                                 subject.name,
                                 subject.host.empty() ? std::vector<std::string>{} : std::vector{subject.host},
                                 subject.serial,
                                 std::move(declines),
                                 {changes.begin(), changes.end()}});
    }
    std::ranges::stable_sort(trend_.culprits, std::greater{},
                             [&](const DecliningPart& each) { return size(each.declines.front()); });
  }

  History history_;
  Trend trend_;
  std::set<int> followed_;
  std::map<std::pair<int, int>, std::vector<Observation>> arithmetic_;                   ///< by part and run
  std::map<int, std::vector<Decline>> declines_;                                         ///< by part
  std::map<std::pair<std::string, std::string>, std::set<std::string>> changes_by_day_;  ///< and by host; "" is any
};

}  // namespace

Trend find_trend(History history) { return TrendSearch(std::move(history)).find(); }

}  // namespace gpuaccept::acceptance
