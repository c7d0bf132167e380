#include "bench/energy/profiler.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <list>

#include <fmt/format.h>
#include <unistd.h>

#include "bench/runtime/signals.hpp"
#include "bench/runtime/watchdog.hpp"
#include "bench/telemetry/gpu_driver.hpp"
#include "bench/telemetry/sampler.hpp"
#include "reporting/analysis/energy.hpp"
#include "reporting/results/wire.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::energy {
namespace {

using runtime::Clock;

/// The steady clock is the same for every process of a host.
struct WorkNote {
  Clock::time_point start, end;
  std::int64_t samples = 0;
};

constexpr std::chrono::seconds sensor_patience(5);

class Profiler {
 public:
  Profiler(const ProfileSpec& spec, Results& results)
      : spec_(spec), results_(results), profile_(results.energy.value()) {}

  void run() {
    std::vector<int> clocks = choose_clocks();
    const std::size_t at_each = spec_.runs;
    std::vector<int> plan(clocks.empty() ? at_each : 1,
                          clocks.empty() ? 0 : clocks.front());  // a sweep's cold start is extra
    for (const int mhz : clocks) plan.insert(plan.end(), at_each, mhz);
    profile_.runs_planned = static_cast<int>(plan.size());
    start_samplers();
    for (const int mhz : plan) {
      if (!runtime::stop_signal().empty() || !try_run(mhz)) break;
    }
    clocks_.clear();
    results_.telemetry.clear();
    for (telemetry::Sampler& sampler : samplers_) results_.telemetry.push_back(sampler.stop(sensor_patience));
    for (std::size_t rank = 0; rank < results_.telemetry.size(); ++rank) {
      results_.ranks[rank].serial = std::exchange(results_.telemetry[rank].serial, "");
    }
    results_.complete = profile_.runs.size() == plan.size() && profile_.runs.back().end != RunEnd::stopped;
    if (!results_.complete && !runtime::stop_signal().empty()) {
      results_.events.push_back({.kind = EventKind::stopped_by_signal,
                                 .time_seconds = seconds(),
                                 .message = fmt::format("stopped by {}", runtime::stop_signal())});
    }
  }

 private:
  double seconds() const { return runtime::seconds_since(origin_); }

  std::vector<int> choose_clocks() {
    if (!spec_.sweep && spec_.clocks_mhz.empty()) return {};
    if (!results_.ranks.front().has_gpu())
      throw InputError("--clocks needs a GPU: " + results_.ranks.front().no_gpu_reason);
    std::vector<int> common;
    for (const Rank& rank : results_.ranks) {
      const std::vector<int> own =
          clocks_.emplace_back(telemetry::open_gpu_clock({rank.gpu_uuid, rank.pci_address}))->supported();
      if (clocks_.size() == 1) common = own;
      std::erase_if(common, [&](int mhz) { return std::ranges::count(own, mhz) == 0; });
    }
    if (common.empty())
      throw InputError("--clocks: these GPUs support no clock in common; name one in CUDA_VISIBLE_DEVICES");
    for (const int mhz : spec_.clocks_mhz) {
      const int nearest = std::ranges::min(common, {}, [&](int each) { return std::abs(each - mhz); });
      if (nearest == mhz) continue;
      throw InputError(fmt::format("--clocks: {} MHz is not supported. The nearest is {}, in a range of {} to {}", mhz,
                                   nearest, common.back(), common.front()));
    }
    return spec_.sweep ? common : spec_.clocks_mhz;
  }

  void start_samplers() {
    // Three and a half hours at 50 ms, in 19 MB. Past that, neighbours are combined.
    const telemetry::Sampling sampling{std::chrono::milliseconds(std::llround(1000 * profile_.sample_interval_seconds)),
                                       1U << 18U};
    for (const Rank& rank : results_.ranks) {
      if (rank.has_gpu())
        samplers_.emplace_back(telemetry::GpuAddress{rank.gpu_uuid, rank.pci_address}, origin_, sampling);
    }
  }

  std::vector<GpuSample> sample_all() {
    std::vector<GpuSample> samples;
    for (telemetry::Sampler& sampler : samplers_) samples.push_back(sampler.sample_now(sensor_patience));
    samples.resize(results_.ranks.size());
    return samples;
  }

  /// Returns whether to go on. What was measured is worth more than an error about a later run.
  bool try_run(int mhz) {
    try {
      if (profile_.runs.empty() || profile_.runs.back().requested_clock_mhz != mhz) {
        for (const auto& clock : clocks_) clock->set(mhz);
      }
      profile_.runs.push_back(one_run(mhz));
      keep_results();
      return true;
    } catch (const InputError& error) {
      if (profile_.runs.empty()) throw;
      results_.events.push_back({.kind = EventKind::rank_error, .time_seconds = seconds(), .message = error.what()});
      return false;
    }
  }

  /// Each time takes longer, so it is given a twentieth of the time at most.
  void keep_results() {
    const double began = seconds();
    if (began < next_keeping_seconds_ || std::ssize(profile_.runs) == profile_.runs_planned) return;
    results_.telemetry.clear();
    for (const telemetry::Sampler& sampler : samplers_) results_.telemetry.push_back(sampler.so_far());
    spec_.keep(results_);
    next_keeping_seconds_ = began + 20 * (seconds() - began);
  }

  EnergyRun one_run(int mhz) {
    std::fputs(fmt::format("[{:7.1f} s] run {} of {}{}\n", seconds(), profile_.runs.size() + 1, profile_.runs_planned,
                           mhz > 0 ? fmt::format(", at {} MHz", mhz) : "")
                   .c_str(),
               stderr);
    runtime::ChildProcess::Launch launch = spec_.launch;
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> log(open_log(), std::fclose);
    if (log) launch.output = ::fileno(log.get());
    std::optional<runtime::Capture> work;
    if (profile_.built_in) launch.variables.push_back(fmt::format("{}={}", work_variable, work.emplace().descriptor()));

    EnergyRun run{.requested_clock_mhz = mhz};
    for (const GpuSample& sample : sample_all()) run.gpus.push_back({sample.utilization, sample.memory_used_bytes});
    run.start_seconds = seconds();
    runtime::ChildProcess child(launch);
    const std::optional<int> exit_code = child.wait([&] {
      return !runtime::stop_signal().empty() || seconds() - run.start_seconds > profile_.run_timeout_seconds;
    });
    run.exit_code = exit_code ? *exit_code : child.end_group();
    run.end_seconds = seconds();
    // A scheduler signals the command too, which may then be gone before this process looks.
    if (!exit_code) run.end = RunEnd::timed_out;
    if (!run.succeeded() && !runtime::stop_signal().empty()) run.end = RunEnd::stopped;
    set_work_span(run, work ? work->text() : "");
    sample_all();
    // What a command that succeeded left running is measured first, and ended after.
    if (!run.succeeded()) child.end_group();
    const std::vector<GpuSample> after = settle(run);
    for (std::size_t rank = 0; rank < after.size(); ++rank)
      run.gpus[rank].memory_after_bytes = after[rank].memory_used_bytes;
    child.end_group();
    return run;
  }

  std::FILE* open_log() const {
    if (spec_.folder.empty()) return nullptr;
    const std::filesystem::path path = spec_.folder / (run_name(profile_.runs.size()) + "-output.txt");
    std::FILE* file = std::fopen(path.c_str(), "we");
    if (file == nullptr) throw InputError(fmt::format("cannot write {}: {}", path.string(), std::strerror(errno)));
    return file;
  }

  void set_work_span(EnergyRun& run, const std::string& noted) const {
    run.work_start_seconds = run.start_seconds;
    run.work_end_seconds = run.end_seconds;
    if (!noted.empty()) {
      const auto note = from_wire<WorkNote>(noted);
      run.work_start_seconds = std::chrono::duration<double>(note.start - origin_).count();
      run.work_end_seconds = std::chrono::duration<double>(note.end - origin_).count();
      run.samples = note.samples;
    }
  }

  /// The driver takes a moment to free a process's memory, and NVML's utilisation lags by up to a second.
  std::vector<GpuSample> settle(const EnergyRun& run) {
    constexpr double most_seconds = 3;
    for (const double began = seconds();; std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
      std::vector<GpuSample> now = sample_all();
      bool at_rest = true;
      for (std::size_t rank = 0; rank < now.size(); ++rank) {
        const GpuAtRest& before = run.gpus[rank];
        const bool still_busy = now[rank].utilization >= analysis::busy_utilization &&
                                before.utilization_before < analysis::busy_utilization;
        at_rest = at_rest && !still_busy && !(now[rank].memory_used_bytes > before.memory_before_bytes);
      }
      if (at_rest || seconds() - began > most_seconds) return now;
    }
  }

  const ProfileSpec& spec_;
  Results& results_;
  EnergyProfile& profile_;
  Clock::time_point origin_ = Clock::now();
  std::vector<std::unique_ptr<telemetry::GpuClock>> clocks_;
  std::list<telemetry::Sampler> samplers_;
  double next_keeping_seconds_ = 0;
};

}  // namespace

void note_work(int descriptor, Clock::time_point start, std::int64_t samples) {
  const std::string note = to_wire(WorkNote{start, Clock::now(), samples});
  if (::write(descriptor, note.data(), note.size()) != std::ssize(note))
    throw std::runtime_error("cannot report to the profiler");
}

std::string run_name(std::size_t index) { return fmt::format("run-{:02}", index + 1); }

void profile(const ProfileSpec& spec, Results& results) {
  runtime::catch_all_stop_signals();
  Profiler(spec, results).run();
}

}  // namespace gpuaccept::energy
