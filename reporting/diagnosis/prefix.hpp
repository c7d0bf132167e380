#pragma once

#include <optional>
#include <string_view>

namespace gpuaccept::logs {

/// What launchers put before a program's own text: "8: " (srun -l), "[1,8]<stdout>:" (mpirun), "[default0]:" and
/// "[rank8]:" (torchrun), "node07: " (pdsh, clush, DeepSpeed), in any nesting.
struct Prefix {
  std::string_view host;
  std::optional<int> task;
  std::optional<int> rank;
  std::string_view rest;
};

Prefix split_prefix(std::string_view line);

/// "host:pid:tid [device]", with which NCCL starts its lines.
struct NcclStamp {
  std::string_view before;
  std::string_view host;
  int pid = 0;
};

/// Finds the stamp in the text that precedes "NCCL INFO" or "NCCL WARN".
std::optional<NcclStamp> find_nccl_stamp(std::string_view text);

}  // namespace gpuaccept::logs
