#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>

#include "bench/telemetry/rank_monitor.hpp"
#include "reporting/store/results_file.hpp"

namespace gpuaccept::testing {

/// A folder that stands for a host's root.
class TestHost {
 public:
  TestHost() {
    std::string pattern = std::filesystem::temp_directory_path() / "gpuaccept-host-XXXXXX";
    if (::mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
    root_ = pattern;
  }
  ~TestHost() {
    std::error_code ignored;
    std::filesystem::remove_all(root_, ignored);
  }

  const std::filesystem::path& root() const { return root_; }

  void append(const std::string& file, const std::string& text) const {
    std::filesystem::create_directories((root_ / file).parent_path());
    std::ofstream(root_ / file, std::ios::app) << text;
  }

  std::string read(const std::string& file) const {
    std::ostringstream text;
    text << std::ifstream(root_ / file).rdbuf();
    return text.str();
  }

  Results through_a_file(const Results& results) const {
    const store::PendingFile file(root_ / "run.h5", true);
    store::write_results(file, results, {});
    return store::read_results(file.path()).results;
  }

 private:
  std::filesystem::path root_;
};

/// Sets or clears a variable for the length of a scope.
class ScopedVariable {
 public:
  ScopedVariable(std::string name, const std::optional<std::string>& value) : name_(std::move(name)) {
    if (const char* old = std::getenv(name_.c_str())) old_ = old;
    set(value);
  }
  ~ScopedVariable() { set(old_); }

 private:
  void set(const std::optional<std::string>& value) const {
    value ? ::setenv(name_.c_str(), value->c_str(), 1) : ::unsetenv(name_.c_str());
  }

  std::string name_;
  std::optional<std::string> old_;
};

/// The NVML double's GPU of this number, from 0 to 9.
inline telemetry::GpuAddress double_gpu(int number) {
  std::string uuid = "GPU-";
  for (int at = 0; at < 16; ++at) {
    uuid.append(at == 4 || at == 6 || at == 8 || at == 10 ? "-a" : "a").append(std::to_string(number));
  }
  return {uuid, "0000:1" + std::to_string(number) + ":00.0"};
}

}  // namespace gpuaccept::testing
