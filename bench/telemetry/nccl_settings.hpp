#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace gpuaccept::telemetry {

using NcclSettings = std::map<std::string, std::string>;

/// The NCCL_* variables as NCCL will see them: the environment's, then those of NCCL_CONF_FILE or ~/.nccl.conf, then
/// those of `root`/etc/nccl.conf.
NcclSettings nccl_settings(const std::filesystem::path& root);

enum class DebugLevel { none, version, warn, everything };

DebugLevel debug_level(const NcclSettings& settings);

/// NCCL_DEBUG_FILE with its %h, %p and %% expanded as NCCL does it.
std::string expand_debug_file(const std::string& pattern);

}  // namespace gpuaccept::telemetry
