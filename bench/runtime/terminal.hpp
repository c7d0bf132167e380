#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include <unistd.h>

namespace gpuaccept::runtime {

/// Whether what is written to this descriptor ends on a terminal. mpirun gives its ranks a terminal for standard output
/// and a pipe for standard error, wherever its own lead, so under it the question is put to mpirun's.
inline bool reaches_terminal(int descriptor) {
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) return isatty(descriptor) != 0;
  std::error_code unreadable;
  const std::string target = std::filesystem::read_symlink(
      "/proc/" + std::to_string(getppid()) + "/fd/" + std::to_string(descriptor), unreadable);
  return target.starts_with("/dev/pts/") || target.starts_with("/dev/tty");
}

}  // namespace gpuaccept::runtime
