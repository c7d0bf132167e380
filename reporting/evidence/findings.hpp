#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "reporting/evidence/evidence.hpp"
#include "reporting/results/verdict.hpp"

// From counters and logs to findings, and from findings to rows.

namespace gpuaccept::acceptance {

/// The limits of `hardware_errors`, by which counters become findings.
namespace error_limits {
inline constexpr Limit corrected_ecc{
    "hardware_errors.corrected_ecc_per_hour",
    0,
    Unit::rate,
    Source::playbook,
    std::nullopt,
    "The corrected errors that are allowed: of each GPU's memory, and of each host's PCIe."};
inline constexpr Limit corrected_pcie{"hardware_errors.corrected_pcie_per_hour", 0, Unit::rate, Source::playbook};
inline constexpr Limit replays_warn{"hardware_errors.pcie_replays_warn_per_minute", 31, Unit::rate, Source::ours,
                                    warns_above};
inline constexpr Limit replays_fail{"hardware_errors.pcie_replays_fail_per_minute", 1000, Unit::rate, Source::ours,
                                    fails_above};
inline constexpr Limit crc_warn{"hardware_errors.nvlink_crc_warn_per_second", 10, Unit::rate, Source::ours,
                                warns_above};
inline constexpr Limit crc_fail{"hardware_errors.nvlink_crc_fail_per_second", 100, Unit::rate, Source::ours,
                                fails_above};
inline constexpr Limit earlier_corrected{"hardware_errors.earlier_corrected_warn_above",
                                         10,
                                         Unit::rate,
                                         Source::ours,
                                         warns_above,
                                         "The memory errors that a GPU may have had before the run."};
inline constexpr Limit earlier_uncorrected{"hardware_errors.earlier_uncorrected_warn_above", 0, Unit::rate,
                                           Source::ours, warns_above};
inline constexpr Limit logged_memory_errors{
    "hardware_errors.logged_memory_errors_warn_above",
    10,
    Unit::rate,
    Source::ours,
    warns_above,
    "The corrected errors that a kernel log may show for one module of a host's memory."};
}  // namespace error_limits

/// At least one, since a rate over a few seconds would make much of a single error.
double minutes_watched(const RankTelemetry& telemetry);
/// A rate that is above 0 allows one error in any run, however short.
bool is_allowed(std::int64_t errors, double per_hour, double minutes);

/// Those in the run's logs, weighed by what else is known of the run.
std::vector<Finding> logged_findings(const Results& results);

/// Those, and the ones in its counters and events, which are one for each GPU.
std::vector<Finding> findings_of(const Results& results, const Policy& policy);

/// Those in the given logs, in the counters and the health fields of the given tables, and in the listings of ports.
std::vector<Finding> findings_of(const Diagnosis& logs, const Policy& policy);

/// Whether a table shows this GPU's PCIe link narrow, but only at rest, when a card may turn off lanes to save power.
bool may_be_saving_power(const GpuSummary& gpu);

/// The `logged_hosts` of a run of this program, which has none of the faults that other programs have.
inline constexpr std::size_t hosts_of_own_run = SIZE_MAX;

/// A row for each finding, the one whose advice should be followed first at the front.
/// `logged_hosts` is how many hosts the given logs name. A fault that most of them show, and that their software or
/// their network could cause, drains none of them. Nor does a fault that programs cause.
std::vector<PartResult> rows_of_findings(std::vector<Finding> findings, std::size_t logged_hosts);

/// "node07 GPU 3".
std::string full_label(const GpuSummary& gpu);

}  // namespace gpuaccept::acceptance
