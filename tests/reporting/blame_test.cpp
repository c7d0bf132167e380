#include "reporting/render/formats.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/steps.hpp"
#include "tests/reporting/judging.hpp"
#include "tests/support/example_telemetry.hpp"
#include "tests/support/simulated_fabric.hpp"

namespace gpuaccept::testing {
namespace {

using Kind = Part::Kind;
using Lines = std::vector<std::string>;

/// The culprits of these failures, as if a rule had found them in the evidence's run.
Verdict blamed(const acceptance::Rule& rule, const Part& part, const acceptance::Evidence& evidence = {}) {
  const acceptance::Criteria criteria;
  const acceptance::Delivery delivery(evidence);
  const acceptance::Case the_case(evidence, criteria);
  acceptance::Table table(the_case, delivery);
  table.add({{.status = Status::fail, .part = part}, &rule, evidence.runs.empty() ? nullptr : evidence.runs.data()});
  return {.culprits = acceptance::culprits_in(table)};
}

/// "gpu: node1, GPU 1".
Lines culprits_in(const Verdict& verdict) {
  Lines lines;
  for (const Culprit& culprit : verdict.culprits)
    lines.push_back(std::string(name_of(culprit.kind)) + ": " + culprit.name);
  return lines;
}

TEST_CASE("only a GPU, an adapter or a host is drained") {
  const acceptance::Evidence evidence{.runs = {{"run.h5", example_results({.ranks = 16})}}};
  for (const Kind kind : {Kind::gpu, Kind::adapter, Kind::host}) {
    CHECK(drain_advice(blamed(acceptance::rules::fabric, {kind, {"node1"}, {9}, "it"}, evidence)).exclude == "node1");
  }
  for (const Kind kind : {Kind::path, Kind::rail, Kind::network_switch, Kind::nvlink_domain, Kind::fleet}) {
    const Verdict verdict = blamed(acceptance::rules::fabric, {kind, {"node0", "node1"}, {1, 9}, "it"}, evidence);
    CHECK(culprits_in(verdict) == Lines{std::string(name_of(kind)) + ": it"});
    CHECK(verdict.culprits.at(0).hosts == Lines{"node0", "node1"});
    CHECK(drain_advice(verdict).commands.empty());
  }
}

TEST_CASE("a part is listed once, with its own run's serial number and all its checks") {
  Results results = with_healthy_telemetry(example_results({.ranks = 16, .steps = 200}));
  Results other = results;
  results.ranks[9].serial = "HOT";
  other.ranks[9].serial = "INNOCENT";
  other.ranks[9].gpu_uuid = "GPU-other";
  results.telemetry[9].samples[200].temperature_c = 90;
  results.telemetry[9].xids.push_back({5, 48});
  const Verdict verdict = acceptance::judge({.runs = {{"a.h5", other}, {"a.h5: b.h5", results}}}, {});
  REQUIRE(culprits_in(verdict) == Lines{"gpu: node1, GPU 1"});
  CHECK(verdict.culprits[0].checks ==
        std::map<std::string, Status>{{"hardware_errors", Status::fail}, {"temperature", Status::fail}});
  CHECK_THAT(render::to_json(verdict), contains_text(R"("serial": "HOT")"));
}

TEST_CASE("a bad adapter is no reason to send back the GPU that uses it") {
  SimulatedFabric fleet(12, 2);
  fleet.adapter_shares = {{19, 0.5}};
  fleet.ranks[19].serial = "SOUND";
  const Verdict verdict = judge_run(fleet.measure(1));
  CHECK(culprits_in(verdict) == Lines{"adapter: node9's adapter on rail 1 (mlx5_1:1)"});
  CHECK(drain_advice(verdict).exclude == "node9");
  CHECK(render::to_json(verdict).find("SOUND") == std::string::npos);
}

TEST_CASE("a slow group is the effect of a faulty part in it, and with none it drains nobody") {
  Results results = with_healthy_telemetry(example_results({.ranks = 64, .steps = 200}));
  TrainingTest& test = results.training[0];
  test.groups = 4;
  for (std::size_t repeat = 0; repeat < test.repeats(); ++repeat)
    std::fill_n(&test.step_seconds[step_index(test, repeat, 16, 0)], 16 * test.steps(), 0.04F);
  const auto held_back = [&] {
    const Verdict verdict = judge_run(results);
    Lines hosts;
    for (const Node& node : verdict.nodes) {
      if (node.checks.contains("slow_group")) hosts.push_back(node.name);
    }
    return hosts;
  };
  CHECK(culprits_in(judge_run(results)).empty());
  CHECK(held_back() == Lines{"node2", "node3"});

  results.telemetry[20].after.corrected_ecc = 9;  // a fault, and no cause of slowness
  CHECK(drain_advice(judge_run(results)).exclude == "node2");
  CHECK(held_back() == Lines{"node2", "node3"});

  results.telemetry[20].samples[200].temperature_c = 90;
  CHECK(drain_advice(judge_run(results)).exclude == "node2");
  CHECK(judge_run(results).culprits.at(0).effects.contains("slow_group"));
  CHECK(held_back() == Lines{"node3"});  // heat alone does not show that the GPU slowed the group
  Lines culprits = split(render::to_prometheus(judge_run(results)), '\n');
  std::erase_if(culprits, [](const std::string& line) { return !line.starts_with("gpuaccept_culprit"); });
  CHECK_THAT(joined(culprits, " "), contains_text("node2") && !contains_text("node3"));
}

TEST_CASE("a host on a slow path is still drained for its own port") {
  SimulatedFabric fleet(12, 1);
  fleet.all_pairs = true;
  fleet.path_shares = {{{2, 5}, 0.5}};
  Results results = fleet.measure(1);
  CHECK(culprits_in(judge_run(results)) == Lines{"path: the path between node2 and node5 on rail 0"});
  CHECK(judge_run(results).outcome == Outcome::fail);
  CHECK(drain_advice(judge_run(results)).exclude.empty());
  results.fabric[0].counters = {{"node5", "mlx5_0:1", "link_downed", 0, 1}};
  CHECK(drain_advice(judge_run(results)).exclude == "node5");
}

TEST_CASE("hosts that are all under their published floor are one culprit, but for one that is far behind") {
  Results results = SimulatedFabric(4, 8).measure(1);
  for (Rank& rank : results.ranks) rank.gpu_name = "NVIDIA H100 80GB HBM3";
  std::vector<Sweep>& sweeps = results.fabric[0].sweeps;
  for (SweepCell& cell : sweeps[0].cells) cell.seconds *= 2;
  sweeps[0].cells[8].seconds *= 2;
  sweeps.push_back(sweeps[0]);
  sweeps[1].scope = SweepScope::host_recheck;
  const Verdict verdict = judge_run(results);
  CHECK(culprits_in(verdict) == Lines{"fleet: every host's all-reduce", "host: node1"});
  CHECK(drain_advice(verdict).exclude == "node1");
}

TEST_CASE("hosts are listed as Slurm lists them, and no name can widen a drain command") {
  CHECK(slurm_host_list({"gpu03", "login", "gpu01", "gpu02", "gpu07", "n9", "n10", "gpu02"}) ==
        "gpu[01-03,07],login,n[9-10]");
  const Part hosts{Kind::host, {"ALL", "a;reboot", "n[1-9]", "-x", "n1.example", "n2", "10.0.0.1"}};
  CHECK(drain_advice(blamed(acceptance::rules::fabric, hosts)).commands ==
        Lines{"scontrol update nodename='n[1-2]' state=drain reason='gpuaccept: fabric'"});
}

}  // namespace
}  // namespace gpuaccept::testing
