#include <array>
#include <fstream>

#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include "bench/telemetry/nccl_capture.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::telemetry {
namespace {

void add_unless_set(NcclSettings& settings, const std::string& assignment) {
  const std::size_t equals = assignment.find('=');
  if (!assignment.starts_with("NCCL_") || equals == std::string::npos) return;
  settings.emplace(assignment.substr(0, equals), assignment.substr(equals + 1));
}

void add_settings_file(NcclSettings& settings, const std::filesystem::path& path) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) add_unless_set(settings, line);
}

}  // namespace

NcclSettings nccl_settings(const std::filesystem::path& root) {
  NcclSettings settings;
  for (char** variable = environ; *variable != nullptr; ++variable) add_unless_set(settings, *variable);
  if (const auto named = settings.find("NCCL_CONF_FILE"); named != settings.end() && !named->second.empty()) {
    add_settings_file(settings, named->second);
  } else if (const passwd* user = ::getpwuid(::getuid())) {
    add_settings_file(settings, root / std::filesystem::path(user->pw_dir).relative_path() / ".nccl.conf");
  }
  add_settings_file(settings, root / "etc/nccl.conf");
  return settings;
}

DebugLevel debug_level(const NcclSettings& settings) {
  const auto found = settings.find("NCCL_DEBUG");
  const std::string level = found == settings.end() ? "" : lower_case(found->second);
  if (level == "info" || level == "abort" || level == "trace") return DebugLevel::everything;
  return level == "warn" ? DebugLevel::warn : level == "version" ? DebugLevel::version : DebugLevel::none;
}

std::string expand_debug_file(const std::string& pattern) {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  const std::string_view host = name.data();
  std::string path;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    const char code = pattern[at] == '%' ? pattern[at + 1] : '\0';
    if (code == 'h') {
      path += host.substr(0, host.find('.'));
    } else if (code == 'p') {
      path += std::to_string(::getpid());
    } else {
      path += pattern[at];
    }
    if (code == 'h' || code == 'p' || code == '%') ++at;
  }
  return path;
}

}  // namespace gpuaccept::telemetry
