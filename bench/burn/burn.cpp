// A turn is a run of rounds. In a round, every rank multiplies the same new factors again and again, in one format and
// one range of values, beside its traffic. After each segment of rounds, rank 0 gets the results and counts them.
#include "bench/burn/burn.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "bench/burn/products.hpp"
#include "bench/burn/traffic.hpp"
#include "bench/runtime/messages.hpp"
#include "bench/runtime/progress.hpp"

namespace gpuaccept::burn {
namespace {

struct BurnSize {
  models::Index side;
  models::Index copy_bytes;
  models::Index sum_bytes;
  models::Index buffer_bytes;  ///< all that the products and the traffic need, rounded up
};

constexpr BurnSize full_burn{full_side, 64 * mebibyte, 128 * mebibyte, 768 * mebibyte};
/// For a turn beside a model that fills most of the memory.
constexpr BurnSize half_burn{full_side / 2, 16 * mebibyte, 32 * mebibyte, 288 * mebibyte};
constexpr BurnSize tiny_burn{tiny_side, 4096, 4096, 0};
constexpr models::Index tiny_pattern_bytes = mebibyte / 16;
constexpr double longest_round_seconds = 0.25;

BurnSize size_for(const TurnSpec& spec, bool on_gpus) {
  for (const BurnSize& size : {full_burn, half_burn}) {
    if (on_gpus && !spec.tiny && spec.spare_bytes >= 2 * size.buffer_bytes) return size;
  }
  return tiny_burn;
}

/// Those that any rank has.
Formats formats_of_job(const std::vector<Rank>& ranks) {
  std::set<models::NumberFormat> all;
  for (const Rank& rank : ranks) std::ranges::copy(formats_of(rank), std::inserter(all, all.end()));
  return to_vector(all);
}

/// Returns whether any word was wrong.
bool add_traffic(std::vector<BurnTraffic>& totals, const std::vector<BurnTraffic>& by_rank) {
  totals.resize(by_rank.size());
  bool went_wrong = false;
  for (const BurnTraffic& more : by_rank) {
    BurnTraffic& total = totals[more.rank];
    total.rank = more.rank;
    total.memory_bytes = std::max(total.memory_bytes, more.memory_bytes);
    for (const auto count : {&BurnTraffic::memory_passes, &BurnTraffic::copied_bytes, &BurnTraffic::summed_bytes})
      total.*count += more.*count;
    for (const auto wrong :
         {&BurnTraffic::wrong_memory_words, &BurnTraffic::wrong_copied_words, &BurnTraffic::wrong_summed_words}) {
      total.*wrong += more.*wrong;
      went_wrong = went_wrong || more.*wrong > 0;
    }
  }
  return went_wrong;
}

/// One rank's part in a turn. It owns what a failure must not wait to free.
class Turn {
 public:
  Turn(runtime::Job& job, const runtime::Device& device, const std::vector<Rank>& ranks, const TurnSpec& spec,
       runtime::SharedResults& results)
      : job_(job),
        device_(device),
        spec_(spec),
        results_(results),
        own_(ranks[job.rank()]),
        size_(size_for(spec, own_.has_gpu())),
        formats_(formats_of_job(ranks)),
        rounds_in_pass_(std::ssize(formats_) * models::value_ranges),
        round_seconds_(std::min(spec.seconds / static_cast<double>(rounds_in_pass_), longest_round_seconds)) {}

  void set_up(models::BurnKernels& kernels) {
    const runtime::Progress progress(job_, "preparing the burn");
    job_.on_each_rank([&] {
      second_backend_ = device_.make_plain_backend();
      products_.emplace(*second_backend_, kernels, formats_of(own_), size_.side);
      // This loads the code of the fills and the digests, while memory is still free.
      for (const models::NumberFormat format : products_->formats())
        products_->run_round(format, models::ValueRange::whole, 0, [] { return false; });
      traffic_.emplace(job_, device_, *second_backend_, kernels, spec_.host_copies ? size_.copy_bytes : 0,
                       size_.sum_bytes);
    });
    traffic_->fit_to_rounds_of(round_seconds_);
    // A pass over an H100's memory moves 160 GB, so two in each second leave most of the time to the products.
    constexpr double memory_passes_per_second = 2;
    const double share_in_round =
        std::max(memory_passes_per_second * round_seconds_, memory_patterns / static_cast<double>(rounds_in_pass_));
    const models::Index most_bytes = spec_.most_pattern_bytes - size_.buffer_bytes;
    traffic_->take_memory(is_tiny() ? std::min(most_bytes, tiny_pattern_bytes) : most_bytes, share_in_round);
  }

  void run() {
    constexpr std::int64_t most_rounds_in_segment = 40;
    runtime::Progress progress(job_, "the burn", rounds_in_pass_);
    const double start_seconds = job_.seconds();
    const std::size_t number = results_.with([&](Results& all) {
      all.probes.burn.turns.push_back({spec_.seconds, start_seconds, start_seconds, is_tiny()});
      return all.probes.burn.turns.size();
    });
    key_ = runtime::broadcast(job_.control(), number);
    bool told_of_fault = false;
    for (std::int64_t done = 0, left = rounds_in_pass_; left > 0;) {
      RankRounds own{device_.kind, products_->refusals()};
      for (const std::int64_t end = done + std::min(left, most_rounds_in_segment); done < end; ++done) {
        own.rounds.push_back(run_round(done));
        progress.advance();
      }
      const bool went_wrong = record(own);
      // Rank 0's clock decides, since it is the one that the results go by.
      const double seconds = runtime::broadcast(job_.control(), job_.seconds() - start_seconds);
      left = static_cast<std::int64_t>(std::ceil((spec_.seconds - seconds) / seconds * static_cast<double>(done)));
      progress.set_total(done + std::max<std::int64_t>(left, 0));
      results_.with([&](Results& all) {
        all.probes.burn.turns.back().end_seconds = start_seconds + seconds;
        all.probes.burn.turns.back().finished = left <= 0;
      });
      if (went_wrong && spec_.after_wrong_result && !std::exchange(told_of_fault, true)) spec_.after_wrong_result();
    }
  }

 private:
  bool is_tiny() const { return size_.side == tiny_side; }

  RoundResult run_round(std::int64_t round) {
    // The products go on while the traffic does, but not for ever, since it may be waiting for a dead rank.
    constexpr double most_stretch = 4;
    const double start_seconds = job_.seconds();
    const auto goes_on = [&] {
      const double seconds = job_.seconds() - start_seconds;
      return seconds < round_seconds_ || (seconds < most_stretch * round_seconds_ && !traffic_->has_finished_round());
    };
    traffic_->launch_round();
    RoundResult result;
    if (const Formats own = products_->formats(); !own.empty()) {
      // A rank that lacks the round's format stays busy with another.
      const models::NumberFormat wanted = formats_[round % std::ssize(formats_)];
      const models::NumberFormat format = std::ranges::count(own, wanted) > 0 ? wanted : own[round % std::ssize(own)];
      const auto range = static_cast<models::ValueRange>(round / std::ssize(formats_) % models::value_ranges);
      result = products_->run_round(format, range, models::random_bits(key_, round), goes_on);
    }
    traffic_->finish_round();
    return result;
  }

  /// Returns on every rank whether anything in the segment was wrong.
  bool record(const RankRounds& own) {
    const std::vector<RankRounds> rounds = runtime::gather(job_.control(), own);
    const std::vector<BurnTraffic> traffic = runtime::gather(job_.control(), traffic_->take_counts());
    const bool went_wrong = results_.with([&](Results& all) {
      const bool in_products = add_to_tallies(all.probes.burn.products, rounds);
      return add_traffic(all.probes.burn.traffic, traffic) || in_products;
    });
    return runtime::broadcast(job_.control(), went_wrong);
  }

  runtime::Job& job_;
  const runtime::Device& device_;
  const TurnSpec& spec_;
  runtime::SharedResults& results_;
  const Rank& own_;
  BurnSize size_;
  Formats formats_;
  std::int64_t rounds_in_pass_;  ///< one for each format and range
  double round_seconds_;
  std::uint64_t key_ = 0;
  std::unique_ptr<models::Backend> second_backend_;  ///< for its two lanes
  std::optional<Products> products_;
  std::optional<Traffic> traffic_;
};

}  // namespace

void run_turn(runtime::Job& job, const runtime::Device& device, models::BurnKernels& kernels,
              const std::vector<Rank>& ranks, const TurnSpec& spec, runtime::SharedResults& results) {
  const auto range = device.backend->mark_range("burn");
  Turn turn(job, device, ranks, spec, results);
  job.before_unwinding([&] {
    turn.set_up(kernels);
    turn.run();
  });
}

}  // namespace gpuaccept::burn
