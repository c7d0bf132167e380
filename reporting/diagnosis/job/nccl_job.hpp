#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <unordered_map>

#include "reporting/diagnosis/ledger.hpp"

namespace gpuaccept::logs {

/// A line that is kept until the end shows whether it matters.
struct KeptLine {
  std::string text;
  std::int64_t number = 0;
  int file = 0;

  explicit operator bool() const { return number != 0; }
  Line line() const { return {text, number, file}; }
};

/// CUDA would not bind a buffer for NVLS. If it is a captured graph's, NCCL goes on without; if NCCL's own, it stops.
inline constexpr Meaning nvls_refused_buffer{.id = "nccl.nvls_registration", .fails = false};

/// Follows NCCL's INFO lines, to find the faults that print no warning: a start that hangs, and a poor transport.
class NcclJob {
 public:
  explicit NcclJob(Names& names) : names_(names) {
    // A process's entry is large, so each step along a bucket's chain is a miss in the cache.
    processes_.max_load_factor(0.25F);
  }

  struct Speaker {
    Name origin = no_name;
    int pid = 0;
  };

  /// Whether `read_info` can learn anything from a message. Most of a large log is of no use.
  static bool is_telling(std::string_view message);
  void read_info(const Speaker& speaker, std::string_view message, const Line& line, Ledger& ledger);
  /// A warning of unknown meaning is an error, unless its process then gets on with its work.
  void read_unknown_warning(const Speaker& speaker, const Line& line, Ledger& ledger);
  /// Only the job's end shows whether an `nvls_refused_buffer` was fatal.
  void read_nvls_refusal(const Speaker& speaker, const Line& line);
  /// A program that ran to its end did not hang, even if some of its lines were lost. One that begins after this line
  /// is another program.
  void finished(int file, std::int64_t line_number) { finish_[file] = line_number; }
  /// A job that trained did not hang at its start, and got over what it printed before this line.
  void worked_until(int file, std::int64_t line_number) { last_work_[file] = line_number; }
  /// The job failed or was cancelled, so whatever had not finished by then never did.
  void ended_badly() { ended_ = true; }
  /// Counts an "Init COMPLETE", whether or not its line still tells whose it is.
  void count_completion() { ++completions_seen_; }

  /// RAS has seen a communicator at work.
  void note_running() { transport_.started = true; }

  /// Adds what shows only when everything has been read. Returns the files that stop during a start, as a filtered or
  /// partial log does too.
  std::set<int> conclude(Ledger& ledger) const;
  const NcclTransport& transport() const { return transport_; }
  bool overflowed() const { return overflowed_; }

 private:
  enum class Stage { silent, bootstrapped, chose_network, starting };

  struct Process {
    Stage stage = Stage::silent;
    std::int64_t first_line = 0;
    int starts = 0;
    int completions = 0;
    int rank = -1;
    int world_size = 0;
    bool socket_failed = false;
    bool survived_warning = false;
    bool destroyed = false;        ///< the last that it did was to close a communicator
    bool provider_is_tcp = false;  ///< libfabric found no better one
    KeptLine latest;               ///< while it is starting
    KeptLine warning;
    KeptLine
        plugin_warning;  ///< of aws-ofi-nccl, which complains wherever it is loaded and finds no network of its own
    bool other_network = false;
    KeptLine nvls_refusal;
    bool refused_while_starting = false;

    bool waiting() const { return starts > completions || (completions == 0 && stage >= Stage::chose_network); }
  };

  struct Host {
    std::uint64_t ranks = 0;  ///< a bit for each of the first 64 ranks that was seen here
    int world_size = 0;
    int nodes = 0;  ///< as NCCL counted them; 0 where it does not say
    bool has_rdma_adapters = false;
    bool socket_channel = false;
    bool nvlink_channel = false;  ///< to another host
    int clique_size = 0;          ///< the ranks in its NVLink domain
    bool gpu_direct_channel = false;
    bool staged_receive = false;  ///< it receives over an RDMA network, but through host memory
    KeptLine chose_sockets;
    KeptLine staged_channel;
    KeptLine gpu_direct_off;
  };

  /// What RAS says of a peer.
  struct Suspicion {
    bool dead = false;
    KeptLine line;
  };

  Process& process(const Speaker& speaker);
  Host& host(Name origin);
  void keep(KeptLine& kept, const Line& line);
  void claim_addresses(Name origin, std::string_view message);
  void read_communicator(const Speaker& speaker, std::string_view message, const Line& line);
  void read_network(const Speaker& speaker, std::string_view message, const Line& line);
  void read_ras(Name origin, std::string_view message, const Line& line);
  void read_channel(const Speaker& speaker, std::string_view message, const Line& line);
  void advance(const Speaker& speaker, Stage stage, const Line& line);
  std::int64_t last_work_in(int file) const;
  bool got_over(const Process& self, const KeptLine& warning) const;
  /// How many processes may have finished starting on a line that was torn.
  std::int64_t lost_completions() const;
  std::set<int> conclude_start(Ledger& ledger) const;
  void conclude_nvls(Ledger& ledger) const;
  void conclude_ras(Ledger& ledger) const;
  void conclude_transport(Ledger& ledger) const;

  Names& names_;
  std::unordered_map<std::uint64_t, Process> processes_;  ///< by origin << 32 | pid
  std::unordered_map<Name, Host> hosts_;
  std::map<std::pair<Name, Name>, Suspicion> suspicions_;  ///< by reporter and peer
  Process surplus_process_;
  Host surplus_host_;
  NcclTransport transport_;
  std::map<int, std::int64_t> finish_;     ///< by file
  std::map<int, std::int64_t> last_work_;  ///< by file
  std::int64_t completions_seen_ = 0;
  std::size_t kept_bytes_ = 0;
  int world_size_ = 0;
  bool ended_ = false;
  bool overflowed_ = false;
};

}  // namespace gpuaccept::logs
