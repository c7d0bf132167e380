#pragma once

#include <atomic>
#include <chrono>

// Every loop that waits for other ranks' data leaves its mark here. So when a job hangs, a rank that is stuck in its
// own work or in a driver can be told from those that wait for it.
namespace gpuaccept::collectives {

inline std::atomic<std::chrono::steady_clock::time_point> last_poll;

inline void note_poll() { last_poll.store(std::chrono::steady_clock::now(), std::memory_order_relaxed); }
inline bool is_polling() { return last_poll.load() + std::chrono::seconds(1) > std::chrono::steady_clock::now(); }

/// The sleep between two polls. A wait that has lasted a second loses little by longer ones, and a job that hangs then
/// leaves the CPUs to the watchdogs and the launcher.
inline std::chrono::microseconds pause_after(std::chrono::steady_clock::duration waited,
                                             std::chrono::microseconds usual) {
  return waited < std::chrono::seconds(1) ? usual : std::chrono::milliseconds(2);
}

}  // namespace gpuaccept::collectives
