// The tests between rails, and the experts' groups, beside retests, attempts, waivers, late nodes and NVLink.
#include <fmt/format.h>

#include "reporting/criteria/hardware.hpp"
#include "reporting/text/lists.hpp"
#include "tests/reporting/judging.hpp"
#include "tests/support/fleet/fleet.hpp"

namespace gpuaccept::testing {
namespace {

Fleet fleet_of(const std::string& platform, int hosts) {
  static std::map<std::string, Fleet> made;
  Fleet fleet = made.try_emplace(platform, platforms().at(platform)).first->second;
  fleet.platform.hosts = hosts;
  return fleet;
}

/// They ran in this order.
Verdict judge_in_turn(std::vector<Results> runs, const acceptance::Criteria& criteria = {}) {
  acceptance::Evidence evidence;
  for (Results& results : runs) {
    results.provenance.start_time = fmt::format("2027-01-{:02}T00:00:00Z", evidence.runs.size() + 1);
    evidence.add({fmt::format("{}.h5", evidence.runs.size()), std::move(results)});
  }
  return acceptance::judge(evidence, criteria);
}

/// Of one check: the faults that stand, and "gap" for a missing result.
std::string open_faults(const Verdict& verdict, const std::string& id) {
  std::set<std::string> faults;
  for (const PartResult& row : verdict.parts) {
    if (row.id != id || row.replaced) continue;
    if (falls_short(row.status)) faults.insert(fmt::format("{} {}", row.fault, name_of(row.status)));
    if (row.is_gap()) faults.insert("gap");
  }
  return joined(faults, ", ");
}

Results without_sweeps(Results results, const std::set<SweepScope>& scopes) {
  std::erase_if(results.fabric[0].sweeps, [&](const Sweep& sweep) { return scopes.contains(sweep.scope); });
  return results;
}

TEST_CASE("a slow way between the rails is cleared only by a retest that times it") {
  Fleet fleet = fleet_of("gb200_network", 4);
  const Results sound = fleet.accept(1);
  Results untimed = without_sweeps(sound, {SweepScope::host_groups});
  untimed.fabric[0].bisection.clear();
  fleet.share_across_rails = 0.2;
  fleet.spine_share = 0.3;
  const Results slow = fleet.accept(1);
  CHECK(open_faults(judge_in_turn({slow, untimed}), "all_to_all") == "all_to_all.slow warn, rails.slow warn");
  CHECK(open_faults(judge_in_turn({slow, sound}), "all_to_all").empty());
}

TEST_CASE("a repair of the rails is cleared by its retest, and so is a mere change to NCCL's settings") {
  Fleet fleet = fleet_of("gb200_network", 4);
  const Results sound = fleet.accept(1);
  fleet.share_across_rails = 0;
  const Results with_pxn = fleet.accept(1);
  fleet.has_pxn = false;
  const Results hangs = fleet.accept(1);
  CHECK(open_faults(judge_in_turn({hangs, with_pxn}), "all_to_all") == "rails.not_joined warn");
  CHECK(judge_in_turn({hangs, sound}).outcome == Outcome::pass);
}

TEST_CASE("a gap between the rails is named though the job ended before its other tests") {
  Fleet fleet = fleet_of("gb200_network", 4);
  fleet.host_without_routes = 1;
  Results results = fleet.accept(1);
  results.complete = results.fabric[0].complete = false;
  CHECK_THAT(open_faults(judge_run(results), "all_to_all"), contains_text("rails.cut fail"));
}

TEST_CASE("a host that has lost its routes fails a small retest, where the rails are known to be joined") {
  Fleet three = fleet_of("gb200_network", 3);
  three.host_without_routes = 2;
  CHECK(open_faults(three.judge(), "all_to_all") == "rails.not_joined warn");
  const Results all = fleet_of("gb200_network", 4).accept(1);
  CHECK(open_faults(judge_in_turn({all, three.accept(1)}), "all_to_all") == "rails.cut fail");
}

TEST_CASE("a late node owes the test across rails") {
  const Results first = fleet_of("gb200_network", 3).accept(1);
  const Results late = fleet_of("gb200_network", 4).accept(1);
  const Results along_rails = without_sweeps(late, {SweepScope::across_rails, SweepScope::host_groups});
  CHECK(summary_of(judge_in_turn({first, along_rails})) == "3 of 4 nodes accepted; 1 untested (node0003)");
  CHECK(judge_in_turn({first, late}).outcome == Outcome::pass);
  CHECK(judge_in_turn({along_rails, first}).outcome == Outcome::pass);
}

TEST_CASE("a late node owes the test across rails, also where the others failed it and were repaired") {
  Fleet fleet = fleet_of("gb200_network", 3);
  const Results repaired = fleet.accept(1);
  fleet.share_across_rails = 0;
  fleet.has_pxn = false;
  const Results late =
      without_sweeps(fleet_of("gb200_network", 4).accept(1), {SweepScope::across_rails, SweepScope::host_groups});
  CHECK(summary_of(judge_in_turn({fleet.accept(1), repaired, late})) == "3 of 4 nodes accepted; 1 untested (node0003)");
}

TEST_CASE("experts that were left out are still owed when the rails are repaired, and no waiver helps") {
  Fleet fleet = fleet_of("gb200_network", 4);
  const Results without_experts = fleet.accept(1);
  fleet.share_across_rails = 0;
  fleet.has_pxn = false;
  Results first = fleet.accept(1);
  first.plan.tests.push_back({"qwen3-30b-16", "qwen3-30b"});
  const acceptance::Criteria waived{
      .waivers = acceptance::parse_waivers("[[waiver]]\nreason = 'r'\ncheck = 'all_to_all'\nhost = 'node0001'", "")};
  CHECK(judge_run(first, waived).outcome == Outcome::fail);
  const Verdict retested = judge_in_turn({first, without_experts});
  CHECK(open_faults(retested, "all_to_all").empty());
  CHECK(open_faults(retested, "plan") == "gap");
  CHECK(retested.outcome == Outcome::incomplete);
}

/// One job, which was stopped in the first attempt and finished in the second.
Results resumed(Results first, Results second) {
  first.complete = false;
  first.events.push_back({.kind = EventKind::stopped_by_signal});
  second.earlier_attempts = {std::move(first)};
  return second;
}

TEST_CASE("a wrong block between two hosts is cleared by a retest, and not by the job's going on") {
  const Results sound = fleet_of("gb200_network", 4).accept(1);
  Results wrong = sound;
  SweepCell& cell = std::ranges::find(wrong.fabric[0].sweeps, SweepScope::host_groups, &Sweep::scope)->cells[1];
  cell.wrong_values = 1;
  cell.wrong_sender = 6;
  const Results job = resumed(wrong, sound);
  CHECK(summary_of(judge_in_turn({job})) == "2 of 4 nodes accepted; 2 untested (node[0000-0001])");
  CHECK(judge_in_turn({job, sound}).outcome == Outcome::pass);
}

TEST_CASE("data that NVLink carried shows nothing of the rails") {
  Fleet rack = fleet_of("gb200_nvl72", 4);
  const Results over_nvlink = rack.accept(1);
  rack.platform.nvlink_pair = 0;  // as with NCCL_MNNVL_ENABLE=0
  rack.host_without_routes = 1;
  CHECK(open_faults(judge_in_turn({rack.accept(1), over_nvlink}), "all_to_all") == "rails.cut fail");

  Fleet unequal_racks = fleet_of("gb200_nvl72", 8);
  unequal_racks.platform.trays_in_a_rack = 5;  // so the first tray's partner is in its own rack
  unequal_racks.share_across_rails = 0;
  CHECK(open_faults(unequal_racks.judge(), "all_to_all") == "rails.not_joined warn");
}

TEST_CASE("wrong sums across rails are not cleared by sums along them") {
  const Results sound = fleet_of("gb200_network", 4).accept(1);
  Results wrong = sound;
  std::ranges::find(wrong.fabric[0].sweeps, SweepScope::across_rails, &Sweep::scope)->cells[5].wrong_values = 1;
  CHECK(open_faults(judge_in_turn({wrong, without_sweeps(sound, {SweepScope::across_rails})}), "integrity") ==
        "wrong.collective fail");
}

/// Its last test becomes one of experts, in groups of two hosts. Each group's steps take that many times as long.
Results with_experts(Results results, const std::vector<float>& slowdowns) {
  TrainingTest& test = results.training.back();
  test.workload = acceptance::with_defaults({.model = "qwen3-30b", .precision = "bf16", .batch_size_per_gpu = 1});
  test.groups = static_cast<int>(slowdowns.size());
  for (std::size_t at = 0; at < test.step_seconds.size(); ++at)
    test.step_seconds[at] = 0.06F * slowdowns[at / test.steps() % test.ranks.size() / test.world_size()];
  return results;
}

acceptance::Baseline baseline_of_two_hosts() {
  const Results results = with_experts(fleet_of("gb200_network", 2).accept(1), {1});
  return acceptance::make_site_baseline({.runs = {{"good.h5", results}}}, {}, judge_run(results));
}

TEST_CASE("groups of experts between hosts have the limits of their links") {
  const Results results = fleet_of("gb200_network", 8).accept(1);
  const auto faults_at = [&](float shortfall) {
    return open_faults(judge_run(with_experts(results, {1, 1, 1, 1 / (1 - shortfall)})), "slow_group");
  };
  CHECK(faults_at(0.08F).empty());
  CHECK(faults_at(0.15F) == "slow_group warn");
  CHECK(faults_at(0.25F) == "slow_group fail");
}

TEST_CASE("a waived adapter's slow experts only warn, also in a retest that has no other group") {
  const auto with_slow_adapter = [](int hosts, const std::vector<float>& slowdowns) {
    Fleet fleet = fleet_of("gb200_network", hosts);
    fleet.adapter_shares[4] = 0.5;
    return with_experts(fleet.accept(1), slowdowns);
  };
  const acceptance::Criteria waived{
      .waivers = acceptance::parse_waivers("[[waiver]]\nreason = 'r'\ncheck = 'fabric'\nhost = 'node0001'", "")};
  const Results first = with_slow_adapter(9, {1.6F, 1, 1});
  const auto faults_after = [&](float slowdown) {
    return open_faults(judge_in_turn({first, with_slow_adapter(3, {slowdown})}, waived), "slow_group");
  };
  CHECK(open_faults(judge_run(first, waived), "slow_group") == "slow_group warn");
  CHECK(faults_after(1.6F) == "slow_group warn");
  CHECK_THAT(faults_after(4), contains_text("slow_group fail"));  // the adapter cannot explain so much
}

TEST_CASE("a loss that was not finite among experts is cleared only by a retest with the same recipe") {
  Results sound = with_experts(fleet_of("gb200_network", 4).accept(1), {1});
  sound.training.back().workload.expert_group = sound.training.back().expert_ranks = 8;
  Results wrong = sound;
  wrong.training.back().loss[5] = NAN;
  CHECK(open_faults(judge_in_turn({wrong, sound}), "integrity").empty());
  CHECK(open_faults(judge_in_turn({resumed(wrong, sound)}), "integrity") == "wrong.loss fail");

  const auto change = GENERATE(
      +[](Workload& work) { work.expert_group = 1; }, +[](Workload& work) { work.recompute = true; },
      +[](Workload& work) { work.gradient_buckets = "bf16"; }, +[](Workload& work) { work.layers = 1; });
  change(sound.training.back().workload);
  CHECK(open_faults(judge_in_turn({wrong, sound}), "integrity") == "wrong.loss fail");
}

TEST_CASE("a loss that was not finite among the experts of two hosts is not cleared by experts inside each") {
  Results sound = with_experts(fleet_of("gb200_network", 4).accept(1), {1});
  sound.training.back().expert_ranks = 8;
  Results wrong = sound;
  wrong.training.back().loss[5] = NAN;
  CHECK(open_faults(judge_in_turn({wrong, sound}), "integrity").empty());
  sound.training.back().expert_ranks = 4;
  CHECK(open_faults(judge_in_turn({wrong, sound}), "integrity") == "wrong.loss fail");
}

TEST_CASE("experts that cross the network are not compared with those inside a rack") {
  Fleet racks = fleet_of("gb200_nvl72", 8);
  racks.platform.trays_in_a_rack = 7;
  const Results first = with_experts(racks.accept(1), {1, 1, 1, 2});
  CHECK(open_faults(judge_run(first), "slow_group").empty());
  CHECK(open_faults(judge_run(with_experts(racks.accept(1), {2, 1, 1, 2})), "slow_group") == "slow_group fail");

  racks.platform.hosts = 2;
  racks.platform.trays_in_a_rack = 1;
  CHECK(open_faults(judge_in_turn({first, with_experts(racks.accept(1), {2})}), "slow_group").empty());
}

TEST_CASE("experts that may share uplinks are compared only under one leaf") {
  Results results = with_experts(fleet_of("gb200_network", 8).accept(1), {1, 1, 1, 1.5});
  for (PairTest& pair : results.fabric[0].bisection) {
    for (float& seconds : pair.seconds) seconds *= 2;
  }
  CHECK(open_faults(judge_run(results), "slow_group").empty());
  const acceptance::Criteria leaves{
      .topology = acceptance::parse_topology("SwitchName=a Nodes=node[0000-0003]\nSwitchName=b Nodes=node[0004-0007]\n"
                                             "SwitchName=spine Switches=a,b",
                                             "")};
  CHECK(open_faults(judge_run(results, leaves), "slow_group") == "slow_group fail");

  acceptance::Criteria with_baseline{.site = baseline_of_two_hosts()};
  CHECK(open_faults(judge_run(results, with_baseline), "throughput").empty());
  with_baseline.topology = leaves.topology;
  CHECK(open_faults(judge_run(results, with_baseline), "throughput") == "throughput fail");
}

TEST_CASE("a baseline of experts judges only the numbers of GPUs that it has") {
  acceptance::Criteria criteria{.site = baseline_of_two_hosts()};
  auto& by_world_size = criteria.site.tables.front().by_world_size;
  CHECK(keys_of(by_world_size) == std::vector{8});
  by_world_size[1] = {32};  // as from a run on one GPU
  const auto throughput_of = [&](int hosts, float slowdown) {
    const Results results = with_experts(fleet_of("gb200_network", hosts).accept(1), {slowdown});
    return open_faults(judge_run(results, criteria), "throughput");
  };
  CHECK(throughput_of(3, 1).empty());
  CHECK(throughput_of(2, 1.5) == "throughput fail");
}

/// Both its tests become ones of experts. The second divides them among `expert_ranks`, and the first among 8.
Results with_divided_experts(int hosts, int expert_ranks, const std::map<int, float>& solo_slowdowns = {}) {
  Results results = with_experts(fleet_of("gb200_network", hosts).accept(1), {1});
  std::erase_if(results.probes.rounds, [](const ProbeRound& round) { return round.probe == probe::solo_step; });
  results.training.front().workload = results.training.back().workload;
  results.training.front().expert_ranks = 8;
  TrainingTest& last = results.training.back();
  last.expert_ranks = expert_ranks;
  for (std::size_t at = 0; at < last.solo_step_seconds.size(); ++at) {
    const auto slowdown = solo_slowdowns.find(static_cast<int>(at / last.solo_steps()));
    last.solo_step_seconds[at] *=
        (expert_ranks == 4 ? 1.2F : 1) * (slowdown == solo_slowdowns.end() ? 1 : slowdown->second);
  }
  return results;
}

TEST_CASE("a retest whose GPUs each hold more experts is no straggler, and can clear one") {
  CHECK(open_faults(judge_in_turn({with_divided_experts(4, 16), with_divided_experts(3, 4)}), "straggler").empty());

  Results first = with_divided_experts(4, 16, {{1, 1.3F}});
  const TrainingTest& last = first.training.back();
  ProbeRound recheck{std::string(probe::solo_step), last.name, "full", 1, 1, 0, 1, last.ranks};
  recheck.peers.assign(last.ranks.size(), -1);
  recheck.seconds = last.solo_step_seconds;
  first.probes.rounds.push_back(recheck);
  CHECK(open_faults(judge_run(first), "straggler") == "slow.compute fail");
  CHECK(open_faults(judge_in_turn({first, with_divided_experts(3, 4)}), "straggler").empty());
}

}  // namespace
}  // namespace gpuaccept::testing
