#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bench/launch/words.hpp"
#include "bench/runtime/launcher.hpp"

// What starts the ranks: srun, or mpirun over ssh. A launcher decides nothing; see supervisor.hpp.

namespace gpuaccept::launching {

struct Host {
  std::string address;  ///< what the launcher calls it: a node of Slurm's, a name for ssh, or a pod's
  std::string name;     ///< what the results call it
  int ranks = 0;

  bool operator==(const Host&) const = default;
};
using Hosts = std::vector<Host>;

/// What strikes this many of a job's hosts at once has a cause that they share.
inline bool is_most_of(std::size_t struck, const Hosts& job) { return struck > 1 && 2 * struck > job.size(); }

/// One start of the program on all the ranks of some hosts.
struct Step {
  Hosts hosts;  ///< the first has rank 0
  Words words;  ///< the command and its flags. The files that they name are as this process sees them
  runtime::Environment variables;  ///< for the ranks, beside the user's own
  /// The ranks store their results and give no verdict, and a step that outlives them is ended.
  bool supervised = false;
};

/// A rank that a signal killed.
struct Death {
  std::string host;
  int rank = 0;
  int signal = 0;
};

struct StepEnd {
  int exit_code = 0;
  std::vector<Death> deaths;  ///< in order. Those that the launcher itself killed, to end the step, are left out
};

class Launcher {
 public:
  virtual ~Launcher() = default;

  /// All that the job was given.
  virtual Hosts hosts() const = 0;
  /// Those of them on which the program starts now, in the same order.
  virtual Hosts able_to_start(const Hosts& hosts) = 0;
  /// False for a host that would answer though this one had lost its own link.
  virtual bool needs_network_to_reach(const Host& /*host*/) const { return true; }
  /// Returns when the step has ended, and its --output and --json are here. A signal to this process stops it in order.
  virtual StepEnd run(const Step& step) = 0;
  /// A file that describes the switches, if the launcher knows them.
  virtual std::optional<std::string> topology() { return std::nullopt; }
};

/// What a launcher needs to know of the job before its first step.
struct Request {
  runtime::Environment environment;
  Words words;                    ///< of the first step
  std::filesystem::path scratch;  ///< an empty folder beside the results, which lasts as long as the launcher
};

// These throw InputError for hosts that cannot be used as they were given.

/// For the allocation that this process runs in.
std::unique_ptr<Launcher> slurm_launcher(const Request& request);
/// A host's `ranks` may be 0, for as many as it has GPUs. With `of_pods`, the hosts are an MPIJob's workers.
std::unique_ptr<Launcher> ssh_launcher(const Request& request, Hosts hosts, bool of_pods);

}  // namespace gpuaccept::launching
