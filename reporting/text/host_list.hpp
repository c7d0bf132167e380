#pragma once

#include <string>
#include <vector>

namespace gpuaccept {

/// As Slurm writes hosts, and reads them in --exclude and --nodelist: "gpu[01-03,07],login". Repeats are dropped.
std::string slurm_host_list(const std::vector<std::string>& hosts);

/// One word for a POSIX shell, whatever the text holds.
std::string shell_quoted(const std::string& text);

}  // namespace gpuaccept
