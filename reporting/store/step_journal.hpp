#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "reporting/store/results_file.hpp"

// The steps of a long run's checkpoints. HDF5 cannot be appended to in a way that survives SIGKILL, and to write all
// the steps anew would take ever longer. So they are appended to a plain file, and each checkpoint says how much of
// that is its.

namespace gpuaccept::store {

std::filesystem::path journal_beside(const std::filesystem::path& results);

/// [test][repeat]: a number of steps.
using StepCounts = std::vector<std::vector<std::int64_t>>;

/// The records of the steps past `counts`, which it moves on.
std::string journal_records(const Results& results, std::uint64_t id, StepCounts& counts);

/// Writes `records` at `offset`, and flushes them to the disk. Throws InputError.
void append_to_journal(const std::filesystem::path& journal, std::uint64_t offset, std::string_view records);

/// Fills in a checkpoint's steps from the journal beside `path`, as far as that is sound. Returns what was lost, for
/// the user; empty when nothing was.
std::string recover_steps(const std::filesystem::path& path, ResultsFile& file);

}  // namespace gpuaccept::store
