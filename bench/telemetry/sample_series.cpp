#include <algorithm>
#include <cmath>

#include "bench/telemetry/sampler.hpp"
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

}  // namespace gpuaccept::telemetry
