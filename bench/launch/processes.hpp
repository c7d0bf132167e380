#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "bench/launch/launcher.hpp"
#include "bench/runtime/child_process.hpp"

// The processes that a launcher starts.

namespace gpuaccept::launching {

struct Answer {
  std::optional<int> exit_code;  ///< nothing if it ran out of time
  std::string output;
  std::string errors;

  bool succeeded() const { return exit_code == 0; }
  /// The last line of its errors, or else how it ended.
  std::string complaint() const;
};

/// Runs a brief command to its end. Unless `launch` has an `output` of its own, that is in the answer.
Answer ask(runtime::ChildProcess::Launch launch, double seconds);

/// Calls `work` with each number below `count`, many at a time. It throws the first exception that any call did.
void side_by_side(std::size_t count, const std::function<void(std::size_t)>& work);

/// The words that run `program` as a rank, in a shell that tells if it is killed. Only that shell can: a launcher kills
/// all the other ranks at once. If `name_file` is not empty, each host keeps its node's name there.
std::vector<std::string> in_watching_shell(const std::vector<std::string>& program, const std::string& name_file);

/// Reads what the ranks and their shells write to standard error.
class StepListener {
 public:
  /// Returns false for a line that is not for the user.
  bool hear(const std::string& line);
  /// As in StepEnd.
  std::vector<Death> deaths() const;

  bool concluded = false;  ///< the ranks have stored their last word

 private:
  std::vector<Death> reports_;
  std::set<int> reported_ranks_;
  std::set<int> dead_ranks_;  ///< those of them that the launcher did not kill
};

/// The step's variables, and those that tell the ranks of their launcher.
runtime::Environment variables_of(const Step& step, LauncherKind kind);

/// Runs srun or mpirun to its end, and passes on its output. `meanwhile` is called now and then.
StepEnd run_to_its_end(
    runtime::ChildProcess::Launch launch, const Step& step, const std::function<void()>& meanwhile = [] {});

/// It changes whenever the file is written or replaced; empty while there is no such file.
std::string stamp_of(const std::string& file);

}  // namespace gpuaccept::launching
