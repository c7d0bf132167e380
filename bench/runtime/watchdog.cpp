#include "bench/runtime/watchdog.hpp"

#include <algorithm>
#include <cstdio>
#include <set>

#include <fmt/format.h>

#include "bench/runtime/exit_codes.hpp"
#include "collectives/waiting.hpp"
#include "reporting/results/wire.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::runtime {
namespace {

enum MessageKind : std::uint8_t {
  heartbeat,
  heartbeat_reply,
  alarm,
  roll_call,
  roll_call_reply,
  ask,
  report,
  dismissal,
  last_word
};

constexpr auto poll_interval = std::chrono::milliseconds(25);
constexpr double roll_call_seconds = 4;
/// Open MPI kills a rank a second after it told it to stop.
constexpr double foresight_seconds = 0.4;
/// For a day of steps on hundreds of GPUs to reach a slow file system.
constexpr double writing_seconds = 300;
constexpr double leaving_seconds = 3;

void say(const std::string& message) { std::fprintf(stderr, "gpuaccept: %s\n", message.c_str()); }

/// A host that freezes takes all of its ranks with it.
int standby_among(const std::vector<std::string>& hosts) {
  const auto elsewhere = std::ranges::find_if(hosts, [&](const std::string& host) { return host != hosts[0]; });
  return elsewhere == hosts.end() ? 1 : static_cast<int>(elsewhere - hosts.begin());
}

/// One rank, or the whole of one host. Ranks that are merely slow to answer are scattered.
bool one_part_is_silent(const std::vector<RankState>& states, const std::vector<std::string>& hosts) {
  std::set<std::string> silent_hosts;
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    if (states[rank] == RankState::silent) silent_hosts.insert(hosts[rank]);
  }
  const auto silent = std::ranges::count(states, RankState::silent);
  return silent == 1 || (silent_hosts.size() == 1 && silent == std::ranges::count(hosts, *silent_hosts.begin()));
}

}  // namespace

struct Heartbeat {
  double idle_seconds = 0;
  RankState state = RankState::progressing;
};

struct Watchdog::Pulse {
  Heartbeat last;
  double heard_seconds = 0;
};

Watchdog::Watchdog(collectives::World& control, std::vector<std::string> hosts, Clock::time_point origin,
                   double timeout_seconds, FailureHandler handler)
    : control_(control),
      hosts_(std::move(hosts)),
      origin_(origin),
      timeout_seconds_(timeout_seconds),
      heartbeat_seconds_(std::clamp(timeout_seconds / 10, 0.1, 1.0)),
      handler_(std::move(handler)),
      thread_([this](const std::stop_token& stop) {
        try {
          control_.rank() == 0 ? lead(stop) : follow(stop);
        } catch (const InputError& error) {
          say(error.what());
          abort(exit_bad_input);
        } catch (const std::exception& error) {
          say(event_at(control_.rank(), EventKind::rank_error, error.what()).message);
          abort(exit_broken);
        }
      }) {}

Event Watchdog::event_at(int rank, EventKind kind, const std::string& message) const {
  if (rank < 0 || kind == EventKind::stopped_by_signal) return {kind, -1, "", seconds_since(origin_), message};
  return {kind, rank, hosts_[rank], seconds_since(origin_),
          fmt::format("rank {} on {}: {}", rank, hosts_[rank], message)};
}

void Watchdog::send(int rank, int kind, std::string bytes) {
  try {
    control_.post(rank, kind, std::move(bytes));
  } catch (const collectives::CommunicationError&) {
    return;  // the rank is out of reach, and its silence will tell
  }
}

Deadline Watchdog::quit_after(double seconds, int exit_code, std::string message) {
  return {seconds, std::move(message), exit_code, [this](int code) { control_.quit(code); }};
}

void Watchdog::request_stop(const std::string& reason) {
  send(0, alarm, to_wire(Event{.kind = EventKind::stopped_by_signal, .rank = control_.rank(), .message = reason}));
}

void Watchdog::raise(EventKind kind, const std::string& message) {
  send(0, alarm, to_wire(Event{.kind = kind, .rank = control_.rank(), .message = message}));
  // If the roll is not called soon, rank 0 has not heard, and this rank's words should not be lost.
  std::this_thread::sleep_for(std::chrono::duration<double>(roll_call_seconds));
  if (phase_ != Phase::ending) say(event_at(control_.rank(), kind, message).message);
  wait_to_be_ended();
}

void Watchdog::stand_down() {
  if (Phase was = Phase::watching; !phase_.compare_exchange_strong(was, Phase::standing_down)) wait_to_be_ended();
}

void Watchdog::wait_to_be_ended() {
  for (;;) std::this_thread::sleep_for(std::chrono::seconds(1));
}

void Watchdog::abort(int exit_code) {
  const Deadline deadline = quit_after(leaving_seconds, exit_code);
  for (int rank = 1; phase_ == Phase::ending && rank < control_.size(); ++rank) {
    if (rank != control_.rank()) send(rank, last_word, to_wire(exit_code));
  }
  control_.abort(exit_code);
  wait_to_be_ended();
}

void Watchdog::tick() {
  constexpr double longest_tick_seconds = 2;
  std::this_thread::sleep_for(poll_interval);
  const double seconds = std::min(seconds_since(last_tick_), longest_tick_seconds);
  last_tick_ = Clock::now();
  awake_seconds_ += seconds;
  const std::uint64_t progress = progress_;
  idle_seconds_ = std::exchange(progress_seen_, progress) == progress ? idle_seconds_ + seconds : 0;
}

bool Watchdog::pass_on_signal() {
  if (signal_passed_on_ || !heeds_signals_ || stop_signal().empty()) return false;
  request_stop(fmt::format("stopped by {} after {:.0f} s", stop_signal(), seconds_since(origin_)));
  return signal_passed_on_ = true;
}

RankState Watchdog::state() const {
  if (control_.waiting()) return RankState::waiting_for_others;
  if (idle_seconds_ < timeout_seconds_ / 2) return RankState::progressing;
  if (!collectives::is_polling()) return RankState::working;
  return with_other_hosts_ ? RankState::waiting_for_network : RankState::waiting_for_data;
}

std::string Watchdog::roll_call_answer() {
  phase_ = Phase::ending;
  const RankState own = state();
  return to_wire(std::pair(own, handler_.evidence(true)));
}

// A rank that waits for a slower one is idle and healthy. So waiting is a hang only when no rank at all moves.
bool Watchdog::has_hung(const std::vector<Pulse>& pulses) {
  const double limit = timeout_seconds_ + heartbeat_seconds_;
  const bool writing = phase_ == Phase::standing_down;
  double moved_seconds = 0;
  for (const Pulse& pulse : pulses) {
    if (awake_seconds_ - pulse.heard_seconds > limit) return true;
    if (!writing && pulse.last.state == RankState::working && pulse.last.idle_seconds > limit) return true;
    moved_seconds = std::max(moved_seconds, pulse.heard_seconds - pulse.last.idle_seconds);
  }
  return awake_seconds_ - moved_seconds > limit + (writing ? writing_seconds : 0);
}

void Watchdog::lead(const std::stop_token& stop) {
  std::vector<Pulse> pulses(hosts_.size());
  for (; !stop.stop_requested(); tick()) {
    while (const auto message = control_.take_message()) {
      if (message->kind == heartbeat) {
        pulses[message->sender] = {from_wire<Heartbeat>(message->bytes), awake_seconds_};
        send(message->sender, heartbeat_reply);
      } else if (message->kind == report) {
        take_report(*message);
      } else if (message->kind == roll_call) {
        phase_ = Phase::ending;  // this rank was taken for dead, and the results are now the standby's
        const Deadline deadline = quit_after(writing_seconds, exit_fail);
        wait_to_be_ended();
      } else if (message->kind == alarm) {
        Phase was = Phase::watching;
        const Event event = from_wire<Event>(message->bytes);
        if (phase_.compare_exchange_strong(was, Phase::ending) || event.kind != EventKind::stopped_by_signal) {
          end_job({event});
        }
      }
    }
    pulses[0] = {{idle_seconds_, state()}, awake_seconds_};
    if (has_hung(pulses)) end_job({});
    pass_on_signal();
  }
}

void Watchdog::follow(const std::stop_token& stop) {
  const bool standby = control_.rank() == standby_among(hosts_);
  const double grace_seconds = standby ? roll_call_seconds : 2 * roll_call_seconds;
  double patience_seconds = timeout_seconds_ + grace_seconds;
  double sent_seconds = -heartbeat_seconds_;
  double heard_seconds = 0;
  for (; !stop.stop_requested(); tick()) {
    if (awake_seconds_ - sent_seconds > heartbeat_seconds_) {
      send(0, heartbeat, to_wire(Heartbeat{idle_seconds_, state()}));
      sent_seconds = awake_seconds_;
    }
    while (const auto message = control_.take_message()) {
      heard_seconds = awake_seconds_;
      if (message->kind == ask) {
        send(0, report, to_wire(std::pair(from_wire<int>(message->bytes), handler_.evidence(false))));
      } else if (message->kind == roll_call) {
        send(message->sender, roll_call_reply, roll_call_answer());
        patience_seconds = writing_seconds;
      } else if (message->kind == dismissal) {
        const Deadline deadline = quit_after(2 * leaving_seconds, exit_ok);
        control_.leave(exit_ok);
      } else if (message->kind == last_word) {
        // The launcher's SIGTERM would only be noted here, and its SIGKILL may be half a minute away.
        const Deadline deadline = quit_after(leaving_seconds, from_wire<int>(message->bytes));
        wait_to_be_ended();
      }
    }
    // The launcher's own patience is short after a signal.
    if (phase_ != Phase::ending && pass_on_signal()) patience_seconds = heartbeat_seconds_ + grace_seconds;
    if (awake_seconds_ - heard_seconds <= patience_seconds) continue;
    if (standby && phase_ != Phase::ending) end_job({});
    say(event_at(0, EventKind::hang, "stopped answering, so the last checkpoint is all that was kept").message);
    abort(exit_fail);
  }
}

std::optional<RankReports> Watchdog::ask_everyone() {
  std::string own = handler_.evidence(false);
  std::unique_lock lock(reports_mutex_);
  reports_.assign(hosts_.size(), "");
  reports_[0] = std::move(own);
  reports_missing_ = control_.size() - 1;
  ++question_;
  for (int rank = 1; rank < control_.size(); ++rank) send(rank, ask, to_wire(question_));
  report_came_.wait_for(lock, std::chrono::duration<double>(roll_call_seconds),
                        [this] { return reports_missing_ == 0; });
  ++question_;
  if (phase_ == Phase::ending) return std::nullopt;
  return std::move(reports_);
}

void Watchdog::take_report(const Message& message) {
  const std::lock_guard lock(reports_mutex_);
  auto [question, answer] = from_wire<std::pair<int, std::string>>(message.bytes);
  if (question != question_) return;
  reports_[message.sender] = std::move(answer);
  if (--reports_missing_ == 0) report_came_.notify_all();
}

std::vector<Event> Watchdog::causes_from(const std::vector<Event>& alarms, const std::vector<RankState>& states) const {
  if (const std::string& own = hosts_[control_.rank()]; is_cut_off(own, hosts_, states)) {
    return {event_at(-1, EventKind::communication_error,
                     own + " lost all the other hosts at once: check its link, and then the network")};
  }
  std::vector<Event> causes = find_causes(alarms, states, timeout_seconds_);
  // Behind a cut path, some ranks wait for it and others for those. So their hosts are a hint, and no culprits.
  std::vector<std::string> waiting;
  for (std::size_t rank = 0; rank < states.size(); ++rank) {
    if (states[rank] == RankState::waiting_for_network) waiting.push_back(hosts_[rank]);
  }
  if (causes.front().kind == EventKind::communication_error && !waiting.empty() && waiting.size() < states.size())
    causes.front().message += "; waiting for data from other hosts: " + slurm_host_list(waiting);
  for (Event& cause : causes) cause = event_at(cause.rank, cause.kind, cause.message);
  return causes;
}

void Watchdog::end_job(std::vector<Event> alarms) {
  const Deadline deadline = quit_after(writing_seconds, exit_fail, "the results could not be written in time");
  std::vector<RankState> states(hosts_.size(), RankState::silent);
  RankReports evidence(hosts_.size());
  const auto take_answer = [&](int rank, const std::string& answer) {
    std::tie(states[rank], evidence[rank]) = from_wire<std::pair<RankState, std::string>>(answer);
  };
  for (int rank = 0; rank < control_.size(); ++rank) {
    if (rank != control_.rank()) send(rank, roll_call);
  }
  take_answer(control_.rank(), roll_call_answer());
  // The first alarm may be a victim's, so the others get a moment to come in too.
  const bool asked_to_stop = !alarms.empty() && alarms.front().kind == EventKind::stopped_by_signal;
  const double least_seconds = asked_to_stop ? 0 : 0.5;
  bool foreseen = !asked_to_stop;
  for (const Clock::time_point called = Clock::now(); seconds_since(called) < roll_call_seconds;) {
    while (const auto message = control_.take_message()) {
      if (message->kind == alarm) alarms.push_back(from_wire<Event>(message->bytes));
      if (message->kind == roll_call_reply) take_answer(message->sender, message->bytes);
    }
    if (std::ranges::count(states, RankState::silent) == 0 && seconds_since(called) >= least_seconds) break;
    if (!foreseen && seconds_since(called) > foresight_seconds && one_part_is_silent(states, hosts_)) {
      handler_.foresee(causes_from(alarms, states));
      foreseen = true;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  conclude(causes_from(alarms, states), evidence);
}

void Watchdog::conclude(const std::vector<Event>& causes, const RankReports& evidence) {
  say(causes.front().message);
  const int exit_code = handler_.conclude(causes, evidence);
  if (causes.front().kind != EventKind::stopped_by_signal) abort(exit_code);
  for (int rank = 1; rank < control_.size(); ++rank) send(rank, dismissal);
  const Deadline deadline = quit_after(leaving_seconds, exit_code);
  control_.leave(exit_code);
  wait_to_be_ended();
}

}  // namespace gpuaccept::runtime
