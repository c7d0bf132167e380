// Several runs in one file, and one job in several files.
#include "tests/reporting/diagnosis/job_lines.hpp"

namespace gpuaccept::testing {
namespace {
// NOLINTBEGIN(performance-inefficient-string-concatenation): each log reads best as a sum of its lines.

const std::string trained = two_hosts + step;
const std::string preempted = with(cancelled, ":30 ***", ":30 DUE TO PREEMPTION ***");
const std::string n1_lost_n2 = warn("n1", "NET/IB : Got completion from peer 192.0.2.2<4> with error 12");
const std::string n2_left = warn("n1", "socketProgress: Connection closed by remote peer n2<5>");
const std::string gpu_full = raised("RuntimeError: CUDA error: out of memory");
const std::string bad_key = raised("KeyError: 'lr'");

TEST_CASE("a run that finishes does not pass a file whose earlier run did not") {
  for (const std::string& end : Words{exited, cancelled, preempted, bad_key, gpu_full + exited,
                                      bad_key + n1_lost_n2 + timed_out + exited, preempted + n2_left, ""}) {
    INFO(end);
    const std::string text = trained + end + trained + done;
    CHECK_FALSE(gap_in(text).empty());
    CHECK_FALSE(has_failure(text));
  }
  const std::string begun = "[before the start of training step]\n" + step;
  CHECK_THAT(gap_in(begun + begun + done), contains_text("a further run starts on line 3"));
  CHECK(gap_in(begun + done + begun + done).empty());
  CHECK(gap_in(trained + done + trained + done).empty());
  CHECK(gap_in(trained + all_closed + trained + all_closed).empty());
}

TEST_CASE("a later run clears no host that an earlier one blamed") {
  for (const std::string& fault : Words{n1_lost_n2 + exited, "srun: error: Node failure on n2\n" + cancelled}) {
    const Diagnosis found = diagnose(trained + fault + trained + done);
    CHECK((found.findings.at(0).fails && found.findings.at(0).hosts == Words{"n2"}));
  }
}

TEST_CASE("a requeued job is judged by what its new run does") {
  const std::string requeued = trained + preempted + n2_left + trained;
  CHECK(blames(requeued + bad_key + exited) == "job.exception@n2 nccl.peer_closed@");
  CHECK(has_failure(requeued + bad_key + exited));
  CHECK(has_failure(requeued + timed_out + exited));
  CHECK_THAT(gap_in(requeued + "ERROR: bad mesh\n" + exited), contains_text("bad mesh"));
  CHECK_FALSE(has_failure(trained + preempted + init("n1", 0, 2, "Init START", 20) + bootstrap(2)));
  // The job's file of errors was put before its output.
  CHECK_FALSE(has_failure(cancelled + two_hosts + n2_left));
}

TEST_CASE("an earlier run's own error does not hide a later run's fault") {
  const std::string n2_lost_n1 = warn("n2", "NET/IB : Got completion from peer 192.0.2.1<4> with error 12");
  CHECK(blames(trained + bad_key + exited + trained + n2_lost_n1 + exited) ==
        "job.exception@n2 nccl.ib_completion_error@n1");
}

TEST_CASE("preemption does not show that an error had stopped the job") {
  const std::string went_on = two_hosts + gpu_full + "next scene\n";
  CHECK_FALSE(has_failure(went_on + preempted));
  CHECK_FALSE(gap_in(went_on + preempted).empty());
  CHECK(has_failure(went_on + cancelled));
  CHECK(has_failure(two_hosts + n2_left + preempted));
}

TEST_CASE("a transfer to a rank that was killed, or had finished, drains nobody") {
  CHECK_FALSE(has_failure(trained + preempted + n1_lost_n2));
  CHECK_FALSE(has_failure(trained + preempted + n1_lost_n2 + trained + done));
  CHECK(has_failure(trained + n1_lost_n2 + preempted + n1_lost_n2));
  CHECK(has_failure(cancelled + two_hosts + n1_lost_n2));  // the job's file of errors was put before its output

  const std::string nccls_own = two_hosts + n1_lost_n2;
  const Diagnosis found = diagnose_files({nccls_own, step + done});
  CHECK_FALSE(found.findings.at(0).fails);
  CHECK_FALSE(found.inputs.at(0).unfinished.empty());
  CHECK_FALSE(has_failure(nccls_own + step + done));  // as its advice says
  for (const Words& files : {Words{nccls_own, cancelled},
                             {nccls_own, step + done, exited},
                             {trained + n1_lost_n2, step + done},
                             {nccls_own + exited + trained + done}}) {
    CHECK(diagnose_files(files).findings.at(0).fails);
  }
}

TEST_CASE("a job that finished speaks only for its own silent file") {
  const auto is_doubted = [](const std::string& of_job, const std::string& silent) {
    Diagnoser diagnoser;
    for (const auto& [name, text] : {std::pair{of_job, trained + done}, {silent, "loading the data\n"}}) {
      diagnoser.begin(name);
      diagnoser.feed(text);
      diagnoser.end();
    }
    return !diagnoser.diagnosis().inputs.at(1).unfinished.empty();
  };
  CHECK_FALSE(is_doubted("slurm-7.out", "slurm-7.err"));
  CHECK_FALSE(is_doubted("7/stderr.log", "7/stdout.log"));
  CHECK_FALSE(is_doubted("train.o7", "train.e7"));
  CHECK(is_doubted("slurm-7.out", "slurm-8.out"));
  CHECK(is_doubted("slurm-7.out", "slurm-8.err"));
  CHECK(is_doubted("small/job.out", "large/job.out"));
}

TEST_CASE("a host whose rank died of its own error is not blamed by a peer's file") {
  const std::string own_file = two_hosts + bad_key + exited;
  CHECK(blames(diagnose_files({own_file, n1_lost_n2})) == "job.exception@n2 nccl.ib_completion_error@");
  CHECK(blames(diagnose_files({n1_lost_n2, own_file})) == "job.exception@n2 nccl.ib_completion_error@");
  CHECK(blames(own_file + bootstrap(1) + n1_lost_n2) == "job.exception@n2 nccl.ib_completion_error@");
  CHECK(blames(diagnose_files({two_hosts + exited, n1_lost_n2})) == "nccl.ib_completion_error@n2");
}

TEST_CASE("a rank's fault is not put on the host where another job had that rank") {
  const std::string ecc = "[rank1]: RuntimeError: CUDA error: uncorrectable ECC error encountered\n";
  const std::string elsewhere = gpu_full + with(exited, "n2", "n5");
  CHECK(blames(diagnose_files({ecc + exited, elsewhere})) == "cuda.out_of_memory@ ecc.uncorrected@");
  CHECK(blames(ecc + cancelled + "NCCL version 2.23.4+cuda12.6\n" + elsewhere) ==
        "cuda.out_of_memory@ ecc.uncorrected@");
}

TEST_CASE("a name or a number in which the file stops is not taken as whole") {
  CHECK(blames("srun: error: Node failure on n1") == "job.node_failure@");
  CHECK(blames("srun: error: Node failure on n12\n") == "job.node_failure@n12");
  CHECK(blames("n1: NVRM: Xid (PCI:0000:03:00): 1") == "xid.other@");
  CHECK(blames("n1: NVRM: Xid (PCI:0000:03:00): 13, pid=7") == "xid.13@n1");
}

TEST_CASE("NCCL's own log does not pass a job whose output is in another file") {
  const auto gap_beside_log = [](const std::string& text) {
    return diagnose_files({two_hosts, text}).inputs.at(1).unfinished;
  };
  for (const char* name : {"documents/smi-q.txt", "documents/smi-q.xml", "documents/ibstat.txt",
                           "kernel/healthy-lookalikes-dmesg.log", "telemetry/smi-units.csv"}) {
    INFO(name);
    CHECK(gap_beside_log(sample_case(name)).empty());
    CHECK_FALSE(gap_beside_log("loading the data\n" + sample_case(name)).empty());
    CHECK(gap_beside_log("loading the data\n" + sample_case(name) + done).empty());
  }
}

// NOLINTEND(performance-inefficient-string-concatenation)
}  // namespace
}  // namespace gpuaccept::testing
