// Whole verdicts on the machines of tests/fixtures/platforms.toml, healthy and broken.
#include <fmt/format.h>

#include "reporting/analysis/network/fabric_schedule.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"
#include "tests/reporting/judging.hpp"
#include "tests/support/fleet/fleet.hpp"

namespace gpuaccept::testing {
namespace {

using Names = std::set<std::string>;

/// Each check that keeps a verdict from PASS, with its words.
std::map<std::string, std::string> complaints(const Verdict& verdict) {
  std::map<std::string, std::string> found;
  for (const Check& check : verdict.checks) {
    if (falls_short(check.status) || (check.required && check.status == Status::not_measured))
      found[check.id] += fmt::format("{} {}: {}\n", check.id, name_of(check.status), check.detail);
  }
  return found;
}

std::string told(const Verdict& verdict) { return joined(values_of(complaints(verdict)), ""); }

/// "gpu node0002 1", "host node0002"
Names drained(const Verdict& verdict) {
  Names names;
  for (const Culprit& culprit : verdict.culprits) {
    if (!culprit.is_drained()) continue;
    const std::string slot =
        culprit.kind == Part::Kind::host ? "" : fmt::format(" {}", culprit.boards.at(0).local_rank);
    names.insert(fmt::format("{} {}{}", name_of(culprit.kind), culprit.hosts.at(0), slot));
  }
  return names;
}

void fails_and_drains(const Fleet& fleet, const Names& parts, const std::string& words = "") {
  const Verdict verdict = fleet.judge();
  INFO(fleet.platform.name << '\n' << told(verdict));
  CHECK(verdict.outcome == Outcome::fail);
  CHECK(drained(verdict) == parts);
  CHECK(told(verdict).find(words) != std::string::npos);
}

void does_not_pass(const Fleet& fleet, const std::string& id, const std::string& status, const std::string& words) {
  const Verdict verdict = fleet.judge();
  INFO(fleet.platform.name << '\n' << told(verdict));
  CHECK(complaints(verdict)[id].find(fmt::format("{} {}", id, status)) != std::string::npos);
  CHECK(complaints(verdict)[id].find(words) != std::string::npos);
}

/// Of the platforms that `suits`.
template <typename Suits>
std::vector<Fleet> fleets(const Suits& suits) {
  static const std::vector<Fleet> all =
      transformed(values_of(platforms()), [](const Platform& each) { return Fleet(each); });
  std::vector<Fleet> chosen = all;
  std::erase_if(chosen, [&](const Fleet& fleet) { return !suits(fleet.platform); });
  REQUIRE(!chosen.empty());
  return chosen;
}

bool any(const Platform& /*platform*/) { return true; }
bool has_hosts(const Platform& platform) { return platform.hosts > 1; }
bool has_network(const Platform& platform) { return has_hosts(platform) && platform.trays_in_a_rack == 0; }
bool has_rails(const Platform& platform) { return has_network(platform) && platform.ports[0].count >= platform.gpus; }
bool has_nvlink(const Platform& platform) { return has_hosts(platform) && platform.nvlinks > 0; }
int victim(const Fleet& fleet, int slot) { return 2 * fleet.platform.gpus + slot; }

TEST_CASE("every healthy platform passes, but for the reasons that its description gives") {
  for (const Fleet& fleet : fleets(any)) {
    const Verdict verdict = fleet.judge();
    INFO(fleet.platform.name << '\n' << told(verdict));
    CHECK(name_of(verdict.outcome) == fleet.platform.verdict);
    const std::vector<std::string> ids = keys_of(complaints(verdict));
    CHECK(Names(ids.begin(), ids.end()) == fleet.platform.short_checks);
    CHECK(drained(verdict).empty());
  }
}

TEST_CASE("a slow GPU is named on every platform") {
  for (const GpuPart part : {GpuPart::compute, GpuPart::memory}) {
    for (Fleet& fleet : fleets(any)) {
      const bool alone = !has_hosts(fleet.platform);
      fleet.gpu_shares[{alone ? 0 : victim(fleet, 1), part}] = alone ? 0.6 : 0.85;
      fails_and_drains(fleet, {alone ? "gpu node0000 0" : "gpu node0002 1"});
    }
  }
}

TEST_CASE("a GPU on half of its lanes is named") {
  for (Fleet& fleet : fleets([](const Platform& each) { return each.gpu_link.lanes == 16; })) {
    const int host = has_hosts(fleet.platform) ? 2 : 0;
    fleet.break_host(host, {.gpu_with_half_lanes = 0});
    fails_and_drains(fleet, {"gpu " + name_of_host(host) + " 0"}, "x8");
  }
}

TEST_CASE("a switch's uplink that trained low is named, though the GPU's own link is whole") {
  for (const char* name : {"dgx_h100", "aws_p5"}) {
    Fleet fleet(platforms().at(name));
    fleet.break_host(2, {.gpu_with_half_uplink = 3});
    fleet.gpu_shares[{victim(fleet, 3), GpuPart::host_link}] = 0.5;
    fails_and_drains(fleet, {"gpu node0002 3"}, "of PCIe");
  }
}

TEST_CASE("a GPU that has lost NVLinks is named, and so is a host whose NVLinks are slow") {
  for (const Fleet& healthy : fleets(has_nvlink)) {
    Fleet fleet = healthy;
    fleet.break_host(2, {.gpu_with_nvlinks_down = 1});
    fails_and_drains(fleet, {"gpu node0002 1"},
                     fmt::format("{} of {}", fleet.platform.nvlinks * 2 / 3, fleet.platform.nvlinks));
    fleet = healthy;
    fleet.nvlink_shares[2] = 0.6;
    fails_and_drains(fleet, {"host node0002"});
  }
}

TEST_CASE("a slow adapter is named by the ports that carried its traffic") {
  const std::map<std::string, std::string> ports{
      {"aws_p5", "(rdmap12:1+rdmap13:1+rdmap14:1+rdmap15:1), GUIDs a088:c203:00e3:000c, a088:c203:00e3:000d, a088"},
      {"oci_h100", "(mlx5_6:1+mlx5_7:1), GUIDs a088:c203:00e3:0006, a088:c203:00e3:0007"},
      {"gcp_a3_mega", "eth3"},
      {"slingshot_gh200", "hsn3"},
      {"roce_bonds", "(mlx5_bond_3:1), GUID a088:c203:00e3:0003"}};
  for (Fleet& fleet : fleets(has_rails)) {
    fleet.adapter_shares[victim(fleet, 3)] = 0.5;
    const auto port = ports.find(fleet.platform.name);
    fails_and_drains(fleet, {"adapter node0002 3"},
                     port == ports.end() ? "(mlx5_3:1), GUID a088:c203:00e3:0003" : port->second);
  }
}

TEST_CASE("a port that is down fails its host, and one that counts errors warns") {
  for (const Fleet& healthy : fleets(has_rails)) {
    Fleet fleet = healthy;
    fleet.break_host(2, {.gpu_with_ports_down = 3});
    fails_and_drains(fleet, {"host node0002"});
    fleet = healthy;
    fleet.break_host(2, {.gpu_with_port_errors = 3});
    does_not_pass(fleet, "fabric", "warn", "on node0002 rose by 912");
  }
}

TEST_CASE("what every host shares fails the fleet, and drains nobody") {
  for (const Fleet& healthy : fleets(has_network)) {
    Fleet fleet = healthy;
    fleet.slow_network(0.55);
    fails_and_drains(fleet, {});
    fleet = healthy;
    fleet.spine_share = 0.1;
    fails_and_drains(fleet, {}, "across all hosts");
    fleet = healthy;
    for (const char* gemm : {"gemm_bf16", "gemm_tf32"}) fleet.platform.probes[gemm] *= 0.7;
    fails_and_drains(fleet, {}, "published");
  }
}

TEST_CASE("ports that NCCL leaves idle are not accepted") {
  for (Fleet& fleet : fleets(has_rails)) {
    fleet.break_every_host({.half_the_ports_unused = true});
    does_not_pass(fleet, "fabric", "not_measured", "no test went through");
    CHECK_THAT(check_named(fleet.judge(), "fabric").advice, contains_text("NCCL_IB_HCA"));
  }
}

Fleet with_nccl(const Platform& platform, int version, int hosts = 0) {
  Platform changed = platform;
  changed.nccl_version = version;
  return Fleet(changed, hosts);
}

TEST_CASE("where GPUs share a switch, each port has a test of its own, and a slow one is named once") {
  for (const Fleet& usual : fleets([](const Platform& each) { return has_rails(each) && each.gpus_per_switch > 1; })) {
    for (const int version : {22809, 23007}) {
      // With an odd number of hosts, one rests in each round.
      const Fleet healthy = with_nccl(usual.platform, version, version == 22809 ? 4 : 5);
      INFO(healthy.platform.name << " with NCCL " << version);
      const Results results = healthy.accept(1);
      const std::vector<std::string> ports = transformed(results.fabric[0].adapters, &Adapter::port);
      CHECK(std::ssize(Names(ports.begin(), ports.end())) == healthy.platform.gpus);
      const Verdict verdict = judge_run(results);
      INFO(told(verdict));
      CHECK(name_of(verdict.outcome) == healthy.platform.verdict);
      CHECK_THAT(check_named(verdict, "bisection").detail, contains_text("with all links busy"));
      for (const int slot : {2, 3}) {
        Fleet fleet = healthy;
        fleet.adapter_shares[victim(fleet, slot)] = 0.5;
        std::vector<Culprit> failed = fleet.judge().culprits;
        std::erase_if(failed, [](const Culprit& each) { return each.status != Status::fail; });
        REQUIRE(failed.size() == 1);
        CHECK(failed[0].name ==
              fmt::format(fmt::runtime(fleet.platform.ports[0].kind == "interface"
                                           ? "node0002's adapter on rail {0} (eth{0})"
                                           : "node0002's adapter on rail {0} (mlx5_{0}:1), GUID a088:c203:00e3:000{0}"),
                          slot));
      }
    }
  }
}

TEST_CASE("a port that several GPUs go through is named once") {
  Fleet fleet(platforms().at("h100_4_adapters"));
  fleet.adapter_shares[victim(fleet, 2)] = 0.25;
  fails_and_drains(fleet, {"adapter node0002 2"}, "rails 2, 3 (mlx5_1:1), GUID a088:c203:00e3:0001 runs");
  fleet = Fleet(platforms().at("pcie_l40s"));
  fleet.adapter_shares[victim(fleet, 0)] = 0.25;
  fails_and_drains(fleet, {"host node0002"}, "link (mlx5_0:1), GUID a088:c203:00e3:0000 runs");
}

TEST_CASE("ports that NCCL cannot be steered to stay untested, though the sweeps used them") {
  Fleet fleet(platforms().at("azure_nd_a100_v4"));
  fleet.first_unsteerable_host = 0;
  Results results = fleet.accept(1);
  std::string untested = "mlx5_1:1, mlx5_3:1, mlx5_5:1, mlx5_7:1 of node0000";
  SECTION("by the counters") {}
  SECTION("by NCCL's log alone") {
    results.fabric[0].counters.clear();
    for (Adapter& adapter : results.fabric[0].adapters) adapter.observed = false;
    untested = "NCCL's device 1, NCCL's device 3";
  }
  const Verdict verdict = judge_run(results);
  INFO(told(verdict));
  CHECK(verdict.outcome == Outcome::incomplete);
  CHECK(verdict.culprits.empty());
  CHECK_THAT(check_named(verdict, "fabric").detail, contains_text("no test went through " + untested));
  CHECK_THAT(check_named(verdict, "fabric").advice, !contains_text("NCCL_IB_HCA"));
  CHECK(status_of(verdict, "bisection") == "not_measured");
  CHECK_THAT(check_named(verdict, "bisection").detail, !contains_text("line rate"));
}

TEST_CASE("the whole job is held to all of its ports, whether or not the pairs were steered") {
  for (const int first_unsteerable_host : {0, INT_MAX}) {
    Fleet fleet(platforms().at("azure_nd_a100_v4"));
    fleet.first_unsteerable_host = first_unsteerable_host;
    fleet.spine_share = 0.45;  // which half of the ports would nearly reach
    does_not_pass(fleet, "collectives", first_unsteerable_host == 0 ? "warn" : "fail", "all-gather across all hosts");
  }
}

TEST_CASE("steering that fails on some hosts raises no alarm, and ports that stay together are named together") {
  Fleet fleet(platforms().at("gb200_network"));
  fleet.first_unsteerable_host = 4;
  CHECK(told(fleet.judge()).empty());
  fleet.adapter_shares[victim(fleet, 3)] = 0.5;
  fails_and_drains(fleet, {"adapter node0002 2"},
                   "rails 2, 3 (mlx5_2:1+mlx5_3:1), GUIDs a088:c203:00e3:0002, a088:c203:00e3:0003 runs");
}

TEST_CASE("when the pair tests start over, wrong values stay on record and times do not") {
  FabricTest test{.pairs = {{.ranks = {0, 1}, .wrong_values = {0, 3}, .seconds = {1, 1}},
                            {.round = 1, .ranks = {0, 1}, .seconds = {1, 1}}},
                  .adapters = std::vector<Adapter>(2)};
  for (int pair = 0; pair < 2; ++pair)
    analysis::record_pair(test, std::vector<Rank>(2), {.number = 2, .starts_over = true},
                          {.ranks = {0, 1}, .seconds = {2, 2}}, {});
  CHECK(transformed(test.pairs, [](const PairTest& pair) { return pair.seconds[0]; }) == std::vector<float>{0, 2, 2});
  CHECK(test.pairs[0].wrong_values[1] == 3);
}

TEST_CASE("steering names only devices that are surely near, and no more than a GPU can fill") {
  const auto plan = [](const std::vector<std::pair<std::vector<int>, std::vector<int>>>& used_and_known) {
    return analysis::plan_steering(std::vector<Rank>(used_and_known.size()),
                                   transformed(used_and_known, [](const auto& each) {
                                     return Adapter{.devices = each.first, .known_devices = each.second};
                                   }));
  };
  CHECK(plan({{{0}, {0, 1}}, {{2}, {2}}}).empty());
  CHECK(plan({{{0}, {0}}, {{0}, {0}}}).empty());
  CHECK(plan({{{0}, {0, 1}}, {{0}, {0, 2}}}) == analysis::Steering{{0}, {1}});
  CHECK(plan({{{0}, {0}}, {{0}, {0}}, {{0}, {0, 1}}, {{0}, {0}}}) == analysis::Steering{{0}, {0}, {1}, {1}});
  CHECK(plan({{{0, 1}, {0, 1}}, {{0, 1}, {0, 1, 2, 3}}}) == analysis::Steering{{0, 1}, {2, 3}});
  CHECK(plan({{{0}, {0}}, {{0}, {0, 1}}, {{2}, {1, 2}}, {{2}, {2, 3}}}) == analysis::Steering{{}, {}, {2}, {3}});
}

TEST_CASE("above 400G the line rate only warns, and peers still fail a port or a rail") {
  Platform platform = platforms().at("gb200_network");
  platform.ports[0].gbps = 800;
  platform.pair = 65;  // where the line rate allows 92
  Fleet fleet(platform);
  SECTION("every pair alike") {
    does_not_pass(fleet, "fabric", "warn", "the line rate allows 92.0 GB/s");
    CHECK(status_of(fleet.judge(1, with_policy("fabric.line_rate_fails_up_to_gbps = 800")), "fabric") == "fail");
  }
  SECTION("two hosts") {
    fleet.platform.hosts = 2;
    does_not_pass(fleet, "fabric", "warn", "the line rate allows 92.0 GB/s");
  }
  SECTION("one port") {
    fleet.adapter_shares[victim(fleet, 3)] = 0.7;
    fails_and_drains(fleet, {"adapter node0002 3"}, "its peers reach");
  }
  SECTION("one rail") {
    for (int rank = 3; rank < fleet.ranks(); rank += 4) fleet.adapter_shares[rank] = 0.7;
    does_not_pass(fleet, "fabric", "fail", "all of rail 3");
  }
}

TEST_CASE("a fall-back to TCP fails beside RDMA ports, and leaves a fabric of plain interfaces untested") {
  for (Fleet& fleet : fleets(has_network)) {
    fleet.break_every_host({.on_sockets = true});
    const Verdict verdict = fleet.judge();
    INFO(fleet.platform.name << '\n' << told(verdict));
    CHECK(name_of(verdict.outcome) == (fleet.platform.ports[0].kind == "interface" ? "INCOMPLETE" : "FAIL"));
  }
}

TEST_CASE("faults that a median hides, or that all GPUs share, are found") {
  Fleet fleet(platforms().at("dgx_h100"));
  SECTION("an adapter that stalls") {
    fleet.stalling_adapter = victim(fleet, 3);
    fails_and_drains(fleet, {"adapter node0002 3"});
  }
  SECTION("a GPU that stalls") {
    fleet.stalling_gpu = victim(fleet, 3);
    fails_and_drains(fleet, {"gpu node0002 3"}, "late");
  }
  SECTION("an adapter with a high latency") {
    fleet.laggy_adapter = victim(fleet, 3);
    does_not_pass(fleet, "fabric", "warn", "us for a small message, where its peers take");
  }
  SECTION("a power cap") {
    fleet.break_every_host({.power_cap_w = 400});
    does_not_pass(fleet, "inventory", "warn", "400 W");
  }
  SECTION("one host's firmware") {
    fleet.break_host(2, {.firmware = "28.36.1010"});
    does_not_pass(fleet, "inventory", "warn", "28.36.1010");
  }
  SECTION("most hosts at half speed") {
    Names slow;
    for (int rank = 0; rank < 40; ++rank) {
      fleet.gpu_shares[{rank, GpuPart::compute}] = 0.5;
      slow.insert("host " + name_of_host(rank / 8));
    }
    fails_and_drains(fleet, slow);
  }
}

TEST_CASE("B200s that are all 15% slow do not pass, and a fabric at 26.9 GB/s fails") {
  Fleet fleet(platforms().at("hgx_b200"));
  SECTION("the GPUs") {
    for (const char* gemm : {"gemm_bf16", "gemm_tf32"}) fleet.platform.probes[gemm] *= 0.85;
    does_not_pass(fleet, "floor", "warn", "published");
  }
  SECTION("the fabric") {
    fleet.slow_network(26.9 / fleet.platform.pair);
    fails_and_drains(fleet, {}, "GB/s, where the line rate allows 46.0 GB/s");
  }
}

TEST_CASE("in NVL72 racks, NVLink and the network are judged apart") {
  Fleet fleet(platforms().at("gb200_two_racks"));
  SECTION("a tray outside its domain") {
    fleet.tray_outside_its_domain = 2;
    fails_and_drains(fleet, {"host node0002"}, "node0002 is outside the NVLink domain of its rack");
  }
  SECTION("a tray without an IMEX channel") {
    fleet.tray_without_imex = 2;
    fails_and_drains(fleet, {"host node0002"}, "can open no IMEX channel");
  }
  SECTION("a GPU that is slow to other trays") {
    fleet.gpu_slow_to_other_trays = victim(fleet, 1);
    fails_and_drains(fleet, {"gpu node0002 1"}, "to other trays runs at half");
  }
  SECTION("a slow adapter") {
    fleet.adapter_shares[victim(fleet, 3)] = 0.5;
    fails_and_drains(fleet, {"adapter node0002 3"});
  }
  SECTION("NVLink that is turned off") {
    fleet.platform.nvlink_pair = 0;
    does_not_pass(fleet, "nvlink_domain", "not_measured", "no test crossed NVLink");
  }
  SECTION("smaller domains than were ordered") {
    const Verdict verdict = fleet.judge(
        1, {.order = acceptance::parse_order("hosts = 'node[0000-0035]'\ngpus_per_nvlink_domain = 144", "")});
    CHECK_THAT(told(verdict),
               contains_text("nvlink_domain fail: the NVLink domain of node[0000-0017] has 72 GPUs, where 144"));
    CHECK(drained(verdict).empty());
  }
}

TEST_CASE("one rack passes once a second run has crossed its network") {
  Fleet fleet(platforms().at("gb200_nvl72"));
  acceptance::Evidence evidence{.runs = {{"first.h5", fleet.accept(1)}}};
  CHECK_THAT(check_named(acceptance::judge(evidence, {}), "fabric").advice,
             contains_text("NCCL_MNNVL_ENABLE=0 gpuaccept collectives"));
  fleet.platform.nvlink_pair = 0;
  fleet.platform.across = platforms().at("gb200_network").across;
  Results& second = evidence.runs.emplace_back(acceptance::Run{"second.h5", fleet.accept(2)}).results;
  second.provenance = {.command = "collectives", .start_time = "2025-01-02"};
  second.training.clear();
  second.probes = {};
  second.inventory = {};
  const Verdict verdict = acceptance::judge(evidence, {});
  INFO(told(verdict));
  CHECK(verdict.outcome == Outcome::pass);
}

TEST_CASE("an order fails each shortfall, and nothing else") {
  const Fleet fleet(platforms().at("dgx_h100"));
  const auto check_with = [&](const std::string& order) {
    const Verdict verdict =
        fleet.judge(1, {.order = acceptance::parse_order(order, "order.toml"),
                        .topology = acceptance::parse_topology("SwitchName=leaf Nodes=node[0000-0007]", "")});
    return complaints(verdict)["order"] + (verdict.outcome == Outcome::pass ? "PASS" : "");
  };
  CHECK(check_with(
            "hosts = 'node[0000-0007]'\ngpu = 'H100'\ngpus_per_host = 8\nadapters_per_host = 8\nadapter_gbps = 400\n"
            "power_limit_w = 700\ndriver = '580'\n[least_bus_gb_per_second]\nall_reduce = 370") == "PASS");
  for (const auto& [order, words] :
       std::map<std::string, std::string>{{"hosts = 'node[0000-0008]'", "node0008"},
                                          {"gpu = 'H200'", "H200"},
                                          {"gpus_per_host = 10", "10"},
                                          {"adapters_per_host = 16", "16"},
                                          {"adapter_gbps = 800", "800"},
                                          {"power_limit_w = 1000", "1000"},
                                          {"driver = '580.95.06'", "580.95.05"},
                                          {"[least_bus_gb_per_second]\nall_reduce = 400", "400"}}) {
    const std::string said = check_with(order);
    INFO(order << '\n' << said);
    CHECK(said.starts_with("order fail"));
    CHECK(said.find(words) != std::string::npos);
  }
}

// Too few fleets to measure a rate of 1%, which detection_curve does; these catch a change for the worse.
TEST_CASE("noisy fleets give up their faults, and healthy ones pass") {
  using enum PlantedFault::Kind;
  constexpr int count = 4;
  const FleetTally faulty = tally_fleets(512, count, {{compute, 0.07}, {memory, 0.03}, {adapter, 0.15}});
  CHECK(faulty.named == std::vector{count, count, count});
  CHECK(faulty.sound_hosts_drained == 0);
  CHECK(tally_fleets(512, count, {}).outcomes[Outcome::pass] == count);
  CHECK(tally_fleets(4096, 1, {}).outcomes[Outcome::pass] == 1);
}

Fleet eight_rails(int hosts) {
  const auto has_a_port_for_each_gpu = [](const Platform& each) { return each.name.starts_with("dgx"); };
  return Fleet(fleets(has_a_port_for_each_gpu).at(0).platform, hosts);
}

TEST_CASE("rails that are not joined warn, and fail if the all-to-all needs them") {
  for (const int hosts : {2, 3, 9}) {
    CAPTURE(hosts);
    Fleet fleet = eight_rails(hosts);
    fleet.share_across_rails = 0;
    CHECK(keys_of(complaints(fleet.judge())) == std::vector<std::string>{"all_to_all"});
    does_not_pass(fleet, "all_to_all", "warn", "the rails are not joined");
    const acceptance::Criteria built_so{
        .policy = acceptance::parse_policy("all_to_all.unjoined_rails_warn_from_count = 100", "p.toml")};
    CHECK(fleet.judge(1, built_so).outcome == Outcome::pass);
    fleet.has_pxn = false;
    fails_and_drains(fleet, {}, "the all-to-all between hosts never ended");
    CHECK(fleet.judge(1, built_so).outcome == Outcome::fail);
  }
}

TEST_CASE("a host that alone cannot cross rails is held back with its partner, and a thin spine warns") {
  Fleet fleet = eight_rails(8);
  fleet.host_without_routes = 5;
  fails_and_drains(fleet, {}, "no data crosses between some rails of node[0001,0005]");
  CHECK(std::ranges::count(fleet.judge().nodes, Node::Status::accepted, &Node::status) == 6);
  fleet.has_pxn = false;
  CHECK(fleet.judge().culprits.size() == 1);
  CHECK(std::ranges::count(fleet.judge().nodes, Node::Status::accepted, &Node::status) == 6);

  Fleet odd = eight_rails(5);
  odd.host_without_routes = 4;
  fails_and_drains(odd, {}, "no data crosses between some rails of node[0000,0002,0004]");
  CHECK(odd.judge().culprits.size() == 1);

  fleet.host_without_routes = -1;
  fleet.share_across_rails = 0.41;  // as under static routes
  CHECK(fleet.judge().outcome == Outcome::pass);
  fleet.share_across_rails = 0.25;
  does_not_pass(fleet, "all_to_all", "warn", "pairs across rails keep 2");
}

TEST_CASE("an all-to-all far under the pair tests warns, and a slow adapter is not found twice") {
  Fleet fleet = eight_rails(16);
  fleet.adapter_shares[3] = 0.3;
  CHECK(complaints(fleet.judge())["all_to_all"].empty());
  Results results = fleet.accept(1);
  Sweep& sweep = *std::ranges::find(results.fabric[0].sweeps, SweepScope::host_groups, &Sweep::scope);
  for (SweepCell& cell : std::span(sweep.cells).subspan(64)) cell.seconds *= 3;  // the group without that adapter
  CHECK_THAT(complaints(judge_run(results))["all_to_all"], contains_text("the all-to-all of node[0008-0015]"));
  fleet.adapter_shares.clear();
  fleet.spine_share = 0.3;
  does_not_pass(fleet, "all_to_all", "warn", "the all-to-all of node[00");
}

TEST_CASE("every host crosses rails and joins one bounded all-to-all") {
  for (int hosts = 2; hosts < 40; ++hosts) {
    CAPTURE(hosts);
    std::vector<Rank> ranks(std::size_t{4} * hosts);
    for (int rank = 0; rank < 4 * hosts; ++rank) ranks[rank] = {name_of_host(rank / 4), rank % 4};
    const auto has_each_rank_once = [&](const analysis::RankGroups& groups) {
      std::multiset<int> members;
      for (const std::vector<int>& group : groups) members.insert(group.begin(), group.end());
      return members.size() == ranks.size() && std::ranges::adjacent_find(members) == members.end();
    };
    const analysis::RankGroups across = analysis::groups_across_rails(ranks);
    CHECK(has_each_rank_once(across));
    CHECK(std::ranges::all_of(
        across, [](const auto& group) { return group[0] % 4 != group[1] % 4 && group[0] / 4 != group[1] / 4; }));
    const analysis::RankGroups together = analysis::groups_of_hosts(ranks, 8);
    CHECK(has_each_rank_once(together));
    CHECK(std::ranges::all_of(together, [](const auto& group) { return group.size() >= 8 && group.size() <= 32; }));
  }
}

}  // namespace
}  // namespace gpuaccept::testing
