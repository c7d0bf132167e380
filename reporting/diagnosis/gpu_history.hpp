#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "reporting/diagnosis/diagnosis.hpp"
#include "reporting/diagnosis/table_columns.hpp"

namespace gpuaccept::logs {

struct Reading {
  const Column* column;
  double value;
};

/// One GPU's rows of a table, in constant memory. A table does not mark its active phase, so a GPU is taken to work
/// from its first busy sample to its last.
class GpuHistory {
 public:
  explicit GpuHistory(GpuSummary identity) : summary_(std::move(identity)) {}

  void add(std::span<const Reading> row);
  void mark_lost() { summary_.lost = true; }
  const std::string& name() const { return summary_.name; }
  GpuSummary summary() const;

 private:
  struct Sum {
    double total = 0;
    std::int64_t count = 0;
  };

  void add_counter(const Reading& reading, std::optional<std::int64_t>& errors);
  void add_utilization(double percent);
  void add_memory(double mebibytes);

  GpuSummary summary_;
  std::map<std::string, double> first_counts_;  ///< of the lifetime counters, by column
  bool started_ = false;
  bool idle_now_ = false;
  Sum since_start_;
  Sum until_last_busy_;
  double last_busy_percent_ = 0;
  std::vector<float> memory_;  ///< every `memory_stride_`th busy sample
  std::int64_t memory_stride_ = 1;
  std::int64_t memory_samples_ = 0;
};

}  // namespace gpuaccept::logs
