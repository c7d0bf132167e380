#pragma once

#include <string_view>

namespace gpuaccept::runtime {

/// From now on SIGUSR1, SIGTERM and SIGINT only ask the job to stop. A second SIGINT ends the process at once.
void catch_stop_signals();
/// For a program that has something to undo: SIGHUP and SIGQUIT ask too, and no number of signals ends it.
void catch_all_stop_signals();

/// The name of the signal that asked; empty while none has.
std::string_view stop_signal();

}  // namespace gpuaccept::runtime
