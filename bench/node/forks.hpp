#pragma once

#include <chrono>
#include <functional>
#include <string>

// Work that calls a driver may never return, and cannot be interrupted. So it runs in processes that can be left
// behind.

namespace gpuaccept::node {

using Clock = std::chrono::steady_clock;

struct Answer {
  enum class Kind : std::uint8_t { given, none, too_late, called_off };

  Kind kind = Kind::given;
  std::string bytes;  ///< for `none`, the reason
};

/// A child calls it once, from any thread. It does not return.
using Reply = std::function<void(const std::string& bytes)>;

/// Forks `count` children, of which one should reply. They are all killed when one has replied, thrown or crashed, and
/// at the deadline or when `call_off` says so. Their output goes to standard error if `verbose`, and else nowhere. No
/// other thread of the caller may hold a lock.
Answer ask_children(int count, Clock::time_point deadline, bool verbose,
                    const std::function<void(int child, const Reply&)>& work,
                    const std::function<bool()>& call_off = {});

}  // namespace gpuaccept::node
