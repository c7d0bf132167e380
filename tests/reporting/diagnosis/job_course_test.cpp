#include "tests/reporting/diagnosis/job_lines.hpp"

namespace gpuaccept::testing {
namespace {
// NOLINTBEGIN(performance-inefficient-string-concatenation): each log reads best as a sum of its lines.

TEST_CASE("a job finished, failed, was cancelled, or does not say; and only the first leaves no gap") {
  const std::vector<std::pair<std::string, JobEnd>> jobs{
      {step + done, JobEnd::finished},
      {step + all_closed, JobEnd::finished},
      {"Exception ignored in: <function f>\n" + raised("OSError: busy") + done, JobEnd::finished},
      {step + "[titan] 2026-03-10 09:13:09,120 - root - INFO - Training completed\n", JobEnd::finished},
      {step + "Training completed with exit code 1\n", JobEnd::unknown},
      {step, JobEnd::unknown},
      {done + "[before the start of training step]\n" + step, JobEnd::unknown},
      {"python: can't open file 'a.py': [Errno 2] No such file or directory\n", JobEnd::unknown},
      {step + raised("KeyError: 'a'") + all_closed, JobEnd::failed},
      {step + exited + cancelled, JobEnd::failed},
      {done + exited, JobEnd::failed},
      {exited + "[   14.302118] usb 1-1: new device\n", JobEnd::failed},
      {step + "[exiting program after receiving SIGTERM.] datetime: 2026-03-10 09:13:09\n", JobEnd::cancelled},
      {step + "[exiting program at iteration 10] datetime: 2026-03-10 09:13:09\n", JobEnd::finished},
      {step + cancelled + raised("KeyError: 'a'") + exited, JobEnd::cancelled}};
  for (const auto& [text, end] : jobs) {
    INFO(text);
    const InputSummary input = diagnose(two_hosts + text).inputs.at(0);
    CHECK(input.job_end == end);
    CHECK(input.unfinished.empty() == (end == JobEnd::finished));
  }
}

TEST_CASE("a fault is judged by what came after it") {
  const std::string closed = warn("n1", "socketProgress: Connection closed by remote peer n2<5>");
  const std::string odd = warn("n1", "Some wording of the future");
  const std::string no_memory = "CUDA out of memory, so this batch is skipped\n";
  for (const std::string& text :
       {closed + done, step + done + closed, step + closed, odd + step, step + odd, no_memory + step,
        step + cancelled + closed, step + done + "srun: error: n2: task 1: Segmentation fault\n"}) {
    INFO(text);
    CHECK_FALSE(has_failure(two_hosts + text));
    CHECK_FALSE(blames(two_hosts + text).empty());
  }
  const std::string retries = warn("n1", "NET/IB : Got completion from peer 192.0.2.2<4> with error 12");
  for (const std::string& text :
       {closed, step + closed + exited, step + odd + cancelled, step + no_memory, retries + step, retries + all_closed,
        step + timed_out, "CUDA error: uncorrectable ECC error encountered\n" + done,
        "No devices were found\n" + done}) {
    INFO(text);
    CHECK(has_failure(two_hosts + text));
  }
}

TEST_CASE("a job that trained did not hang at its start, but the next job in the file may") {
  const std::string starting = init("n1", 0, 2, "Init START", 20) + init("n2", 1, 2, "Init START", 20);
  CHECK(blames(starting + step + cancelled).empty());
  CHECK(blames(two_hosts + step + starting + cancelled) == "nccl.init_hang@n1,n2");
}

TEST_CASE("the end of a test, or of an earlier run, is not the end of the training beside it") {
  const std::string retries = warn("n1", "NET/IB : Got completion from peer 192.0.2.2<4> with error 12");
  const std::string table = sample_case("nccl-tests/all-reduce-2023.txt");
  const std::string starting = init("n1", 0, 2, "Init START", 20) + init("n2", 1, 2, "Init START", 20);
  const std::string trainer_done = "{'train_runtime': 61.2, 'epoch': 1.0}\n";
  for (const std::string& earlier : Words{table, "[    1.0 s] warming up\nVerdict: PASS\n", step + trainer_done}) {
    INFO(earlier);
    CHECK(gap_in(earlier).empty());
    CHECK(gap_in(earlier + step + done).empty());
    CHECK_FALSE(gap_in(earlier + step).empty());
    CHECK_FALSE(gap_in(earlier + starting).empty());
    CHECK_FALSE(gap_in(earlier + raised("KeyError: 'a'")).empty());
    CHECK(has_failure(earlier + two_hosts + step + retries));
  }
  CHECK_FALSE(gap_in(step + table + all_closed).empty());
  CHECK(gap_in(step + done + table).empty());
  CHECK(gap_in(step + trainer_done + "{'eval_loss': 1.2345, 'epoch': 1.0}\n").empty());
}

TEST_CASE("a job whose NCCL started may still die with few words or none") {
  for (const char* last :
       {"[after megatron is initialized] datetime: 2026-03-10 09:13:09", "[before the start of training step]",
        "Killed", "Bus error", "=>> PBS: job killed: walltime 90 exceeded limit 60", "Exited with exit code 1.",
        "Exited with signal termination: 12.", R"(:::MLLOG {"key": "run_stop", "metadata": {"status": "aborted"}})",
        "||Ax-b||_oo/(eps)= 81.5 ...... FAILED",
        "F0929 10:00:01.000000 71 pool.cc:12] no luck\n*** Check failure stack trace: ***",
        "2026-03-10 09:13:09.000000: F external/xla/xla/pool.cc:12] no luck"}) {
    INFO(last);
    CHECK_FALSE(gap_in(two_hosts + last + "\n").empty());
  }
  CHECK(gap_in(two_hosts + "Killed the old monitor\n" + done).empty());
}

TEST_CASE("an error of UCX fails no run of HPL that passed") {
  const std::string error = "[1773134051.204417] [n1:52   :0]  mm_posix.c:200  UCX  ERROR cannot open a segment\n";
  CHECK_FALSE(has_failure(error + "    0 tests completed and failed residual checks,\n"));
  CHECK(has_failure(error + "   10 tests completed and failed residual checks,\n"));
}

TEST_CASE("a further job in a file does not share the end of the one before it") {
  const std::string closed = warn("n1", "socketProgress: Connection closed by remote peer n2<5>");
  const std::string retries = warn("n1", "NET/IB : Got completion from peer 192.0.2.2<4> with error 12");
  const std::string table = sample_case("nccl-tests/all-reduce-2023.txt");
  const std::string first = two_hosts + step + done;
  for (const std::string& further : Words{two_hosts, "NCCL version 2.23.4+cuda12.6\n"}) {
    INFO(further);
    CHECK_FALSE(gap_in(first + further).empty());
    CHECK(has_failure(first + further + retries));
    CHECK(has_failure(first + further + closed));
    CHECK(has_failure(table + further + retries));
    CHECK_FALSE(has_failure(retries + first + further));
    CHECK(gap_in(first + further + all_closed).empty());
    CHECK(gap_in(first + further + table).empty());
  }
  CHECK_FALSE(has_failure(first + "what():  NCCL error in: a.cpp:7, invalid usage, NCCL version 2.25.1\n" + exited));
}

std::string unknown_output(int lines) {
  std::string text;
  for (int line = 0; line < lines; ++line) text += "relaxing the mesh, pass " + std::to_string(line) + "\n";
  return text;
}

TEST_CASE("only NCCL's own log passes without an end") {
  CHECK(gap_in("NCCL version 2.23.4+cuda12.6\n\n" + two_hosts).empty());
  for (const std::string& other :
       Words{unknown_output(1), "  indented\n", "+ srun python train.py\n", sample_case("documents/smi-q.txt"),
             sample_case("telemetry/smi-units.csv"), sample_case("kernel/healthy-lookalikes-dmesg.log")}) {
    INFO(other);
    CHECK_THAT(gap_in(two_hosts + other), contains_text("not how that job ended"));
    CHECK_THAT(gap_in(other + two_hosts), contains_text("not how that job ended"));
    CHECK(gap_in(other + two_hosts + all_closed).empty());
  }
  CHECK_FALSE(gap_in("loading the data... " + two_hosts).empty());
}

TEST_CASE("a job has not finished while one of its communicators is open") {
  CHECK_FALSE(gap_in(two_hosts + unknown_output(1) + init("n1", 0, 2, "Destroy COMPLETE")).empty());
  CHECK_FALSE(gap_in(two_hosts + init("n1", 0, 1, "Init COMPLETE") + all_closed + unknown_output(1)).empty());
  CHECK(gap_in(two_hosts + unknown_output(1) + with(all_closed, "Destroy", "Abort")).empty());
}

TEST_CASE("the report with which a script begins does not pass the program that follows it") {
  const std::string report = sample_case("documents/smi-q.txt");
  for (const char* words : {"NCCL version 2.23.4+cuda12.6\n", "train.py:7: FutureWarning: use torchrun\n",
                            "  0%|          | 0/80 [00:00<?, ?it/s]\n", "wandb: Syncing run a\n"}) {
    INFO(words);
    CHECK_FALSE(gap_in(report + words).empty());
    CHECK(gap_in(report + words + done).empty());
    CHECK_FALSE(gap_in(sample_case("nccl-tests/all-reduce-2023.txt") + words).empty());
    CHECK_FALSE(gap_in(std::string("[    1.0 s] warming up\nVerdict: PASS\n") + words).empty());
    CHECK(gap_in(words + sample_case("nccl-tests/all-reduce-2023.txt")).empty());
  }
  CHECK(gap_in(report + "Linux n1 6.8.0-60-generic\n").empty());
  CHECK(diagnose("train.py:7: FutureWarning: use torchrun\n").inputs.at(0).says_nothing);
}

TEST_CASE("an error that a program may handle neither fails nor passes, unless the job's end is seen") {
  const std::string ucx = "[1773134051.204417] [n1:52   :0]  mm_posix.c:200  UCX  ERROR cannot open a segment\n";
  const std::string no_memory = raised("RuntimeError: CUDA error: out of memory");
  for (const std::string& text :
       {ucx + unknown_output(1), unknown_output(1) + ucx, step + ucx, no_memory + unknown_output(1)}) {
    INFO(text);
    CHECK_FALSE(has_failure(two_hosts + text));
    CHECK_FALSE(blames(two_hosts + text).empty());
    CHECK_FALSE(gap_in(two_hosts + text).empty());
    CHECK_FALSE(gap_in(two_hosts + text + all_closed).empty());
    CHECK(has_failure(two_hosts + text + exited));
    CHECK(has_failure(two_hosts + text + cancelled));
  }
  CHECK_FALSE(has_failure(step + done + ucx));
  CHECK(has_failure(with(ucx, "ERROR", "FATAL") + unknown_output(1)));
  CHECK(has_failure(no_memory +
                    "For debugging consider passing CUDA_LAUNCH_BLOCKING=1\n  at b.cpp:7\n[W310] Warning: bye\n"));
  CHECK_FALSE(has_failure(no_memory + unknown_output(30) + raised("KeyError: 'a'")));
}

TEST_CASE("an empty list of adapters shows none, so sockets only warn") {
  const auto over_sockets = [](const std::string& adapters) {
    return info("n1", "NET/IB : Using " + adapters + "[RO]; OOB eth0:192.0.2.1<0>") +
           info("n1", "Using network Socket") + two_hosts;
  };
  CHECK(blames(over_sockets("")) == "nccl.socket_fallback@n1");
  CHECK_FALSE(has_failure(over_sockets("")));
  CHECK(has_failure(over_sockets("[0]mlx5_0:1/IB ")));
}

TEST_CASE("a closed connection beside a job that finished or was cancelled neither fails nor passes") {
  const std::string closed = two_hosts + warn("n1", "socketProgress: Connection closed by remote peer n2<5>");
  const Diagnosis found = diagnose_files({closed, step + done});
  CHECK_FALSE(found.findings.at(0).fails);
  CHECK_FALSE(found.inputs.at(0).unfinished.empty());
  CHECK(diagnose_files({closed, step + done, exited}).findings.at(0).fails);
  CHECK_FALSE(diagnose_files({closed, cancelled}).findings.at(0).fails);
  CHECK(has_failure(closed + cancelled));
}

TEST_CASE("a job does not pass because --since left out how it ended") {
  const auto gap_since_april = [](const std::string& text) {
    const std::int64_t april = parse_local_time("2026-04-01", 0).value_or(0);
    Since since;
    since.time = since.now = april;
    Diagnoser diagnoser(since);
    diagnoser.begin("job.log");
    diagnoser.feed(text);
    diagnoser.end();
    return diagnoser.diagnosis().inputs.at(0).unfinished;
  };
  CHECK_THAT(gap_since_april(two_hosts + cancelled), contains_text("--since"));
  CHECK(gap_since_april(two_hosts + cancelled + step + with(done, "03-10", "04-01")).empty());
}

TEST_CASE("the program's own exception is the cause of what follows it, and not of what went before") {
  const std::string missing = raised("FileNotFoundError: [Errno 2] No such file or directory: '/data/x.bin'");
  const std::string retries = warn("n1", "NET/IB : Got completion from peer 192.0.2.2<4> with error 12");
  for (const std::string& after : {timed_out, exited, retries + exited}) {
    INFO(after);
    const Diagnosis found = diagnose(two_hosts + missing + after);
    CHECK(blames(found) == "job.exception@n2");
    CHECK(found.findings.at(0).fails);
    CHECK_THAT(found.findings.at(0).line, contains_text("/data/x.bin"));
  }
  CHECK(blames(diagnose_files({timed_out, two_hosts + missing})) == "job.exception@n2");
  CHECK(blames(two_hosts + retries + missing + exited) == "nccl.ib_completion_error@n2");
  CHECK(blames(two_hosts + missing + step + timed_out + exited).find("nccl.timeout") != std::string::npos);
}

TEST_CASE("where no cause is known, the first error since the last step is shown") {
  const std::string gap =
      gap_in("ERROR: retrying\n" + step + "WARNING: Error: none\nERROR: bad mesh\nERROR: bye\n" + exited);
  CHECK_THAT(gap, contains_text("line 4: ERROR: bad mesh"));
}

TEST_CASE("a rank's own fault is on the one host whose tasks failed") {
  const std::string error = "[rank12]: RuntimeError: CUDA error: uncorrectable ECC error encountered\n";
  CHECK(blames(error + timed_out + exited) == "ecc.uncorrected@n2");
  CHECK(blames("[n3:41] Signal: Segmentation fault (11)\n" + exited) == "job.crashed@n3");
  CHECK(blames(error + exited + with(exited, "n2: task 1", "n1: task 0")) == "ecc.uncorrected@");
}

TEST_CASE("the faults of UCX, JAX and Megatron are found, and blame only whom they should") {
  const std::string rerun = "ERROR:megatron.core.rerun_state_machine:Rank 1, node n2, device 1, iteration #24: ";
  const std::vector<std::pair<std::string, std::string>> wordings{
      {"[n1:52:0:52] ib_mlx5_log.c:179  Remote operation error on mlx5_1:1/IB (synd 0x14 vend 0x89 hw_synd 0/0)",
       "ucx.transfer_error@"},
      {"[1773134051.204417] [n1:52   :0]  select.c:630  UCX  ERROR no active messages transport to <no debug data>",
       "ucx.error@"},
      {"[n1:52] pml_ucx.c:424  Error: ucp_ep_create(proc=8) failed: Destination is unreachable", "ucx.error@"},
      {"F0929 17:42:48.594200 10 client.h:77] Terminating process because the JAX distributed service detected fatal "
       "errors.",
       "nccl.peer_closed@"},
      {rerun + "Possible transient error!", "gpu.not_reproducible@n2"},
      {rerun + "Possible persistent error!", "gpu.not_reproducible@"},
      {rerun + "First rerun: unexpected result is reproducible within the tolerance (nan = nan).", "job.bad_numbers@"}};
  for (const auto& [text, expected] : wordings) {
    INFO(text);
    CHECK(blames(two_hosts + text) == expected);
    CHECK(has_failure(two_hosts + text));
  }
}

TEST_CASE("a phrase in JSON, a variable, a trace or a program's source is no fault") {
  for (const char* text :
       {R"({"driver": "No devices were found"})", "+ echo No devices were found", "DRIVER='No devices were found'",
        "++ grep 'NVRM: Xid (' messages", R"(    if "CUDA out of memory" in str(error):)"}) {
    INFO(text);
    CHECK(blames(text).empty());
  }
}

// NOLINTEND(performance-inefficient-string-concatenation)
}  // namespace
}  // namespace gpuaccept::testing
