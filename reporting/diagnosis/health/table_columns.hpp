#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// The columns of nvidia-smi's and dcgmi's tables, and the cells in them.

namespace gpuaccept::logs {

enum class Role {
  other,
  unknown_health,  ///< its title speaks of health, and nothing else is known of it
                   // Which GPU.
  host,
  index,
  identity,  ///< UUID, PCI address or serial
  name,
  // What it measured.
  temperature,
  memory_temperature,
  power,
  utilization,
  memory_used,
  reasons,  ///< NVML's whole mask
  reason,   ///< one bit of it, "Active" or "Not Active"
  corrected_ecc,
  uncorrected_ecc,
  pcie_replays,
  xid,
  pcie_width,
  pcie_full_width,
  pcie_generation,
  pcie_full_generation,
  flag,         ///< any word but the `healthy` ones raises its finding
  error_count,  ///< a rise raises its finding
};

/// What a column means.
struct Field {
  Role role = Role::other;
  bool lifetime = false;  ///< a counter that is older than the table, so only its rise is an error of the moment
  std::uint64_t reason_bit = 0;
  std::string_view finding;
  bool fails = true;
  std::string_view healthy;  ///< as key_of() spells them, each between spaces
};

struct Column : Field {
  std::string title;
  std::size_t id = 0;  ///< the same for the same title, under any header

  bool measures() const { return role >= Role::temperature; }
};

/// A field of `nvidia-smi --query-gpu`, in any letter case and with or without its unit; or the titles that lead to a
/// value of `nvidia-smi -q`, as text or XML.
Column query_column(std::string_view title);
/// A short name of `dcgmi dmon` or `nvidia-smi dmon`.
Column monitor_column(std::string_view title);

/// Whether a cell says that the GPU has stopped answering.
bool says_gpu_is_lost(std::string_view cell);

/// Whether a cell stands for a value that the tool did not have.
bool is_missing(std::string_view cell);

/// Whether a cell of a `flag` or of `unknown_health` tells of no fault.
bool is_healthy(std::string_view cell, const Column& column);

/// Whether the cell in which an input stops may be the start of another, which would be judged otherwise. `above` is
/// that column's cell in the row before.
bool may_be_cut(std::string_view cell, const Column& column, std::string_view above);

/// A cell's value; NaN where the tool had none. Throws InputError, naming only the column, for an impossible one.
double read_cell(std::string_view cell, const Column& column);

}  // namespace gpuaccept::logs
