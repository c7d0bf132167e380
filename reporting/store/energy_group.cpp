#include "reporting/store/energy_group.hpp"

#include <algorithm>
#include <cmath>

namespace gpuaccept::store {
namespace {

struct RestField {
  const char* name;
  const char* units;
  float GpuAtRest::*member;
};

constexpr std::array rest_fields{RestField{"utilization_before", "1", &GpuAtRest::utilization_before},
                                 RestField{"memory_before_bytes", "byte", &GpuAtRest::memory_before_bytes},
                                 RestField{"memory_after_bytes", "byte", &GpuAtRest::memory_after_bytes}};

/// In the order in which they pass.
constexpr std::array run_moments{std::pair{"start_seconds", &EnergyRun::start_seconds},
                                 std::pair{"work_start_seconds", &EnergyRun::work_start_seconds},
                                 std::pair{"work_end_seconds", &EnergyRun::work_end_seconds},
                                 std::pair{"end_seconds", &EnergyRun::end_seconds}};

void read_run_moments(const h5::Reader& group, std::vector<EnergyRun>& runs) {
  for (const auto& [name, member] : run_moments) group.column(name, runs, member);
  double latest = 0;
  for (const EnergyRun& run : runs) {
    for (const auto& [name, member] : run_moments) {
      if (!std::isfinite(run.*member) || run.*member < latest) group.refuse(name, "holds a time that is out of order");
      latest = run.*member;
    }
  }
}

void read_run_outcomes(const h5::Reader& group, std::vector<EnergyRun>& runs) {
  group.column("exit_code", runs, &EnergyRun::exit_code);
  group.column("requested_clock_mhz", runs, &EnergyRun::requested_clock_mhz);
  group.column("samples", runs, &EnergyRun::samples);
  const auto ends = group.dataset<std::string>("end", {runs.size()});
  for (std::size_t at = 0; at < runs.size(); ++at) {
    const auto* known = std::find(run_end_names.begin(), run_end_names.end(), ends[at]);
    if (known == run_end_names.end()) group.refuse("end", "holds an unknown way for a run to end");
    runs[at].end = static_cast<RunEnd>(known - run_end_names.begin());
    if (runs[at].requested_clock_mhz < 0) group.refuse("requested_clock_mhz", "holds a negative clock");
    if (runs[at].samples < 0) group.refuse("samples", "holds a negative count");
  }
}

void read_gpus_at_rest(const h5::Reader& group, std::vector<EnergyRun>& runs, std::size_t ranks) {
  for (const RestField& field : rest_fields) {
    const auto values = group.dataset<float>(field.name, {runs.size(), ranks});
    for (std::size_t at = 0; at < values.size(); ++at) {
      if (values[at] < 0 || std::isinf(values[at])) group.refuse(field.name, "holds an impossible value");
      std::vector<GpuAtRest>& gpus = runs[at / ranks].gpus;
      gpus.resize(ranks);
      gpus[at % ranks].*field.member = values[at];
    }
  }
}

}  // namespace

void write_energy(const h5::Writer& root, const Results& results) {
  if (!results.energy) return;
  const EnergyProfile& profile = *results.energy;
  h5::Writer group = root.group("energy");
  group.attribute("subject", profile.subject);
  group.attribute("built_in", profile.built_in);
  group.attribute("tiny_model", profile.tiny_model);
  group.attribute("sample_interval_seconds", profile.sample_interval_seconds);
  group.attribute("run_timeout_seconds", profile.run_timeout_seconds);
  group.attribute("runs_planned", profile.runs_planned);
  group.axis("run", profile.runs.size());
  group.axis("rank", results.ranks.size());
  for (const auto& [name, member] : run_moments) group.column(name, profile.runs, member, "run", "s");
  const auto end = [](const EnergyRun& run) { return name_of(run.end); };
  group.column("end", profile.runs, end, "run");
  group.column("exit_code", profile.runs, &EnergyRun::exit_code, "run");
  group.column("requested_clock_mhz", profile.runs, &EnergyRun::requested_clock_mhz, "run", "MHz");
  group.column("samples", profile.runs, &EnergyRun::samples, "run");
  for (const RestField& field : rest_fields) {
    std::vector<float> values;
    for (const EnergyRun& run : profile.runs) {
      for (const GpuAtRest& gpu : run.gpus) values.push_back(gpu.*field.member);
    }
    group.dataset(field.name, values, {"run", "rank"}, field.units);
  }
}

void read_energy(const h5::Reader& root, Results& results) {
  constexpr std::size_t most_runs = 1'000'000;
  if (!root.has("energy") && results.provenance.command != "energy") return;
  // Its results are not held to the rules of an acceptance, so another command's must not be taken for them.
  if (results.provenance.command != "energy") root.refuse("energy", "belongs only in the results of 'energy'");
  const h5::Reader group = root.group("energy");
  EnergyProfile profile{.subject = group.text_attribute("subject"),
                        .built_in = group.flag_attribute("built_in"),
                        .tiny_model = group.flag_attribute("tiny_model"),
                        .sample_interval_seconds = group.attribute<double>("sample_interval_seconds"),
                        .run_timeout_seconds = group.attribute<double>("run_timeout_seconds"),
                        .runs_planned = group.attribute<int>("runs_planned")};
  const std::size_t runs = group.shape("exit_code", 1)[0];
  if (runs > most_runs) group.refuse("exit_code", "has too many entries");
  if (profile.runs_planned < 1) group.refuse("runs_planned", "is not above 0");
  profile.runs.resize(runs);
  read_run_moments(group, profile.runs);
  read_run_outcomes(group, profile.runs);
  read_gpus_at_rest(group, profile.runs, results.ranks.size());
  results.energy = std::move(profile);
}

}  // namespace gpuaccept::store
