// Jobs that seem to have finished but may not have, and jobs that seem to have failed but may not have.
#include "tests/reporting/diagnosis/job_lines.hpp"

namespace gpuaccept::testing {
namespace {
// NOLINTBEGIN(performance-inefficient-string-concatenation): each log reads best as a sum of its lines.

const std::string finished_run = two_hosts + step + done;
const std::string empty_bar = "  0%|          | 0/80 [00:00<?, ?it/s]\n";

TEST_CASE("work that begins after an end, or after a report, must be seen to end") {
  const std::string report = sample_case("documents/smi-q.txt");
  for (const std::string& earlier : Words{finished_run, report, sample_case("nccl-tests/all-reduce-2023.txt"),
                                          "[    1.0 s] warming up\nVerdict: PASS\n"}) {
    INFO(earlier);
    for (const char* words : {"loading data\n7 shards\n", "[2026-03-10 09:14:00] Starting the solver\n"}) {
      CHECK_FALSE(gap_in(earlier + words).empty());
      CHECK(gap_in(words + earlier).empty());
      CHECK(gap_in(earlier + words + "Done (t=0.6s)\n").empty());
      CHECK(gap_in(earlier + words + report).empty());
    }
    CHECK_FALSE(gap_in(earlier + "exit code 137\n").empty());
    CHECK(gap_in(earlier + "exit code 0\n").empty());
    CHECK(gap_in(earlier + "Running time: 9 s\nbye\n").empty());
  }
  CHECK_FALSE(gap_in(finished_run + empty_bar).empty());
  CHECK(gap_in(finished_run + empty_bar + "100%|##########| 80/80 [00:09<00:00, 8.1it/s]\n").empty());
  CHECK(diagnose("Loading cuda/12.8\n").inputs.at(0).says_nothing);
}

TEST_CASE("closing NCCL ends a job only if the program prints nothing more") {
  CHECK(gap_in(two_hosts + "mesh 1 of 1\n" + all_closed).empty());
  for (const std::string& more : Words{"mesh 1 of 2\n", empty_bar}) {
    CHECK_THAT(gap_in(two_hosts + all_closed + more), contains_text(more == empty_bar ? "line 7" : "line 6"));
    CHECK(gap_in(two_hosts + all_closed + more + done).empty());
  }
}

TEST_CASE("steps of any kind after the last words need an end of their own") {
  const std::string iteration = " iteration   10/  30 | elapsed time per iteration (ms): 3.1 |\n";
  for (const std::string& more : Words{"loss: 3.1234\n", iteration, "train_step_timing in s: 3.1\n"}) {
    INFO(more);
    CHECK_THAT(gap_in(finished_run + more), contains_text("training goes on"));
    CHECK(gap_in(finished_run + more + done).empty());
  }
  CHECK(gap_in(finished_run + with(iteration, "10", "30")).empty());
  CHECK(gap_in(finished_run + "validation loss: 3.1234\nwandb:  loss 3.1234\n").empty());
}

TEST_CASE("a restart does not hide a run that died before its first step, or without NCCL's lines") {
  const std::string launched = "[after megatron is initialized]\n";
  CHECK_THAT(gap_in(two_hosts + finished_run), contains_text("started on line 4"));
  CHECK_FALSE(gap_in(two_hosts + "mesh 1 of 2\n" + two_hosts + all_closed + all_closed).empty());
  CHECK_FALSE(gap_in(finished_run + two_hosts + finished_run).empty());
  CHECK_FALSE(gap_in(step + finished_run).empty());
  CHECK_FALSE(gap_in(launched + launched + step + done).empty());
  CHECK(gap_in(launched + done + launched + step + done).empty());
  CHECK(gap_in(two_hosts + all_closed + finished_run).empty());
  CHECK(gap_in(two_hosts + sample_case("nccl-tests/all-reduce-2023.txt") + finished_run).empty());
  CHECK(gap_in(two_hosts + "NCCL version 2.18.5+cuda12.2\n" + step + done).empty());  // of a further communicator
  // One rank's lines may all come before another's.
  const std::string first_rank = init("n1", 0, 2, "Init COMPLETE");
  CHECK(gap_in(bootstrap(1) + first_rank + first_rank + finished_run).empty());
}

TEST_CASE("a signal, an exit code or a loss that is no number puts an end in doubt") {
  for (const char* sign : {"Terminated\n", "SystemExit: 1\n", "step 11 | lm loss: nan |\n", "Received SIGTERM, bye\n",
                           "Job failed with exit code 1\n", "Exit status: 143\n"}) {
    for (const std::string& end : {all_closed, done}) {
      INFO(sign + end);
      CHECK_THAT(gap_in(two_hosts + step + sign + end), contains_text("may have ended badly"));
      CHECK_THAT(gap_in(two_hosts + step + end + sign), contains_text("may have ended badly"));
      CHECK(gap_in(two_hosts + sign + step + end).empty());
    }
  }
  for (const char* words : {"Job ended with exit code 0\n", "SystemExit: 0\n", "Killing processes with SIGTERM\n"})
    CHECK(gap_in(finished_run + words).empty());
}

TEST_CASE("last words do not show that a process with a traceback lived") {
  const std::string error = raised("KeyError: 'a'");
  for (const std::string& text : {two_hosts + step + error + done, error + finished_run}) {
    CHECK_THAT(gap_in(text), contains_text("traceback"));
    CHECK_FALSE(has_failure(text));
  }
}

TEST_CASE("an error in the other stream of a job that finished neither fails nor passes") {
  const std::string no_memory = raised("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB");
  const auto beside_finished_job = [](const std::string& name, const std::string& errors) {
    Diagnoser diagnoser;
    for (const auto& [file, text] : {std::pair<std::string, std::string>{"job.out", finished_run}, {name, errors}}) {
      diagnoser.begin(file);
      diagnoser.feed(text);
      diagnoser.end();
    }
    return diagnoser.diagnosis();
  };
  const Diagnosis found = beside_finished_job("job.err", no_memory);
  CHECK_FALSE(found.findings.at(0).fails);
  CHECK_FALSE(found.inputs.at(1).unfinished.empty());
  CHECK(beside_finished_job("job.err", no_memory + exited).findings.at(0).fails);
  CHECK(beside_finished_job("other.err", no_memory).findings.at(0).fails);
  CHECK(beside_finished_job("job.err", "CUDA error: uncorrectable ECC error encountered\n").findings.at(0).fails);

  CHECK_FALSE(has_failure(finished_run + no_memory));
  CHECK_FALSE(gap_in(finished_run + no_memory).empty());
  CHECK(has_failure(finished_run + no_memory + exited));
}

TEST_CASE("a transfer that fails after the last words blames nobody, unless further work had begun") {
  const std::string lost = warn("n1", "NET/IB : Got completion from peer 192.0.2.2<4> with error 12") + exited;
  CHECK_FALSE(has_failure(finished_run + lost));
  CHECK_FALSE(gap_in(finished_run + lost).empty());
  for (const std::string& further : Words{two_hosts, step, "loss: 3.1234\n", "loading data\n"})
    CHECK(has_failure(finished_run + further + lost));
}

TEST_CASE("NCCL's own log blames nobody when it is put after the output of a job that finished") {
  const std::string log = two_hosts + warn("n1", "socketProgress: Connection closed by remote peer n2<5>");
  CHECK_FALSE(has_failure(step + done + log));
  CHECK_FALSE(gap_in(step + done + log).empty());
  CHECK(has_failure(step + done + log + exited));
  CHECK(has_failure(finished_run + log));
}

// NOLINTEND(performance-inefficient-string-concatenation)
}  // namespace
}  // namespace gpuaccept::testing
