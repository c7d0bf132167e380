// The runner and the failure protocol, with threads for ranks, under ThreadSanitizer.
#include "bench/session/session.hpp"

#include <filesystem>
#include <list>

#include <unistd.h>

#include "bench/runtime/exit_codes.hpp"
#include "reporting/store/results_file.hpp"
#include "reporting/text/input_error.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scratch_folder.hpp"
#include "tests/support/thread_world.hpp"

// A rank that dies leaves its threads unjoined, as a process that is aborted does.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): the sanitizer's own name
extern "C" const char* __tsan_default_options() { return "report_thread_leaks=0"; }

namespace gpuaccept::testing {
namespace {

using session::Session;
using Work = std::function<void(Session&, ThreadJob&)>;

/// Four ranks on two hosts.
struct Launch {
  ThreadJob threads{4};
  session::Spec spec;
  // Written before the job ends, and read after.
  std::string reporter_host;
  Results reported;
  std::string refusal;
  std::vector<SetAside> handed_over;

  void run_rank(int rank, double timeout_seconds) {
    const std::string host = rank < 2 ? "a" : "b";
    runtime::Job job([&] { return std::make_unique<ThreadWorld>(threads, rank); }, timeout_seconds, host);
    session::Spec own = spec;
    own.open_reporter = [&](const std::string& /*path*/, const auto& /*inherited*/) {
      return session::Reporter{.report = [&](Results results) {
        reporter_host = host;
        reported = std::move(results);
        return reported.complete ? exit_ok : exit_fail;
      }};
    };
    int exit_code = exit_bad_input;
    try {
      Session session(job, own);
      exit_code = session.run();
      if (job.leads()) handed_over = session.failed_nodes();
    } catch (const runtime::AgreedError& error) {
      if (job.leads()) refusal = error.what();
    }
    job.control().barrier();
    if (job.leads()) threads.end(exit_code);
  }
};

struct Ending {
  int exit_code = 0;
  const Launch& launch;
  bool left_a_file = false;

  std::vector<int> ranks_with(EventKind kind) const {
    std::vector<int> ranks;
    for (const Event& event : launch.reported.events) {
      if (event.kind == kind) ranks.push_back(event.rank);
    }
    return ranks;
  }
};

/// Its first stage measures something, and then comes `work`.
Ending run_job(const Work& work, double timeout_seconds = 60, session::OnFault on_fault = session::OnFault::nothing) {
  static auto& launches = *new std::list<Launch>;  // never freed, since the threads of a failed job never end
  Launch& launch = launches.emplace_back();
  const std::filesystem::path folder = std::filesystem::temp_directory_path() / ("session-" + std::to_string(getpid()));
  std::filesystem::create_directory(folder);
  launch.spec.provenance.command = "run";
  launch.spec.on_fault = on_fault;
  launch.spec.output = {.path = folder / "r.h5", .checkpoint_interval_seconds = 0.05};
  launch.spec.schedule = [&launch, work](const auto& /*allocation*/, const auto& /*plan*/) {
    const auto measure = [](Session& session) {
      session.results().with([](Results& results) { results.probes.memory_tests.push_back({1, 1024, 0}); });
    };
    return session::Schedule{{{.run = measure}, {.run = [&launch, work](Session& own) { work(own, launch.threads); }}}};
  };
  for (int rank = 0; rank < launch.threads.size(); ++rank) {
    std::thread([&launch, rank, timeout_seconds] { launch.run_rank(rank, timeout_seconds); }).detach();
  }
  const int exit_code = launch.threads.wait_for_exit_code();
  const Ending ending{exit_code, launch, exists(folder) && !std::filesystem::is_empty(folder)};
  std::filesystem::remove_all(folder);
  return ending;
}

/// The other ranks go on to their next collective, and wait there.
Work on_rank(int rank, const Work& work) {
  return [=](Session& session, ThreadJob& threads) {
    if (session.job().rank() == rank) work(session, threads);
  };
}

/// The job is told to stop while this closes.
class StoppedWhileClosing final : public collectives::Communicator {
 public:
  explicit StoppedWhileClosing(runtime::Job& job) : job_(job) {}
  ~StoppedWhileClosing() override {
    job_.watchdog().request_stop("the time is up");
    runtime::Watchdog::wait_to_be_ended();
  }
  StoppedWhileClosing(const StoppedWhileClosing&) = delete;
  StoppedWhileClosing& operator=(const StoppedWhileClosing&) = delete;

  std::string name() const override { return "mpi"; }
  void all_reduce(float* /*values*/, std::int64_t /*count*/, void* /*stream*/) override {}
  void exchange(collectives::Operation /*operation*/, const float* /*from*/, float* /*to*/, std::int64_t /*count*/,
                void* /*stream*/) override {}
  void check_queued_work() override {}

 private:
  runtime::Job& job_;
};

constexpr double short_timeout_seconds = 3;

TEST_CASE("a job that goes well is reported whole by rank 0, and each host's ranks have a control plane") {
  const Ending ending = run_job([](Session& session, ThreadJob& /*threads*/) {
    runtime::Job& job = session.job();
    const std::string neighbours = job.host_control().all_gather(std::to_string(job.rank())).back();
    const std::vector<std::string> by_rank = job.control().gather(neighbours);
    session.results().with([&](Results& results) {
      for (const std::string& last : by_rank) results.provenance.job_id += last;
    });
  });
  CHECK((ending.exit_code == exit_ok && ending.launch.reporter_host == "a" && ending.launch.reported.events.empty()));
  CHECK(ending.launch.reported.provenance.job_id.ends_with("1133"));
}

TEST_CASE("an error on one rank ends the job, names that rank, and keeps what was measured") {
  const Ending ending = run_job(on_rank(3, [](auto&, auto&) { throw std::runtime_error("the GPU is gone"); }));
  CHECK(ending.exit_code == exit_fail);
  CHECK(ending.ranks_with(EventKind::rank_error) == std::vector{3});
  CHECK(ending.launch.reported.events.at(0).message == "rank 3 on b: the GPU is gone");
  CHECK(ending.launch.reported.probes.memory_tests.size() == 1);
}

TEST_CASE("bad input on one rank refuses the job on all, and leaves no file") {
  const Ending ending = run_job([](Session& session, ThreadJob& /*threads*/) {
    session.job().on_each_rank([&] {
      if (session.job().rank() == 2) throw InputError("too large");
    });
  });
  CHECK((ending.exit_code == exit_bad_input && ending.launch.refusal == "too large" && !ending.left_a_file));
}

TEST_CASE("a rank that hangs is named, and not those that wait for it") {
  const Ending ending =
      run_job(on_rank(1, [](auto&, auto&) { runtime::Watchdog::wait_to_be_ended(); }), short_timeout_seconds);
  CHECK(ending.exit_code == exit_fail);
  CHECK(ending.ranks_with(EventKind::hang) == std::vector{1});
  CHECK_THAT(ending.launch.reported.events.at(0).message, contains_text("made no progress"));
}

TEST_CASE("a rank that dies is named") {
  const Ending ending = run_job(on_rank(2, [](auto&, ThreadJob& threads) { threads.kill(2); }), short_timeout_seconds);
  CHECK(ending.exit_code == exit_fail);
  CHECK(ending.ranks_with(EventKind::hang) == std::vector{2});
  CHECK_THAT(ending.launch.reported.events.at(0).message, contains_text("stopped answering"));
}

TEST_CASE("when rank 0 dies, a rank of another host takes over from the last checkpoint") {
  const auto die_after_two_checkpoints = [](Session& session, ThreadJob& threads) {
    // The first may have been taken before the measurement.
    const std::filesystem::path file =
        std::filesystem::temp_directory_path() / ("session-" + std::to_string(getpid())) / "r.h5";
    for (int seen = 0; seen < 2; ++seen) {
      for (const auto then = last_write_time(file); last_write_time(file) == then;) {
        session.job().note_progress();
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
    }
    threads.kill(0);
  };
  const Ending ending = run_job(on_rank(0, die_after_two_checkpoints), short_timeout_seconds);
  CHECK((ending.exit_code == exit_fail && ending.launch.reporter_host == "b"));
  CHECK(ending.ranks_with(EventKind::hang) == std::vector{0});
  CHECK(ending.launch.reported.probes.memory_tests.size() == 1);
}

TEST_CASE("storage that is away as a node is set aside is tried again, and else the job ends with its results") {
  const bool comes_back = GENERATE(true, false);
  const std::filesystem::path folder = std::filesystem::temp_directory_path() / ("session-" + std::to_string(getpid()));
  const std::filesystem::path away = folder.string() + "-away";
  std::jthread operator_of_storage;
  const auto set_b_aside = [&](Session& session, ThreadJob& /*threads*/) {
    if (session.job().leads()) std::filesystem::rename(folder, away);
    if (session.job().leads() && comes_back) {
      operator_of_storage = std::jthread([&] {
        std::this_thread::sleep_for(std::chrono::seconds(1));
        std::filesystem::rename(away, folder);
      });
    }
    throw runtime::NodesFailed({{"b", "it failed"}}, {});
  };
  const Ending ending = run_job(set_b_aside, comes_back ? 60 : short_timeout_seconds);
  std::filesystem::remove_all(away);
  CHECK(ending.launch.handed_over.size() == (comes_back ? 1 : 0));
  CHECK(ending.launch.reported.set_aside.size() == (comes_back ? 0 : 1));
  CHECK(ending.launch.reported.events.empty());
}

TEST_CASE("a request to stop blames nobody") {
  const Ending ending = run_job(on_rank(1, [](Session& session, auto&) {
    session.job().watchdog().request_stop("enough");
    runtime::Watchdog::wait_to_be_ended();
  }));
  CHECK(ending.ranks_with(EventKind::stopped_by_signal) == std::vector{-1});
  CHECK(ending.launch.reported.events.size() == 1);
}

TEST_CASE("a look for faults, while the watchdog ends the job, keeps the last telemetry that it has gathered") {
  const Ending ending = run_job([](Session& session, ThreadJob& /*threads*/) {
    session.results().with([](Results& results) {
      results.telemetry.resize(results.ranks.size());
      results.findings = {{.id = "xid.79", .check = "hardware_errors", .hosts = {"b"}}};
    });
    session.recorder().judge_so_far();
  });
  CHECK(ending.launch.reported.telemetry.size() == 4);
  CHECK(ending.launch.reported.findings.size() == 1);
}

TEST_CASE("a stop that comes as a node is being set aside keeps that node's error") {
  const Ending ending = run_job([](Session& session, ThreadJob& /*threads*/) {
    runtime::Job& job = session.job();
    if (job.leads()) session.device().communicator = std::make_unique<StoppedWhileClosing>(job);
    job.survive_errors_of_nodes();
    job.on_each_rank([&] {
      if (job.rank() == 3) throw std::runtime_error("the GPU is gone");
    });
  });
  CHECK(ending.ranks_with(EventKind::rank_error) == std::vector{3});
  CHECK(ending.launch.reported.set_aside.size() == 1);
}

TEST_CASE("an error on every rank, after a fault was announced, keeps that fault") {
  const auto find_a_fault_and_break = [](Session& session, ThreadJob& /*threads*/) {
    session.results().with([](Results& results) { results.probes.memory_tests.push_back({3, 1024, 1}); });
    session.look_for_faults();
    session.job().on_each_rank([] { throw std::runtime_error("the GPU is gone"); });
  };
  const Ending ending = run_job(find_a_fault_and_break, 60, session::OnFault::announce);
  CHECK(ending.exit_code == exit_fail);
  CHECK(ending.launch.reported.probes.memory_tests.size() == 2);
}

TEST_CASE("a fault that is announced is in a checkpoint before the job goes on") {
  const ScratchFolder folder;
  const std::filesystem::path checkpoint = folder.path / "if-killed-now.h5";
  const auto find_a_fault = [&](Session& session, ThreadJob& /*threads*/) {
    session.results().with([](Results& results) { results.probes.memory_tests.push_back({3, 1024, 1}); });
    session.look_for_faults();
    if (session.job().leads()) std::filesystem::create_hard_link(session.recorder().path(), checkpoint);
  };
  run_job(find_a_fault, 60, session::OnFault::announce);
  const Results stored = store::read_results(checkpoint).results;
  CHECK(stored.probes.memory_tests.size() == 2);
  CHECK(std::ranges::count(stored.alerts, "b", &Alert::host) == 1);
}

}  // namespace
}  // namespace gpuaccept::testing
