#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "reporting/results/fields.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept {

/// The ids of the rules that count findings, which take their ids from here. No rule would count any other.
namespace counts_under {
inline constexpr std::string_view communication = "communication";
inline constexpr std::string_view completion = "completion";
inline constexpr std::string_view hardware_errors = "hardware_errors";
inline constexpr std::string_view transport = "transport";
inline constexpr std::array all{communication, completion, hardware_errors, transport};
}  // namespace counts_under

/// The `file` of the findings that a run has made in its ranks' NCCL logs.
inline constexpr std::string_view own_nccl_log = "NCCL log";

/// A policy may allow each host a rate of these, so a run keeps one such finding for each host.
inline constexpr std::string_view corrected_pcie_error = "pcie.aer_corrected";

/// A PCI address, an adapter or a peer's address, as a log names it.
struct LoggedPart {
  std::string host;  ///< empty where the log does not tell
  std::string name;

  /// "node07 0000:18:00", which is how people and the results file get it.
  std::string label() const { return host.empty() ? name : host + " " + name; }
  bool operator==(const LoggedPart&) const = default;
  auto operator<=>(const LoggedPart& other) const { return label() <=> other.label(); }
  static constexpr void fields(auto& field) { field.others(&LoggedPart::host, &LoggedPart::name); }
};

inline auto labels_of(const std::vector<LoggedPart>& parts) { return transformed(parts, &LoggedPart::label); }

/// Every sighting of one kind of fault. All text is valid UTF-8 without control characters.
struct Finding {
  std::string id;     ///< "xid.79", "nccl.connect_timeout"
  std::string check;  ///< where it counts
  bool fails = true;  ///< else it warns
  std::int64_t count = 0;
  std::vector<std::string> hosts;      ///< at fault, sorted; empty where the text does not tell
  std::vector<int> ranks;              ///< at fault, where known
  std::vector<std::string> reporters;  ///< the hosts that complained of another, or waited for it
  std::vector<LoggedPart> parts;       ///< sorted
  std::string file;                    ///< where it was first seen
  std::int64_t line_number = 0;        ///< from 1; 0 when it comes from no line
  std::string line;
  std::string cause;
  std::string advice;

  bool operator==(const Finding&) const = default;
  static constexpr void fields(auto& field) {
    field("id", &Finding::id);
    field("check", &Finding::check, {.words = counts_under::all});
    field("fails", &Finding::fails);
    field("count", &Finding::count, {.range = Range{1, 1e12}});
    field("hosts", &Finding::hosts);
    field("ranks", &Finding::ranks, {.range = rank_of_job});
    field("reporters", &Finding::reporters);
    field("parts", &Finding::parts);
    field("file", &Finding::file);
    field("line", &Finding::line);
    field("cause", &Finding::cause);
    field("advice", &Finding::advice);
    field.others(&Finding::line_number);
  }
};

/// Adds a finding to a list that is sorted by id. It joins one that has the same id and fails or warns alike, so that a
/// host that only warns is never listed among those that fail. The first quotation stays.
void merge_finding(std::vector<Finding>& findings, const Finding& finding);

/// How NCCL moved data, by its own log. All false, and `network` empty, when the log does not tell.
struct NcclTransport {
  std::string network;            ///< the one that it chose for data between hosts: "IB", "Socket", a plugin's name
  bool started = false;           ///< a communicator finished starting
  bool peer_to_peer = false;      ///< a channel runs over NVLink or PCIe
  bool shared_memory = false;     ///< a channel runs through host memory
  bool sockets = false;           ///< a channel runs over TCP
  bool rdma = false;              ///< a channel runs over any other network
  bool gpu_direct = false;        ///< such a channel uses GPUDirect RDMA
  bool nvls = false;              ///< NVLink SHARP was set up
  bool nvls_unavailable = false;  ///< NCCL said that it does without

  bool operator==(const NcclTransport&) const = default;
  static constexpr void fields(auto& field) {
    field("network", &NcclTransport::network);
    field("started", &NcclTransport::started);
    field("peer_to_peer", &NcclTransport::peer_to_peer);
    field("shared_memory", &NcclTransport::shared_memory);
    field("sockets", &NcclTransport::sockets);
    field("rdma", &NcclTransport::rdma);
    field("gpu_direct", &NcclTransport::gpu_direct);
    field("nvls", &NcclTransport::nvls);
    field("nvls_unavailable", &NcclTransport::nvls_unavailable);
  }
};

}  // namespace gpuaccept
