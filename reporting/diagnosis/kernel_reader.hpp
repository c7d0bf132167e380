#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "reporting/diagnosis/ledger.hpp"
#include "reporting/diagnosis/phrase_finder.hpp"

namespace gpuaccept::logs {

/// Whether a line starts as dmesg, journalctl, syslog or /dev/kmsg start the kernel's.
bool has_kernel_stamp(std::string_view line);

/// Reads the kernel's lines about GPUs, NVSwitches, PCIe and network links.
class KernelReader {
 public:
  KernelReader(Names& names, Ledger& ledger) : names_(names), ledger_(ledger) {}

  /// Adds the phrases without which `read` finds nothing.
  static void add_phrases(PhraseFinder& finder, std::uint64_t tag);
  /// Returns whether the line was surely the kernel's.
  bool read(const Line& line);

 private:
  Name host_of(std::string_view line);
  void read_driver(std::string_view message, const Line& line);
  void read_switch(std::string_view message, const Line& line);
  bool read_pcie(const Line& line);
  bool read_link(const Line& line);

  Names& names_;
  Ledger& ledger_;
  std::set<std::pair<Name, std::string>> links_up_;  ///< host and port
  std::string announced_pcie_error_;                 ///< the id of one whose details are still to come
  bool firmware_error_corrected_ = false;
  bool after_xid_79_ = false;
};

}  // namespace gpuaccept::logs
