#include "bench/fabric/fabric.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include <fmt/format.h>

#include "bench/fabric/exchanger.hpp"
#include "bench/fabric/fabric.hpp"
#include "bench/runtime/messages.hpp"
#include "bench/runtime/progress.hpp"
#include "bench/training/workload.hpp"
#include "reporting/analysis/fabric.hpp"
#include "reporting/rules/fabric_rule.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::fabric {
namespace {

/// A rank's part in a round of pair tests.
struct PairSeat {
  analysis::RankPair pair{};
  int turn = -1;  ///< -1 when it sits the round out
};

/// One rank's times in a pair test, and its count of wrong values.
using PairEnd = std::pair<std::vector<float>, std::int64_t>;

/// One rank's part in `measure_fabric`. Only rank 0 has the record, so it tells the others what to measure again.
class FabricStage {
 public:
  FabricStage(runtime::Job& job, runtime::Device& device, const std::vector<Rank>& ranks, const FabricSpec& spec,
              const acceptance::Policy& policy, runtime::SharedResults& results)
      : job_(job),
        control_(job.control()),
        device_(device),
        ranks_(ranks),
        spec_(spec),
        limits_(acceptance::fabric_limits(policy, ranks)),
        results_(results) {}

  void run() {
    choose_sizes();
    job_.on_each_rank([&] { exchanger_.emplace(job_, device_, most_bytes_); });
    begin_record();
    const bool one_host = job_.local_size() == job_.size();
    if (job_.size() == 1 || control_.largest(job_.local_size()) > 1) sweep_inside_hosts();
    if (!one_host) sweep_all(SweepScope::job, control_.everyone());
    if (!one_host && spec_.pairs != FabricSpec::Pairs::none) test_pairs();
    exchanger_->leave();
    end_record();
  }

 private:
  template <typename Use>
  void record(const Use& use) {
    if (job_.leads()) results_.with([&](Results& results) { use(results.fabric.back()); });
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
  }

  void begin_record() {
    const Adapter own = nearest_adapter(spec_.root, ranks_[job_.rank()].pci_address);
    FabricTest test{.name = spec_.name, .backend = device_.communicator->name()};
    test.adapters = runtime::gather(control_, own);
    test.counters = gather_counters();
    if (!job_.leads()) return;
    results_.with([&](Results& results) {
      if (!results.fabric.empty()) count_from(results.fabric.back(), test.counters);
      results.fabric.push_back(std::move(test));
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
        job_.local_rank() == 0 ? read_error_counters(spec_.root) : std::vector<PortCounter>{};
    std::vector<PortCounter> all;
    for (std::size_t rank = 0; const std::vector<PortCounter>& counters : runtime::gather(control_, own)) {
      for (const PortCounter& counter : counters) all.emplace_back(counter).host = ranks_[rank].host;
      ++rank;
    }
    return all;
  }

  void sweep_inside_hosts() {
    collectives::Group host{job_.neighbours()};
    if (host.ranks.size() == 1 && job_.size() > 1) host.ranks.clear();
    sweep_all(SweepScope::host, host);

    std::vector<int> doubtful;
    record([&](const FabricTest& test) { doubtful = analysis::analyse_hosts(test, ranks_, limits_).rechecks; });
    doubtful = runtime::broadcast(control_, doubtful);
    if (doubtful.empty()) return;
    const bool rechecked = std::ranges::count(doubtful, job_.rank()) > 0;
    sweep(Collective::all_reduce, SweepScope::host_recheck, {sizes_.back()}, rechecked);
  }

  void sweep_all(SweepScope scope, const collectives::Group& group) {
    exchanger_->join(group, most_bytes_);
    for (const Collective collective : spec_.collectives) sweep(collective, scope, sizes_, !group.ranks.empty());
  }

  void sweep(Collective collective, SweepScope scope, const std::vector<std::int64_t>& sizes, bool takes_part) {
    constexpr std::array where{"inside each host", "again inside the slow hosts", "across all hosts"};
    runtime::Progress progress(
        job_, fmt::format("{} {}", name_of(collective), where.at(static_cast<std::size_t>(scope))), std::ssize(sizes));
    const auto members = static_cast<int>(exchanger_->members().size());
    const std::vector<int> groups = runtime::gather(control_, takes_part ? exchanger_->members()[0] : -1);
    record([&](FabricTest& test) { test.sweeps.push_back({collective, scope, groups}); });
    for (const std::int64_t bytes : sizes) {
      const models::Index count = takes_part ? block_floats(collective, bytes, members) : 0;
      if (control_.largest(static_cast<double>(count)) > 0) measure_size(collective, count);
      progress.advance();
    }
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
    const std::vector<SweepCell> row = runtime::gather(control_, cell);
    record([&](FabricTest& test) {
      Sweep& sweep = test.sweeps.back();
      sweep.iterations.push_back(iterations);
      append(sweep.cells, row);
    });
  }

  void test_pairs() {
    const std::int64_t bytes = std::min(most_bytes_, spec_.most_pair_bytes) / 4 * 4;
    record([&](FabricTest& test) { test.pair_bytes = bytes; });
    analysis::PairSchedule schedule(ranks_, limits_, spec_.pairs == FabricSpec::Pairs::all);
    for (int number = 0;; ++number) {
      std::vector<PairSeat> seats(job_.size());
      record([&](const FabricTest& test) {
        const analysis::PairRound round = schedule.next(test);
        for (int turn = 0; turn < std::ssize(round.turns); ++turn) {
          for (const analysis::RankPair& pair : round.turns[turn]) seats[pair[0]] = seats[pair[1]] = {pair, turn};
        }
      });
      seats = runtime::broadcast(control_, seats);
      const int turns = std::ranges::max(seats, {}, &PairSeat::turn).turn + 1;
      if (turns == 0) return;
      const int screening = schedule.screening_rounds();
      runtime::Progress progress(job_,
                                 number < screening
                                     ? fmt::format("pairs of hosts, round {} of {}", number + 1, screening)
                                     : "pairs of hosts, cross-checking the slow ones",
                                 turns);
      const std::vector<PairEnd> by_rank =
          runtime::gather(control_, play_round(seats[job_.rank()], turns, bytes, progress));
      record([&](FabricTest& test) {
        for (int rank = 0; rank < job_.size(); ++rank) {
          if (seats[rank].turn < 0 || seats[rank].pair[0] != rank) continue;
          PairTest& pair = test.pairs.emplace_back(PairTest{number, number >= screening, seats[rank].pair});
          for (const int end : {0, 1}) {
            const auto& [seconds, wrong_values] = by_rank[pair.ranks[end]];
            append(pair.seconds, seconds);
            pair.wrong_values[end] = wrong_values;
          }
        }
      });
    }
  }

  PairEnd play_round(const PairSeat& seat, int turns, std::int64_t bytes, runtime::Progress& progress) {
    collectives::Group pair{.ring_only = true};
    if (seat.turn >= 0) pair.ranks = {seat.pair[0], seat.pair[1]};
    exchanger_->join(pair, bytes);
    const models::Index count = block_floats(Collective::all_reduce, bytes, 2);
    std::vector<float> seconds;
    for (int turn = 0; turn < turns; ++turn) {
      control_.barrier();
      if (turn == seat.turn)
        seconds = exchanger_->time(Collective::all_reduce, count, {.warmups = 1, .batches = spec_.pair_iterations});
      progress.advance();
    }
    control_.barrier();  // the check's copies would disturb a turn that is still being timed
    const std::int64_t wrong = seat.turn < 0 ? 0 : exchanger_->check(Collective::all_reduce, count).values;
    return {seconds, wrong};
  }

  runtime::Job& job_;
  collectives::ControlPlane& control_;
  runtime::Device& device_;
  const std::vector<Rank>& ranks_;
  const FabricSpec& spec_;
  analysis::FabricLimits limits_;
  runtime::SharedResults& results_;
  std::int64_t most_bytes_ = 0;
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
                  .pair_iterations = on_gpus ? 9 : 3};
  for (std::size_t i = 0; i < collective_names.size(); ++i) spec.collectives.push_back(static_cast<Collective>(i));
  return spec;
}

void measure_fabric(runtime::Job& job, runtime::Device& device, const std::vector<Rank>& ranks, const FabricSpec& spec,
                    const acceptance::Policy& policy, runtime::SharedResults& results) {
  FabricStage stage(job, device, ranks, spec, policy, results);
  job.before_unwinding([&] { stage.run(); });
}

}  // namespace gpuaccept::fabric
