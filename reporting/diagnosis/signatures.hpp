#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "reporting/diagnosis/ledger.hpp"
#include "reporting/diagnosis/phrase_finder.hpp"

// The wordings of faults in NCCL 2.8 to 2.30, CUDA, nccl-tests and PyTorch.

namespace gpuaccept::logs {

/// The meaning of an NCCL warning; `source` is what precedes the message. The id is empty for a harmless one,
/// and there is no result for an unknown one.
std::optional<Meaning> classify_warning(std::string_view source, std::string_view message);

/// The meaning of a line that NCCL did not print. Only unmistakable wordings count there.
std::optional<Meaning> classify_plain_line(std::string_view text);

/// Adds the phrases without which `classify_plain_line` finds nothing.
void add_plain_fault_phrases(PhraseFinder& finder, std::uint64_t tag);

/// The address or host name of the other end, or "".
std::string_view peer_in(std::string_view message);

}  // namespace gpuaccept::logs
