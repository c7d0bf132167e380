#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "reporting/results/part_result.hpp"

namespace gpuaccept::acceptance {

struct WireError {
  std::string_view counter;
  std::int64_t stops_at;  ///< InfiniBand's counters are narrow, and stay at their highest value
  Status status = Status::warn;
};

/// Errors of the wire itself. The other counters that are stored also rise on a healthy fabric under load.
inline constexpr WireError wire_errors[] = {
    {"link_downed", 255, Status::fail}, {"link_error_recovery", 255},        {"symbol_error", 65535},
    {"port_rcv_errors", 65535},         {"local_link_integrity_errors", 15}, {"excessive_buffer_overrun_errors", 15},
    {"rx_icrc_encapsulated", -1},       {"unresponsive_remote_events", -1},  {"impaired_remote_conn_events", -1},
    {"rdma_read_wr_err", -1},           {"rdma_write_wr_err", -1},           {"rx_crc_errors", -1},
    {"carrier_down_count", -1}};

/// Null for a counter that is none of those.
inline const WireError* find_wire_error(std::string_view counter) {
  const auto* error = std::ranges::find(wire_errors, counter, &WireError::counter);
  return error == std::end(wire_errors) ? nullptr : error;
}

inline constexpr std::string_view wire_advice =
    "A port that counts errors: clean, reseat or swap its cable and transceivers.";

}  // namespace gpuaccept::acceptance
