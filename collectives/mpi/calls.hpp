#pragma once

#include <chrono>
#include <mutex>
#include <string>
#include <thread>

#include <mpi.h>

#include "collectives/communicator.hpp"
#include "collectives/waiting.hpp"

// Threads take turns in MPI, and never block inside it. So MPI_THREAD_SERIALIZED is enough, which every transport
// offers, and the watchdog can still talk while the main thread waits for a rank that is gone.
namespace gpuaccept::collectives::mpi {

inline void check(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  MPI_Error_string(status, text, &length);
  throw CommunicationError(std::string(call) + " failed: " + text);
}

inline std::unique_lock<std::mutex> take_turn() {
  static std::mutex mutex;
  return std::unique_lock(mutex);
}

/// Calls `start`, which begins a request, and waits for it. Waiting ranks give way, since ranks may outnumber cores.
template <typename Start>
void complete(const char* call, const Start& start) {
  using namespace std::chrono_literals;
  MPI_Request request = MPI_REQUEST_NULL;
  {
    const auto turn = take_turn();
    check(start(&request), call);
  }
  const auto began = std::chrono::steady_clock::now();
  for (int done = 0;;) {
    {
      const auto turn = take_turn();
      check(MPI_Test(&request, &done, MPI_STATUS_IGNORE), call);
    }
    if (done != 0) return;
    note_poll();
    if (const auto waited = std::chrono::steady_clock::now() - began; waited < 20ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(pause_after(waited, 100us));
    }
  }
}

}  // namespace gpuaccept::collectives::mpi
