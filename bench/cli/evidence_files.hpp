#pragma once

#include <map>
#include <string>
#include <vector>

#include "bench/cli/criteria_flags.hpp"
#include "bench/cli/flags.hpp"
#include "reporting/evidence/evidence.hpp"
#include "reporting/store/input_file.hpp"

namespace gpuaccept::cli {

struct LoadedEvidence {
  acceptance::Evidence evidence;
  std::vector<CriteriaInFile> criteria;
  std::vector<std::string> notes;                     ///< on how the files were taken
  std::map<std::string, std::string> sha256_by_file;  ///< only with Checksum::keep
};

/// Reads a command's operands, each by what its content shows it to be, and --gpu. Throws InputError.
LoadedEvidence load_evidence(const Arguments& arguments, store::Checksum checksum = store::Checksum::skip);
/// The same for some of the operands.
LoadedEvidence load_evidence(const std::vector<std::string>& paths, const Arguments& arguments,
                             store::Checksum checksum = store::Checksum::skip);

/// On standard error, for a command that prints no verdict.
void print_notes(const LoadedEvidence& loaded);

/// The verdict, with the notes on how the files were taken.
Verdict judge_loaded(const LoadedEvidence& loaded, const acceptance::Criteria& criteria);

}  // namespace gpuaccept::cli
