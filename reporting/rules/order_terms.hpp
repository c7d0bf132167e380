#pragma once

#include <string>
#include <vector>

#include "reporting/rules/rule.hpp"

// The terms of an order. A row that shows one, in whichever rule, carries its key.

namespace gpuaccept::acceptance {

/// A probe's term has that probe's `rate_key`.
namespace term {
inline constexpr const char* hosts = "hosts";
inline constexpr const char* gpu = "gpu";
inline constexpr const char* gpus_per_host = "gpus_per_host";
inline constexpr const char* adapters = "adapters";
inline constexpr const char* power_limit = "power_limit_w";
inline constexpr const char* driver = "driver";
inline constexpr const char* oversubscription = "oversubscription";
inline constexpr const char* nvlink_domain = "gpus_per_nvlink_domain";
inline constexpr const char* soak = "soak_hours";
inline constexpr const char* dcgm = "dcgm_level";
inline constexpr const char* training = "training.";  ///< the start of each such key

std::string of_collective(Collective collective);
/// `verb` is "writes" or "reads".
std::string of_storage(std::string_view verb);
/// `table` is its place in Order::training.
std::string of_training(std::size_t table, int world_size);
}  // namespace term

struct OrderedTerm {
  /// Which of the accepted nodes must have a result.
  enum class Shown : std::uint8_t {
    on_each_node,
    on_nearly_all,           ///< in one job or in several
    on_nearly_all_together,  ///< in one job
    for_the_whole,           ///< its rule has seen to that
  };

  std::string key;
  std::string title;    ///< in words for someone who signs
  std::string ordered;  ///< "650 TFLOP/s"
  Shown shown = Shown::on_each_node;
  std::string advice = "Run 'accept' with this order on all the hosts, and judge all the files together.";
  bool is_implied = false;  ///< the order does not state it, so it counts only where it was measured
};

std::vector<OrderedTerm> terms_of(const Order& order);

/// Its text is rounded down, so that a rate that misses the order never reads as if it met it.
TermReading rate_reading(std::string key, double rate, std::string_view units);

// The parts of the rule `order` that have files of their own.

/// What each host of a run holds.
Grades delivered_parts(const Results& results, const Criteria& criteria);
/// The same for the hosts that nvidia-smi and ibstat list. Beside a results file, its own inventory speaks for them.
Grades delivered_parts_in_logs(const Case& the_case);
/// A row for each group of a test whose workload and size the order gives a rate for.
Grades ordered_training_rates(const analysis::Performance& test, const Case& the_case);
/// A row for each host that the output of `dcgmi diag` is given for. A test that failed is `hardware_errors`' row.
Grades ordered_diagnostics(const Case& the_case);
/// Puts DCGM's failures and warnings on the hosts that their files are named after, where the lines name none. Returns
/// how many hosts its output is given for.
std::size_t name_hosts_of_dcgm_files(std::vector<Finding>& findings, const Case& the_case);

}  // namespace gpuaccept::acceptance
