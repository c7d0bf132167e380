#pragma once

#include <map>
#include <set>
#include <string>

#include "reporting/diagnosis/block_reader.hpp"

namespace gpuaccept::logs {

/// A row of nccl-tests. Rates are in GB/s, and are those out of place unless they say otherwise.
struct NcclTestsRow {
  double bytes = 0;
  std::string_view type;
  std::string_view reduction;  ///< "sum", "none", or empty
  bool has_root = false;
  double algorithm_rate = 0;
  double bus_rate = 0;
  double bus_rate_in_place = 0;
  bool checked = false;
  bool checked_in_place = false;
  double wrong = 0;  ///< of both
};

/// Gathers one run of nccl-tests, from its table or its JSON, into the input's summary.
class RunRecorder {
 public:
  RunRecorder(Learnt& learnt, const Line& first);

  void reach(const Line& line) { table_.last_line_number = line.number; }
  void set_program(std::string_view path);
  void set_gpus_per_thread(int count) { gpus_per_thread_ = count; }
  void add_rank(int rank, int group, std::string_view host, std::string_view gpu_name);
  void add_row(const NcclTestsRow& row);
  /// The footer counts failed checks. It is the only count in the old layout, and it covers rows that were garbled.
  void add_failed_checks(double count);
  void mark_under_own_minimum() { run_.under_own_minimum = true; }
  /// Nothing may be added afterwards.
  void finish();

 private:
  /// A size's rows of one type and reduction, which `-N` repeats.
  struct Size {
    std::int64_t bytes = 0;
    std::size_t variant = 0;
    double total_rate = 0;
    double rows = 0;
    double best_other_rate = 0;  ///< of the variants before this one

    double rate() const { return std::max(total_rate / rows, best_other_rate); }
  };

  void add_wrong(double count);
  bool is_hypercube() const;
  void settle_wrong_values();
  std::optional<Collective> collective_by_table() const;

  Learnt& learnt_;
  NcclTestsTable& table_;
  NcclTestsRun run_;
  std::set<Name> hosts_;
  Name last_host_ = no_name;
  std::set<int> groups_;
  std::map<int, Size> sizes_;  ///< by doubling
  NcclTestsRow fastest_;       ///< without its texts; its rates have the most digits
  int file_;
  int gpus_per_thread_ = 1;
  double wrong_ = 0;
  bool reduces_ = false;
};

}  // namespace gpuaccept::logs
