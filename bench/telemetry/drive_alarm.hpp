#pragma once

#include "bench/telemetry/host_files.hpp"

namespace gpuaccept::telemetry {

/// Whether the disk is an NVMe drive that Linux still takes for working.
bool can_be_asked(const Disk& disk);

/// The drive's own warning that it is too hot or too cold, as the kernel's drivers/nvme/host/hwmon.c passes it on.
/// This asks the drive itself. If that has hung, no signal ends the wait.
OptionalCount temperature_alarm_of(const HostFiles& files, const Disk& drive);

}  // namespace gpuaccept::telemetry
