#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "bench/health/memory.hpp"

namespace gpuaccept::health {

/// A lock between processes. It ends with this object or its process. Forks do not inherit it, so one that is stuck in
/// a driver holds up no later check.
class FileLock {
 public:
  /// Throws InputError if the file cannot be opened or locked at all.
  FileLock(const std::filesystem::path& path, std::chrono::duration<double> patience);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

  /// False if another process had it for too long.
  bool is_held() const { return held_; }

 private:
  int descriptor_;
  bool held_ = false;
};

/// --state-dir. Each file's name begins with the host's, so nodes may share the folder. Its calls throw InputError.
class StateFolder {
 public:
  /// Makes the folder.
  StateFolder(const std::filesystem::path& folder, const std::string& host);

  /// Hold it from before the counters are read until save(), so that readings are remembered in their order.
  std::filesystem::path memory_lock() const { return file(".memory.lock"); }
  std::filesystem::path memory_file() const { return file(".json"); }
  /// Empty before the first check. It throws if the file is damaged, and save() then replaces it.
  Memory load() const;
  void save(const Memory& memory) const;

  /// A check holds it while it loads the GPUs.
  std::filesystem::path load_lock() const { return file(".load.lock"); }
  /// A prolog calls this, and then waits for the load's lock.
  void announce_job() const;
  /// Whether that happened so lately that the job's processes may not show yet. It does not throw.
  bool job_is_announced() const;

 private:
  std::filesystem::path file(const char* ending) const { return stem_.string() + ending; }

  std::filesystem::path stem_;
};

}  // namespace gpuaccept::health
