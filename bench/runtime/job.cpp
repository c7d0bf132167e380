#include "bench/runtime/job.hpp"

#include <algorithm>
#include <cstdio>

#include <fmt/format.h>

#include "bench/runtime/deadline.hpp"
#include "bench/runtime/exit_codes.hpp"
#include "bench/runtime/signals.hpp"
#include "reporting/text/input_error.hpp"

namespace gpuaccept::runtime {
namespace {

constexpr char bad_input_mark = 'i';
constexpr char error_mark = 'e';

}  // namespace

Job::Job(double timeout_seconds, const std::string& host) : timeout_seconds_(timeout_seconds) {
  check_launch(environment_, std::nullopt);
  catch_stop_signals();
  constexpr double start_up_seconds = 13;
  const Deadline deadline(
      timeout_seconds + start_up_seconds,
      launcher_rank(environment_) > 1
          ? ""
          : fmt::format("MPI did not start within {:g} s (--timeout): a rank hung before it, or the "
                        "hosts cannot reach each other. Nothing was measured",
                        timeout_seconds),
      exit_fail);
  control_ = std::make_unique<collectives::ControlPlane>();
  check_launch(environment_, size());
  hosts_ = control_->all_gather(host);
  control_->barrier();
  origin_ = Clock::now();
}

void Job::close(int exit_code) {
  constexpr double closing_seconds = 12;
  // Rank 0 goes first, since the launcher reports the code of the first rank that fails.
  const Deadline deadline(timeout_seconds_ + closing_seconds + (leads() ? 0 : 2),
                          leads() ? "a rank did not leave MPI when the job was over" : "", exit_code);
  control_.reset();
}

int Job::local_rank() const {
  return static_cast<int>(std::count(hosts_.begin(), hosts_.begin() + rank(), hosts_[rank()]));
}

int Job::local_size() const { return static_cast<int>(std::ranges::count(hosts_, hosts_[rank()])); }

std::vector<std::string> Job::gather_on_host(const std::string& bytes) {
  std::vector<std::string> all = control_->all_gather(bytes);
  std::vector<std::string> local;
  for (int other = 0; other < size(); ++other) {
    if (hosts_[other] == hosts_[rank()]) local.push_back(std::move(all[other]));
  }
  return local;
}

void Job::supervise(FailureHandler handler, const std::function<void()>& work, const std::function<void()>& finish) {
  Watchdog watchdog(*control_, hosts_, origin_, timeout_seconds_, std::move(handler));
  watchdog_ = &watchdog;
  const std::unique_ptr<Job, void (*)(Job*)> forget(this, [](Job* job) { job->watchdog_ = nullptr; });
  before_unwinding([&] {
    work();
    control_->barrier();
  });
  if (leads()) watchdog.stand_down();
  std::exception_ptr error;
  try {
    finish();
  } catch (const std::exception&) {
    error = std::current_exception();
  }
  before_unwinding([&] { control_->barrier(); });
  if (error) std::rethrow_exception(error);
}

void Job::before_unwinding(const std::function<void()>& work) {
  try {
    work();
  } catch (const AgreedError&) {
    throw;
  } catch (const collectives::CommunicationError& error) {
    watchdog_->raise(EventKind::communication_error, error.what());
  } catch (const std::exception& error) {
    watchdog_->raise(EventKind::rank_error, error.what());
  }
}

void Job::note_progress() {
  if (watchdog_ != nullptr) watchdog_->note_progress();
}

void Job::together(const std::function<void()>& work) {
  std::string outcome;
  try {
    work();
  } catch (const InputError& error) {
    outcome = bad_input_mark + std::string(error.what());
  } catch (const std::exception& error) {
    outcome = error_mark + std::string(error.what());
  }
  note_progress();
  const std::vector<std::string> outcomes = control_->all_gather(outcome);
  const auto refusal =
      std::ranges::find_if(outcomes, [](const auto& text) { return text.starts_with(bad_input_mark); });
  if (refusal != outcomes.end()) throw AgreedError(refusal->substr(1), true);

  const auto failures = std::ranges::count_if(outcomes, [](const std::string& text) { return !text.empty(); });
  if (failures == 0) return;
  if (failures == size()) {
    const std::string where = size() == 1 ? "" : ", like every other rank";
    throw AgreedError(fmt::format("rank 0 on {}{}: {}", hosts_[0], where, outcomes[0].substr(1)), false);
  }
  if (!outcome.empty()) watchdog_->raise(EventKind::rank_error, outcome.substr(1));
  Watchdog::wait_to_be_ended();
}

void Job::warn(const std::string& message) const { std::fprintf(stderr, "gpuaccept: warning: %s\n", message.c_str()); }

}  // namespace gpuaccept::runtime
