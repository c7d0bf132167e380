#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gpuaccept {

/// Every sighting of one kind of fault. All text is valid UTF-8 without control characters.
struct Finding {
  std::string id;     ///< "xid.79", "nccl.connect_timeout"
  std::string check;  ///< where it counts: "communication", "completion", "hardware_errors" or "transport"
  bool fails = true;  ///< else it warns
  std::int64_t count = 0;
  std::vector<std::string> hosts;      ///< at fault, sorted; empty where the text does not tell
  std::vector<int> ranks;              ///< at fault, where known
  std::vector<std::string> reporters;  ///< the hosts that complained of another, or waited for it
  std::vector<std::string> parts;      ///< PCI addresses, adapters, and peers' addresses that no host claims
  std::string file;                    ///< where it was first seen
  std::int64_t line_number = 0;        ///< from 1; 0 when it comes from no line
  std::string line;
  std::string cause;
  std::string advice;

  bool operator==(const Finding&) const = default;
};

/// Adds a finding to a list that is sorted by id, joining it to any that has its id. The first quotation stays.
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
};

}  // namespace gpuaccept
