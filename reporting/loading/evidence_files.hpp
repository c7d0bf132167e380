#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "reporting/evidence/evidence.hpp"
#include "reporting/store/input_file.hpp"
#include "reporting/store/results_file.hpp"

namespace gpuaccept {

/// What a results file says that it was judged by.
struct CriteriaInFile {
  std::string file;
  store::StoredCriteria stored;
  bool of_this_job = false;  ///< the file is that of the job itself, which goes on with it
};

store::StoredCriteria as_stored(const acceptance::Criteria& criteria);

struct LoadedEvidence {
  acceptance::Evidence evidence;
  std::vector<CriteriaInFile> criteria;
  std::vector<std::string> notes;                     ///< on how the files were taken
  std::map<std::string, std::string> sha256_by_file;  ///< only with Checksum::keep
};

/// Tells each file's kind from its content; "-" is standard input. `gpu_name` is --gpu. Throws InputError.
LoadedEvidence load_evidence(const std::vector<std::string>& paths, const std::optional<std::string>& gpu_name = {},
                             store::Checksum checksum = store::Checksum::skip);

/// Hands over the results files one by one, so that any number of them fit in memory. The kind of each is checked
/// before any is read. Throws InputError that says that `subject` takes no other kind of file.
void for_each_results_file(const std::vector<std::string>& paths, const std::string& subject,
                           const std::function<void(const acceptance::Evidence&)>& use);

/// The same for `diagnose`, which takes every file for a log or a table.
LoadedEvidence load_logs(const std::vector<std::string>& paths, std::optional<Since> since = std::nullopt);

/// On standard error, for a command that prints no verdict.
void print_notes(const LoadedEvidence& loaded);

/// The verdict, with the notes on how the files were taken.
Verdict judge_loaded(const LoadedEvidence& loaded, const acceptance::Criteria& criteria);

}  // namespace gpuaccept
