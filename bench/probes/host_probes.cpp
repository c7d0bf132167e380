#include "bench/probes/host_probes.hpp"

#include <algorithm>
#include <thread>

#include "bench/runtime/messages.hpp"
#include "bench/runtime/progress.hpp"

namespace gpuaccept::probes {
namespace {

/// From the call that launches the smallest kernel until the host knows that it has run. A sample takes under a
/// millisecond, so some of them have a core to themselves however busy the host is.
HostTest time_launches(models::Backend& backend, bool tiny) {
  constexpr models::Index least_copy_bytes = 16;
  const int launches = tiny ? 1 : 50;
  const int samples = tiny ? 2 : 200;
  const models::Memory source = backend.allocate(least_copy_bytes);
  const models::Memory target = backend.allocate(least_copy_bytes);
  const std::unique_ptr<models::Event> finished = backend.make_event(false);
  HostTest test{.probe = HostProbe::launch, .tiny = tiny, .work = static_cast<double>(launches)};
  for (int sample = 0; sample < samples; ++sample) {
    const runtime::Clock::time_point start = runtime::Clock::now();
    for (int launch = 0; launch < launches; ++launch) {
      backend.instruments().copy_by_kernel_later(target.get(), source.get(), least_copy_bytes);
      finished->signal(models::Lane::compute);
      // Device::wait_for() sleeps for far longer than a launch takes.
      while (!finished->happened()) std::this_thread::yield();
    }
    const double seconds = runtime::seconds_since(start);
    test.seconds = sample == 0 ? seconds : std::min(test.seconds, seconds);
  }
  return test;
}

}  // namespace

void probe_host(runtime::Job& job, const runtime::Device& device, const HostFiles& files, bool has_gpu, bool tiny,
                runtime::SharedResults& results) {
  const runtime::Progress progress(job, "the host's probes");
  std::vector<HostTest> own;
  // A host's ranks take turns, so that none disturbs another.
  for (int turn = 0; turn < job.local_size() && has_gpu; ++turn) {
    if (turn == job.local_rank()) job.before_unwinding([&] { own.push_back(time_launches(*device.backend, tiny)); });
    job.host_control().barrier();
  }
  if (job.local_rank() == 0) {
    for (const telemetry::NumaNode& node : telemetry::numa_nodes_with_cpus(files)) {
      own.push_back(time_host_memory(files, node, tiny));
      job.note_progress();
    }
  }
  job.host_control().barrier();
  for (HostTest& test : own) test.rank = job.rank();
  const std::vector<std::vector<HostTest>> by_rank = runtime::gather(job.control(), own);
  results.with([&](Results& all) {
    for (const std::vector<HostTest>& tests : by_rank) append(all.probes.host_tests, tests);
  });
}

}  // namespace gpuaccept::probes
