#include <algorithm>
#include <map>
#include <set>

#include <fmt/format.h>

#include "reporting/rules/helpers.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

constexpr std::string_view library_advice =
    "Drain nothing for this. Note the libraries that 'gpuaccept --version' lists, run 'gpuaccept selftest', and rerun "
    "with other releases of cuDNN and cuBLAS.";

class CorruptionSearch {
 public:
  explicit CorruptionSearch(const Results& results) : results_(results) {
    for (const MemoryTest& test : results.probes.memory_tests) {
      if (test.bytes > 0) patterned_.insert(test.rank);
      if (test.wrong_words == 0) continue;
      condemned_.insert(test.rank);
      faults_[test.rank].insert(
          fmt::format("read back {} of a memory pattern", counted(test.wrong_words, "wrong word")));
    }
    check_copies();
    check_tuning();
    compare_fingerprints_over_time();
    for (const DigestRound& round : results.probes.digests) compare_ranks(round);
  }

  Check conclusion() const {
    if (!faults_.empty()) return failure();
    if (!library_doubt_.empty()) return {.detail = library_doubt_, .advice = std::string(library_advice)};
    if (const std::string gap = first_gap(); !gap.empty()) return {.detail = gap};
    return {.status = Status::pass,
            .detail = results_.ranks.size() == 1 ? "the fingerprint held over time, and the memory pattern read back"
                                                 : "replicas and fingerprints agree, and the memory pattern read back"};
  }

 private:
  using Work = std::pair<std::string, std::string>;  ///< a fingerprint's test, and the kind of rank that ran it

  /// Either end may have spoilt a peer copy. One GPU is singled out if every spoilt copy of its host involves it.
  void check_copies() {
    std::map<std::string, std::vector<const CopyTest*>> spoilt_by_host;
    for (const CopyTest& test : results_.probes.copy_tests) {
      if (test.wrong_words == 0) continue;
      spoilt_copies_ = true;
      if (test.sender >= 0) {
        spoilt_by_host[results_.ranks[test.rank].host].push_back(&test);
      } else {
        faults_[test.rank].insert("had wrong words in a copy between it and its host");
      }
    }
    for (const auto& [host, spoilt] : spoilt_by_host) {
      std::map<int, std::size_t> involved;
      for (const CopyTest* test : spoilt) {
        for (const int end : {test->rank, test->sender}) ++involved[end];
      }
      const bool one_explains_all =
          std::ranges::any_of(involved, [all = spoilt.size()](const auto& each) { return each.second == all; });
      for (const auto& [rank, copies] : involved) {
        if (one_explains_all && copies < spoilt.size()) continue;
        faults_[rank].insert(
            fmt::format("sent or received wrong words in {} peer cop{}", copies, copies == 1 ? "y" : "ies"));
      }
    }
  }

  /// GPUs of one model share their tuned algorithms, so an error that they all make is the algorithms' own.
  void check_tuning() {
    std::map<Work, std::vector<const TuningTest*>> by_work;
    for (const TuningTest& test : results_.probes.tuning_tests) {
      by_work[{test.work, results_.ranks[test.rank].gpu_name}].push_back(&test);
    }
    const auto wrong = [](const TuningTest* test) { return !(test->error <= test->tolerance); };
    const auto describe = [](const TuningTest& test) {
      return fmt::format("{} is off by {:.2g}, of {:g} allowed, in {}", test.result, test.error, test.tolerance,
                         test.work);
    };
    for (const auto& [work, tests] : by_work) {
      if (std::ranges::all_of(tests, wrong)) {
        library_doubt_ = "the tuned algorithms disagree with the plain ones on every GPU, so suspect the libraries: " +
                         describe(*tests.front());
        continue;
      }
      for (const TuningTest* test : tests) {
        if (wrong(test)) faults_[test->rank].insert("computed a step unlike the plain algorithms': " + describe(*test));
      }
    }
  }

  /// An algorithm that is not deterministic, though its library says so, makes every GPU differ from itself and from
  /// all the others. Faulty GPUs do not do that all at once, so such fingerprints are evidence of nothing.
  void compare_fingerprints_over_time() {
    std::map<Work, std::map<int, std::vector<std::uint64_t>>> by_work;
    for (const DigestRound& round : results_.probes.digests) {
      for (std::size_t i = 0; round.subject == probe::fingerprint && i < round.ranks.size(); ++i) {
        by_work[{round.test, round.kinds[i]}][round.ranks[i]].push_back(round.values[i]);
      }
    }
    for (const auto& [work, by_rank] : by_work) {
      std::vector<int> unsteady;
      std::set<std::uint64_t> first_values;
      bool any_repeated = false;
      for (const auto& [rank, values] : by_rank) {
        first_values.insert(values.front());
        if (values.size() == 1) continue;
        any_repeated = true;
        repeated_.insert(rank);
        if (std::ranges::count(values, values.front()) < std::ssize(values)) unsteady.push_back(rank);
      }
      const bool none_steady = unsteady.size() == by_rank.size();
      const bool none_alike = !any_repeated && by_rank.size() > 2 && first_values.size() == by_rank.size();
      if ((none_steady && by_rank.size() > 1) || none_alike) {
        unrepeatable_.insert(work);
        library_doubt_ =
            fmt::format("none of {} GPUs could repeat {} fingerprint of {}, so suspect the libraries and not the GPUs",
                        by_rank.size(), none_steady ? "its own" : "another's", work.first);
        continue;
      }
      for (const int rank : unsteady) faults_[rank].insert("gave two fingerprints for the same work");
      condemned_.insert(unsteady.begin(), unsteady.end());
      if (none_steady) lone_and_unsteady_.insert(unsteady.front());
    }
  }

  /// The ranks outside the largest group of equal values are blamed; or all of them, if no one group is the largest.
  void compare_ranks(const DigestRound& round) {
    std::map<std::string, std::map<std::uint64_t, std::vector<int>>> by_kind;
    for (std::size_t i = 0; i < round.ranks.size(); ++i)
      by_kind[round.kinds[i]][round.values[i]].push_back(round.ranks[i]);
    const bool weights = round.subject == probe::weights;
    for (const auto& [kind, groups] : by_kind) {
      if (!weights && unrepeatable_.contains({round.test, kind})) continue;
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
          if (!weights && !tied) condemned_.insert(rank);
          faults_[rank].insert(weights ? "ended training with weights unlike the other replicas'"
                                       : "has a fingerprint unlike its peers'");
        }
      }
    }
  }

  Check failure() const {
    Check check{.status = Status::fail,
                .value = static_cast<double>(faults_.size()),
                .advice =
                    "Results from these GPUs cannot be trusted. Drain their hosts, look for ECC errors and Xids, "
                    "and run 'dcgmi diag -r 3' for the vendor. Where only the weights differ, the GPU's link "
                    "may be at fault."};
    std::vector<std::string> culprits;
    std::vector<int> ranks;
    for (const auto& [rank, faults] : faults_) {
      culprits.push_back(name_of_rank(results_, rank) + ", " + joined(faults, " and "));
      if (faults.size() > 1 || !lone_and_unsteady_.contains(rank)) ranks.push_back(rank);
    }
    check.detail = first_few(culprits);
    if (ranks.empty()) {
      check.detail += "; with no like GPU beside it, the libraries may be at fault as well as the GPU";
      check.advice =
          "Rerun on two or more like GPUs. If they all do this, suspect cuDNN and cuBLAS; if only this one "
          "does, it is faulty.";
    }
    if (spoilt_copies_) check.advice += " For wrong copies, first check PCIe ACS and the IOMMU, which can break them.";
    if (undecided_) {
      check.detail += "; no majority tells which is right";
      check.advice.insert(0, "Rerun with three or more like GPUs, to tell the bad from the good. ");
    }
    for (const bool lasting : {false, true}) {
      std::vector<int> alike = ranks;
      std::erase_if(alike, [&](int rank) { return condemned_.contains(rank) != lasting; });
      if (!alike.empty())
        check.parts.emplace_back(part_of_ranks(Part::Kind::gpu, results_, alike)).stays_with_board = lasting;
    }
    check.across_hosts = diverged_ && spans_hosts(results_);
    check.clears_the_rest = first_gap().empty() && library_doubt_.empty();
    return check;
  }

  /// What keeps agreement from being a pass; empty when nothing does.
  std::string first_gap() const {
    if (results_.probes.digests.empty() && patterned_.empty()) {
      return "no loss was NaN or infinite, but the GPUs' results were not compared";
    }
    for (const Omission& omission : results_.probes.omissions) {
      if (omission.probe != probe::fingerprint && omission.probe != probe::tuning) continue;
      return fmt::format("{} has no {}: {}", name_of_rank(results_, omission.rank),
                         omission.probe == probe::tuning ? "check of its tuned algorithms" : "fingerprint",
                         omission.reason);
    }
    for (int rank = 0; rank < std::ssize(results_.ranks); ++rank) {
      const auto gap = [&](std::string_view what) { return fmt::format("{} {}", name_of_rank(results_, rank), what); };
      if (!patterned_.contains(rank)) return gap("had no memory pattern test");
      if (!repeated_.contains(rank)) return gap("had its fingerprint taken only once");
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
  bool spoilt_copies_ = false;
  std::string library_doubt_;  ///< a fault that all GPUs share; empty without one
  std::set<Work> unrepeatable_;
  std::set<int> lone_and_unsteady_;
  std::set<int> condemned_;  ///< the board itself is known to have computed or held wrong values
  std::set<int> patterned_, matched_, repeated_;
  std::map<std::string, std::set<int>> replicated_;  ///< by test
};

}  // namespace

Check compare_gpus_results(const Results& results) {
  Check check = CorruptionSearch(results).conclusion();
  check.source = Source::ours;
  return check;
}

namespace {

using Votes =
    std::map<std::pair<std::string, std::string>, std::map<std::uint64_t, std::size_t>>;  ///< by work and kind

void add_votes(const Results& results, Votes& votes) {
  for (const DigestRound& round : results.probes.digests) {
    for (std::size_t at = 0; round.subject == probe::fingerprint && at < round.ranks.size(); ++at) {
      ++votes[{round.test, round.kinds[at]}][round.values[at]];
    }
  }
}

Checks fingerprints_against(const Results& results, Votes& votes, const std::string& whose) {
  std::set<int> compared;
  std::vector<int> odd;
  for (const DigestRound& round : results.probes.digests) {
    for (std::size_t at = 0; round.subject == probe::fingerprint && at < round.ranks.size(); ++at) {
      std::size_t all = 0;
      const auto& counts = votes[{round.test, round.kinds[at]}];
      for (const auto& [value, count] : counts) all += count;
      for (const auto& [value, count] : counts) {
        if (2 * count <= all) continue;
        compared.insert(round.ranks[at]);
        if (value != round.values[at]) odd.push_back(round.ranks[at]);
      }
    }
  }
  if (odd.empty() && compared.size() < results.ranks.size()) return {};
  Check check{.status = Status::pass, .source = Source::ours, .detail = "the fingerprints are " + whose};
  if (!odd.empty()) {
    check.status = Status::fail;
    check.detail = name_of_rank(results, odd.front()) + " has a fingerprint unlike " + whose;
    check.advice = "Results from these GPUs cannot be trusted. Keep their hosts out of service.";
    check.clears_the_rest = true;
    blame_gpus(check, results, odd);
    check.parts.back().stays_with_board = true;
  }
  return check;
}

}  // namespace

Checks fingerprints_against_first_run(const Results& retest, const Results& first, const Policy& /*policy*/) {
  Votes votes;
  add_votes(first, votes);
  return fingerprints_against(retest, votes, "the first run's");
}

Checks fingerprints_among_files(const Evidence& evidence, const Criteria& /*criteria*/) {
  if (!has_separate_runs(evidence)) return {};
  Votes votes;
  for (const Run& run : evidence.runs) add_votes(run.results, votes);
  Checks checks;
  for (const Run& run : evidence.runs) {
    for (const Check& check : fingerprints_against(run.results, votes, "that of most GPUs in the files")) {
      if (falls_short(check.status)) checks.emplace_back(check).file = run.file;
    }
  }
  return checks;
}

}  // namespace gpuaccept::acceptance
