#include "bench/runtime/watchdog.hpp"

#include <algorithm>
#include <cstdio>

#include <fmt/format.h>

#include "bench/runtime/causes.hpp"
#include "bench/runtime/exit_codes.hpp"
#include "collectives/packing.hpp"

namespace gpuaccept::runtime {
namespace {

enum MessageKind : std::uint8_t { heartbeat, heartbeat_reply, alarm, roll_call, roll_call_reply };

constexpr auto poll_interval = std::chrono::milliseconds(25);
constexpr double roll_call_seconds = 4;
/// How long a rank that has failed waits for rank 0 to take notice, and then for it to write the results.
constexpr double notice_seconds = 15;
constexpr double writing_seconds = 120;

void say(const std::string& message) { std::fprintf(stderr, "gpuaccept: %s\n", message.c_str()); }

}  // namespace

Watchdog::Watchdog(collectives::ControlPlane& control, std::vector<std::string> hosts, Clock::time_point origin,
                   double timeout_seconds, FailureHandler handler)
    : control_(control),
      hosts_(std::move(hosts)),
      origin_(origin),
      timeout_seconds_(timeout_seconds),
      heartbeat_seconds_(std::clamp(timeout_seconds / 10, 0.1, 2.0)),
      handler_(std::move(handler)),
      thread_([this](const std::stop_token& stop) {
        try {
          control_.rank() == 0 ? lead(stop) : follow(stop);
        } catch (const std::exception& error) {
          say(event_at(control_.rank(), EventKind::rank_error, error.what()).message);
          control_.abort(exit_broken);
        }
      }) {}

Event Watchdog::event_at(int rank, EventKind kind, const std::string& message) const {
  if (rank < 0) return {kind, rank, "", seconds_since(origin_), message};
  return {kind, rank, hosts_[rank], seconds_since(origin_),
          fmt::format("rank {} on {}: {}", rank, hosts_[rank], message)};
}

Event Watchdog::alarm_in(const collectives::ControlPlane::Message& message) const {
  return {
      .kind = static_cast<EventKind>(message.bytes.at(0)), .rank = message.sender, .message = message.bytes.substr(1)};
}

void Watchdog::raise(EventKind kind, const std::string& message) {
  try {
    control_.post(0, alarm, static_cast<char>(kind) + message);
    const Clock::time_point raised = Clock::now();
    while (seconds_since(raised) < notice_seconds + (called_ ? writing_seconds : 0)) {
      std::this_thread::sleep_for(poll_interval);
    }
  } catch (const collectives::CommunicationError& error) {
    say(error.what());
  }
  say(event_at(control_.rank(), kind, message).message);
  control_.abort(exit_fail);
}

void Watchdog::wait_to_be_ended() {
  for (;;) std::this_thread::sleep_for(std::chrono::seconds(1));
}

std::string Watchdog::roll_call_answer() {
  called_ = true;
  const Standing standing = control_.waiting() ? Standing::waiting_for_others : Standing::working;
  return static_cast<char>(standing) + handler_.last_evidence();
}

void Watchdog::lead(const std::stop_token& stop) {
  // A rank that waits for a slower one is idle and healthy. So the job has hung only when no rank at all moves.
  double last_progress_seconds = seconds_since(origin_);
  for (; !stop.stop_requested(); std::this_thread::sleep_for(poll_interval)) {
    double least_idle_seconds = seconds_since(last_progress_);
    while (const auto message = control_.take_message()) {
      if (message->kind == alarm) end_job({alarm_in(*message)});
      if (message->kind != heartbeat) continue;
      least_idle_seconds = std::min(least_idle_seconds, collectives::from_bytes<double>(message->bytes).at(0));
      control_.post(message->sender, heartbeat_reply, "");
    }
    const double now_seconds = seconds_since(origin_);
    last_progress_seconds = std::max(last_progress_seconds, now_seconds - least_idle_seconds);
    if (now_seconds - last_progress_seconds > timeout_seconds_ + heartbeat_seconds_) end_job({});
  }
}

void Watchdog::follow(const std::stop_token& stop) {
  // Rank 1 gives up first, so that the message comes once.
  double patience_seconds = timeout_seconds_ + roll_call_seconds + (control_.rank() == 1 ? 0 : roll_call_seconds);
  Clock::time_point last_sent = Clock::now();
  Clock::time_point last_heard = Clock::now();
  for (; !stop.stop_requested(); std::this_thread::sleep_for(poll_interval)) {
    if (seconds_since(last_sent) > heartbeat_seconds_) {
      const double idle_seconds = seconds_since(last_progress_);
      control_.post(0, heartbeat, collectives::to_bytes<double>({&idle_seconds, 1}));
      last_sent = Clock::now();
    }
    while (const auto message = control_.take_message()) {
      last_heard = Clock::now();
      if (message->kind != roll_call) continue;
      control_.post(0, roll_call_reply, roll_call_answer());
      patience_seconds = writing_seconds;
    }
    if (seconds_since(last_heard) > patience_seconds) {
      say(event_at(0, EventKind::hang, "stopped answering, so no results were written").message);
      control_.abort(exit_fail);
    }
  }
}

void Watchdog::end_job(std::vector<Event> alarms) {
  std::vector<Standing> standings(hosts_.size(), Standing::silent);
  std::vector<std::string> evidence(hosts_.size());
  const auto take_answer = [&](int rank, const std::string& answer) {
    standings[rank] = static_cast<Standing>(answer.at(0));
    evidence[rank] = answer.substr(1);
  };
  for (int rank = 1; rank < control_.size(); ++rank) control_.post(rank, roll_call, "");
  take_answer(0, roll_call_answer());
  // The first alarm may be a victim's, so the others get a moment to come in too.
  constexpr double least_seconds = 0.5;
  for (const Clock::time_point called = Clock::now(); seconds_since(called) < roll_call_seconds;) {
    while (const auto message = control_.take_message()) {
      if (message->kind == alarm) alarms.push_back(alarm_in(*message));
      if (message->kind == roll_call_reply) take_answer(message->sender, message->bytes);
    }
    if (std::ranges::count(standings, Standing::silent) == 0 && seconds_since(called) > least_seconds) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  std::vector<Event> causes = find_causes(std::move(alarms), standings, timeout_seconds_);
  for (Event& cause : causes) cause = event_at(cause.rank, cause.kind, cause.message);
  say(causes.front().message);
  control_.abort(handler_.conclude(causes, evidence));
}

}  // namespace gpuaccept::runtime
