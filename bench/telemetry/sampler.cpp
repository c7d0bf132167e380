#include "bench/telemetry/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <mutex>

#include "bench/telemetry/quiet_thread.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::telemetry {
namespace {

GpuSample combined(const GpuSample& earlier, const GpuSample& later) {
  GpuSample both = earlier;
  both.end_seconds = later.end_seconds;
  both.readings += later.readings;
  if (later.slowdown_reasons >= 0)
    both.slowdown_reasons = std::max(earlier.slowdown_reasons, 0) | later.slowdown_reasons;
  const float later_share = static_cast<float>(later.readings) / static_cast<float>(both.readings);
  for (const SampleField& field : sample_fields) {
    float& value = both.*field.member;
    const float next = later.*field.member;
    if (std::isnan(next)) continue;
    if (std::isnan(value) || field.combine == Combine::last) {
      value = next;
    } else {
      value = field.combine == Combine::mean ? value + (next - value) * later_share : std::max(value, next);
    }
  }
  return both;
}

}  // namespace

SampleSeries::SampleSeries(std::size_t most_samples) : most_samples_(std::max<std::size_t>(most_samples / 2, 1) * 2) {}

void SampleSeries::add(const GpuSample& reading) {
  if (!samples_.empty() && samples_.back().readings < readings_per_sample_) {
    samples_.back() = combined(samples_.back(), reading);
    return;
  }
  if (samples_.size() == most_samples_) {
    thin(samples_, most_samples_ / 2);
    readings_per_sample_ *= 2;
  }
  samples_.push_back(reading);
}

void SampleSeries::begin_stage() {
  thin(samples_, most_samples_ / 8);
  earlier_stages_ = samples();
  samples_.clear();
  readings_per_sample_ = 1;
}

std::vector<GpuSample> SampleSeries::samples() const {
  std::vector<GpuSample> all = earlier_stages_;
  append(all, samples_);
  return all;
}

void thin(std::vector<GpuSample>& samples, std::size_t most_samples) {
  while (samples.size() > std::max<std::size_t>(most_samples, 1)) {
    for (std::size_t at = 0; at < samples.size(); at += 2) {
      samples[at / 2] = at + 1 < samples.size() ? combined(samples[at], samples[at + 1]) : samples[at];
    }
    samples.resize((samples.size() + 1) / 2);
  }
}

class Sampler::Shared {
 public:
  using Clock = std::chrono::steady_clock;

  Shared(Clock::time_point origin, const Sampling& sampling)
      : origin_(origin), interval_(sampling.interval), series_(sampling.most_samples) {}

  void run(const GpuAddress& gpu) {
    std::string problem;
    try {
      watch(*open_gpu_sensors(gpu));
    } catch (const std::exception& error) {
      problem = error.what();
    }
    const std::lock_guard lock(mutex_);
    if (!problem.empty()) record_.problem = problem;
    started_ = finished_ = true;
    changed_.notify_all();
  }

  void wait_for_start() {
    // Without persistence mode the driver takes some seconds for each GPU.
    constexpr std::chrono::seconds patience(60);
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, patience, [this] { return started_; })) record_.problem = "NVML did not start in time";
  }

  RankTelemetry stop(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    const bool given_up_on = std::exchange(stopping_, true) && !record_.problem.empty();
    changed_.notify_all();
    if (!given_up_on && !changed_.wait_for(lock, patience, [this] { return finished_; })) {
      record_.problem = "NVML stopped answering";
    }
    lock.unlock();
    return so_far();
  }

  RankTelemetry so_far() {
    const std::lock_guard lock(mutex_);
    RankTelemetry record = record_;
    record.samples = series_.samples();
    record.latest_temperature_c = latest_.temperature_c;
    return record;
  }

  GpuSample sample_now(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    const double asked_seconds = std::chrono::duration<double>(Clock::now() - origin_).count();
    wanted_ = true;
    changed_.notify_all();
    changed_.wait_for(lock, patience, [&] { return finished_ || latest_.start_seconds >= asked_seconds; });
    return latest_.start_seconds >= asked_seconds ? latest_ : GpuSample{};
  }

  void count_now(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    const Clock::time_point asked = Clock::now();
    next_count_ = asked;
    wanted_ = true;
    changed_.notify_all();
    changed_.wait_for(lock, patience, [&] { return finished_ || counted_ >= asked; });
  }

  void begin_stage() {
    const std::lock_guard lock(mutex_);
    series_.begin_stage();
  }

 private:
  void watch(GpuSensors& sensors) {
    const GpuCounters before = sensors.counters();
    std::unique_lock lock(mutex_);
    record_.before = before;
    started_ = true;
    changed_.notify_all();
    next_count_ = Clock::now() + counting_interval;
    for (Clock::time_point due = Clock::now(); !stopping_;) {
      const bool count_is_due = Clock::now() >= next_count_;
      if (count_is_due) next_count_ = Clock::now() + counting_interval;
      lock.unlock();
      take_sample(sensors);
      if (count_is_due) take_counters(sensors);
      lock.lock();
      // After a slow reading the missed ones are not made up for, which would crowd the driver.
      if (due <= Clock::now()) due = std::max(due + interval_, Clock::now() + interval_ / 2);
      changed_.wait_until(lock, due, [this] { return stopping_ || wanted_; });
      wanted_ = false;
    }
    lock.unlock();
    take_counters(sensors);
    take_sample(sensors);
  }

  void take_counters(GpuSensors& sensors) {
    const Clock::time_point start = Clock::now();
    const GpuCounters now = sensors.counters();
    const std::lock_guard lock(mutex_);
    record_.after = now;
    counted_ = start;
    changed_.notify_all();
  }

  void take_sample(GpuSensors& sensors) {
    // Xids come first: the reading that follows may be the call that never returns.
    const std::vector<int> xids = sensors.take_xids();
    const double seconds = std::chrono::duration<double>(Clock::now() - origin_).count();
    note_xids(xids, seconds);
    GpuSample sample = sensors.sample();
    sample.start_seconds = sample.end_seconds = seconds;
    const std::lock_guard lock(mutex_);
    series_.add(sample);
    sensors.describe(record_);
    latest_ = sample;
    changed_.notify_all();
  }

  /// In a storm of one Xid, room is left for the first of each other kind.
  void note_xids(const std::vector<int>& xids, double seconds) {
    constexpr std::size_t most_repeats = 64;
    constexpr std::size_t most_xids = 256;
    const std::lock_guard lock(mutex_);
    for (const int xid : xids) {
      const bool is_new = std::ranges::count(record_.xids, xid, &XidEvent::xid) == 0;
      if (record_.xids.size() < (is_new ? most_xids : most_repeats)) record_.xids.push_back({seconds, xid});
    }
  }

  static constexpr std::chrono::seconds counting_interval{10};  ///< for the checkpoints

  const Clock::time_point origin_;
  const Clock::duration interval_;
  std::mutex mutex_;
  std::condition_variable changed_;
  SampleSeries series_;
  RankTelemetry record_;
  GpuSample latest_;
  Clock::time_point counted_;
  Clock::time_point next_count_;
  bool wanted_ = false;  ///< a sample, ahead of its time
  bool started_ = false;
  bool stopping_ = false;
  bool finished_ = false;
};

Sampler::Sampler(const GpuAddress& gpu, std::chrono::steady_clock::time_point origin, const Sampling& sampling)
    : shared_(std::make_shared<Shared>(origin, sampling)) {
  quiet_thread([shared = shared_, gpu](const std::stop_token&) { shared->run(gpu); }).detach();
  shared_->wait_for_start();
}

Sampler::~Sampler() { shared_->stop(std::chrono::seconds(1)); }

RankTelemetry Sampler::stop(std::chrono::milliseconds patience) { return shared_->stop(patience); }

RankTelemetry Sampler::so_far() const { return shared_->so_far(); }

GpuSample Sampler::sample_now(std::chrono::milliseconds patience) { return shared_->sample_now(patience); }

void Sampler::count_now(std::chrono::milliseconds patience) { shared_->count_now(patience); }

void Sampler::begin_stage() { shared_->begin_stage(); }

}  // namespace gpuaccept::telemetry
