#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "bench/launch/remote_shell.hpp"

namespace gpuaccept::launching {

/// The files that these words would have the ranks read, by flag.
std::map<std::string, std::string> input_files(const Words& words);

/// Carries one step's files to and from hosts that do not see this host's folders.
class Staging {
 public:
  /// Copies the step's inputs into `folder`, which it makes on each host. `scratch` is on this host.
  Staging(const RemoteShell& shell, const Step& step, std::filesystem::path folder, std::filesystem::path scratch);

  /// The step's, for ranks that work in that folder.
  const Words& words() const { return remote_words_; }
  /// Call it often. It keeps the copy here recent, since rank 0's host may be the one that dies.
  void fetch_checkpoint_if_due();
  /// Once the step has ended. It tries three times, and further for as long as its patience lasts. Returns false if the
  /// first host may still hold the only copy.
  bool fetch_outputs(double patience_seconds);

 private:
  void send(const Host& host, const std::filesystem::path& file, const std::string& name) const;
  // These two return what went wrong; empty if nothing did.
  std::string fetch_if_there(const std::filesystem::path& name, const std::filesystem::path& file) const;
  /// Unless they are still the file that the link `known` leads to.
  std::string fetch_results(const std::string& known) const;
  void add_standbys_account() const;

  const RemoteShell& shell_;
  const Step& step_;
  std::filesystem::path folder_;
  std::filesystem::path scratch_;
  Words remote_words_;
  std::filesystem::path output_;
  std::string stamp_before_;
  std::chrono::steady_clock::time_point next_fetch_;
};

}  // namespace gpuaccept::launching
