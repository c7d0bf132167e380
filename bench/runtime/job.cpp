#include "bench/runtime/job.hpp"

#include <algorithm>
#include <array>
#include <cstdio>

#include <fmt/format.h>
#include <unistd.h>

#include "reporting/results/input_error.hpp"

namespace gpuaccept::runtime {
namespace {

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

constexpr char bad_input_mark = 'i';
constexpr char error_mark = 'e';

}  // namespace

Job::Job() {
  check_launch(environment_, std::nullopt);
  control_ = std::make_unique<collectives::ControlPlane>();
  check_launch(environment_, size());
  hosts_ = control_->all_gather(host_name());
  control_->barrier();
  origin_ = Clock::now();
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

void Job::supervise(double timeout_seconds, FailureHandler handler, const std::function<void()>& work) {
  Watchdog watchdog(*control_, hosts_, origin_, timeout_seconds, std::move(handler));
  watchdog_ = &watchdog;
  const std::unique_ptr<Job, void (*)(Job*)> forget(this, [](Job* job) { job->watchdog_ = nullptr; });
  before_unwinding([&] {
    work();
    control_->barrier();
  });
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
