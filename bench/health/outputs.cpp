#include "bench/health/outputs.hpp"

#include <algorithm>
#include <cstdio>
#include <vector>

#include <unistd.h>

#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::health {
namespace {

constexpr std::string_view passive_label = "{passive=\"true\"";

/// Prometheus wants all the series of one name together, under one HELP and one TYPE.
struct MetricFamily {
  std::string name;
  std::vector<std::string> comments;
  std::vector<std::string> series;
};

std::vector<MetricFamily> families_in(std::string_view text) {
  std::vector<MetricFamily> families;
  constexpr std::string_view help = "# HELP ";
  for (const std::string& line : split(text, '\n')) {
    if (line.starts_with(help))
      families.push_back({line.substr(help.size(), line.find(' ', help.size()) - help.size())});
    if (families.empty() || line.empty()) continue;
    (line.starts_with('#') ? families.back().comments : families.back().series).push_back(line);
  }
  return families;
}

std::string marked_passive(const std::string& series) {
  const std::size_t end = std::min(series.find_first_of("{ "), series.size());
  const std::string rest = series.substr(end);
  return fmt::format("{}{}{}", series.substr(0, end), passive_label,
                     rest.starts_with('{') ? "," + rest.substr(1) : "}" + rest);
}

void add_loaded_series(std::vector<MetricFamily>& families, std::string_view earlier) {
  for (MetricFamily& family : families_in(earlier)) {
    std::erase_if(family.series, [&](const std::string& series) {
      return !series.starts_with(family.name) || series.substr(family.name.size()).starts_with(passive_label);
    });
    const auto same = std::ranges::find(families, family.name, &MetricFamily::name);
    if (same != families.end()) {
      append(same->series, family.series);
    } else if (!family.series.empty()) {
      families.push_back(family);
    }
  }
}

/// "20270104T120000Z-4711.h5"
bool is_stamp(const std::string& text) {
  int length = 0;
  std::sscanf(text.c_str(), "%*8[0-9]T%*6[0-9]Z-%*[0-9].h5%n", &length);
  return length > 0 && length == std::ssize(text);
}

}  // namespace

std::string updated_metrics(std::string_view earlier, std::string_view of_check, CheckKind kind, double time_seconds) {
  std::vector<MetricFamily> families = families_in(of_check);
  const std::string name = "gpuaccept_check_timestamp_seconds";
  families.push_back({name,
                      {"# HELP " + name + " When the node was last checked.", "# TYPE " + name + " gauge"},
                      {fmt::format("{} {:.0f}", name, time_seconds)}});
  if (kind == CheckKind::passive) {
    for (MetricFamily& family : families) family.series = transformed(family.series, marked_passive);
    add_loaded_series(families, earlier);
  }
  std::string text;
  for (const MetricFamily& family : families)
    text += fmt::format("{}\n{}\n", joined(family.comments, "\n"), joined(family.series, "\n"));
  return text;
}

ResultsFolder::ResultsFolder(std::filesystem::path folder, const std::string& host, CheckKind kind)
    : folder_(std::move(folder)), prefix_(host + (kind == CheckKind::passive ? "-passive-" : "-loaded-")) {
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) throw InputError(fmt::format("cannot make {}: {}", folder_.string(), error.message()));
}

std::filesystem::path ResultsFolder::new_file(std::string time) const {
  std::erase_if(time, [](char letter) { return letter == '-' || letter == ':'; });
  return folder_ / fmt::format("{}{}-{}.h5", prefix_, time, ::getpid());
}

void ResultsFolder::prune(std::size_t kept) const {
  std::vector<std::string> names;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder_)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(prefix_) && is_stamp(name.substr(prefix_.size()))) names.push_back(name);
  }
  std::ranges::sort(names, std::greater{});
  for (std::size_t at = kept; at < names.size(); ++at) std::filesystem::remove(folder_ / names[at]);
}

}  // namespace gpuaccept::health
