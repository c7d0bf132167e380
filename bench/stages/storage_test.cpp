#include <random>

#include <fmt/format.h>

#include "bench/probes/checkpoint_shard.hpp"
#include "bench/runtime/messages.hpp"
#include "bench/runtime/progress.hpp"
#include "bench/session/session.hpp"
#include "bench/stages/stages.hpp"
#include "reporting/rules/suspects.hpp"

namespace gpuaccept::stages {
namespace {

/// Llama's weights and AdamW's two moments in fp32, divided among the ranks. The bounds keep the test long enough to
/// time.
std::int64_t usual_shard_bytes(const Allocation& allocation) {
  constexpr std::int64_t gib = std::int64_t{1} << 30;
  constexpr std::int64_t checkpoint_bytes = 12 * 8'030'261'248;
  if (!allocation.capabilities.gpu) return gib / 64;
  return std::clamp(checkpoint_bytes / std::ssize(allocation.hosts), gib, 12 * gib);
}

/// One rank's part in one round. Every rank makes each call together, also one that sits the round out.
class StorageRound {
 public:
  StorageRound(runtime::Job& job, std::filesystem::path folder, const StorageTest& planned, bool takes_part)
      : job_(job),
        folder_(std::move(folder)),
        own_(planned),
        takes_part_(takes_part),
        key_(runtime::broadcast(job.control(), std::int64_t{std::random_device{}()})) {}

  /// Returns this rank's problem, if it has one.
  std::string open_file() {
    attempt([&] { file_.emplace(path_of(job_.rank()), models::random_bits(key_, job_.rank())); });
    const std::vector<std::string> problems = job_.control().all_gather(own_.problem);
    if (own_.recheck == 0) attempt([&] { require_space(problems); });
    job_.control().barrier();
    if (file_) file_->drop_name();
    return own_.problem;
  }

  std::vector<std::optional<StorageTest>> measure() {
    const auto progressed = [&] { job_.note_progress(); };
    own_.write_seconds = timed([&] { file_->write_and_sync(own_.bytes, progressed); });
    own_.read_seconds = timed([&] { own_.wrong_blocks = file_->count_wrong_blocks(own_.bytes, progressed); });
    own_.direct = file_ && file_->is_direct();
    file_.reset();
    return runtime::gather(job_.control(), takes_part_ ? std::optional(own_) : std::nullopt);
  }

 private:
  std::filesystem::path path_of(int rank) const { return folder_ / fmt::format(".gpuaccept-{:x}-{}", key_, rank); }

  void attempt(const std::function<void()>& work) {
    try {
      if (takes_part_ && own_.problem.empty()) work();
    } catch (const std::runtime_error& error) {
      own_.problem = fmt::format("{}, in {}", error.what(), folder_.string());
    }
  }

  double timed(const std::function<void()>& work) {
    job_.control().barrier();
    const double start = job_.seconds();
    attempt(work);
    return job_.seconds() - start;
  }

  /// The folder is shared if another host's file shows in it, and must then hold every rank's.
  void require_space(const std::vector<std::string>& problems) const {
    int other = 0;
    while (other < job_.size() && (job_.hosts()[other] == job_.hosts()[job_.rank()] || !problems[other].empty()))
      ++other;
    const bool shared = other < job_.size() && std::filesystem::exists(path_of(other));
    const std::int64_t needed = own_.bytes * (shared ? job_.size() : job_.local_size());
    const auto free = static_cast<std::int64_t>(std::filesystem::space(folder_).available);
    if (free < needed + needed / 20)
      throw std::runtime_error(fmt::format("has {} free and needs {}", training::memory_text(free),
                                           training::memory_text(needed + needed / 20)));
  }

  runtime::Job& job_;
  std::filesystem::path folder_;
  StorageTest own_;
  bool takes_part_;
  std::int64_t key_;
  std::optional<probes::CheckpointShard> file_;
};

}  // namespace

Stage storage_test(const Allocation& allocation, const std::filesystem::path& folder,
                   std::optional<std::int64_t> bytes) {
  const std::int64_t each =
      models::round_up(bytes.value_or(usual_shard_bytes(allocation)), probes::CheckpointShard::block_bytes);
  const auto run = [=](Session& session) {
    runtime::Job& job = session.job();
    std::vector<std::string> hosts = job.hosts();
    for (int recheck = 0; recheck < 2 && !hosts.empty(); ++recheck) {
      const runtime::Progress progress(job, recheck == 0 ? "storage" : "storage again, on the slow hosts alone");
      StorageRound round(job, folder, {job.rank(), recheck, each},
                         std::ranges::count(hosts, job.hosts()[job.rank()]) > 0);
      const std::vector<std::string> problems = job.control().all_gather(round.open_file());
      if (std::ranges::none_of(problems, &std::string::empty))
        throw runtime::AgreedError(
            fmt::format("no rank can use --storage: {} {}. Name another folder, or a smaller --storage-bytes",
                        job.hosts()[0], problems[0]),
            true);
      const std::vector<std::optional<StorageTest>> by_rank = round.measure();
      if (job.leads()) {
        hosts = session.results().with([&](Results& all) {
          for (const std::optional<StorageTest>& test : by_rank) {
            if (test) all.probes.storage_tests.push_back(*test);
          }
          return acceptance::hosts_slow_at_storage(all, session.recorder().criteria().policy);
        });
      }
      hosts = runtime::broadcast(job.control(), hosts);
    }
  };
  constexpr double assumed_bytes_per_second = 10e9;
  const double all_bytes = 2 * static_cast<double>(each) * static_cast<double>(allocation.hosts.size());
  return {
      .name = "storage", .allowance_seconds = all_bytes / assumed_bytes_per_second, .needs_devices = false, .run = run};
}

}  // namespace gpuaccept::stages
