// What the judge makes of each term of an order, through faults, retests and waivers.
#include <random>

#include "reporting/render/formats.hpp"
#include "reporting/render/html/plain_words.hpp"
#include "reporting/render/html/reproduction.hpp"
#include "reporting/results/one_host.hpp"
#include "reporting/text/words.hpp"
#include "tests/reporting/judging.hpp"
#include "tests/support/defects.hpp"
#include "tests/support/interrupted_soak.hpp"

namespace gpuaccept::testing {
namespace {

acceptance::Criteria ordering(const std::string& order, const std::string& waiver = "") {
  acceptance::Criteria criteria{.order = acceptance::parse_order(order, "order.toml"),
                                .topology = acceptance::parse_topology("SwitchName=leaf Nodes=n[0-19]", "")};
  if (!waiver.empty())
    criteria.waivers = acceptance::parse_waivers("[[waiver]]\nreason = 'known'\n" + waiver, "w.toml");
  return criteria;
}

/// "FAIL, 3 accepted: holds_in_part"
std::string fate_of(const std::string& key, const Site& site, const acceptance::Criteria& criteria) {
  const Verdict verdict = acceptance::judge(site.evidence, criteria);
  UNSCOPED_INFO(render::to_terminal(verdict, false));
  const auto term = std::ranges::find(verdict.terms, key, &Term::key);
  return fmt::format("{}, {} accepted: {}", name_of(verdict.outcome),
                     std::ranges::count(verdict.nodes, Node::Status::accepted, &Node::status),
                     term == verdict.terms.end() ? "absent" : name_of(term->state));
}

std::string ordered_resnet(int world_size, double rate, const std::string& settings = "") {
  return fmt::format("[[training]]\nmodel = 'resnet50'\n{}results = [{{ world_size = {}, samples_per_second = {} }}]\n",
                     settings, world_size, rate);
}

void end_with_soak(Results& results, double hours) {
  const std::string name = results.training.back().name;
  for (ProbeRound& round : results.probes.rounds) round.test += round.test == name ? "-soak" : "";
  for (DigestRound& round : results.probes.digests) round.test += round.test == name ? "-soak" : "";
  results.plan.tests.back() = {results.training.back().name += "-soak", "soak", "", 3600 * hours};
}

/// As pdsh prints DCGM 4's table. `odd` gives one test another result on GPU 7.
std::string dcgm_table(const std::string& host, int level, const std::pair<std::string, std::string>& odd = {},
                       int gpus = 8) {
  const std::vector<std::pair<int, std::string>> tests{{1, "software"},   {2, "memory"},          {2, "pcie"},
                                                       {3, "diagnostic"}, {3, "targeted_stress"}, {3, "targeted_power"},
                                                       {4, "memtest"},    {4, "pulse_test"}};
  std::vector<std::string> lines{"| Diagnostic                | Result |"};
  for (const auto& [from_level, test] : tests) {
    if (from_level > level) continue;
    lines.push_back(fmt::format("| {} | {} |", test, test == odd.first && odd.second == "Fail" ? "Fail" : "Pass"));
    for (int gpu = 0; gpu < gpus; ++gpu)
      lines.push_back(fmt::format("|   | GPU{}: {} |", gpu, test == odd.first && gpu == 7 ? odd.second : "Pass"));
  }
  lines.emplace_back("+---------------------------+--------+");
  std::string text;
  for (const std::string& line : lines) text += fmt::format("{}{}{}\n", host, host.empty() ? "" : ": ", line);
  return text;
}

/// Level 1, with the serial numbers where that release of DCGM puts them.
std::string dcgm_json(const std::vector<std::string>& serials, int release) {
  std::vector<std::string> entries;
  entries.reserve(serials.size());
  for (const std::string& serial : serials) {
    entries.push_back(release == 3 ? fmt::format(R"("{}":"{}")", entries.size(), serial)
                                   : fmt::format(R"({{"serial_num":"{}"}})", serial));
  }
  const std::string tests = R"("test_categories":[{"tests":[{"name":"software","test_summary":{"status":"Pass"}}]}])";
  if (release == 3)
    return fmt::format(R"({{"DCGM GPU Diagnostic":{{{}}},"GPU Device Serials":{{{}}}}})", tests, joined(entries, ","));
  return fmt::format(R"({{"DCGM Diagnostic":{{{}}},"entity_groups":[{{"entities":[{}]}}]}})", tests,
                     joined(entries, ","));
}

void give_logs(Site& site, const std::map<std::string, std::string>& texts_by_file) {
  Diagnoser diagnoser;
  for (const auto& [file, text] : texts_by_file) {
    diagnoser.begin(file);
    diagnoser.feed(text);
    diagnoser.end();
  }
  site.evidence.logs = diagnoser.diagnosis();
}

TEST_CASE("a term that one node misses holds in part, until that node is waived or repaired") {
  Site site(4);
  const std::string order = "power_limit_w = 700\ngpus_per_host = 8\n";
  site.defects["n2"] = {in_inventory("a cap", Status::fail, [](GpuInventory& gpu) { gpu.power_limit_w = 650; })};
  site.submit(site.hosts());
  CHECK(fate_of("power_limit_w", site, ordering(order)) == "FAIL, 3 accepted: holds_in_part");
  CHECK(fate_of("gpus_per_host", site, ordering(order)) == "FAIL, 3 accepted: holds");
  const acceptance::Criteria waiving = ordering(order, "check = 'order'\nhost = 'n2'\n");
  CHECK(fate_of("power_limit_w", site, waiving) == "WARN, 3 accepted: waived");
  CHECK(acceptance::judge(site.evidence, waiving).terms.at(1).measured == "650 W");
  site.defects.clear();
  site.submit({"n0", "n1", "n2"});
  CHECK(fate_of("power_limit_w", site, ordering(order)) == "PASS, 4 accepted: holds");
}

TEST_CASE("a retest that did not read a term does not clear it") {
  Site site(4);
  Results& first = site.submit(site.hosts());
  const std::string order = fmt::format("gpus_per_host = 8\ndriver = '{}'\n", first.inventory.hosts[0].driver);
  first.inventory.hosts[2].driver = "470.1";
  Results& retest = site.submit({"n0", "n1", "n2"});
  retest.provenance.command = "run";
  retest.inventory = {};
  CHECK(fate_of("driver", site, ordering(order)) == "FAIL, 3 accepted: holds_in_part");
}

TEST_CASE("a training rate is met, missed, or not shown") {
  Site site(4);
  site.submit(site.hosts());
  const double rate = acceptance::judge(site.evidence, {}).tests.back().samples_per_second;
  const auto fate = [&](const std::string& order, int gpus = 32) {
    return fate_of(fmt::format("training.1.{}", gpus), site, ordering(order));
  };
  CHECK(fate(ordered_resnet(32, 0.999 * rate)) == "PASS, 4 accepted: holds");
  CHECK(fate(ordered_resnet(32, 1.001 * rate)) == "FAIL, 0 accepted: broken");
  CHECK(drain_advice(acceptance::judge(site.evidence, ordering(ordered_resnet(32, 2 * rate)))).exclude.empty());
  CHECK(fate(ordered_resnet(64, 1), 64) == "INCOMPLETE, 4 accepted: not_shown");
  for (const char* other : {"precision = 'fp8'\n", "batch_size_per_gpu = 128\n", "gpu = 'B200'\n"})
    CHECK(fate(ordered_resnet(32, 1, other)) == "INCOMPLETE, 4 accepted: not_shown");
}

TEST_CASE("a training rate that failed is cleared only at its own size, and one half does not show it for the other") {
  Site site(4);
  for (float& seconds : site.submit(site.hosts()).training.back().step_seconds) seconds *= 1.02F;
  const double slow = acceptance::judge(site.evidence, {}).tests.back().samples_per_second;
  const acceptance::Criteria criteria = ordering(ordered_resnet(32, 1.01 * slow));
  site.submit({"n0", "n1", "n2"});
  CHECK(fate_of("training.1.32", site, criteria) == "FAIL, 0 accepted: broken");
  CHECK(fate_of("training.1.24", site, ordering(ordered_resnet(24, 1))) == "INCOMPLETE, 4 accepted: not_shown");
  site.submit(site.hosts());
  CHECK(fate_of("training.1.32", site, criteria) == "PASS, 4 accepted: holds");
}

TEST_CASE("each present board owes the ordered soak, with no margin") {
  Site site(4);
  const acceptance::Criteria criteria = ordering("soak_hours = 72");
  site.submit(site.hosts());
  CHECK(fate_of("soak_hours", site, criteria) == "INCOMPLETE, 0 accepted: not_shown");
  CHECK_THAT(acceptance::judge(site.evidence, criteria).retest_commands.at(0), contains_text("--soak=259200"));
  CHECK_THAT(acceptance::judge(site.evidence, criteria).retest_commands.at(0), contains_text(" --time=50"));  // minutes
  end_with_soak(site.submit(site.hosts()), 71);
  CHECK(fate_of("soak_hours", site, criteria) == "INCOMPLETE, 0 accepted: not_shown");
  CHECK_THAT(acceptance::judge(site.evidence, criteria).retest_commands.at(0), contains_text("--soak=3600"));
  end_with_soak(site.submit(site.hosts()), 1);
  CHECK(fate_of("soak_hours", site, criteria) == "PASS, 4 accepted: holds");
  site.boards["n1"][3] = "new";
  end_with_soak(site.submit(site.hosts()), 70);
  CHECK(fate_of("soak_hours", site, criteria) == "INCOMPLETE, 3 accepted: holds_in_part");
}

TEST_CASE("the ordered level of DCGM needs its tests on every GPU of every node") {
  Site site(3);
  site.submit(site.hosts());
  const auto fate_with = [&](const std::string& file, const std::string& last, const std::string& waiver = "") {
    give_logs(site, {{"all.txt", dcgm_table("n0", 4) + dcgm_table("N1.example.org", 3)}, {file, last}});
    return fate_of("dcgm_level", site, ordering("dcgm_level = 3", waiver));
  };
  CHECK(fate_of("dcgm_level", site, ordering("dcgm_level = 1")) == "INCOMPLETE, 0 accepted: not_shown");
  CHECK(fate_with("last.txt", dcgm_table("n2", 3)) == "PASS, 3 accepted: holds");
  CHECK(fate_with("dcgm-n2.txt", dcgm_table("", 3)) == "PASS, 3 accepted: holds");
  CHECK(fate_with("last.txt", dcgm_table("n2", 4, {"pulse_test", "Skip"})) == "PASS, 3 accepted: holds");
  const std::string lacking = "INCOMPLETE, 2 accepted: holds_in_part";
  CHECK(fate_with("dcgm-n22.txt", dcgm_table("", 3)) == lacking);
  CHECK(fate_with("last.txt", dcgm_table("n2", 2)) == lacking);
  CHECK(fate_with("last.txt", dcgm_table("n2", 3, {}, 7)) == lacking);
  CHECK(fate_with("last.txt", dcgm_table("n2", 3, {"diagnostic", "Skip"})) == lacking);
  CHECK(fate_with("last.txt", "n2: Error: Unable to complete diagnostic for group 0.\n") == lacking);
  const std::string whole = dcgm_table("n2", 4);
  CHECK(fate_with("last.txt", dcgm_table("n0", 3) + whole.substr(0, whole.find("n2: | pulse"))) == lacking);
  const std::string failed = dcgm_table("n2", 3, {"memory", "Fail"});
  CHECK(fate_with("last.txt", failed) == "FAIL, 2 accepted: holds_in_part");
  CHECK(fate_with("last.txt", failed, "check = 'hardware_errors'\nhost = 'n2'\n") == "WARN, 2 accepted: waived");
}

TEST_CASE("a failure of DCGM is that of the host which its file is named after") {
  Site site(7);
  site.submit(site.hosts());
  std::map<std::string, std::string> files;
  for (const std::string& host : site.hosts()) files["dcgm-" + host + ".txt"] = dcgm_table("", 3);
  const auto fail_in = [&](const std::string& name, const std::string& label = "") {
    files["dcgm-" + name + ".txt"] = dcgm_table(label, 3, {"memory", "Fail"});
    give_logs(site, files);
    return summary_of(acceptance::judge(site.evidence, ordering("dcgm_level = 3")));
  };
  CHECK(fail_in("n2") == "6 of 7 nodes accepted; 1 rejected (n2)");
  CHECK(fail_in("n4", "n4") == "5 of 7 nodes accepted; 2 rejected (n[2,4])");
  CHECK(fail_in("n5") == "4 of 7 nodes accepted; 3 rejected (n[2,4-5])");
  CHECK(fail_in("spare").starts_with("0 of 7 nodes accepted; 3 rejected"));
}

TEST_CASE("the table of DCGM 3 shows its level too") {
  Site site(1);
  site.submit(site.hosts());
  std::string ids = "2330,2330,2330,2330,2330,2330,2330,2330";
  const auto fate_with = [&](const std::string& pcie) {
    give_logs(site, {{"diag.txt", "| Diagnostic | Result |\n| GPU Device IDs Detected | " + ids +
                                      " |\n| NVML Library | Pass |\n| PCIe | " + pcie +
                                      " |\n| GPU Memory | Pass - All |\n+------+------+\n"}});
    return fate_of("dcgm_level", site, ordering("dcgm_level = 2"));
  };
  CHECK(fate_with("Pass - All") == "PASS, 1 accepted: holds");
  CHECK(fate_with("Pass - GPUs: 0, 1, 2, 3, 4, 5, 6") == "INCOMPLETE, 0 accepted: not_shown");
  CHECK(fate_with("Skip - All") == "INCOMPLETE, 0 accepted: not_shown");
  ids = "2330";  // as with -i 0
  CHECK(fate_with("Pass - All") == "INCOMPLETE, 0 accepted: not_shown");
}

TEST_CASE("DCGM's output counts only for the boards that a node holds now") {
  Site site(3);
  site.submit(site.hosts());
  const auto fate_with = [&](const std::string& output) {
    give_logs(site, {{"all.txt", dcgm_table("n0", 1) + dcgm_table("n1", 1)}, {"n2.txt", output + "\n"}});
    return fate_of("dcgm_level", site, ordering("dcgm_level = 1"));
  };
  const std::string lacking = "INCOMPLETE, 2 accepted: holds_in_part";
  CHECK(fate_with(dcgm_json(site.boards["n1"], 4)) == lacking);
  const std::vector<std::string> old_boards = site.boards["n2"];
  site.boards["n2"][3] = "new";
  site.submit(site.hosts());
  CHECK(fate_with(dcgm_table("n2", 4)) == lacking);
  for (const int release : {3, 4}) {
    CHECK(fate_with(dcgm_json(old_boards, release)) == lacking);
    CHECK(fate_with(dcgm_json(site.boards["n2"], release)) == "PASS, 3 accepted: holds");
  }
}

TEST_CASE("the attempts of a job show the terms together, and one that ends does not hide a shortfall") {
  Site site(4);
  const std::string parts = "gpu = 'H100'\npower_limit_w = 700\ngemm_bf16_tflops = 600\nsoak_hours = 2\n";
  const acceptance::Criteria criteria =
      ordering(parts + "[least_bus_gb_per_second]\nall_reduce = 100\n" + ordered_resnet(8, 1000));
  InterruptedSoak job(site, 7200);
  job.attempt(site.hosts(), Cut{Cut::By::hang, 150, 0, "n3"});
  job.attempt({"n0", "n1", "n2"});
  job.hand_in("soak.h5");
  for (const char* key :
       {"gpu", "power_limit_w", "gemm_bf16_tflops", "soak_hours", "training.1.8", "least_bus_gb_per_second.all_reduce"})
    CHECK(fate_of(key, site, criteria) == "FAIL, 3 accepted: holds");
  CHECK(fate_of("soak_hours", site, ordering("soak_hours = 2.1")) == "FAIL, 0 accepted: not_shown");
  CHECK(fate_of("training.1.8", site, ordering(ordered_resnet(8, 1e6))) == "FAIL, 0 accepted: broken");
}

TEST_CASE("a ticket's command has what it takes to show its fault") {
  const auto commands_for = [](const Defect& defect, const std::string& order = "gpus_per_host = 8",
                               const std::string& log = "") {
    Site site(4);
    site.defects["n1"] = {defect};
    site.submit(site.hosts());
    if (!log.empty()) give_logs(site, {{"dcgm.txt", log}});
    const acceptance::Criteria criteria = ordering(order);
    const Verdict verdict = acceptance::judge(site.evidence, criteria);
    return joined(transformed(render::commands_that_show_faults({site.evidence, criteria, verdict}, "n1"),
                              &render::Reproduction::command),
                  "\n");
  };
  const Defect port_down{.spoil = [](Results& results, int rank) {
    results.inventory.hosts[rank / Site::gpus].rdma_ports[0].active = false;
  }};
  CHECK(commands_for(port_down) == "gpuaccept launch --hosts n0,n1,n2 preflight");
  CHECK_THAT(commands_for(slow_gpus(GpuPart::memory, 0.87, Status::fail, Site::gpus)),
             contains_text("--hosts n0,n1,n2 accept"));
  CHECK_THAT(commands_for(slow_gpus(GpuPart::memory, 0.87, Status::fail)), contains_text("check-node --expect-gpus 8"));
  const Defect spoils_unequal_blocks{.spoil = [](Results& results, int rank) {
    Sweep sweep = *std::ranges::find(results.fabric[0].sweeps, SweepScope::host_groups, &Sweep::scope);
    sweep.scope = SweepScope::unequal_blocks;
    for (const int receiver : {0, 1}) sweep.cells[receiver] = {.bytes = 4, .wrong_values = 1, .wrong_sender = rank};
    results.fabric[0].sweeps.push_back(sweep);
  }};
  CHECK_THAT(commands_for(spoils_unequal_blocks), contains_text("collectives --all-to-all-hosts 8"));
  CHECK(commands_for({}, "dcgm_level = 1", dcgm_table("n1", 4, {"memtest", "Fail"})) == "dcgmi diag -r 4");
}

TEST_CASE("a command for one host cuts a model that needed the memory of several") {
  Results results;
  for (int rank = 0; rank < 64; ++rank)
    results.ranks.push_back({.host = fmt::format("n{}", rank / 8), .memory_bytes = std::int64_t{80} << 30U});
  TrainingTest test{.workload = {.model = "llama-70b", .layers = 80, .shard = "full", .shard_group = 64},
                    .parameters = 70'553'706'496,
                    .shard_ranks = 64};
  CHECK_THAT(replay_command(results, test, {.rank = 9}), contains_text(" --layers 12 --shard full --seed"));

  test.workload = {.model = "qwen3-30b", .layers = 48};
  test.parameters = 30'532'122'624;
  test.shard_ranks = 1;
  test.expert_ranks = 16;
  CHECK(workload_on_one_host(results, test, "n1").layers == 16);
  test.expert_ranks = 8;  // it has fitted one host
  CHECK(workload_on_one_host(results, test, "n1") == test.workload);

  test.workload = {.model = "llama", .layers = 32, .shard = "full"};
  test.parameters = 8'030'261'248;
  test.shard_ranks = 64;
  CHECK(workload_on_one_host(results, test, "n1") == test.workload);
}

TEST_CASE("a pass has every term hold, and any other verdict has an open item") {
  const acceptance::Criteria criteria = ordering(
      "hosts = 'n[0-3]'\ngpu = 'H100'\ngpus_per_host = 8\nadapters_per_host = 8\nadapter_gbps = 400\n"
      "power_limit_w = 700\ngpus_per_nvlink_domain = 8\ngemm_bf16_tflops = 600\nstorage_read_gb_per_second = 20\n"
      "[least_bus_gb_per_second]\nall_reduce = 100\n" +
      ordered_resnet(32, 1000));
  std::mt19937 random(28);  // NOLINT(cert-msc32-c,cert-msc51-cpp): seeded, so that a failure can be repeated
  int passes = 0;
  for (int round = 0; round < 12; ++round) {
    Site site(4);
    const Defect& defect = all_defects()[random() % all_defects().size()];
    site.defects["n1"] = {defect};
    site.submit(site.hosts());
    site.defects.clear();
    if (round % 3 > 0) site.submit(round % 3 == 1 ? std::vector<std::string>{"n0", "n1", "n2"} : site.hosts());
    const Verdict verdict = acceptance::judge(site.evidence, criteria);
    INFO(defect.name << "\n" << render::to_terminal(verdict, false));
    const bool passed = verdict.outcome == Outcome::pass;
    passes += passed ? 1 : 0;
    CHECK(verdict.terms.size() == 11);
    CHECK(render::open_items(verdict).empty() == passed);
    if (passed) CHECK(std::ranges::count(verdict.terms, Term::State::holds, &Term::state) == 11);
  }
  CHECK(passes > 2);
}

TEST_CASE("every check has plain words, and none of them is an id") {
  for (const acceptance::Rule* rule : acceptance::rules::all) {
    INFO(rule->id << " needs a line in reporting/render/html/plain_words.cpp");
    const render::PlainWords* words = render::plain_words_for(rule->id);
    REQUIRE(words != nullptr);
    for (const std::string& word : words_of(fmt::format("{} {}", words->subject, words->fault)))
      CHECK((word == "order" || render::plain_words_for(word) == nullptr));
  }
}

}  // namespace
}  // namespace gpuaccept::testing
