#include "bench/fabric/fabric.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include <fmt/format.h>

#include "bench/fabric/exchanger.hpp"
#include "bench/runtime/messages.hpp"
#include "bench/runtime/progress.hpp"
#include "bench/telemetry/host_paths.hpp"
#include "bench/training/workload.hpp"
#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::fabric {
namespace {

/// A rank's part in a round of pair tests.
struct PairSeat {
  analysis::RankPair pair{};
  int turn = -1;  ///< -1 when it sits the round out
};

/// One rank's part in a pair test.
struct PairEnd {
  std::vector<float> seconds;
  float latency_seconds = 0;
  std::int64_t wrong_values = 0;
  Adapter adapter;

  static constexpr void fields(auto& field) {
    field.others(&PairEnd::seconds, &PairEnd::latency_seconds, &PairEnd::wrong_values, &PairEnd::adapter);
  }
};

/// NCCL moves the values of a collective that only copies as plain bytes, so its type makes no difference there.
collectives::Element element_of(const ChosenCollective& chosen) {
  const bool sums = chosen.collective == Collective::all_reduce || chosen.collective == Collective::reduce_scatter ||
                    chosen.collective == Collective::reduce;
  if (!sums || chosen.type == "fp32") return collectives::Element::fp32;
  return chosen.type == "bf16" ? collectives::Element::bf16 : collectives::Element::fp16;
}

/// One rank's part in `measure_fabric`. Only rank 0 has the record, so it tells the others what to measure again.
class FabricStage {
 public:
  FabricStage(runtime::Job& job, runtime::Device& device, const std::vector<Rank>& ranks, const FabricSpec& spec,
              const acceptance::Criteria& criteria, runtime::SharedResults& results, const NcclLog& log)
      : job_(job),
        control_(job.control()),
        device_(device),
        ranks_(ranks),
        spec_(spec),
        criteria_(criteria),
        results_(results),
        log_(log),
        files_(spec.root),
        ports_(telemetry::network_ports(files_)) {}

  void run() {
    const FabricSpec ordered = with_order(spec_, criteria_.order, ranks_.front().has_gpu());
    std::tie(spec_.collectives, spec_.most_bytes) =
        runtime::broadcast(control_, std::pair(ordered.collectives, ordered.most_bytes));
    choose_sizes();
    job_.on_each_rank([&] { exchanger_.emplace(job_, device_, most_bytes_); });
    begin_record();
    while (true) {
      std::optional<analysis::FabricTask> task;
      record([&](const FabricTest& test) { task = schedule_->next(test); });
      task = runtime::broadcast(control_, task);
      if (!task) break;
      if (!task->round.turns.empty()) {
        test_pairs(task->round);
      } else if (task->groups.empty()) {
        sweep(*task);
      } else {
        sweep_in_groups(*task);
      }
    }
    exchanger_->leave();
    end_record();
  }

  void run_chosen(const ChosenCollective& chosen, const std::vector<std::vector<int>>& groups) {
    choose_sizes();
    job_.on_each_rank([&] { exchanger_.emplace(job_, device_, most_bytes_, element_of(chosen)); });
    begin_record();
    exchanger_->join({own_among(groups)}, most_bytes_);
    const Sweep sweep{
        .collective = chosen.collective, .scope = SweepScope::groups, .type = chosen.type, .grouping = chosen.grouping};
    for (int repeat = 1; repeat <= chosen.repeats; ++repeat) {
      sweep_sizes(sweep, sizes_, !exchanger_->members().empty(),
                  fmt::format("{}, repeat {} of {}", name_of(chosen.collective), repeat, chosen.repeats));
    }
    exchanger_->leave();
    end_record();
  }

 private:
  template <typename Use>
  void record(const Use& use) {
    if (job_.leads()) results_.with([&](Results& results) { use(results.fabric.back()); });
  }

  /// Empty if this rank is in none.
  std::vector<int> own_among(const analysis::RankGroups& groups) const {
    const auto own =
        std::ranges::find_if(groups, [&](const auto& group) { return std::ranges::count(group, job_.rank()) > 0; });
    return own == groups.end() ? std::vector<int>{} : *own;
  }

  void choose_sizes() {
    const double usable = ranks_[job_.rank()].has_gpu() ? 1 : 0.5;  // MPI's sums need as much again
    const double free_bytes = usable * static_cast<double>(device_.own_free_bytes(job_));
    const double room = -control_.largest(-free_bytes * std::min(spec_.memory_fraction / 2, 1.0 / 3));
    most_bytes_ = spec_.most_bytes;
    if (static_cast<double>(most_bytes_) > room) {
      most_bytes_ = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(room)));
      const std::string limit = "memory allows messages of at most " + training::memory_text(most_bytes_);
      if (most_bytes_ < spec_.least_bytes) throw runtime::AgreedError(limit + "; give a smaller -b", true);
      if (job_.leads()) job_.warn(limit);
    }
    for (std::int64_t bytes = spec_.least_bytes; bytes <= most_bytes_; bytes *= spec_.size_factor)
      sizes_.push_back(bytes);
    pair_bytes_ = std::min(most_bytes_, spec_.most_pair_bytes) / 4 * 4;
  }

  void begin_record() {
    const Adapter own = telemetry::PortWatch(files_, ports_).adapter_of(ranks_[job_.rank()].pci_address, 0, {});
    FabricTest test{.name = spec_.name, .backend = device_.communicator->name()};
    test.adapters = runtime::gather(control_, own);
    if (spec_.pairs != FabricSpec::Pairs::none && job_.local_size() < job_.size()) test.pair_bytes = pair_bytes_;
    test.counters = gather_counters();
    if (!job_.leads()) return;
    results_.with([&](Results& results) {
      if (!results.fabric.empty()) count_from(results.fabric.back(), test.counters);
      results.fabric.push_back(std::move(test));
      schedule_.emplace(ranks_, acceptance::fabric_limits(criteria_, results), spec_.collectives, spec_.pairs,
                        spec_.bisection_pairings, spec_.all_to_all_hosts);
    });
  }

  /// So that the errors of the training between two passes are not lost.
  static void count_from(const FabricTest& earlier, std::vector<PortCounter>& counters) {
    std::map<std::array<std::string, 3>, std::int64_t> then;
    for (const PortCounter& counter : earlier.counters)
      then[{counter.host, counter.port, counter.name}] = counter.after;
    for (PortCounter& counter : counters) {
      const auto found = then.find({counter.host, counter.port, counter.name});
      if (found != then.end() && found->second >= 0) counter.before = std::min(counter.before, found->second);
    }
  }

  void end_record() {
    control_.barrier();
    std::map<std::array<std::string, 3>, std::int64_t> now;
    for (const PortCounter& counter : gather_counters())
      now[{counter.host, counter.port, counter.name}] = counter.before;
    record([&](FabricTest& test) {
      for (PortCounter& counter : test.counters) {
        const auto found = now.find({counter.host, counter.port, counter.name});
        if (found != now.end()) counter.after = found->second;
      }
      test.complete = true;
    });
  }

  std::vector<PortCounter> gather_counters() {
    const std::vector<PortCounter> own =
        job_.local_rank() == 0 ? telemetry::read_port_counters(files_, ports_) : std::vector<PortCounter>{};
    std::vector<PortCounter> all;
    for (std::size_t rank = 0; const std::vector<PortCounter>& counters : runtime::gather(control_, own)) {
      for (const PortCounter& counter : counters) all.emplace_back(counter).host = ranks_[rank].host;
      ++rank;
    }
    return all;
  }

  /// The group stays for as long as the tasks need no other.
  void join(bool inside_hosts) {
    if (std::exchange(joined_inside_hosts_, inside_hosts) == inside_hosts) return;
    collectives::Group group = inside_hosts ? collectives::Group{job_.neighbours()} : control_.everyone();
    if (group.ranks.size() == 1 && job_.size() > 1) group.ranks.clear();
    exchanger_->join(group, most_bytes_);
  }

  void sweep(const analysis::FabricTask& task) {
    const Collective collective = task.collective;
    const SweepScope scope = task.scope;
    if (task.may_never_arrive) {
      Sweep cut{collective, scope, std::vector<int>(job_.size())};
      constexpr int most_hosts = 8;  // to connect all the pairs of a large job would outlast the deadline
      cut.unreached = ranks_that_give_up(collective, {own_among(analysis::groups_of_hosts(ranks_, most_hosts))});
      if (!cut.unreached.empty()) return record([&](FabricTest& test) { test.sweeps.push_back(cut); });
    }
    join(is_inside_hosts(scope));
    const bool takes_part = !exchanger_->members().empty() &&
                            (scope != SweepScope::host_recheck || std::ranges::count(task.rechecked, job_.rank()) > 0);
    const bool whole = scope == SweepScope::host || scope == SweepScope::job;
    const std::vector<std::int64_t> sizes = whole ? sizes_ : std::vector{sizes_.back()};
    constexpr std::array where{"inside each host", "again inside the slow hosts", "across all hosts",
                               "again across all hosts"};
    sweep_sizes({collective, scope}, sizes, takes_part,
                fmt::format("{} {}", name_of(collective), where.at(static_cast<std::size_t>(scope))));
  }

  /// Every rank tries one small exchange in its own group. Returns the ranks of the groups in which it did not end.
  std::vector<int> ranks_that_give_up(Collective collective, collectives::Group group) {
    // InfiniBand itself gives up after 34 s, by NCCL's defaults. The watchdog must not be the first.
    group.deadline_seconds = std::min(30.0, 0.8 * job_.timeout_seconds());
    joined_inside_hosts_.reset();
    const runtime::Progress progress(job_, fmt::format("trying the {} across rails", name_of(collective)), 1);
    log_.expect_errors(true);
    const std::vector<int> arrived =
        runtime::all_gather(control_, exchanger_->arrives(group, collective, most_bytes_) ? 1 : 0);
    log_.expect_errors(false);
    const bool gives_up = std::ranges::any_of(group.ranks, [&](int rank) { return arrived[rank] == 0; });
    std::vector<int> ranks = runtime::all_gather(control_, gives_up ? job_.rank() : -1);
    std::erase(ranks, -1);
    return ranks;
  }

  void sweep_in_groups(const analysis::FabricTask& task) {
    const bool across_rails = task.scope == SweepScope::across_rails;
    collectives::Group group{.ranks = own_among(task.groups), .ring_only = across_rails};
    Sweep sweep{task.collective, task.scope};
    sweep.group = runtime::gather(control_, group.ranks.empty() ? -1 : group.ranks.front());
    if (task.may_never_arrive) sweep.unreached = ranks_that_give_up(task.collective, group);
    if (std::ranges::binary_search(sweep.unreached, job_.rank())) group.ranks.clear();
    joined_inside_hosts_.reset();
    exchanger_->join_apart(group, most_bytes_);
    const bool takes_part = !group.ranks.empty();
    if (across_rails) return sweep_sizes(sweep, {pair_bytes_}, takes_part, "pairs across rails");
    sweep_sizes(sweep, sizes_, takes_part, "all_to_all between hosts");
    sweep.scope = SweepScope::unequal_blocks;
    sweep_sizes(sweep, sizes_, takes_part, "all_to_all with unequal blocks");
  }

  /// In the group that the exchanger has joined. `sweep` is the start of the record; without its groups, it gets those.
  void sweep_sizes(Sweep sweep, const std::vector<std::int64_t>& sizes, bool takes_part, const std::string& title) {
    const Collective collective = sweep.collective;
    runtime::Progress progress(job_, title, std::ssize(sizes));
    const auto members = static_cast<int>(exchanger_->members().size());
    const std::vector<int> groups = runtime::gather(control_, takes_part ? exchanger_->members()[0] : -1);
    if (sweep.group.empty()) sweep.group = groups;
    record([&](FabricTest& test) { test.sweeps.push_back(sweep); });
    for (const std::int64_t bytes : sizes) {
      const models::Index count = takes_part ? block_floats(collective, bytes, members) : 0;
      if (control_.largest(static_cast<double>(count)) > 0)
        sweep.scope == SweepScope::unequal_blocks ? check_unequal_blocks(count) : measure_size(collective, count);
      progress.advance();
    }
  }

  void check_unequal_blocks(models::Index count) {
    const Exchanger::Mistakes mistakes = count > 0 ? exchanger_->check_unequal_blocks(count) : Exchanger::Mistakes{};
    add_size({.bytes = count * std::ssize(exchanger_->members()) * std::int64_t{sizeof(float)},
              .wrong_values = mistakes.values,
              .wrong_sender = mistakes.sender},
             1);
  }

  /// All groups go through this in step, and take as many iterations. A rank with no `count` only keeps them company.
  void measure_size(Collective collective, models::Index count) {
    SweepCell cell;
    const auto measure = [&](int warmups, int iterations) {
      if (count == 0) return 0.0;
      cell.seconds = exchanger_->time(collective, count, {.warmups = warmups, .in_each_batch = iterations}).front();
      return static_cast<double>(cell.seconds);
    };
    int iterations = spec_.iterations;
    if (!spec_.seconds_for_each_size) {
      measure(spec_.warmups, iterations);
    } else {
      // NCCL connects each algorithm at its first use, so warm up. If time is short, this trial is the result.
      const double affordable = *spec_.seconds_for_each_size / control_.largest(measure(std::min(spec_.warmups, 1), 1));
      iterations = static_cast<int>(std::clamp<double>(affordable, 1, iterations));
      if (iterations > 1) measure(std::clamp(spec_.warmups - 2, 0, iterations / 4), iterations);
    }
    if (count > 0) {
      const Exchanger::Mistakes mistakes = exchanger_->check(collective, count);
      const std::int64_t blocks = has_block_for_each_rank(collective) ? std::ssize(exchanger_->members()) : 1;
      cell = {count * blocks * std::int64_t{sizeof(float)}, mistakes.values, cell.seconds, mistakes.sender};
    }
    add_size(cell, iterations);
  }

  void add_size(const SweepCell& cell, int iterations) {
    const std::vector<SweepCell> row = runtime::gather(control_, cell);
    record([&](FabricTest& test) {
      Sweep& sweep = test.sweeps.back();
      sweep.iterations.push_back(iterations);
      append(sweep.cells, row);
    });
  }

  void test_pairs(const analysis::PairRound& round) {
    std::vector<PairSeat> seats(job_.size());
    for (int turn = 0; turn < std::ssize(round.turns); ++turn) {
      for (const analysis::RankPair& pair : round.turns[turn]) seats[pair[0]] = seats[pair[1]] = {pair, turn};
    }
    const auto turns = static_cast<int>(round.turns.size());
    const char* what = round.bisection     ? "all links at once, pairing"
                       : round.cross_check ? "pairs of hosts, cross-checking in round"
                                           : "pairs of hosts, round";
    runtime::Progress progress(job_, fmt::format("{} {}", what, round.number + 1), turns);
    const PairSeat& seat = seats[job_.rank()];
    join_pair(seat, round.steering);
    PairEnd own = round.bisection ? load_links(seat) : take_turn(seat, turns, progress);
    control_.barrier();  // the check's copies would disturb a pair that is still being timed
    if (seat.turn >= 0) own.wrong_values = exchanger_->check(Collective::all_reduce, pair_floats()).values;
    const std::vector<PairEnd> by_rank = runtime::gather(control_, own);
    record([&](FabricTest& test) {
      for (int rank = 0; rank < job_.size(); ++rank) {
        if (seats[rank].turn < 0 || seats[rank].pair[0] != rank) continue;
        const PairEnd& one = by_rank[rank];
        const PairEnd& other = by_rank[seats[rank].pair[1]];
        PairTest pair{.ranks = seats[rank].pair,
                      .wrong_values = {one.wrong_values, other.wrong_values},
                      .seconds = one.seconds,
                      .latency_seconds = std::max(one.latency_seconds, other.latency_seconds)};
        append(pair.seconds, other.seconds);
        analysis::record_pair(test, ranks_, round, std::move(pair), {one.adapter, other.adapter});
      }
    });
  }

  models::Index pair_floats() const { return block_floats(Collective::all_reduce, pair_bytes_, 2); }

  void join_pair(const PairSeat& seat, const analysis::Steering& steering) {
    collectives::Group pair{.ring_only = true};
    if (seat.turn >= 0) pair.ranks = {seat.pair[0], seat.pair[1]};
    joined_inside_hosts_.reset();
    const telemetry::Connections earlier = log_.take_connections();  // which must not be taken for this pair's
    // Where the rank's domain is unknown, its partner may be inside it. NCCL would then fail on a plan for the network.
    const bool may_go_by_nvlink = earlier.used_nvlink && ranks_[job_.rank()].nvlink_domain.empty();
    if (!steering.empty() && !may_go_by_nvlink) {
      pair.network_devices = steering[job_.rank()];
      pair.gpu_number = earlier.gpu_number;
    }
    exchanger_->join(pair, pair_bytes_);
  }

  PairEnd take_turn(const PairSeat& seat, int turns, runtime::Progress& progress) {
    PairEnd own;
    for (int turn = 0; turn < turns; ++turn) {
      control_.barrier();
      if (turn == seat.turn) {
        if (ranks_[job_.rank()].has_gpu()) {
          own.latency_seconds = std::ranges::min(
              exchanger_->time(Collective::all_reduce, 2, {.warmups = 2, .batches = 3, .in_each_batch = 10}));
        }
        const telemetry::PortWatch watch(files_, ports_);
        own.seconds =
            exchanger_->time(Collective::all_reduce, pair_floats(), {.warmups = 1, .batches = spec_.pair_iterations});
        own.adapter = watch.adapter_of(ranks_[job_.rank()].pci_address, pair_bytes_ * spec_.pair_iterations,
                                       log_.take_connections());
      }
      progress.advance();
    }
    return own;
  }

  /// A fast pair that stopped early would leave its links to the slow ones. So after a trial, each goes on untimed for
  /// as long as the slowest will take.
  PairEnd load_links(const PairSeat& seat) {
    constexpr float most_lengthening = 4;
    const auto time = [&](int batches) {
      control_.barrier();
      return seat.turn < 0
                 ? std::vector<float>(batches)
                 : exchanger_->time(Collective::all_reduce, pair_floats(), {.warmups = 1, .batches = batches});
    };
    const std::vector<float> trial = runtime::all_gather(control_, time(1).front());
    const float pace = std::max({trial[seat.pair[0]], trial[seat.pair[1]], std::numeric_limits<float>::min()});
    const float lengthening = std::clamp(std::ranges::max(trial) / pace, 1.0F, most_lengthening);
    PairEnd own{time(static_cast<int>(lengthening * static_cast<float>(spec_.pair_iterations)))};
    own.seconds.resize(spec_.pair_iterations);
    own.adapter.route = log_.take_connections().route;
    return own;
  }

  runtime::Job& job_;
  collectives::ControlPlane& control_;
  runtime::Device& device_;
  const std::vector<Rank>& ranks_;
  FabricSpec spec_;
  const acceptance::Criteria& criteria_;
  runtime::SharedResults& results_;
  const NcclLog& log_;
  HostFiles files_;
  std::vector<NetworkPort> ports_;
  std::optional<analysis::FabricSchedule> schedule_;  ///< on rank 0
  std::optional<bool> joined_inside_hosts_;
  std::int64_t most_bytes_ = 0;
  std::int64_t pair_bytes_ = 0;
  std::vector<std::int64_t> sizes_;
  std::optional<Exchanger> exchanger_;
};

}  // namespace

FabricSpec default_fabric_spec(bool on_gpus) {
  constexpr std::int64_t mib = 1 << 20;
  FabricSpec spec{.most_bytes = on_gpus ? 8192 * mib : 4 * mib,
                  .warmups = on_gpus ? 5 : 0,
                  .iterations = on_gpus ? 20 : 5,
                  .seconds_for_each_size = on_gpus ? 1 : 0.05,
                  .most_pair_bytes = on_gpus ? 512 * mib : 2 * mib,
                  .pair_iterations = on_gpus ? 9 : 3,
                  .bisection_pairings = on_gpus ? analysis::usual_bisection_pairings : 1};
  for (std::size_t i = 0; i < collective_names.size(); ++i) spec.collectives.push_back(static_cast<Collective>(i));
  return spec;
}

FabricSpec with_order(FabricSpec spec, const acceptance::Order& order, bool on_gpus) {
  if (!spec.serves_order || !on_gpus) return spec;
  for (const auto& [collective, least] : order.least_bus_gb_per_second) {
    if (std::ranges::count(spec.collectives, collective) == 0) spec.collectives.push_back(collective);
    spec.most_bytes = std::max(spec.most_bytes, default_fabric_spec(on_gpus).most_bytes);
  }
  return spec;
}

void measure_fabric(runtime::Job& job, runtime::Device& device, const std::vector<Rank>& ranks, const FabricSpec& spec,
                    const acceptance::Criteria& criteria, runtime::SharedResults& results, const NcclLog& log) {
  FabricStage stage(job, device, ranks, spec, criteria, results, log);
  job.before_unwinding([&] { stage.run(); });
}

void measure_collective(runtime::Job& job, runtime::Device& device, const std::vector<Rank>& ranks, FabricSpec spec,
                        const ChosenCollective& chosen, const std::vector<std::vector<int>>& groups,
                        runtime::SharedResults& results) {
  spec.pairs = FabricSpec::Pairs::none;
  const acceptance::Criteria no_criteria;
  const NcclLog no_log;
  FabricStage stage(job, device, ranks, spec, no_criteria, results, no_log);
  job.before_unwinding([&] { stage.run_chosen(chosen, groups); });
}

}  // namespace gpuaccept::fabric
