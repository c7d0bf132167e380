#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>

#include "models/backend/addresses.hpp"
#include "models/backend/instruments.hpp"
#include "models/plan/program.hpp"

namespace gpuaccept::models {

class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The device or its libraries do not offer what was asked for. Nothing is wrong with the device.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A point in a lane's work.
class Event {
 public:
  virtual ~Event() = default;
  virtual void signal(Lane lane) = 0;
  /// Holds back the lane's later work, not the host, until the latest signal has happened.
  virtual void await(Lane lane) = 0;
  /// Never blocks. Throws if the device has failed.
  virtual bool happened() = 0;
  /// On the device's clock. Both events are timed ones that have happened.
  virtual double seconds_since(const Event& earlier) const = 0;
};

/// The algorithm to use for each distinct problem. It holds for every GPU of one model and software version.
using Tuning = std::map<std::string, int>;

/// All that a device supplies. The model, its gradients, its memory and its schedule are above this line.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Zeroed device memory, aligned to `buffer_alignment_bytes`. Throws OutOfMemory.
  virtual Memory allocate(Index bytes) = 0;
  /// Host memory that `download_later` can fill without making the host wait.
  virtual Memory allocate_staging(Index bytes) = 0;
  virtual Index free_bytes() const = 0;

  /// These follow the compute lane's earlier work, and return when they are done.
  virtual void upload(void* device, const void* host, Index bytes) = 0;
  virtual void download(void* host, const void* device, Index bytes) = 0;
  virtual void download_later(void* staging, const void* device, Index bytes) = 0;

  /// Why the op cannot run, in the library's words; empty when it can. Needs no memory yet.
  virtual std::string refusal(const Op& op, Index workspace_bytes) = 0;
  /// Times the op's algorithms, if it has several and they are not yet timed. This overwrites the op's outputs.
  virtual void tune(const Op& op, const Addresses& addresses) = 0;
  virtual Tuning& tuning() = 0;
  /// Does every look-up and allocation, so that running the kernel does none. Of a collective it gives the stand-in.
  virtual Kernel prepare(const Op& op, const Addresses& addresses) = 0;

  /// The kernel must outlive its run.
  virtual void launch(Lane lane, const Kernel& kernel) = 0;
  virtual std::unique_ptr<Event> make_event(bool timed) = 0;
  /// Returns a function that does what `launch_step` does, at the least cost to the host. The step starts and ends on
  /// the compute lane. It must have run once already, since libraries set themselves up at their first call.
  virtual std::function<void()> record(std::function<void()> launch_step) = 0;

  virtual Instruments& instruments() = 0;

  /// Names a stretch of the host's time for a profiler, until the result is dropped.
  virtual std::shared_ptr<void> mark_range(const std::string& name) = 0;
};

}  // namespace gpuaccept::models
