#pragma once

#include <csignal>
#include <thread>
#include <utility>

namespace gpuaccept::telemetry {

/// Starts a thread that takes no signals: they are for the job's own threads, and a closed pipe must not end the job.
template <typename Body>
std::jthread quiet_thread(Body body) {
  return std::jthread([body = std::move(body)](const std::stop_token& stop) {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
    body(stop);
  });
}

}  // namespace gpuaccept::telemetry
