#pragma once

#include <cstdint>

#include "reporting/diagnosis/diagnosis.hpp"
#include "reporting/diagnosis/phrase_finder.hpp"
#include "reporting/diagnosis/text.hpp"

// What pdsh, clush and ssh say of a host that they could not reach.

namespace gpuaccept::logs {

void add_remote_shell_phrases(PhraseFinder& finder, std::uint64_t tag);
/// Adds the hosts that the line names to `summary.silent_hosts`.
void read_remote_shell(const Line& line, InputSummary& summary);

}  // namespace gpuaccept::logs
