#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "bench/runtime/signals.hpp"
#include "collectives/control_plane.hpp"
#include "reporting/results/results.hpp"

namespace gpuaccept::runtime {

/// How a rank stood when the roll was called.
enum class RankState : char {
  silent,
  working,              ///< and getting nowhere
  waiting_for_data,     ///< for its device, or in a collective inside its host
  waiting_for_network,  ///< in a collective with other hosts
  waiting_for_others,   ///< between two pieces of work
  progressing,
};

/// Tells the ranks at fault from their victims. With no alarm, the job has timed out. The first event is the cause, and
/// it is a request to stop only if every rank answered, none raised an error, and the job had not stalled.
std::vector<Event> find_causes(std::vector<Event> alarms, const std::vector<RankState>& states, double timeout_seconds);

/// When all of two or more other hosts fall silent at once, it is more likely that `own_host` has lost them.
bool is_cut_off(const std::string& own_host, const std::vector<std::string>& hosts,
                const std::vector<RankState>& states);

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point then) {
  return std::chrono::duration<double>(Clock::now() - then).count();
}

/// What each rank has measured that rank 0 may not have yet. By rank, and empty for a silent one.
using RankReports = std::vector<std::string>;

/// What is kept of a job that ends badly. The watchdog's thread calls these, wherever the main thread is.
struct FailureHandler {
  /// On every rank that answers: what it knows that should be stored. `last` is false for a checkpoint.
  std::function<std::string(bool last)> evidence = [](bool /*last*/) { return std::string(); };
  /// On rank 0, before the roll call is over: the likely causes, in case the launcher kills it first.
  std::function<void(const std::vector<Event>& causes)> foresee = [](const std::vector<Event>& /*causes*/) {};
  /// On rank 0, or on its standby when rank 0 is silent. Returns the job's exit code.
  std::function<int(const std::vector<Event>& causes, const RankReports& evidence)> conclude;
};

/// A thread on every rank that ends the whole job when a rank fails, hangs or gets a signal. The main threads cannot do
/// this: they may be inside a collective or a driver call that will never return.
///
/// Ranks send heartbeats and alarms to rank 0. After an alarm or a time-out it asks every rank for its state (the roll
/// call), works out the cause, lets the handler store it, and ends the job. If rank 0 itself falls silent, the standby
/// does all that: it is the first rank of another host.
class Watchdog {
 public:
  Watchdog(collectives::World& control, std::vector<std::string> hosts, Clock::time_point origin,
           double timeout_seconds, FailureHandler handler);

  void note_progress() { progress_.fetch_add(1, std::memory_order_relaxed); }
  void note_exchange(bool with_other_hosts) { with_other_hosts_ = with_other_hosts; }
  /// Until this is called, a signal waits.
  void heed_signals() { heeds_signals_ = true; }
  /// Stops the job as a signal would.
  void request_stop(const std::string& reason);
  /// Reports this rank's failure, and waits to be ended.
  [[noreturn]] void raise(EventKind kind, const std::string& message);
  /// The measuring is over: no stop is begun from now on, and storing the results gets time of its own. It does not
  /// return if the job is being ended already.
  void stand_down();
  [[noreturn]] static void wait_to_be_ended();

  /// On rank 0, from any thread: every rank's evidence so far. Nothing if the job is being ended.
  std::optional<RankReports> ask_everyone();

 private:
  using Message = collectives::World::Message;
  enum class Phase : std::uint8_t { watching, standing_down, ending };
  struct Pulse;

  void lead(const std::stop_token& stop);
  void follow(const std::stop_token& stop);
  /// Sleeps a moment, and keeps `awake_seconds_` and `idle_seconds_`.
  void tick();
  bool pass_on_signal();
  bool has_hung(const std::vector<Pulse>& pulses);
  void take_report(const Message& message);
  [[noreturn]] void end_job(std::vector<Event> alarms);
  [[noreturn]] void conclude(const std::vector<Event>& causes, const RankReports& evidence);
  [[noreturn]] void abort(int exit_code);
  /// Ends this rank if it still runs after `seconds`.
  Deadline quit_after(double seconds, int exit_code, std::string message = "");
  void send(int rank, int kind, std::string bytes = "");
  RankState state() const;
  std::string roll_call_answer();
  std::vector<Event> causes_from(const std::vector<Event>& alarms, const std::vector<RankState>& states) const;
  Event event_at(int rank, EventKind kind, const std::string& message) const;

  collectives::World& control_;
  std::vector<std::string> hosts_;
  Clock::time_point origin_;
  double timeout_seconds_;
  double heartbeat_seconds_;
  FailureHandler handler_;
  std::atomic<std::uint64_t> progress_ = 0;
  std::atomic<bool> heeds_signals_ = false;
  std::atomic<bool> with_other_hosts_ = false;
  std::atomic<Phase> phase_ = Phase::watching;

  // The watchdog's thread alone uses these.
  Clock::time_point last_tick_ = Clock::now();
  double awake_seconds_ = 0;  ///< leaves out the time that this process was stopped, for which it must blame no other
  double idle_seconds_ = 0;
  std::uint64_t progress_seen_ = 0;
  bool signal_passed_on_ = false;

  std::mutex reports_mutex_;
  std::condition_variable report_came_;
  int question_ = 0;  ///< counts the calls of ask_everyone(), so that a late answer is not taken for the next
  RankReports reports_;
  int reports_missing_ = 0;

  std::jthread thread_;
};

}  // namespace gpuaccept::runtime
