#include <cstdlib>
#include <map>
#include <random>
#include <set>

#include "reporting/text/input_error.hpp"
#include "tests/reporting/diagnosis/diagnosing.hpp"

namespace gpuaccept::testing {
namespace {

std::set<std::string> hosts_named_in(const Diagnosis& diagnosis) {
  std::set<std::string> hosts;
  for (const Finding& finding : diagnosis.findings) {
    hosts.insert(finding.hosts.begin(), finding.hosts.end());
    hosts.insert(finding.reporters.begin(), finding.reporters.end());
    for (const LoggedPart& part : finding.parts) hosts.insert(part.host);
  }
  for (const NcclTestsRun& run : diagnosis.inputs.at(0).nccl_tests.value_or(NcclTestsTable{}).runs)
    hosts.insert(run.hosts.begin(), run.hosts.end());
  hosts.erase("");
  return hosts;
}

/// The words of a log that could be a host's name.
std::set<std::string> names_in(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-' && c != '.' && c != '_'; }, '\n');
  const Words words = lines_of(text);
  return {words.begin(), words.end()};
}

/// Each process, known by NCCL's "host:pid", writes its lines in pieces that end anywhere. The file may end anywhere
/// too.
std::string torn(const std::string& text, std::mt19937& random) {
  std::map<std::string, std::string> by_process;
  std::string blank_lines;
  for (const std::string& line : lines_of(text)) {
    const std::size_t device = line.find(" [");
    const bool is_stamped = line.find(" NCCL ") != std::string::npos && device != std::string::npos;
    if (line.empty()) {
      blank_lines += "\n";
      continue;
    }
    by_process[is_stamped ? line.substr(0, line.rfind(':', device)) : ""] +=
        std::exchange(blank_lines, "") + line + "\n";
  }
  Words left = values_of(by_process);
  const std::size_t longest_piece = std::size_t{128} << (random() % 6);
  std::string file;
  while (!left.empty()) {
    std::string& writer = left[random() % left.size()];
    const std::size_t size = 32 + random() % longest_piece;
    file += writer.substr(0, size);
    writer.erase(0, size);
    std::erase(left, "");
  }
  return random() % 3 == 0 ? file.substr(0, 1 + random() % file.size()) : file;
}

// GPUACCEPT_FUZZ_ROUNDS makes it a longer search.
TEST_CASE("logs that are torn, interleaved and truncated name no host that does not exist") {
  const char* asked = std::getenv("GPUACCEPT_FUZZ_ROUNDS");
  Words logs = sample_cases({"field", "field-2", "nccl", "nccl-tests"});
  std::erase_if(logs, [](const std::string& text) {
    return text.find(" NCCL INFO") == std::string::npos || text.find("Iheron") != std::string::npos;
  });
  std::mt19937 random(27);
  const int rounds = asked == nullptr ? 4000 : std::stoi(asked);
  int named = 0;
  for (int round = 0; round < rounds; ++round) {
    const std::string& log = logs[random() % logs.size()];
    // The end of the job makes a hang of every start that a tear has hidden.
    const std::string text = torn(log, random) + "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 12:00 ***\n";
    const std::set<std::string> hosts = hosts_named_in(diagnose(text));
    named += hosts.empty() ? 0 : 1;
    for (const std::string& host : hosts) {
      const bool exists = names_in(log).contains(host) && (log.find(host + ":") != std::string::npos ||
                                                           log.find(" " + host + " ") != std::string::npos);
      if (!exists) FAIL(host << " in\n" << text);
    }
  }
  CHECK(named > rounds / 4);
}

TEST_CASE("a hang is still found among torn lines") {
  std::string text;
  for (const std::string& line : lines_of(sample_case("field-2/2-torn-line-invents-a-host.log"))) {
    const bool is_late = line.find("COMPLETE") != std::string::npos || line.find("iteration") != std::string::npos;
    const bool is_stuck = line.starts_with("heron-02") && line.find("Init START") != std::string::npos;
    if (!is_late && !is_stuck) text += line + "\n";
  }
  CHECK(blames(text) == "nccl.init_hang@heron-02");
  CHECK(diagnose(text).findings.at(0).fails);
}

TEST_CASE("hosts whose names end alike stay apart") {
  std::string text;
  for (const char* host : {"n1", "gn1"}) text += info(host, "Using network IB") + init(host, 0, 1, "Init COMPLETE");
  CHECK(blames(text + warn("gn1", "Call to ibv_reg_mr failed")) == "nccl.memlock@gn1");
}

TEST_CASE("a host's name needs no digit, and a program's own word is no host") {
  const std::string xid = "NVRM: Xid (PCI:0000:03:00): 79, gone\n";
  CHECK(blames("alpha: [    1.000000] usb 1-1: new device\nalpha: " + xid) == "xid.79@alpha");
  CHECK(blames("beta: No devices were found\nalpha: CA 'mlx5_0'\nalpha: \tPort 1:\n") == "gpu.lost@beta");
  CHECK(blames("loading\nchecking\ndriver: No devices were found\n") == "gpu.lost@");
  CHECK(blames("loading\nchecking\nworker0: CUDA out of memory\n") == "cuda.out_of_memory@");
}

}  // namespace
}  // namespace gpuaccept::testing
