#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

namespace gpuaccept::probes {

/// One rank's file in the storage test. Its calls throw std::system_error.
class CheckpointShard {
 public:
  static constexpr std::int64_t block_bytes = 4096;

  /// `key` makes its contents unlike every other file's.
  CheckpointShard(std::filesystem::path path, std::uint64_t key);
  ~CheckpointShard();
  CheckpointShard(const CheckpointShard&) = delete;
  CheckpointShard& operator=(const CheckpointShard&) = delete;

  /// The file lives on until it is closed, so that even a rank that is killed leaves nothing behind.
  void drop_name();
  bool is_direct() const { return direct_; }

  // `bytes` are whole blocks. `progressed` is called after each few megabytes.
  void write_and_sync(std::int64_t bytes, const std::function<void()>& progressed);
  std::int64_t count_wrong_blocks(std::int64_t bytes, const std::function<void()>& progressed);

 private:
  struct alignas(block_bytes) Block {
    std::uint64_t words[block_bytes / 8];
  };
  /// Makes `expected_` what the file holds from this byte on, and returns how many bytes of it are wanted.
  std::int64_t stamp(std::int64_t offset, std::int64_t bytes);

  std::filesystem::path path_;
  std::uint64_t key_;
  int descriptor_;
  bool direct_ = false;
  std::vector<Block> expected_;
};

}  // namespace gpuaccept::probes
