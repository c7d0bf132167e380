#include "bench/health/state_folder.hpp"

#include <cerrno>
#include <cstring>
#include <thread>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "reporting/store/input_file.hpp"
#include "reporting/store/pending_file.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::health {
namespace {

[[noreturn]] void cannot_use(const std::filesystem::path& path, int error) {
  throw InputError(fmt::format("cannot use {}: {}", path.string(), std::strerror(error)));
}

/// Only its owner may open it, so no other user can keep it locked.
int open_private(const std::filesystem::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
  if (descriptor < 0) cannot_use(path, errno);
  return descriptor;
}

}  // namespace

FileLock::FileLock(const std::filesystem::path& path, std::chrono::duration<double> patience)
    : descriptor_(open_private(path)) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    held_ = ::lockf(descriptor_, F_TLOCK, 0) == 0;
    if (const int error = errno; !held_ && error != EAGAIN && error != EACCES) {
      ::close(descriptor_);
      cannot_use(path, error);
    }
    if (held_ || std::chrono::steady_clock::now() >= deadline) return;
  }
}

FileLock::~FileLock() { ::close(descriptor_); }

StateFolder::StateFolder(const std::filesystem::path& folder, const std::string& host) : stem_(folder / host) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) cannot_use(folder, error.value());
}

Memory StateFolder::load() const {
  constexpr std::uintmax_t most_bytes = std::uintmax_t{16} << 20U;
  std::error_code error;
  if (!std::filesystem::exists(memory_file(), error)) return {};
  const std::uintmax_t bytes = std::filesystem::file_size(memory_file(), error);
  std::optional<Memory> memory;
  if (bytes > 0 && bytes <= most_bytes)
    memory = memory_in(store::InputFile(memory_file().string()).read_all(most_bytes));
  if (!memory) throw InputError(memory_file().string() + " is damaged, and will be replaced");
  return *memory;
}

void StateFolder::save(const Memory& memory) const { store::write_file(memory_file(), to_text(memory), true); }

// The file's time is the whole message, so it also works on a disk that is full.
void StateFolder::announce_job() const {
  const int descriptor = open_private(file(".job"));
  ::futimens(descriptor, nullptr);
  ::close(descriptor);
}

bool StateFolder::job_is_announced() const {
  constexpr std::chrono::seconds lately(15);
  std::error_code error;
  const auto announced = std::filesystem::last_write_time(file(".job"), error);
  return !error && std::chrono::abs(std::filesystem::file_time_type::clock::now() - announced) < lately;
}

}  // namespace gpuaccept::health
