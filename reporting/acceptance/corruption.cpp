// The part of `integrity` that compares the GPUs' results.
#include <algorithm>
#include <map>
#include <set>

#include <fmt/format.h>

#include "reporting/acceptance/culprits.hpp"
#include "reporting/acceptance/rules.hpp"

namespace gpuaccept::acceptance {
namespace {

class CorruptionSearch {
 public:
  explicit CorruptionSearch(const Results& results) : results_(results) {
    for (const MemoryTest& test : results.probes.memory_tests) {
      if (test.bytes > 0) patterned_.insert(test.rank);
      if (test.wrong_words == 0) continue;
      faults_[test.rank].insert(fmt::format("read back {} wrong word{} of a memory pattern", test.wrong_words,
                                            test.wrong_words == 1 ? "" : "s"));
    }
    for (const DigestRound& round : results.probes.digests) {
      compare_ranks(round);
      if (round.subject == probe::fingerprint) compare_with_earlier(round);
    }
  }

  Check conclusion() const {
    if (!faults_.empty()) return failure();
    if (const std::string gap = first_gap(); !gap.empty()) return {.detail = gap};
    return {.status = Status::pass,
            .detail = results_.ranks.size() == 1 ? "the fingerprint held over time, and the memory pattern read back"
                                                 : "replicas and fingerprints agree, and the memory pattern read back"};
  }

 private:
  /// The ranks outside the largest group of equal values are blamed; or all of them, if no one group is the largest.
  void compare_ranks(const DigestRound& round) {
    std::map<std::string, std::map<std::uint64_t, std::vector<int>>> by_kind;
    for (std::size_t i = 0; i < round.ranks.size(); ++i)
      by_kind[round.kinds[i]][round.values[i]].push_back(round.ranks[i]);
    const bool weights = round.subject == probe::weights;
    for (const auto& [kind, groups] : by_kind) {
      std::multiset<std::size_t> sizes;
      for (const auto& [value, ranks] : groups) sizes.insert(ranks.size());
      const std::size_t largest = *sizes.rbegin();
      const bool tied = sizes.count(largest) > 1;
      undecided_ = undecided_ || tied;
      for (const auto& [value, ranks] : groups) {
        for (const int rank : ranks) {
          if (largest > 1 || tied) (weights ? replicated_[round.test] : matched_).insert(rank);
          if (!tied && ranks.size() == largest) continue;
          diverged_ = diverged_ || weights;
          faults_[rank].insert(weights ? "ended training with weights unlike the other replicas'"
                                       : "has a fingerprint unlike its peers'");
        }
      }
    }
  }

  void compare_with_earlier(const DigestRound& round) {
    for (std::size_t i = 0; i < round.ranks.size(); ++i) {
      const int rank = round.ranks[i];
      const auto [first, is_new] = first_fingerprints_.try_emplace({round.test, round.kinds[i], rank}, round.values[i]);
      if (is_new) continue;
      repeated_.insert(rank);
      if (first->second != round.values[i]) faults_[rank].insert("gave two fingerprints for the same work");
    }
  }

  Check failure() const {
    Check check{.status = Status::fail,
                .value = static_cast<double>(faults_.size()),
                .advice =
                    "Results from these GPUs cannot be trusted. Drain their hosts, look for ECC errors and Xids, "
                    "and run 'dcgmi diag -r 3' for the vendor. Where only the weights differ, the GPU's link "
                    "may be at fault."};
    CulpritList culprits;
    std::vector<int> ranks;
    for (const auto& [rank, faults] : faults_) {
      std::string text;
      for (const std::string& fault : faults) text += (text.empty() ? ", " : " and ") + fault;
      culprits.add(name_of_part(results_, rank) + text);
      ranks.push_back(rank);
    }
    check.detail = culprits.text();
    if (undecided_) {
      check.detail += "; no majority tells which is right";
      check.advice.insert(0, "Rerun with three or more like GPUs, to tell the bad from the good. ");
    }
    blame(check, results_, ranks);
    check.across_hosts = diverged_ && results_.ranks.front().host != results_.ranks.back().host;
    check.clears_the_rest = first_gap().empty();
    return check;
  }

  /// What keeps agreement from being a pass; empty when nothing does.
  std::string first_gap() const {
    if (results_.probes.digests.empty() && patterned_.empty()) {
      return "no loss was NaN or infinite, but the GPUs' results were not compared";
    }
    for (const Omission& omission : results_.probes.omissions) {
      if (omission.probe != probe::fingerprint) continue;
      return fmt::format("{} has no fingerprint: {}", name_of_part(results_, omission.rank), omission.reason);
    }
    for (int rank = 0; rank < std::ssize(results_.ranks); ++rank) {
      const auto gap = [&](std::string_view what) { return fmt::format("{} {}", name_of_part(results_, rank), what); };
      if (!patterned_.contains(rank)) return gap("had no memory pattern test");
      if (!repeated_.contains(rank)) return gap("did not repeat its fingerprint");
      if (results_.ranks.size() > 1 && !matched_.contains(rank)) {
        return gap("has no peer of its model and software to compare its fingerprint with");
      }
    }
    for (const TrainingTest& test : results_.training) {
      const auto compared = replicated_.find(test.name);
      if (test.world_size() > 1 && (compared == replicated_.end() || compared->second.size() < test.ranks.size())) {
        return fmt::format("the replicas of {} were not compared", test.name);
      }
    }
    return "";
  }

  const Results& results_;
  std::map<int, std::set<std::string>> faults_;  ///< by rank
  bool undecided_ = false;
  bool diverged_ = false;  ///< some replicas did, for which a link may be to blame
  std::map<std::tuple<std::string, std::string, int>, std::uint64_t> first_fingerprints_;  ///< by test, kind and rank
  std::set<int> patterned_, matched_, repeated_;
  std::map<std::string, std::set<int>> replicated_;  ///< by test
};

}  // namespace

Check compare_gpus_results(const Results& results) {
  Check check = CorruptionSearch(results).conclusion();
  check.source = Source::ours;
  return check;
}

}  // namespace gpuaccept::acceptance
