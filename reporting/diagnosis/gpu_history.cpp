#include <algorithm>

#include "reporting/diagnosis/table_reader.hpp"

namespace gpuaccept::logs {
namespace {

constexpr double least_busy_percent = 10;
constexpr std::size_t most_memory_samples = 64;
constexpr std::size_t fewest_memory_samples = 8;
constexpr std::size_t most_table_xids = 16;
constexpr std::size_t most_lifetime_counters = 24;

}  // namespace

void GpuHistory::add(std::span<const Reading> row) {
  std::optional<double> memory;
  for (const Reading& reading : row) {
    const auto& [column, value] = reading;
    switch (column->role) {
      case Role::temperature:
        summary_.max_temp_c = std::max(summary_.max_temp_c.value_or(0), value);
        break;
      case Role::utilization:
        add_utilization(value);
        break;
      case Role::memory_used:
        memory = value;
        break;
      case Role::reasons:
        summary_.slowdown_reasons = summary_.slowdown_reasons.value_or(0) | static_cast<std::uint64_t>(value);
        break;
      case Role::reason:
        summary_.slowdown_reasons = summary_.slowdown_reasons.value_or(0) | (value > 0 ? column->reason_bit : 0);
        break;
      case Role::corrected_ecc:
        add_counter(reading, summary_.corrected_ecc);
        break;
      case Role::uncorrected_ecc:
        add_counter(reading, summary_.uncorrected_ecc);
        break;
      case Role::pcie_replays:
        add_counter(reading, summary_.pcie_replays);
        break;
      case Role::xid:
        if (value > 0 && summary_.xids.size() < most_table_xids) summary_.xids.insert(static_cast<int>(value));
        break;
      default:
        break;
    }
  }
  if (memory && !idle_now_) add_memory(*memory);
}

/// Columns overlap, as a total does its parts, so the largest count stands for them all.
void GpuHistory::add_counter(const Reading& reading, std::optional<std::int64_t>& errors) {
  double count = reading.value;
  if (reading.column->lifetime) {
    const auto first = first_counts_.find(reading.column->title);
    if (first != first_counts_.end()) {
      count -= first->second;
    } else {
      if (first_counts_.size() < most_lifetime_counters) first_counts_[reading.column->title] = count;
      count = 0;
    }
  }
  errors = std::max(errors.value_or(0), static_cast<std::int64_t>(count));
}

void GpuHistory::add_utilization(double percent) {
  const bool busy = percent >= least_busy_percent;
  const bool ramps_up = busy && !started_ && idle_now_;  // this sample covers some of the idle time before it
  started_ |= busy;
  idle_now_ = !busy;
  if (!started_ || ramps_up) return;
  since_start_ = {since_start_.total + percent, since_start_.count + 1};
  if (busy) {
    until_last_busy_ = since_start_;
    last_busy_percent_ = percent;
  }
}

void GpuHistory::add_memory(double mebibytes) {
  if (memory_samples_++ % memory_stride_ != 0) return;
  memory_.push_back(static_cast<float>(mebibytes));
  if (memory_.size() < most_memory_samples) return;
  for (std::size_t kept = 0; kept < most_memory_samples / 2; ++kept) memory_[kept] = memory_[2 * kept];
  memory_.resize(most_memory_samples / 2);
  memory_stride_ *= 2;
}

GpuSummary GpuHistory::summary() const {
  GpuSummary summary = summary_;
  Sum work = until_last_busy_;
  if (idle_now_ && work.count > 0) work = {work.total - last_busy_percent_, work.count - 1};  // it ramped down
  if (work.count >= 2) {
    summary.utilization = work.total / static_cast<double>(work.count) / 100;
  }
  // The first quarter is left to the warm-up. A leak grows in each of the others; a new job or a new buffer does not.
  if (memory_.size() >= fewest_memory_samples) {
    const auto at_quarter = [&](std::size_t quarter) { return double{memory_[(memory_.size() - 1) * quarter / 4]}; };
    const bool steady = at_quarter(1) < at_quarter(2) && at_quarter(2) < at_quarter(3) && at_quarter(3) < at_quarter(4);
    if (at_quarter(1) > 0) summary.memory_growth = steady ? (at_quarter(4) - at_quarter(1)) / at_quarter(1) : 0;
  }
  return summary;
}

}  // namespace gpuaccept::logs
