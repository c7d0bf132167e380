#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// The columns of nvidia-smi's and dcgmi's tables, and the cells in them.

namespace gpuaccept::logs {

enum class Role {
  other,
  // Which GPU.
  host,
  index,
  identity,  ///< UUID, PCI address or serial
  name,
  // What it measured.
  temperature,
  power,
  utilization,
  memory_used,
  reasons,  ///< NVML's whole mask
  reason,   ///< one bit of it, "Active" or "Not Active"
  corrected_ecc,
  uncorrected_ecc,
  pcie_replays,
  xid,
};

struct Column {
  std::string title;
  Role role = Role::other;
  std::uint64_t reason_bit = 0;
  bool lifetime = false;  ///< a counter that is older than the driver's start, so only its rise counts

  bool measures() const { return role >= Role::temperature; }
};

/// A field of `nvidia-smi --query-gpu`, in any letter case and with or without its unit.
Column query_column(std::string_view title);
/// A short name of `dcgmi dmon` or `nvidia-smi dmon`.
Column monitor_column(std::string_view title);

/// Whether a cell says that the GPU has stopped answering.
bool says_gpu_is_lost(std::string_view cell);

/// A cell's value; empty where the tool had none. Throws InputError, naming only the column, for an impossible one.
std::optional<double> read_cell(std::string_view cell, const Column& column);

}  // namespace gpuaccept::logs
