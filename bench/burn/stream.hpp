#pragma once

#include <chrono>
#include <deque>
#include <thread>

#include "models/backend/backend.hpp"

namespace gpuaccept::burn {

/// Leaves no mark of waiting for other ranks. So if this rank's device hangs, the watchdog names this rank.
inline void wait_for_own(models::Event& event) {
  while (!event.happened()) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

/// One lane of one back end. The burn's four loads each have their own, so that they run at once.
class Stream {
 public:
  Stream(models::Backend& backend, models::Lane lane)
      : backend_(backend), lane_(lane), end_(backend.make_event(false)) {}

  /// Queues the kernels in order.
  void launch(std::vector<models::Kernel> kernels) {
    for (const models::Kernel& kernel : queued_.emplace_back(std::move(kernels))) backend_.launch(lane_, kernel);
    end_->signal(lane_);
  }

  /// It happens when all that is queued has run.
  models::Event& end() const { return *end_; }

  void finish() {
    wait_for_own(*end_);
    queued_.clear();
  }

 private:
  models::Backend& backend_;
  models::Lane lane_;
  std::unique_ptr<models::Event> end_;
  std::deque<std::vector<models::Kernel>> queued_;  ///< a kernel must outlive its run
};

}  // namespace gpuaccept::burn
