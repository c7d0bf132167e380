#pragma once

#include <filesystem>
#include <string>
#include <string_view>

// Files that check after check writes to. A passive check knows less than a loaded one, and never displaces its record.

namespace gpuaccept::health {

enum class CheckKind : bool { passive, loaded };

/// The text of a metrics file after a check. A loaded check replaces all that it had. A passive one gets the label
/// passive="true", and replaces only the series that have it.
std::string updated_metrics(std::string_view earlier, std::string_view of_check, CheckKind kind, double time_seconds);

/// One host's results of one kind, in a folder that nodes may share.
class ResultsFolder {
 public:
  /// Makes the folder. Throws InputError.
  ResultsFolder(std::filesystem::path folder, const std::string& host, CheckKind kind);

  /// "n1-loaded-20270104T120000Z-4711.h5", for a time in ISO 8601. The last number is this process's.
  std::filesystem::path new_file(std::string time) const;
  /// Deletes all but the latest files that have such a name.
  void prune(std::size_t kept) const;

 private:
  std::filesystem::path folder_;
  std::string prefix_;
};

}  // namespace gpuaccept::health
