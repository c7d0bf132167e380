// The burn on CPUs, with threads for ranks, from its kernels to its verdict.
#include "bench/burn/burn.hpp"

#include <thread>

#include "bench/burn/tally.hpp"
#include "models/backend/cpu/cpu_backend.hpp"
#include "tests/reporting/judging.hpp"
#include "tests/support/thread_world.hpp"

namespace gpuaccept::testing {
namespace {

using models::BurnPattern;
using models::Index;
using models::Kernel;
using models::NumberFormat;

struct FormatFault {
  NumberFormat format = NumberFormat::fp64;
  int product = 0;  ///< the only one that is wrong, from 1; or 0 for all
};

/// The CPU's kernels, with the lowest bit of one element wrong in one format.
class FaultyKernels final : public models::BurnKernels {
 public:
  FaultyKernels(models::Backend& backend, std::optional<FormatFault> fault)
      : sound_(backend.instruments().make_burn_kernels()), fault_(fault) {}

  Kernel multiply(const models::ProductShape& shape, const models::ProductMemory& memory) override {
    return [=, this, product = sound_->multiply(shape, memory)](void* stream) {
      product(stream);
      if (!fault_ || fault_->format != shape.format) return;
      if (++products_ == fault_->product || fault_->product == 0) memory.result[64] ^= std::byte{1};
    };
  }
  Kernel fill(const models::Factor& factor, models::FactorMemory memory) override {
    return sound_->fill(factor, memory);
  }
  Kernel take_digest(const models::ProductShape& shape, models::ValueRange range, std::byte* result,
                     std::uint64_t* total) override {
    return sound_->take_digest(shape, range, result, total);
  }
  Kernel predict_digest(const models::Factor& left, const models::Factor& right, std::uint64_t* total) override {
    return sound_->predict_digest(left, right, total);
  }
  Kernel write(std::byte* memory, Index bytes, const BurnPattern& pattern) override {
    return sound_->write(memory, bytes, pattern);
  }
  Kernel check_and_write(std::byte* memory, Index bytes, const BurnPattern& expected, const BurnPattern& next,
                         std::uint64_t* total) override {
    return sound_->check_and_write(memory, bytes, expected, next, total);
  }
  Kernel copy(std::byte* to, const std::byte* from, Index bytes) override { return sound_->copy(to, from, bytes); }

 private:
  std::unique_ptr<models::BurnKernels> sound_;
  std::optional<FormatFault> fault_;
  int products_ = 0;
};

/// One pass, in which the last rank has the fault.
Results burn_on_cpus(int ranks, std::optional<FormatFault> fault) {
  Results results = example_results({.ranks = ranks, .gpu_name = ""});
  ThreadJob world(ranks);
  std::vector<runtime::SharedResults> by_rank(ranks);
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      runtime::Job job([&] { return std::make_unique<ThreadWorld>(world, rank); }, 60, "host");
      const runtime::Device device{.backend = models::make_cpu_backend(1),
                                   .make_plain_backend = [] { return models::make_cpu_backend(1); }};
      FaultyKernels kernels(*device.backend, rank == ranks - 1 ? fault : std::nullopt);
      burn::run_turn(job, device, kernels, results.ranks, {}, by_rank[rank]);
    });
  }
  threads.clear();
  results.probes.burn = by_rank[0].with([](const Results& own) { return own.probes.burn; });
  results.probes.burn.planned_turns = 1;
  return results;
}

TEST_CASE(
    "a sound burn on CPUs takes each of their formats through every range, and the memory through every pattern") {
  const Results results = burn_on_cpus(2, std::nullopt);
  const Verdict verdict = judge_run(results);
  CHECK(status_of(verdict, "burn") == "pass");
  CHECK(check_named(verdict, "burn_formats").detail == "fp64, fp32, int8");
  const ProductTally& fp64 = results.probes.burn.products.front();
  CHECK(std::tuple(fp64.products, fp64.exact, fp64.compared) == std::tuple(8, 2, 6));
  CHECK(results.probes.burn.traffic.back().memory_passes >= 8);
}

TEST_CASE("a fault in one format is named on one, two and three CPUs, whether it is in every product or in one") {
  // Three products load the code. Then come two with an exact answer, and six more.
  for (const int product : {0, 4, 9}) {
    for (const NumberFormat format : {NumberFormat::fp64, NumberFormat::fp32, NumberFormat::int8}) {
      for (const int ranks : {1, 2, 3}) {
        INFO(name_of(format) << ", product " << product << ", on " << ranks);
        const Check check = check_named(judge_run(burn_on_cpus(ranks, FormatFault{format, product})), "burn");
        CHECK(check.status == Status::fail);
        CHECK(check.ranks() == std::vector{ranks - 1});
        CHECK(check.faults == std::set{"wrong." + std::string(name_of(format))});
      }
    }
  }
}

TEST_CASE("any one wrong bit of an element changes its term in a digest") {
  const auto check_bits_of = []<typename Number>(Number number) {
    using Bits = models::BitsOf<Number>;
    for (const bool exact : {false, true}) {
      const models::Digest digest{5, exact};
      const auto bits = std::bit_cast<Bits>(number);
      for (std::size_t bit = 0; bit < 8 * sizeof bits; ++bit) {
        const Bits wrong = bits ^ Bits { 1 } << bit;
        const bool is_same_number = exact && std::bit_cast<Number>(wrong) == number;  // as -0 and 0 are
        CHECK((digest.term<Number>(wrong, 77) == digest.term<Number>(bits, 77)) == is_same_number);
      }
    }
  };
  for (const int value : {0, 1, -1, 4095, -3'000'001}) {
    check_bits_of(value);
    check_bits_of(static_cast<float>(value));
    check_bits_of(static_cast<double>(value));
  }
}

TEST_CASE("ranks vote only with their own kind, and a tie convicts nobody") {
  const auto tallies_of = [](const std::vector<std::pair<std::string, std::uint64_t>>& votes) {
    std::vector<burn::RankRounds> by_rank;
    by_rank.reserve(votes.size());
    for (const auto& [kind, digest] : votes)
      by_rank.push_back({.kind = kind, .rounds = {burn::result_of_round(NumberFormat::fp64, {digest})}});
    std::vector<ProductTally> tallies;
    burn::add_to_tallies(tallies, by_rank);
    std::string marks;
    for (const ProductTally& tally : tallies) {
      if (tally.products > 0) marks += tally.outvoted > 0 ? 'x' : tally.disputed > 0 ? '?' : '.';
    }
    return marks;
  };
  CHECK(tallies_of({{"H100", 1}, {"A100", 2}, {"H100", 1}, {"A100", 2}, {"L40S", 3}}) == ".....");
  CHECK(tallies_of({{"H100", 9}, {"H100", 1}, {"H100", 8}, {"H100", 1}}) == "x.x.");
  CHECK(tallies_of({{"H100", 1}, {"H100", 1}, {"H100", 2}, {"H100", 2}, {"A100", 1}}) == "????.");
}

}  // namespace
}  // namespace gpuaccept::testing
