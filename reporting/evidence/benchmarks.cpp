#include "reporting/evidence/benchmarks.hpp"

#include <cmath>
#include <utility>

#include <fmt/format.h>

#include "reporting/analysis/energy.hpp"
#include "reporting/analysis/statistics.hpp"
#include "reporting/evidence/findings.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

/// Where a point's test is stored.
struct PointSource {
  const Run* run = nullptr;
  const TrainingTest* training = nullptr;
  const FabricTest* collective = nullptr;
};

/// The job steps of one file.
struct BenchmarkFile {
  std::vector<const Run*> steps;
  std::map<std::string, PointSource> sources;  ///< by test. Of a point that was run again, the latest counts
};

std::vector<BenchmarkFile> benchmark_files(const Evidence& evidence) {
  std::vector<BenchmarkFile> files;
  BenchmarkFile file;
  for (const Run& run : evidence.benchmarks) {
    file.steps.push_back(&run);
    for (const TrainingTest& test : run.results.training) file.sources[test.name] = {&run, &test, nullptr};
    for (const FabricTest& test : run.results.fabric) file.sources[test.name] = {&run, nullptr, &test};
    if (run.continued_in.empty()) files.push_back(std::exchange(file, {}));
  }
  return files;
}

bool has_wrong_values(const FabricTest& test) {
  return std::ranges::any_of(test.sweeps, [](const Sweep& sweep) {
    return std::ranges::any_of(sweep.cells, [](const SweepCell& cell) { return cell.wrong_values > 0; });
  });
}

/// Whether the ranks of one group ended a repeat with unlike weights.
bool replicas_differ(const TrainingTest& test, const Results& results) {
  for (const DigestRound& round : results.probes.digests) {
    if (round.subject != probe::weights || round.test != test.name) continue;
    std::map<std::string, std::uint64_t> first_of_group;
    for (std::size_t place = 0; place < round.ranks.size(); ++place) {
      const std::uint64_t own = round.values[place];
      if (first_of_group.try_emplace(round.kinds[place], own).first->second != own) return true;
    }
  }
  return false;
}

bool has_bad_loss(const TrainingTest& test) {
  for (std::size_t at = 0; at < test.loss.size(); ++at) {
    const bool was_run = !std::isnan(test.step_seconds[at]);
    if (was_run && !std::isfinite(test.loss[at])) return true;
  }
  return std::ranges::any_of(test.outlying_steps, [](const OutlyingStep& step) { return !std::isfinite(step.loss); });
}

/// A setting that gives wrong numbers must never be recommended, however fast it is.
bool gave_wrong_values(const PointSource& source) {
  if (source.training == nullptr) return has_wrong_values(*source.collective);
  const TrainingTest& test = *source.training;
  return !test.wrong_steps.empty() || !test.wrong_collectives.empty() || has_bad_loss(test) ||
         replicas_differ(test, source.run->results);
}

void add_rates(PointFigures& figures, const std::vector<double>& rates) {
  const auto is_a_rate = [](double rate) { return rate > 0 && std::isfinite(rate); };
  if (rates.empty() || !std::ranges::all_of(rates, is_a_rate)) return;
  figures.repeats = static_cast<int>(rates.size());
  figures.value = analysis::mean(rates);
  const double count = figures.repeats;
  if (count > 1) figures.noise = analysis::relative_deviation(rates) * std::sqrt(count / (count - 1));
}

void add_training(PointFigures& figures, const TrainingTest& test, const Results& results) {
  const analysis::Performance performance = analysis::measure(test, results);
  const Workload& work = test.workload;
  figures.ranks = test.world_size();
  figures.unit = "samples/s";
  figures.seconds = performance.step_seconds();
  figures.work = fmt::format("{} {} {} {} {} {}{}", work.model, work.size, work.seq_length, work.num_classes,
                             work.layers, figures.ranks, work.shape_changes);
  add_rates(figures, performance.throughputs(analysis::Excused::nothing));
}

void add_collective(PointFigures& figures, const FabricTest& test) {
  if (test.sweeps.empty()) return;
  const Sweep& first = test.sweeps.front();
  std::vector<GroupResult> largest;
  for (std::size_t size = 0; size < first.sizes(); ++size) {
    std::vector<GroupResult> repeats = repeats_at(test, size);
    if (repeats.empty()) continue;
    largest = std::move(repeats);
    figures.gb_per_second_by_bytes[largest.front().bytes] =
        analysis::mean(transformed(largest, &GroupResult::bus_bandwidth)) / 1e9;
  }
  if (largest.empty()) return;
  figures.ranks = static_cast<int>(first.groups().front().size());
  figures.unit = "GB/s";
  figures.seconds = analysis::mean(transformed(largest, &GroupResult::seconds));
  figures.work =
      fmt::format("{} {} {} {}", name_of(first.collective), first.grouping, figures.ranks, largest.front().bytes);
  add_rates(figures, transformed(largest, [](const GroupResult& each) { return each.bus_bandwidth / 1e9; }));
}

PointFigures figures_of_point(const BenchmarkPoint& point, const BenchmarkFile& file) {
  const auto found = file.sources.find(point.test);
  const bool is_stored = point.state == PointState::measured && found != file.sources.end();
  const Run& run = is_stored ? *found->second.run : *file.steps.back();
  PointFigures figures{
      .point = with_its_end(point, run.results), .file = run.file, .date = run.results.provenance.start_time};
  if (point.state != PointState::measured) return figures;

  const bool is_wrong = is_stored && gave_wrong_values(found->second);
  if (is_stored && !is_wrong) {
    const PointSource& source = found->second;
    source.training != nullptr ? add_training(figures, *source.training, run.results)
                               : add_collective(figures, *source.collective);
  }
  if (!figures.value) {
    figures.point.state = PointState::failed;
    figures.point.detail = is_wrong ? "it gave wrong values" : "the file holds no time for it";
    const TrainingTest* training = is_stored ? found->second.training : nullptr;
    if (training != nullptr && has_bad_loss(*training)) figures.point.detail = "its loss is not finite";
  }
  return figures;
}

/// Whether the two means are within three standard errors of each other.
bool is_within_noise(const PointFigures& one, const PointFigures& other) {
  constexpr double standard_errors = 3;
  const auto error_of = [](const PointFigures& each) {
    return each.value.value_or(0) * each.noise.value_or(0) / std::sqrt(each.repeats);
  };
  const double gap = std::abs(one.value.value_or(0) - other.value.value_or(0));
  return gap <= standard_errors * std::hypot(error_of(one), error_of(other));
}

void mark_the_best(std::vector<PointFigures>& points) {
  std::map<std::pair<std::string, std::string>, std::vector<PointFigures*>> contests;
  for (PointFigures& each : points) {
    if (each.value) contests[{each.point.sweep, each.work}].push_back(&each);
  }
  for (const auto& [work, rivals] : contests) {
    if (rivals.size() < 2) continue;
    PointFigures* best = std::ranges::max(rivals, {}, &PointFigures::value);
    for (PointFigures* rival : rivals) {
      if (is_within_noise(*rival, *best)) rival->mark = PointFigures::Mark::tied;
    }
    best->mark = PointFigures::Mark::best;
  }
}

std::string devices_of_benchmark(const Results& results) {
  std::map<std::string, int> counts;
  for (const Rank& rank : results.ranks) ++counts[rank.has_gpu() ? rank.gpu_name : "CPU rank"];
  const auto words =
      transformed(counts, [](const auto& each) { return fmt::format("{} x {}", each.second, each.first); });
  return fmt::format("{}, on {}", short_list(words), counted(hosts_of(results).size(), "host"));
}

std::vector<std::string> faults_in_benchmark(const BenchmarkFile& file) {
  std::set<std::string> faults;
  for (const Run* run : file.steps) {
    for (const Finding& finding : findings_of(run->results, Policy())) {
      if (finding.fails)
        faults.insert(finding.hosts.empty() ? finding.id : finding.id + " on " + slurm_host_list(finding.hosts));
    }
  }
  return to_vector(faults);
}

}  // namespace

BenchmarkPoint with_its_end(BenchmarkPoint point, const Results& job_step) {
  if (point.state != PointState::begun) return point;
  for (const EventKind fault : {EventKind::rank_error, EventKind::communication_error, EventKind::hang}) {
    if (const Event* event = first_event(job_step, fault)) {
      point.state = PointState::failed;
      point.detail = event->message;
      break;
    }
  }
  return point;
}

std::vector<GroupResult> repeats_at(const FabricTest& test, std::size_t size) {
  if (has_wrong_values(test)) return {};  // so that no command shows a rate for it
  std::vector<GroupResult> repeats;
  for (const Sweep& sweep : test.sweeps) {
    if (size >= sweep.sizes()) continue;
    const auto by_group =
        transformed(sweep.groups(), [&](const std::vector<int>& group) { return result_of(sweep, size, group); });
    if (by_group.empty()) continue;
    const GroupResult slowest = std::ranges::min(by_group, {}, &GroupResult::bus_bandwidth);
    if (slowest.bus_bandwidth > 0) repeats.push_back(slowest);
  }
  return repeats;
}

std::vector<BenchmarkTable> benchmark_tables(const Evidence& evidence) {
  return transformed(benchmark_files(evidence), [](const BenchmarkFile& file) {
    const Run& last = *file.steps.back();
    BenchmarkTable table{
        .file = last.file, .devices = devices_of_benchmark(last.results), .faults = faults_in_benchmark(file)};
    for (const BenchmarkPoint& point : last.results.points) table.points.push_back(figures_of_point(point, file));
    mark_the_best(table.points);
    return table;
  });
}

std::vector<analysis::Performance> benchmark_tests(const Evidence& evidence) {
  std::vector<analysis::Performance> tests;
  for (const BenchmarkFile& file : benchmark_files(evidence)) {
    for (const BenchmarkPoint& point : file.steps.back()->results.points) {
      const auto found = file.sources.find(point.test);
      if (point.state != PointState::measured || found == file.sources.end()) continue;
      const auto& [run, training, collective] = found->second;
      if (training == nullptr || gave_wrong_values(found->second)) continue;
      analysis::Performance test = analysis::measure(*training, run->results);
      test.joules_per_sample = analysis::joules_per_sample(run->results, *training);
      test.file = run->file;
      if (!test.repeats.empty()) tests.push_back(std::move(test));
    }
  }
  return tests;
}

std::vector<std::string> notes_on_benchmarks(const Evidence& evidence) {
  return transformed(benchmark_files(evidence), [](const BenchmarkFile& file) {
    std::string note =
        file.steps.back()->file + " is a benchmark, and was not judged: it accepts nothing, and retests nothing.";
    std::vector<std::string> faults = faults_in_benchmark(file);
    if (std::ranges::any_of(file.sources, [](const auto& each) { return gave_wrong_values(each.second); }))
      faults.emplace_back("wrong values");
    if (!faults.empty())
      note += fmt::format(" But it met {}; run 'accept' again to judge that.", short_list(faults, 4));
    return note;
  });
}

}  // namespace gpuaccept::acceptance
