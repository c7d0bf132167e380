#include <random>

#include "reporting/rules/suspects.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/verdict/judge.hpp"
#include "tests/reporting/judging.hpp"

namespace gpuaccept::testing {
namespace {

using Shares = std::map<int, double>;

/// Every rank runs at `rate`, in the probe's own units, but for those that have a share of it.
ProbeRound& add_probe(Results& results, const std::string& name, double rate, const Shares& shares = {},
                      int retest = 0) {
  ProbeRound round{.probe = name, .recheck = retest, .ranks = results.training[0].ranks};
  round.peers.assign(round.ranks.size(), -1);
  round.work = rate * find_probe(name)->work_per_rate_unit;
  for (const int rank : round.ranks) {
    round.seconds.insert(round.seconds.end(), 5, static_cast<float>(shares.contains(rank) ? 1 / shares.at(rank) : 1));
  }
  return results.probes.rounds.emplace_back(round);
}

Results with_slow_gemm(const Shares& first, const Shares& retest, const ExampleRun& run = {}) {
  Results results = example_results(run);
  add_probe(results, "gemm_bf16", 700, first);
  add_probe(results, "gemm_bf16", 700, retest, 1);
  return results;
}

Check straggler_of(const Results& results) { return check_named(judge_run(results), "straggler"); }
bool tells(const Check& check, const std::string& text) { return check.detail.find(text) != std::string::npos; }

TEST_CASE("a confirmed shortfall warns from 5% and fails from 10%, and on CPUs only past 60%") {
  const auto verdict_on = [](const std::string& gpu) {
    return [gpu](double lag) { return judge_run(with_slow_gemm({{3, 1 - lag}}, {{3, 1 - lag}}, {.gpu_name = gpu})); };
  };
  check_sides("straggler", {{0.049, "pass"}, {0.051, "warn"}, {0.099, "warn"}, {0.101, "fail"}}, verdict_on("H100"));
  check_sides("straggler", {{0.3, "pass"}, {0.55, "pass"}, {0.61, "fail"}}, verdict_on(""));
}

TEST_CASE("a straggler is named with its serial, its shortfall and its cause") {
  Results results = with_slow_gemm({{11, 0.88}}, {{11, 0.88}}, {.ranks = 16});
  results.ranks[11].serial = "1654922006536";
  const std::string named =
      "node1, GPU 3, serial 1654922006536, 12% below its peers in bf16 GEMM (616 against 700 TFLOP/s)";
  CHECK(straggler_of(results).detail == named);
  CHECK(straggler_of(results).ranks() == std::vector{11});

  results.telemetry.assign(16, {.samples = {{.slowdown_reasons = 4, .sm_clock_mhz = 1700, .pcie_width = 16}}});
  CHECK(straggler_of(results).detail == named);
  GpuSample& sample = results.telemetry[11].samples[0];
  sample.sm_clock_mhz = 1500;
  CHECK(straggler_of(results).detail == named + ", clocked at 1500 MHz against 1700");
  sample.slowdown_reasons = 0x20;
  CHECK(straggler_of(results).detail == named + ", thermally throttled");

  sample.pcie_width = 8;
  for (const int retest : {0, 1}) add_probe(results, "host_to_device", 55, {{11, 0.5}}, retest);
  CHECK(tells(straggler_of(results), "GB/s), on a PCIe link of x8 where its peers have x16"));
}

TEST_CASE("a suspect is retested, and is neither blamed nor passed before that") {
  Results results = example_results();
  add_probe(results, "gemm_bf16", 700, {{3, 0.7}});
  add_probe(results, "memory", 2800);
  CHECK(straggler_of(results).status == Status::not_measured);
  CHECK(straggler_of(results).ranks().empty());
  const auto plan = acceptance::plan_rechecks(results, {}, "");
  REQUIRE(plan.size() == 1);
  CHECK((plan[0].probe == "gemm_bf16" && plan[0].alone.empty()));

  add_probe(results, "gemm_bf16", 700, {}, 1);
  CHECK(straggler_of(results).status == Status::pass);
  CHECK(acceptance::plan_rechecks(results, {}, "").empty());
}

TEST_CASE("a retest that is too noisy to tell is repeated, and is no pass") {
  Results results = with_slow_gemm({{0, 0.8}}, {});
  std::ranges::copy(std::array{0.7F, 0.9F, 1.15F, 1.5F, 1.9F}, results.probes.rounds[1].seconds.begin());
  CHECK(straggler_of(results).status == Status::not_measured);
  CHECK(acceptance::plan_rechecks(results, {}, "").size() == 1);
}

TEST_CASE("a GPU that falls behind only in another's retest becomes a suspect") {
  Results results = with_slow_gemm({{0, 0.8}}, {{5, 0.8}});
  CHECK(straggler_of(results).status == Status::not_measured);
  add_probe(results, "gemm_bf16", 700, {{5, 0.8}}, 2);
  CHECK(straggler_of(results).ranks() == std::vector{5});
}

TEST_CASE("one bad round does not name a GPU that is just inside the limit") {
  Results results = with_slow_gemm({{5, 0.951}}, {{5, 0.93}});
  add_probe(results, "gemm_bf16", 700, {{5, 0.951}}, 2);
  REQUIRE(acceptance::plan_rechecks(results, {}, "").size() == 1);
  add_probe(results, "gemm_bf16", 700, {{5, 0.951}}, 3);
  CHECK(straggler_of(results).status == Status::pass);
}

TEST_CASE("rechecks for another GPU do not clear one that has failed twice") {
  const auto named_after = [](double share_in_first_recheck) {
    Results results = with_slow_gemm({{5, 0.8}}, {{2, 0.8}, {5, share_in_first_recheck}});
    for (const int recheck : {2, 3}) {
      REQUIRE(acceptance::plan_rechecks(results, {}, "").size() == 1);
      add_probe(results, "gemm_bf16", 700, {{2, 0.8}}, recheck);
    }
    return straggler_of(results).ranks();
  };
  CHECK(named_after(0.8) == std::vector{2, 5});
  CHECK(named_after(1) == std::vector{2});
}

TEST_CASE("CPU suspects are retested one at a time, beside ordinary ranks") {
  Results results = example_results({.gpu_name = ""});
  add_probe(results, "gemm_fp32", 0.05, {{6, 0.65}});
  CHECK(acceptance::plan_rechecks(results, {}, "").at(0).alone == std::vector{6, 0, 1});
}

TEST_CASE("one GPU has no peers, two are held to each other, and a slow half still shows") {
  CHECK(straggler_of(example_results({.ranks = 1})).status == Status::not_applicable);
  const Check of_two = straggler_of(with_slow_gemm({{0, 0.88}}, {{0, 0.88}}, {.ranks = 2}));
  CHECK((of_two.ranks() == std::vector{0} && tells(of_two, "12% below its only peer")));
  const Shares half{{0, 0.93}, {1, 0.93}, {2, 0.93}, {3, 0.93}};
  CHECK(straggler_of(with_slow_gemm(half, half)).ranks() == std::vector{0, 1, 2, 3});
}

TEST_CASE("a GPU is not held to another model, and one without a time is no pass") {
  Results results = with_slow_gemm({{3, 0.4}}, {{3, 0.4}});
  results.ranks[3].gpu_name = "NVIDIA A100-SXM4-80GB";
  CHECK(straggler_of(results).status == Status::not_measured);
  CHECK(straggler_of(results).ranks().empty());
  results = with_slow_gemm({{3, NAN}}, {});
  CHECK(straggler_of(results).status == Status::not_measured);
}

TEST_CASE("a wide spread between GPUs excuses a warning and never a failure") {
  Shares shares{{0, 1.06}, {1, 1.05}, {2, 1.02}, {7, 0.93}};
  CHECK(straggler_of(with_slow_gemm(shares, shares)).status == Status::pass);
  shares[7] = 0.89;
  CHECK(straggler_of(with_slow_gemm(shares, shares)).status == Status::fail);
}

TEST_CASE("a bad NVLink is blamed on its own GPU, and not on those that copy to it") {
  Results results = example_results({.ranks = 4});
  for (const int retest : {0, 1}) {
    for (int shift = 1; shift < 4; ++shift) {
      ProbeRound& round = add_probe(results, "peer_copy", 370, {{2, 0.5}, {(6 - shift) % 4, 0.5}}, retest);
      for (int rank = 0; rank < 4; ++rank) round.peers[rank] = (rank + shift) % 4;
    }
  }
  CHECK(straggler_of(results).ranks() == std::vector{2});
}

TEST_CASE("where no lead counts, the peers' rate is the upper median") {
  std::mt19937 random(5);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<analysis::Rate> rates(2 + random() % 9);
    for (analysis::Rate& rate : rates) rate.value = static_cast<double>(1 + random() % 6);
    const analysis::PeerGroupRate peers = analysis::find_peers(rates, {});
    std::ranges::sort(rates, {}, &analysis::Rate::value);
    REQUIRE(peers.rate.value == rates[rates.size() / 2].value);
    REQUIRE_FALSE(peers.is_in_doubt());
  }
}

TEST_CASE("a fleet that is slow alike has no straggler, and misses its floor") {
  const auto verdict_at = [](double lag) {
    Results results = example_results();
    add_probe(results, "gemm_bf16", 680 * (1 - lag));
    CHECK(straggler_of(results).status == Status::pass);
    CHECK(acceptance::plan_rechecks(results, {}, "").size() == (lag < 0.10 ? 0 : 1));
    return judge_run(results);
  };
  check_sides("floor", {{0.099, "pass"}, {0.101, "warn"}, {0.249, "warn"}, {0.251, "fail"}}, verdict_at);
}

TEST_CASE("a policy's own floor limits keep their meaning, which is from the model's pass mark") {
  check_sides("floor", {{657 * 0.81, "warn"}, {657 * 0.79, "fail"}}, [](double rate) {
    Results results = example_results();
    add_probe(results, "gemm_bf16", rate);
    return judge_run(results, with_policy("floor.fail_from = 0.2"));
  });
}

struct Card {
  std::string name;
  int memory_clock_mhz = 0;
  int memory_bus_bits = 0;
};

Results with_memory_rate(const Card& card, double gb_per_second) {
  Results results = example_results({.gpu_name = card.name});
  for (Rank& rank : results.ranks) {
    rank.memory_clock_mhz = card.memory_clock_mhz;
    rank.memory_bus_bits = card.memory_bus_bits;
  }
  add_probe(results, "memory", gb_per_second);
  return results;
}

TEST_CASE("the memory of any model is held to a share of its own peak") {
  // The 94 GB card, which is not the 80 GB one. Its peak is 2,447 GB/s.
  const Card card{"NVIDIA H100", 1593, 6144};
  check_sides("floor", {{2100, "pass"}, {1770, "pass"}, {1755, "warn"}, {1475, "warn"}, {1460, "fail"}},
              [&](double rate) { return judge_run(with_memory_rate(card, rate)); });
  Results results = with_memory_rate(card, 2100);
  add_probe(results, "gemm_bf16", 600);
  CHECK(status_of(judge_run(results), "floor") == "warn");
  CHECK(tells(check_named(judge_run(results), "floor"), "no sustained GEMM rate is known for NVIDIA H100"));
}

TEST_CASE("healthy cards reach that share, with HBM and with GDDR under ECC") {
  const std::vector<std::pair<Card, double>> published{
      {{"NVIDIA A100-SXM4-80GB", 1593, 5120}, 1610}, {{"NVIDIA A100-SXM4-40GB", 1215, 5120}, 1382},
      {{"NVIDIA H100 PCIe", 1593, 5120}, 1704},      {{"NVIDIA GH200 480GB", 2619, 6144}, 3174},
      {{"NVIDIA B200", 3996, 8192}, 6978},           {{"NVIDIA L40S", 9001, 384}, 655}};
  for (const auto& [card, rate] : published)
    CHECK(status_of(judge_run(with_memory_rate(card, rate)), "floor") == "pass");
}

TEST_CASE("a low memory clock does not lower a known model's floor, and an older file keeps the table's figure") {
  CHECK(status_of(judge_run(with_memory_rate({"NVIDIA H100 80GB HBM3", 1593, 5120}, 1800)), "floor") == "fail");
  CHECK(status_of(judge_run(with_memory_rate({"NVIDIA H100 PCIe"}, 1400)), "floor") == "pass");
  CHECK(status_of(judge_run(with_memory_rate({"NVIDIA H100 PCIe", 1593, 5120}, 1400)), "floor") == "warn");
}

TEST_CASE("the slowest published rates on signed numbers pass") {
  const std::map<std::string, double> rates{{"NVIDIA H100 80GB HBM3", 657}, {"NVIDIA H200", 645},
                                            {"NVIDIA B200", 1289},          {"NVIDIA B300 SXM6 AC", 1325},
                                            {"NVIDIA GB200", 1349},         {"NVIDIA GB300", 1604}};
  for (const auto& [name, rate] : rates) {
    Results results = example_results({.gpu_name = name});
    add_probe(results, "gemm_bf16", rate, {{3, 0.968}});  // the slowest of 232 healthy B200s
    CHECK(status_of(judge_run(results), "floor") == "pass");
  }
}

acceptance::Criteria with_order(const std::string& toml) {
  return {.order = acceptance::parse_order(toml, "order.toml")};
}

/// H100s whose tf32 rate falls with their bf16 rate.
Results under_power_limit(int limit_w, double bf16_tflops) {
  Results results = example_results();
  HostInventory& host = results.inventory.hosts.emplace_back(HostInventory{.host = "node0"});
  for (const Rank& rank : results.ranks) host.gpus.push_back({.uuid = rank.gpu_uuid, .power_limit_w = limit_w});
  add_probe(results, "gemm_bf16", bf16_tflops);
  add_probe(results, "gemm_tf32", bf16_tflops * 0.51);
  return results;
}

TEST_CASE("under a power cap that the order states, a floor only warns") {
  const auto floor_of = [](int limit_w, const std::string& order) {
    return status_of(judge_run(under_power_limit(limit_w, 470), with_order(order)), "floor");
  };
  CHECK(floor_of(500, "power_limit_w = 500") == "warn");
  CHECK(floor_of(500, "power_limit_w = 700") == "fail");
  CHECK(floor_of(500, "gpus_per_host = 8") == "fail");
  CHECK(floor_of(700, "power_limit_w = 500") == "fail");
  CHECK(floor_of(500, "power_limit_w = 500\ngemm_bf16_tflops = 460") == "pass");
  CHECK(floor_of(700, "gemm_bf16_tflops = 460") == "fail");

  // Once a rate is agreed, the other GEMMs must reach the same share of theirs.
  Results slow_tf32 = under_power_limit(500, 470);
  slow_tf32.probes.rounds.back().work /= 2;
  CHECK(status_of(judge_run(slow_tf32, with_order("power_limit_w = 500\ngemm_bf16_tflops = 460")), "floor") == "fail");
}

TEST_CASE("an order's rate for a probe has no margin, under a cap too") {
  const acceptance::Criteria criteria = with_order("power_limit_w = 500\ngemm_bf16_tflops = 460");
  check_sides("order", {{460.1, "pass"}, {459.9, "fail"}},
              [&](double rate) { return judge_run(under_power_limit(500, rate), criteria); });
}

TEST_CASE("a GPU under the order's rate is rechecked and named, and a rate that was not measured never passes") {
  const acceptance::Criteria criteria = with_order("gemm_bf16_tflops = 690");
  Results results = example_results({.gpu_name = "NVIDIA H800"});
  add_probe(results, "gemm_bf16", 700, {{3, 0.98}});
  CHECK(acceptance::plan_rechecks(results, criteria, "").size() == 1);
  CHECK(check_named(judge_run(results, criteria), "order").ranks() == std::vector{3});
  add_probe(results, "gemm_bf16", 700, {}, 1);
  CHECK(status_of(judge_run(results, criteria), "order") == "pass");
  CHECK(status_of(judge_run(results, criteria), "floor") != "warn");

  const Check missing = check_named(judge_run(results, with_order("gemm_fp8_tflops = 1200")), "order");
  CHECK((missing.status == Status::not_measured && missing.required));
  for (ProbeRound& round : results.probes.rounds) round.size = "tiny";
  CHECK(status_of(judge_run(results, criteria), "order") == "not_measured");
}

TEST_CASE("an order for H100s is not met by the card that is named plain NVIDIA H100") {
  const auto order_check = [](const std::string& delivered, const std::string& ordered) {
    return check_named(judge_run(example_results({.gpu_name = delivered}), with_order("gpu = '" + ordered + "'")),
                       "order");
  };
  CHECK(tells(order_check("NVIDIA H100", "H100"), "NVIDIA H100, where H100 80GB HBM3 was ordered"));
  CHECK(order_check("NVIDIA H100", "NVIDIA H100").status == Status::pass);
  CHECK(order_check("NVIDIA H100 80GB HBM3", "NVIDIA H100").status == Status::pass);
}

TEST_CASE("copies that are short alike only warn where the path is unknown") {
  check_sides("floor", {{0, "warn"}, {15.8, "pass"}, {63, "fail"}}, [](double narrowest) {
    Results results = example_results();
    add_probe(results, "gemm_bf16", 730);
    add_probe(results, "host_to_device", 14.2);
    results.paths.assign(8, {.narrowest_link_gb_per_second = static_cast<float>(narrowest)});
    return judge_run(results);
  });
}

TEST_CASE("heat is not excused by a wide spread in the fleet") {
  Shares shares;
  for (int rank = 0; rank < 64; ++rank) shares[rank] = 0.96 + 0.08 * rank / 63;
  shares[0] = 0.93;
  Results results = with_slow_gemm(shares, shares, {.ranks = 64});
  results.telemetry.assign(64, {.samples = {{.slowdown_reasons = 4}}});
  CHECK(straggler_of(results).status == Status::pass);
  results.telemetry[0].samples[0].slowdown_reasons = 0x20;
  CHECK(straggler_of(results).ranks() == std::vector{0});
}

TEST_CASE("a GPU without figures gets its floor from the site baseline, and tiny probes get none") {
  Results good = example_results({.gpu_name = "NVIDIA H800"});
  Results bad = good;
  add_probe(good, "gemm_bf16", 1500);
  add_probe(bad, "gemm_bf16", 1000);
  CHECK(status_of(judge_run(good), "floor") == "warn");

  const auto site = acceptance::make_site_baseline({.runs = {{"good.h5", good}}}, {}, judge_run(good));
  const acceptance::Criteria criteria{.site = acceptance::parse_baseline(site.to_toml(), "site.toml")};
  CHECK(status_of(judge_run(good, criteria), "floor") == "pass");
  CHECK(tells(check_named(judge_run(bad, criteria), "floor"), "33% below the site baseline"));
  bad.probes.rounds[0].size = "tiny";
  CHECK(status_of(judge_run(bad, criteria), "floor") == "not_applicable");

  const std::string table = "[[probes]]\ngpu = 'B200'\n";
  const std::string whole = table + "memory_gb_per_second = 6000\n";
  CHECK(acceptance::parse_baseline(whole, "").probes.size() == 1);
  for (const std::string& text : {table, table + "gemm_bf16 = 1", whole + "size = 'huge'", whole + whole}) {
    CHECK_THROWS_AS(acceptance::parse_baseline(text, ""), InputError);
  }
}

/// Its digests are a fingerprint, the weights, and a second fingerprint.
Results sound_results(int ranks) {
  Results results = example_results({.ranks = ranks});
  const TrainingTest& test = results.training[0];
  for (const std::string subject : {"fingerprint", "weights", "fingerprint"}) {
    results.probes.digests.push_back({subject, test.name, 0, test.ranks, std::vector<std::string>(ranks, "kind"),
                                      std::vector<std::uint64_t>(ranks, subject.size())});
  }
  for (const int rank : test.ranks) results.probes.memory_tests.push_back({rank, 1 << 20, 0});
  return results;
}

Check integrity_check(const Results& results) { return check_named(judge_run(results), "integrity"); }

TEST_CASE("the odd digest out is named, and with two ranks both are") {
  for (const int round : {0, 1, 2}) {
    for (const auto& [ranks, named] : std::map<int, std::vector<int>>{{2, {0, 1}}, {3, {1}}, {8, {1}}}) {
      Results results = sound_results(ranks);
      CHECK(integrity_check(results).status == Status::pass);
      results.probes.digests[round].values[1] ^= 1;
      CHECK(integrity_check(results).status == Status::fail);
      CHECK(integrity_check(results).ranks() == named);
    }
  }
}

TEST_CASE("a lone GPU is held to its own fingerprint and memory pattern") {
  Results results = sound_results(1);
  CHECK(integrity_check(results).status == Status::pass);
  results.probes.memory_tests[0].wrong_words = 1;
  CHECK(tells(integrity_check(results), "1 wrong word of"));
  results = sound_results(1);
  ++results.probes.digests[2].values[0];
  CHECK(integrity_check(results).status == Status::fail);
}

TEST_CASE("when no GPU repeats its fingerprint, the libraries are suspected and nobody is drained") {
  for (const int ranks : {2, 3, 64}) {
    Results results = sound_results(ranks);
    std::uint64_t next = 100;
    for (const int round : {0, 2}) std::ranges::generate(results.probes.digests[round].values, [&] { return next++; });
    const Verdict verdict = judge_run(results);
    CHECK(status_of(verdict, "integrity") == "not_measured");
    CHECK(tells(check_named(verdict, "integrity"), "suspect the libraries"));
    CHECK(drain_advice(verdict).commands.empty());

    // That excuses nothing else.
    results.probes.memory_tests[1].wrong_words = 1;
    CHECK(integrity_check(results).ranks() == std::vector{1});
    CHECK(std::ranges::count(judge_run(results).not_checked, "integrity") == 1);
  }
  Results cut_short = sound_results(3);
  cut_short.probes.digests.resize(1);
  cut_short.probes.digests[0].values = {1, 2, 3};
  CHECK(integrity_check(cut_short).status == Status::not_measured);
}

TEST_CASE("a GPU that cannot repeat its fingerprint is named while a like one can, and alone shares the doubt") {
  Results results = sound_results(3);
  results.probes.digests[2].values[1] = 100;
  CHECK(integrity_check(results).ranks() == std::vector{1});

  results = sound_results(1);
  results.probes.digests[2].values[0] = 100;
  const Verdict verdict = judge_run(results);
  CHECK(status_of(verdict, "integrity") == "fail");
  CHECK(tells(check_named(verdict, "integrity"), "libraries may be at fault"));
  CHECK(drain_advice(verdict).commands.empty());
}

TEST_CASE("tuned algorithms that are wrong on every GPU block a pass, and on one GPU name it") {
  const auto with_errors = [](const std::vector<double>& errors) {
    Results results = sound_results(3);
    for (int rank = 0; rank < 3; ++rank)
      results.probes.tuning_tests.push_back({rank, "work", "loss", errors[rank], 0.1});
    return integrity_check(results);
  };
  CHECK(with_errors({0, 0.05, 0.1}).status == Status::pass);
  CHECK(with_errors({0, 0.11, 0}).ranks() == std::vector{1});
  CHECK(with_errors({0, 0, NAN}).ranks() == std::vector{2});
  const Check all_wrong = with_errors({0.5, 0.5, INFINITY});
  CHECK((all_wrong.status == Status::not_measured && all_wrong.ranks().empty()));
  CHECK(tells(all_wrong, "suspect the libraries"));
}

TEST_CASE("spoilt copies name the GPU that they have in common, or else both ends") {
  const auto blamed_for = [](const std::vector<std::pair<int, int>>& senders_and_receivers) {
    Results results = sound_results(4);
    results.probes.copy_tests.push_back({"peer_copy", 0, 3, 1024, 0});
    for (const auto& [from, to] : senders_and_receivers) results.probes.copy_tests.push_back({"", to, from, 1024, 1});
    return integrity_check(results).ranks();
  };
  CHECK(blamed_for({}).empty());
  CHECK(blamed_for({{-1, 2}}) == std::vector{2});
  CHECK(blamed_for({{1, 2}}) == std::vector{1, 2});
  CHECK(blamed_for({{1, 2}, {1, 3}, {0, 1}}) == std::vector{1});
  CHECK(blamed_for({{0, 1}, {2, 3}}) == std::vector{0, 1, 2, 3});
}

TEST_CASE("integrity does not pass without each of its comparisons, and unlike GPUs are not compared") {
  for (const int missing : {0, 1, 2, 3, 4}) {
    Results results = sound_results(4);
    auto& digests = results.probes.digests;
    if (missing < 3) digests.erase(digests.begin() + missing);
    if (missing == 3) results.probes.memory_tests[2].bytes = 0;
    for (DigestRound& round : digests) {
      if (missing < 4 || round.subject != "fingerprint") continue;
      round.kinds[2] = "another driver";
      round.values[2] = 0;
    }
    CAPTURE(missing);
    CHECK(integrity_check(results).status == Status::not_measured);
  }
}

}  // namespace
}  // namespace gpuaccept::testing
