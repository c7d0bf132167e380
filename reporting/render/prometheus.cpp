#include <array>
#include <cmath>
#include <map>

#include <fmt/format.h>

#include "reporting/render/formats.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/utf8.hpp"

namespace gpuaccept::render {
namespace {

using Labels = std::initializer_list<std::pair<std::string_view, std::string_view>>;

class Gauge {
 public:
  Gauge(std::string_view name, std::string_view help) : name_(name), help_(help) {}

  /// The first value for a set of labels stays.
  void set(Labels labels, std::optional<double> value) {
    if (!value || !std::isfinite(*value)) return;
    std::string spelled;
    for (const auto& [label, text] : labels) {
      spelled += fmt::format("{}{}=\"", spelled.empty() ? "" : ",", label);
      for (const char letter : terminal_safe(text)) {
        if (letter == '\\' || letter == '"') spelled += '\\';
        spelled += letter;
      }
      spelled += '"';
    }
    series_.try_emplace(spelled, *value);
  }

  std::string text() const {
    if (series_.empty()) return "";
    std::string lines = fmt::format("# HELP gpuaccept_{0} {1}\n# TYPE gpuaccept_{0} gauge\n", name_, help_);
    for (const auto& [labels, value] : series_)
      lines += fmt::format("gpuaccept_{}{} {}\n", name_, labels.empty() ? "" : "{" + labels + "}", value);
    return lines;
  }

 private:
  std::string_view name_;
  std::string_view help_;
  std::map<std::string, double> series_;
};

std::string check_gauges(const std::vector<Check>& checks) {
  constexpr std::array worst_first{Status::fail, Status::not_measured, Status::warn, Status::pass,
                                   Status::not_applicable};
  Gauge statuses("check_status", "1 for the status of a check, and 0 for the others. Of several runs, the worst.");
  Gauge values("check_value", "What a check measured. Ratios are fractions.");
  Gauge thresholds("check_threshold", "The limit that a check crossed, or the one that it met.");
  std::map<std::pair<std::string, std::string>, const Check*> worst;
  for (const Status status : worst_first) {
    for (const Check& check : checks) {
      if (check.status != status) continue;
      worst.try_emplace({check.id, check.test}, &check);
    }
  }
  for (const auto& [key, check] : worst) {
    for (const Status status : worst_first) {
      statuses.set({{"check", check->id}, {"test", check->test}, {"status", name_of(status)}},
                   check->status == status ? 1 : 0);
    }
    values.set({{"check", check->id}, {"test", check->test}}, check->value);
    thresholds.set({{"check", check->id}, {"test", check->test}}, check->threshold);
  }
  return statuses.text() + values.text() + thresholds.text();
}

/// A sound host in a slow group, or under a bad switch, is not listed: an alert on this must page for the faulty one.
std::string culprit_gauge(const std::vector<Culprit>& culprits) {
  Gauge gauge("culprit", "1 for a host that a check blames, or one of whose parts it blames.");
  for (const Culprit& culprit : culprits) {
    if (!is_on_one_host(culprit.kind)) continue;
    for (const auto& [id, status] : culprit.checks)
      gauge.set({{"check", id}, {"host", culprit.hosts.front()}, {"status", name_of(status)}}, 1);
  }
  return gauge.text();
}

/// Counts are gauges too: a file holds each check's reading, and a reboot takes them back to 0.
std::string part_gauges(const std::vector<PartFigures>& parts) {
  // [PartFigure::Kind]
  std::array of_gpus{
      Gauge("gpu_rate", "A GPU's rate in a probe."),
      Gauge("gpu_errors", "One of a GPU's error counters."),
      Gauge("gpu_temperature_celsius", "A GPU's highest temperature."),
      Gauge("gpu_thermal_margin_celsius", "How near a GPU came to a temperature that slows it."),
      Gauge("gpu_nvlink_bit_error_ratio", "The bit error rate of a GPU's worst NVLink, after correction."),
      Gauge("gpu_banks_short_of_spare_rows", "A GPU's memory banks with few spare rows or none."),
      Gauge("gpu_launch_seconds", "The time from a kernel's launch until the host knows that it has run.")};
  Gauge host_rates("host_rate", "The bandwidth of a NUMA node's memory.");
  Gauge host_errors("host_errors",
                    "The errors that a PCIe device, a memory module or a port has counted since the boot.");
  for (const auto& [host, gpu, part, serial, figures] : parts) {
    const std::string number = std::to_string(gpu);
    for (const auto& [kind, name, unit, value] : figures) {
      Gauge& gauge = of_gpus.at(static_cast<std::size_t>(kind));
      const bool is_rate = kind == PartFigure::Kind::rate;
      if (gpu < 0 && is_rate) {
        host_rates.set({{"host", host}, {"part", part}, {"probe", name}, {"unit", unit}}, value);
      } else if (gpu < 0) {
        host_errors.set({{"host", host}, {"part", part}, {"counter", name}}, value);
      } else if (is_rate) {
        gauge.set({{"host", host}, {"gpu", number}, {"serial", serial}, {"probe", name}, {"unit", unit}}, value);
      } else if (kind == PartFigure::Kind::errors) {
        gauge.set({{"host", host}, {"gpu", number}, {"serial", serial}, {"counter", name}}, value);
      } else {
        gauge.set({{"host", host}, {"gpu", number}, {"serial", serial}}, value);
      }
    }
  }
  return joined(transformed(of_gpus, &Gauge::text), "") + host_rates.text() + host_errors.text();
}

}  // namespace

std::string to_prometheus(const Verdict& verdict) {
  Gauge outcomes("verdict", "1 for the verdict, and 0 for the others.");
  for (const Outcome outcome : {Outcome::pass, Outcome::warn, Outcome::incomplete, Outcome::fail}) {
    outcomes.set({{"scope", name_of(verdict.scope)}, {"verdict", name_of(outcome)}},
                 outcome == verdict.outcome ? 1 : 0);
  }
  Gauge throughput("test_samples_per_second", "A training test's throughput.");
  Gauge step("test_step_seconds", "A training test's mean step time.");
  for (const TestFigures& test : verdict.tests) {
    throughput.set({{"test", test.name}}, test.samples_per_second);
    step.set({{"test", test.name}}, test.step_seconds);
  }
  Gauge goodput("goodput", "The share of the timed training that was not lost to slow or late steps.");
  if (verdict.goodput) goodput.set({}, verdict.goodput->share());
  Gauge findings("finding_sightings", "How often a fault was seen in the logs.");
  std::map<std::string_view, double> sightings;
  for (const Finding& finding : verdict.findings) sightings[finding.id] += static_cast<double>(finding.count);
  for (const auto& [id, count] : sightings) findings.set({{"finding", id}}, count);
  return outcomes.text() + check_gauges(verdict.checks) + culprit_gauge(verdict.culprits) + throughput.text() +
         step.text() + goodput.text() + findings.text() + part_gauges(verdict.part_figures);
}

}  // namespace gpuaccept::render
