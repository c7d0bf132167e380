#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "bench/launch/processes.hpp"

namespace gpuaccept::launching {

/// A script of this program's own, on one line. Whatever varies reaches it as a parameter or on standard input.
struct Script {
  const char* text;
  std::vector<std::string> parameters;
  double seconds = 30;
};

/// How long a copy of results may take.
inline constexpr double copying_seconds = 600;
/// The exit code of a fetch whose host has no such file. Neither ssh nor the tools that it runs give it.
inline constexpr int no_such_file = 66;

/// Runs scripts on hosts: through ssh, which never asks for a password; or directly, on this host. Any thread may.
class RemoteShell {
 public:
  explicit RemoteShell(const runtime::Environment& environment);

  /// For mpirun's ssh too.
  const std::vector<std::string>& ssh_options() const { return options_; }

  Answer run(const Host& host, const Script& script, const std::string& input = "") const;
  /// With this file as its standard input.
  Answer send(const Host& host, const Script& script, const std::filesystem::path& file) const;
  /// Replaces `file` with the host's, if that comes whole. Throws InputError if it cannot be stored here.
  Answer fetch(const Host& host, const std::filesystem::path& remote, const std::filesystem::path& file) const;

 private:
  runtime::ChildProcess::Launch launch_on(const Host& host, const Script& script) const;

  std::vector<std::string> options_;
  std::vector<std::string> own_addresses_;
};

/// What to do about ssh's complaint.
std::string advice_on(const std::string& complaint);

}  // namespace gpuaccept::launching
