#include "bench/runtime/drill.hpp"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <map>

#include <fmt/format.h>

#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::runtime {
namespace {

struct DrillForm {
  std::string name;
  std::vector<std::string> keys;
  std::string example;
};

/// In the order of Drill::Kind.
const std::vector<DrillForm>& drill_forms() {
  static const std::vector<DrillForm> forms{{"slow", {"rank", "factor"}, "slow:rank=2,factor=1.5"},
                                            {"corrupt", {"rank"}, "corrupt:rank=1"},
                                            {"hang", {"rank"}, "hang:rank=1"},
                                            {"kill", {"rank"}, "kill:rank=1"}};
  return forms;
}

[[noreturn]] void refuse_drill(const std::string& text, const std::string& problem) {
  throw InputError(fmt::format("--inject '{:.60}': {}", text, problem));
}

/// NaN for a value that is no number.
double number_in(const std::string& value) {
  char* end = nullptr;
  const double number = std::strtod(value.c_str(), &end);
  return value.empty() || *end != '\0' ? NAN : number;
}

std::map<std::string, std::string> drill_settings(const std::string& text, const DrillForm& form) {
  const std::size_t colon = text.find(':');
  std::map<std::string, std::string> settings;
  for (const std::string& setting : split(colon == std::string::npos ? "" : text.substr(colon + 1), ',')) {
    const std::size_t equals = setting.find('=');
    const std::string key = lower_case(trimmed(setting.substr(0, equals)));
    if (key != "host" && std::ranges::find(form.keys, key) == form.keys.end()) {
      refuse_drill(text, fmt::format("{} takes no '{:.20}'.{} Write it as {}", form.name, key,
                                     did_you_mean(key, form.keys), form.example));
    }
    const std::string value = equals == std::string::npos ? "" : trimmed(setting.substr(equals + 1));
    if (!settings.emplace(key, value).second) {
      refuse_drill(text, key + " is given twice; give --inject once for each rank");
    }
  }
  if (settings.contains("host") && (settings["host"].empty() || !settings.emplace("rank", "0").second))
    refuse_drill(text, "give either rank=R or host=NAME");
  for (const std::string& key : form.keys) {
    if (!settings.contains(key)) refuse_drill(text, fmt::format("{} is missing. Write it as {}", key, form.example));
  }
  return settings;
}

}  // namespace

std::string Drill::text() const {
  return fmt::format("{}:{}{}", drill_forms().at(static_cast<std::size_t>(kind)).name,
                     host.empty() ? fmt::format("rank={}", rank) : "host=" + host,
                     kind == Kind::slow ? fmt::format(",factor={}", factor) : "");
}

Drill parse_drill(const std::string& text) {
  const std::string name = lower_case(trimmed(text.substr(0, text.find(':'))));
  const auto form = std::ranges::find(drill_forms(), name, &DrillForm::name);
  if (form == drill_forms().end()) {
    const std::vector<std::string> names = each_of(drill_forms(), &DrillForm::name);
    const std::string examples = joined(each_of(drill_forms(), &DrillForm::example), " or ");
    refuse_drill(text, fmt::format("there is no such drill.{} Write it as {}", did_you_mean(name, names), examples));
  }
  const std::map<std::string, std::string> settings = drill_settings(text, *form);
  const double rank = number_in(settings.at("rank"));
  if (!(rank >= 0 && rank <= 1e9) || rank != std::floor(rank)) refuse_drill(text, "rank must be a whole number from 0");
  Drill drill{static_cast<Drill::Kind>(form - drill_forms().begin()), static_cast<int>(rank)};
  if (settings.contains("host")) drill.host = settings.at("host");
  if (settings.contains("factor")) {
    drill.factor = number_in(settings.at("factor"));
    if (!(drill.factor > 1 && drill.factor <= 100)) {
      refuse_drill(text, "factor must be a number above 1 and at most 100; 1.1 takes 10% longer");
    }
  }
  return drill;
}

Drills::Drills(Job& job, const std::vector<Drill>& drills, SharedResults& results, bool resumed) {
  const auto short_name = [](const std::string& host) { return lower_case(host.substr(0, host.find('.'))); };
  for (Drill drill : drills) {
    auto place = std::ranges::find(job.hosts(), drill.host);
    if (place == job.hosts().end()) place = std::ranges::find(job.hosts(), lower_case(drill.host), short_name);
    if (resumed && place == job.hosts().end()) continue;
    if (!drill.host.empty()) {
      if (place == job.hosts().end())
        throw AgreedError(
            fmt::format("--inject {}: this job's hosts are {}", drill.text(), slurm_host_list(job.hosts())), true);
      drill.rank = static_cast<int>(place - job.hosts().begin());
    }
    if (drill.rank >= job.size()) {
      throw AgreedError(fmt::format("--inject {}: this job's ranks are 0 to {}", drill.text(), job.size() - 1), true);
    }
    if (drill.rank == job.rank()) {
      slowdown_ *= drill.factor;
      corrupts_ = corrupts_ || drill.kind == Drill::Kind::corrupt;
      if (drill.kind == Drill::Kind::hang || drill.kind == Drill::Kind::kill) end_ = drill.kind;
    }
    if (!job.leads()) continue;
    job.warn(fmt::format("this is a drill ({}), so the verdict cannot be PASS", drill.text()));
    results.with([&](Results& all) {
      all.events.push_back({EventKind::drill, drill.rank, job.hosts()[drill.rank], job.seconds(), drill.text()});
    });
  }
}

std::function<void()> Drills::on_compute(models::Backend& backend, std::function<void()> launch) const {
  return slowdown_ == 1 ? std::move(launch) : backend.instruments().stretch(std::move(launch), slowdown_);
}

void Drills::in_training() const {
  if (end_ == Drill::Kind::kill) std::raise(SIGKILL);
  if (end_ == Drill::Kind::hang) Watchdog::wait_to_be_ended();
}

// The lowest bits of the mantissa, which no tolerance would notice; and another each time, as in a real fault.
void Drills::on_results(models::Backend& backend, float* values) const {
  if (!corrupts_) return;
  constexpr unsigned low_bits = 7;
  std::uint32_t word = 0;
  backend.download(&word, values, sizeof word);
  word ^= 1U << (flips_++ % low_bits);
  backend.upload(values, &word, sizeof word);
}

}  // namespace gpuaccept::runtime
