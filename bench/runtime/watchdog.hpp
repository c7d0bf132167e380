#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#include "collectives/mpi/control_plane.hpp"
#include "reporting/results/results.hpp"

namespace gpuaccept::runtime {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point then) {
  return std::chrono::duration<double>(Clock::now() - then).count();
}

/// How a job ends badly. Both are called on the watchdog's thread, while the main thread may be anywhere.
struct FailureHandler {
  /// On every rank that still answers: what it knows that rank 0 should store.
  std::function<std::string()> last_evidence = [] { return std::string(); };
  /// On rank 0, with that evidence by rank, empty for a silent one. Returns the job's exit code.
  std::function<int(const std::vector<Event>& causes, const std::vector<std::string>& evidence)> conclude;
};

/// A thread on every rank that ends the whole job when one rank fails, or when none makes progress. The main threads
/// cannot do this: they may be inside a collective or a driver call that will never return.
///
/// Ranks send heartbeats and alarms to rank 0. After an alarm or a time-out it calls the roll, works out the cause,
/// lets the handler store it, and aborts. If rank 0 itself falls silent, the others abort.
class Watchdog {
 public:
  Watchdog(collectives::ControlPlane& control, std::vector<std::string> hosts, Clock::time_point origin,
           double timeout_seconds, FailureHandler handler);

  void note_progress() { last_progress_ = Clock::now(); }
  /// Reports this rank's failure, and waits to be ended.
  [[noreturn]] void raise(EventKind kind, const std::string& message);
  [[noreturn]] static void wait_to_be_ended();

 private:
  void lead(const std::stop_token& stop);
  void follow(const std::stop_token& stop);
  [[noreturn]] void end_job(std::vector<Event> alarms);
  std::string roll_call_answer();
  Event event_at(int rank, EventKind kind, const std::string& message) const;
  Event alarm_in(const collectives::ControlPlane::Message& message) const;

  collectives::ControlPlane& control_;
  std::vector<std::string> hosts_;
  Clock::time_point origin_;
  double timeout_seconds_;
  double heartbeat_seconds_;
  FailureHandler handler_;
  std::atomic<Clock::time_point> last_progress_ = Clock::now();
  std::atomic<bool> called_ = false;  ///< rank 0 has called the roll
  std::jthread thread_;
};

}  // namespace gpuaccept::runtime
