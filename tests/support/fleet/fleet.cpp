#include "tests/support/fleet/fleet.hpp"

#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include <fmt/format.h>

#include "bench/telemetry/rank_monitor.hpp"
#include "reporting/analysis/network/fabric_schedule.hpp"
#include "reporting/diagnosis/diagnosis.hpp"
#include "reporting/results/wire.hpp"
#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/rules/suspects.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/judge.hpp"
#include "tests/support/example_results.hpp"
#include "tests/support/fleet/measured_parts.hpp"

namespace gpuaccept::testing {
namespace {

constexpr std::int64_t fleet_pair_bytes = std::int64_t{512} << 20;
constexpr int fleet_pair_iterations = 9;

/// The distributions of the standard library differ between its makers, so these are spelt out.
class Chance {
 public:
  explicit Chance(std::uint64_t seed) : random_(seed), tailed_(1 << 16) {
    for (float& value : tailed_) {
      // Student's t with 4 degrees of freedom, scaled so that 1.4826 x its median absolute deviation is 1.
      const double chi_square = -2 * std::log(uniform() * uniform());
      value = static_cast<float>(normal() / std::sqrt(chi_square / 4) / 1.098);
    }
  }

  double uniform() { return (static_cast<double>(random_() >> 11) + 0.5) * 0x1p-53; }
  double normal() {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }
  double draw(Distribution distribution) { return draw_from(distribution, uniform()); }
  /// The true rate of a part that is not past `limit`, however close it comes. To draw such a part again is the same as
  /// to leave out every fleet that has one, and of large fleets that would be nearly all.
  double draw_within(Distribution rates, double limit) {
    for (;;) {
      if (const double share = draw(rates); 1 - share < limit) return share;
    }
  }
  /// A sample's time. It may be very late, and is never very early.
  double jitter(double spread) { return 1 + spread * std::max(tailed(), -3.0); }
  /// How long some hosts are held up in that time. Each pauses once in ten minutes, for 20 ms or a few times that.
  double pause(double seconds, int hosts) {
    return uniform() < seconds * hosts / 600 ? 0.02 * std::exp(0.8 * normal()) : 0;
  }

 private:
  double tailed() { return tailed_[random_() % tailed_.size()]; }

  std::mt19937_64 random_;
  std::vector<float> tailed_;
};

/// By the latencies of NCCL's src/graph/tuning.cc. Its trees are given 70% of a ring's rate.
double collective_seconds(Collective collective, double bytes, double rate, int hosts, int gpus) {
  const double ranks = hosts * gpus;
  const double passes = collective == Collective::all_reduce ? 2 : 1;
  const double transfer = passes * bytes * (ranks - 1) / ranks / rate;
  if (collective == Collective::all_to_all) return transfer + 30e-6 + ranks * 1e-6;
  const double ring = transfer + 8.4e-6 + passes * ((ranks - hosts) * 3.4e-6 + (hosts - 1) * 14e-6);
  const double tree = transfer / 0.7 + 8.4e-6 + 2 * ((gpus - 1) * 4e-6 + std::log2(hosts) * 14e-6);
  return collective == Collective::all_reduce ? std::min(ring, tree) : ring;
}

class Acceptance {
 public:
  Acceptance(const Fleet& fleet, std::uint64_t seed, const acceptance::Criteria& criteria)
      : fleet_(fleet), platform_(fleet.platform), criteria_(criteria), chance_(seed), everyone_(fleet.ranks()) {
    std::iota(everyone_.begin(), everyone_.end(), 0);
    // Only the GEMM rates of the measured fleets reach a limit.
    for (const GpuPart part : {GpuPart::compute, GpuPart::memory, GpuPart::host_link, GpuPart::peer_link}) {
      for (const int rank : everyone_) {
        const auto planted = fleet.gpu_shares.find({rank, part});
        if (planted != fleet.gpu_shares.end()) {
          speeds_[part].push_back(planted->second);
        } else if (part == GpuPart::compute) {
          speeds_[part].push_back(chance_.draw_within(gemm_rates, acceptance::straggler_warns.built_in));
        } else {
          speeds_[part].push_back(chance_.draw(copy_rates));
        }
      }
    }
    for (const int rank : everyone_)
      adapters_.push_back(fleet.adapter_shares.contains(rank) ? fleet.adapter_shares.at(rank)
                                                              : chance_.draw(link_rates));
  }

  Results run() {
    results_.training.clear();
    results_.provenance.command = "accept";
    results_.plan.name = "simulated";
    add_hosts();
    for (const auto& [name, rate] : platform_.probes) add_probe({name, 0}, "");
    settle("");
    for (const int rank : everyone_) results_.probes.memory_tests.push_back({rank, std::int64_t{40} << 30, 0});
    add_digests(probe::fingerprint, "pass");
    add_fabric();
    if (platform_.hosts > 1) train(1);
    train(platform_.hosts);
    add_probe({"gemm_bf16", 0}, results_.training.back().name);
    settle(results_.training.back().name);
    add_digests(probe::fingerprint, "pass");
    add_sensors();
    add_host_tests();
    return std::move(results_);
  }

 private:
  static constexpr double solo_seconds = 0.031;

  const HostReading& host_of(int rank) const {
    const auto odd = fleet_.odd_hosts.find(rank / platform_.gpus);
    return odd == fleet_.odd_hosts.end() ? *fleet_.usual_host : odd->second;
  }

  void add_hosts() {
    results_.ranks.clear();
    std::vector<std::string> evidence;
    std::map<const std::string*, NcclTransport> transports;
    for (const int rank : everyone_) {
      const HostReading& host = host_of(rank);
      const int slot = rank % platform_.gpus;
      const std::string name = name_of_host(rank / platform_.gpus);
      if (slot == 0) results_.inventory.hosts.emplace_back(host.inventory).host = name;
      GpuInventory& gpu = results_.inventory.hosts.back().gpus[slot];
      gpu.uuid = fmt::format("GPU-{}", rank);
      gpu.serial = fmt::format("SIM{}", rank);
      results_.ranks.push_back(
          {name, slot, fmt::format("cuda:{}", slot), "", gpu.name, gpu.uuid, gpu.pci_address, gpu.serial});
      results_.paths.push_back(host.paths[slot]);
      if (const int number = rank / platform_.gpus; platform_.trays_in_a_rack > 0) {
        results_.ranks.back().nvlink_domain = fmt::format("rack{}.{}", number / platform_.trays_in_a_rack,
                                                          number == fleet_.tray_outside_its_domain ? 32766 : 2);
        results_.paths.back().imex_channels = number == fleet_.tray_without_imex ? 0 : 1;
      }

      GpuCounters counters{0, 0, 0, 0, 0, 0, 0, gpu.nvlinks_active, 0, 0, 0};
      RankTelemetry seen{
          .before = counters,
          .after = counters,
          .xid_events_watched = true,
          .kernel_log_read = true,
          .nvls_capable = platform_.has_multicast && platform_.nvlinks > 0 && platform_.nvlinks_end == "switch",
          .nccl_variables = platform_.nccl_variables,
          .nccl_log = nccl_log(name, rank, host.nccl_messages[slot])};
      if (slot == 0) seen.ports = host.ports;
      const auto [transport, is_new] = transports.try_emplace(&host.nccl_messages[slot]);
      if (is_new) {
        Diagnoser diagnoser;
        diagnoser.begin("NCCL log");
        diagnoser.feed(seen.nccl_log);
        transport->second = diagnoser.diagnosis().transport;
      }
      seen.transport = transport->second;
      evidence.push_back(to_wire(telemetry::RankEvidence{seen}));
    }
    telemetry::merge_into(results_, evidence);
  }

  std::string nccl_log(const std::string& host, int rank, const std::string& messages) const {
    const std::string start = fmt::format("{}:{}:1 [{}] NCCL INFO ", host, 100 + rank, rank % platform_.gpus);
    std::string log;
    for (const std::string& message : split(messages, '\n')) log += message.empty() ? "" : start + message + "\n";
    return log + fmt::format(
                     "{}ncclCommInitRankConfig comm 0x1 rank {} nranks {} cudaDev 0 nvmlDev 0 busId 18000 commId 0x2 - "
                     "Init COMPLETE\n",
                     start, rank, everyone_.size());
  }

  std::vector<float> time_alone(const std::vector<int>& ranks, GpuPart part, double seconds, int samples) {
    std::vector<float> times;
    times.reserve(ranks.size() * samples);
    for (const int rank : ranks) {
      // A GPU that is measured twice agrees with itself within 0.13%.
      const double own = seconds / speeds_.at(part)[rank] * chance_.jitter(part == GpuPart::compute ? 0.0013 : 0.0003);
      for (int sample = 0; sample < samples; ++sample) {
        const double stall = rank == fleet_.stalling_gpu && chance_.uniform() < 0.2 ? 3 : 1;
        times.push_back(static_cast<float>(own * stall * chance_.jitter(0.005) + chance_.pause(own, 1)));
      }
    }
    return times;
  }

  void add_probe(const acceptance::Recheck& request, const std::string& test) {
    const ProbeKind& kind = *find_probe(request.probe);
    const bool step = request.probe == probe::solo_step;
    const double seconds = step ? solo_seconds : 0.01;
    const double work = step ? 64 : platform_.probes.at(request.probe) * kind.work_per_rate_unit * seconds;
    const std::vector<int>& ranks = request.alone.empty() ? everyone_ : request.alone;
    const int samples = kind.part == GpuPart::host_link || kind.part == GpuPart::peer_link ? 25 : 50;
    ProbeRound round{request.probe, test, "full", request.number, work, now_, now_ + 1, ranks};
    for (const int rank : ranks)
      round.peers.push_back(kind.part == GpuPart::peer_link ? rank - rank % platform_.gpus + (rank + 1) % platform_.gpus
                                                            : -1);
    round.seconds = time_alone(ranks, kind.part, seconds, samples);
    results_.probes.rounds.push_back(std::move(round));
    now_ += 1;
  }

  void settle(const std::string& test) {
    acceptance::recheck_until_settled([&] { return acceptance::plan_rechecks(results_, criteria_, test); },
                                      [&](const acceptance::Recheck& each) { add_probe(each, test); });
  }

  void add_digests(std::string_view subject, const std::string& test) {
    results_.probes.digests.push_back({std::string(subject), test, now_, everyone_,
                                       std::vector<std::string>(everyone_.size(), "alike"),
                                       std::vector<std::uint64_t>(everyone_.size(), 7)});
  }

  /// A collective runs at the pace of its slowest member.
  double group_seconds(Collective collective, double bytes, int first_host, int hosts) const {
    const std::string name(name_of(collective));
    double inside = platform_.inside.at(name);
    for (const auto& [host, share] : fleet_.nvlink_shares) {
      if (host >= first_host && host < first_host + hosts) inside = std::min(inside, platform_.inside.at(name) * share);
    }
    if (hosts == 1) return collective_seconds(collective, bytes, inside * 1e9, 1, platform_.gpus);
    const auto own_adapters = std::span(adapters_).subspan(std::size_t{1} * first_host * platform_.gpus,
                                                           std::size_t{1} * hosts * platform_.gpus);
    double across = platform_.across.at(name) * fleet_.spine_share * std::ranges::min(own_adapters);
    if (inside < platform_.inside.at(name)) across = std::min(across, inside);
    return collective_seconds(collective, bytes, across * 1e9, hosts, platform_.gpus);
  }

  bool arrives(const analysis::FabricTask& task, const std::vector<int>& group) const {
    if (std::ranges::all_of(group, [&](int rank) { return joined_by_nvlink({group[0], rank}); })) return true;
    const auto lacks_routes = [&](int rank) { return rank / platform_.gpus == fleet_.host_without_routes; };
    const bool can_cross = fleet_.share_across_rails > 0 && std::ranges::none_of(group, lacks_routes);
    return can_cross || (fleet_.has_pxn && task.scope != SweepScope::across_rails);
  }

  double seconds_across_rails(const std::vector<int>& group) const {
    if (joined_by_nvlink({group[0], group[1]})) return fleet_pair_bytes / (1e9 * platform_.nvlink_pair);
    const auto rate_of = [&](int rank) { return network_rate(rank, {.bisection = true}); };
    return fleet_pair_bytes / (fleet_.share_across_rails * std::ranges::min(transformed(group, rate_of)));
  }

  /// At the largest size alone.
  void add_sweep_in_groups(FabricTest& test, const analysis::FabricTask& task) const {
    const bool across_rails = task.scope == SweepScope::across_rails;
    const std::int64_t bytes = across_rails ? test.pair_bytes : fleet_.most_bytes;
    Sweep sweep{
        task.collective, task.scope, std::vector(everyone_.size(), -1), {20}, std::vector<SweepCell>(everyone_.size())};
    for (const std::vector<int>& group : task.groups) {
      for (const int rank : group) sweep.group[rank] = group.front();
      if (!arrives(task, group)) {
        append(sweep.unreached, group);
        continue;
      }
      const int hosts = static_cast<int>(group.size()) / platform_.gpus;
      const double seconds = across_rails ? seconds_across_rails(group)
                                          : group_seconds(task.collective, static_cast<double>(bytes),
                                                          group.front() / platform_.gpus, hosts);
      for (const int rank : group) sweep.cells[rank] = {.bytes = bytes, .seconds = static_cast<float>(seconds)};
    }
    std::ranges::sort(sweep.unreached);
    test.sweeps.push_back(std::move(sweep));
  }

  void add_sweep(FabricTest& test, const analysis::FabricTask& task) {
    if (!task.groups.empty()) return add_sweep_in_groups(test, task);
    const int hosts = is_inside_hosts(task.scope) ? 1 : platform_.hosts;
    const int size = hosts * platform_.gpus;
    Sweep sweep{task.collective, task.scope, std::vector(everyone_.size(), -1)};
    for (const int rank : task.scope == SweepScope::host_recheck ? task.rechecked : everyone_)
      sweep.group[rank] = rank / size * size;
    const bool whole = task.scope == SweepScope::host || task.scope == SweepScope::job;
    for (std::int64_t bytes = whole ? fleet_.most_bytes >> 15 : fleet_.most_bytes; bytes <= fleet_.most_bytes;
         bytes *= 8) {
      constexpr int iterations = 20;
      sweep.iterations.push_back(iterations);
      for (int first = 0; first < std::ssize(everyone_); first += size) {
        double seconds = group_seconds(task.collective, static_cast<double>(bytes), first / platform_.gpus, hosts);
        seconds = seconds * chance_.jitter(0.002) + chance_.pause(seconds * iterations, hosts) / iterations;
        const SweepCell cell{.bytes = bytes, .seconds = static_cast<float>(seconds)};
        sweep.cells.insert(sweep.cells.end(), size, sweep.group[first] < 0 ? SweepCell{} : cell);
      }
    }
    test.sweeps.push_back(std::move(sweep));
  }

  /// NCCL joins two GPUs by NVLink if they have one clique, and it is not told otherwise.
  bool joined_by_nvlink(const analysis::RankPair& ranks) const {
    const std::string& domain = results_.ranks[ranks[0]].nvlink_domain;
    return platform_.nvlink_pair > 0 && !domain.empty() && domain == results_.ranks[ranks[1]].nvlink_domain;
  }

  const PairWay& way_of(int rank, const analysis::Steering& steering) const {
    const bool steered = !steering.empty() && rank / platform_.gpus < fleet_.first_unsteerable_host;
    return host_of(rank).ways[rank % platform_.gpus].at(steered ? steering[rank] : std::vector<int>{});
  }

  /// NCCL gives each of a GPU's devices an equal part of the data, so the slowest sets the pace.
  double network_rate(int rank, const analysis::PairRound& round) const {
    const PairWay& way = way_of(rank, round.steering);
    const int first_of_host = rank - rank % platform_.gpus;
    double speed = INFINITY;
    for (const int owner : way.port_owners) speed = std::min(speed, adapters_[first_of_host + owner]);
    int sharers = round.bisection ? 0 : 1;
    for (int other = first_of_host; round.bisection && other < first_of_host + platform_.gpus; ++other)
      sharers += way_of(other, round.steering).adapter.port == way.adapter.port ? 1 : 0;
    return 1e9 * way.rate * speed / sharers;
  }

  void add_pair(FabricTest& test, const analysis::PairRound& round, const analysis::RankPair& ranks) {
    const bool nvlink = joined_by_nvlink(ranks);
    const auto adapter_of = [&](int rank) {
      return nvlink ? Adapter{.route = Route::nvlink} : way_of(rank, round.steering).adapter;
    };
    const auto rate_of = [&](int rank) {
      if (nvlink)
        return 1e9 * platform_.nvlink_pair * speeds_.at(GpuPart::peer_link)[rank] *
               (rank == fleet_.gpu_slow_to_other_trays ? 0.5 : 1);
      return network_rate(rank, round);
    };
    const double usual = fleet_pair_bytes / std::min(rate_of(ranks[0]), rate_of(ranks[1]));
    PairTest pair{
        round.number, round.cross_check, ranks, {}, std::vector<float>(std::size_t{2} * fleet_pair_iterations)};
    for (int at = 0; at < fleet_pair_iterations; ++at) {
      const double stall =
          std::ranges::count(ranks, fleet_.stalling_adapter) > 0 && chance_.uniform() < 1.0 / 3 ? 5 : 1;
      pair.seconds[at] = pair.seconds[fleet_pair_iterations + at] =
          static_cast<float>(usual * stall * chance_.jitter(0.01) + chance_.pause(usual, 2));
    }
    pair.latency_seconds = static_cast<float>((std::ranges::count(ranks, fleet_.laggy_adapter) > 0 ? 60e-6 : 16e-6) *
                                              chance_.jitter(0.05));
    analysis::record_pair(test, results_.ranks, round, std::move(pair), {adapter_of(ranks[0]), adapter_of(ranks[1])});
  }

  void add_fabric() {
    FabricTest test{.name = "fabric", .backend = "nccl", .pair_bytes = platform_.hosts > 1 ? fleet_pair_bytes : 0};
    for (const int rank : everyone_) {
      test.adapters.push_back(way_of(rank, {}).adapter);
      if (rank % platform_.gpus != 0) continue;
      for (const PortCounter& counter : host_of(rank).counters)
        test.counters.emplace_back(counter).host = results_.ranks[rank].host;
    }
    constexpr int all_to_all_hosts = 8;
    analysis::FabricSchedule schedule(results_.ranks, acceptance::fabric_limits(criteria_, results_),
                                      {Collective::all_reduce, Collective::all_gather, Collective::all_to_all},
                                      analysis::Pairing::screen, analysis::usual_bisection_pairings, all_to_all_hosts);
    while (const std::optional<analysis::FabricTask> task = schedule.next(test)) {
      if (task->round.turns.empty()) add_sweep(test, *task);
      for (const std::vector<analysis::RankPair>& turn : task->round.turns) {
        for (const analysis::RankPair& pair : turn) add_pair(test, task->round, pair);
      }
    }
    for (PortCounter& counter : test.counters) {
      if (test.pairs.empty() && counter.name == sent_bytes_counter) counter.after = counter.before;
    }
    test.complete = true;
    results_.fabric.push_back(std::move(test));
  }

  /// Every step waits for the group's slowest GPU, for the last third of the gradients, and for any host's pause.
  void run_repeat(TrainingTest& test, std::size_t repeat) {
    const int size = test.world_size();
    const int hosts = size / platform_.gpus;
    const double start = now_;
    for (int first = 0; first < std::ssize(everyone_); first += size) {
      const double slowest = std::ranges::min(std::span(speeds_.at(GpuPart::compute)).subspan(first, size));
      const double gradient_bytes = 4.0 / 3 * static_cast<double>(test.parameters);
      const double usual =
          solo_seconds / slowest +
          (size > 1 ? group_seconds(Collective::all_reduce, gradient_bytes, first / platform_.gpus, hosts) : 0);
      std::vector<float> steps(test.steps());
      for (float& step : steps) step = static_cast<float>(usual * chance_.jitter(0.005) + chance_.pause(usual, hosts));
      const double end = std::accumulate(steps.begin(), steps.end(), start);
      for (int rank = first; rank < first + size; ++rank) {
        const std::size_t row = repeat * everyone_.size() + rank;
        std::ranges::copy(steps, &test.step_seconds[row * steps.size()]);
        std::fill_n(&test.loss[row * steps.size()], steps.size(), 6.9F);
        test.repeat_start_seconds[row] = start;
        test.repeat_end_seconds[row] = end;
      }
      now_ = std::max(now_, end);
    }
    test.steps_run[repeat] = test.steps_planned[repeat] = static_cast<std::int64_t>(test.steps());
    add_digests(probe::weights, test.name);
  }

  void train(int hosts) {
    TrainingTest& test =
        results_.training.emplace_back(example_results({.ranks = fleet_.ranks(), .steps = 100}).training[0]);
    test.name = fmt::format("resnet50-{}", hosts * platform_.gpus);
    test.groups = platform_.hosts / hosts;
    test.solo_step_seconds = time_alone(everyone_, GpuPart::compute, solo_seconds, 100);
    results_.plan.tests.push_back({test.name, "resnet50"});
    for (std::size_t repeat = 0; repeat < test.repeats(); ++repeat) run_repeat(test, repeat);
    while (acceptance::needs_further_repeat(results_, criteria_.policy)) {
      add_further_repeat(test);
      run_repeat(test, test.repeats() - 1);
    }
    settle(test.name);
  }

  /// No fleet's figures for these are public, so the spreads are guesses: 2% in memory and 6% in launches.
  void add_host_tests() {
    for (const int rank : everyone_) {
      std::vector<HostTest>& tests = results_.probes.host_tests;
      tests.push_back(
          {.rank = rank, .probe = HostProbe::launch, .work = 50, .seconds = 350e-6 * (1 + 0.06 * chance_.normal())});
      for (int node = 0; node < 2 && rank % platform_.gpus == 0; ++node)
        tests.push_back({rank, HostProbe::memory, false, node, 56, 0x1p31, 0.009 * (1 + 0.02 * chance_.normal())});
    }
  }

  void add_sensors() {
    for (const int rank : everyone_) {
      const double speed = speeds_.at(GpuPart::compute)[rank];
      const auto temperature = static_cast<float>(std::round(platform_.temperature_c * chance_.draw(temperatures)));
      for (int second = 0; second < static_cast<int>(now_); ++second) {
        results_.telemetry[rank].samples.push_back({.start_seconds = static_cast<double>(second),
                                                    .end_seconds = second + 0.9,
                                                    .readings = 10,
                                                    .slowdown_reasons = 0x4,
                                                    .utilization = 0.99F,
                                                    .temperature_c = temperature,
                                                    .memory_temperature_c = temperature + 6,
                                                    .sm_clock_mhz = static_cast<float>(1800 * speed),
                                                    .memory_used_bytes = 9e9F});
      }
    }
  }

  const Fleet& fleet_;
  const Platform& platform_;
  const acceptance::Criteria& criteria_;
  Chance chance_;
  std::vector<int> everyone_;
  std::map<GpuPart, std::vector<double>> speeds_;  ///< [rank]
  std::vector<double> adapters_;                   ///< [rank]
  double now_ = 0;
  Results results_ = example_results({.ranks = 1});
};

}  // namespace

std::string name_of_host(int host) { return fmt::format("node{:04}", host); }

Fleet::Fleet(const Platform& its_platform, int its_hosts) : platform(its_platform) {
  if (its_hosts > 0) platform.hosts = its_hosts;
  break_every_host({});
}

void Fleet::break_host(int host, const HostFaults& faults) {
  odd_hosts[host] = read_host(platform, faults, fleet_pair_bytes * fleet_pair_iterations);
}

void Fleet::break_every_host(const HostFaults& faults) {
  usual_host = std::make_shared<HostReading>(read_host(platform, faults, fleet_pair_bytes * fleet_pair_iterations));
}

void Fleet::slow_network(double share) {
  for (int rank = 0; rank < ranks(); ++rank) adapter_shares[rank] = share;
}

Results Fleet::accept(std::uint64_t seed, const acceptance::Criteria& criteria) const {
  return Acceptance(*this, seed, criteria).run();
}

Verdict Fleet::judge(std::uint64_t seed, const acceptance::Criteria& criteria) const {
  acceptance::Evidence evidence;
  evidence.runs.push_back({"run.h5", accept(seed, criteria)});
  return acceptance::judge(evidence, criteria);
}

}  // namespace gpuaccept::testing
