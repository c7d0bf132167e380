#include "bench/probes/checkpoint_shard.hpp"

#include <cstring>
#include <system_error>

#include <fcntl.h>
#include <unistd.h>

#include "models/graph/random.hpp"

namespace gpuaccept::probes {
namespace {

constexpr std::size_t blocks_at_once = 4096;

void require_call(bool succeeded, const char* what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

/// `call` is pread or pwrite, which may each do less than they are asked.
template <typename Call>
void transfer_all(Call call, int descriptor, void* data, std::int64_t bytes, std::int64_t offset, const char* what) {
  for (std::int64_t done = 0; done < bytes;) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(call(descriptor, static_cast<char*>(data) + done, bytes - done, offset + done));
    if (count == 0) errno = ENODATA;
    require_call(count > 0, what);
    done += count;
  }
}

}  // namespace

CheckpointShard::CheckpointShard(std::filesystem::path path, std::uint64_t key)
    : path_(std::move(path)), key_(key), descriptor_(open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) {
  require_call(descriptor_ >= 0, "cannot make a file");
  direct_ = fcntl(descriptor_, F_SETFL, O_DIRECT) == 0;
  expected_.resize(blocks_at_once);
  for (std::uint64_t position = 0; Block & block : expected_) {
    for (std::uint64_t& word : block.words) word = models::random_bits(key, position++);
  }
}

CheckpointShard::~CheckpointShard() {
  drop_name();
  close(descriptor_);
}

void CheckpointShard::drop_name() {
  if (!path_.empty() && unlink(path_.c_str()) == 0) path_.clear();
}

// Fresh random bytes would be slower than the storage. A stamp in each block still defeats deduplication, and shows
// a block that is in the wrong place.
std::int64_t CheckpointShard::stamp(std::int64_t offset, std::int64_t bytes) {
  for (std::int64_t at = offset; Block & block : expected_) block.words[0] = models::random_bits(~key_, at++);
  return std::min(bytes - offset, std::ssize(expected_) * block_bytes);
}

void CheckpointShard::write_and_sync(std::int64_t bytes, const std::function<void()>& progressed) {
  for (std::int64_t offset = 0, count = 0; offset < bytes; offset += count) {
    count = stamp(offset, bytes);
    transfer_all(pwrite, descriptor_, expected_.data(), count, offset, "cannot write");
    progressed();
  }
  require_call(fsync(descriptor_) == 0, "cannot sync");
  posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);
}

std::int64_t CheckpointShard::count_wrong_blocks(std::int64_t bytes, const std::function<void()>& progressed) {
  std::vector<Block> found(expected_.size());
  std::int64_t wrong = 0;
  for (std::int64_t offset = 0, count = 0; offset < bytes; offset += count) {
    count = stamp(offset, bytes);
    transfer_all(pread, descriptor_, found.data(), count, offset, "cannot read");
    for (std::int64_t at = 0; at < count / block_bytes; ++at)
      wrong += std::memcmp(&found[at], &expected_[at], block_bytes) == 0 ? 0 : 1;
    progressed();
  }
  return wrong;
}

}  // namespace gpuaccept::probes
