#pragma once

#include <filesystem>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "reporting/diagnosis/diagnosis.hpp"

namespace gpuaccept::telemetry {

/// Follows the kernel log from now on, where this user may read it. It leaves other GPUs' Xids to their own ranks.
class KernelWatch {
 public:
  KernelWatch(const std::filesystem::path& kmsg, const std::string& pci_address);
  ~KernelWatch();

  bool readable() const { return readable_; }
  /// What has appeared since the start. Any thread may call it.
  std::vector<Finding> findings();

 private:
  /// Returns whether there was anything to read.
  bool read_news();
  bool concerns_another_gpu(std::string_view line) const;

  int descriptor_;
  std::string own_device_;  ///< "0000:18:00", as an Xid's line spells it
  bool readable_ = false;
  Diagnoser diagnoser_;
  std::string unfinished_line_;
  std::mutex mutex_;
  std::jthread thread_;
};

}  // namespace gpuaccept::telemetry
