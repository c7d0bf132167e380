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

constexpr std::string_view distrust_advice =
    "Results from these GPUs cannot be trusted. Drain their hosts, look for ECC errors and Xids, and run 'dcgmi diag "
    "-r 3' for the vendor. Where only the weights differ, the GPU's link may be at fault.";

/// The quantity in which a retest must be compared with the other hosts. See Conditions::quantity.
constexpr std::string_view fingerprints = "fingerprints";

class CorruptionSearch {
 public:
  CorruptionSearch(const Results& results, std::map<std::string, std::set<int>> spoilt_by_test)
      : results_(results), spoilt_by_test_(std::move(spoilt_by_test)) {
    for (const MemoryTest& test : results.probes.memory_tests) {
      if (test.bytes > 0) patterned_.insert(test.rank);
      if (test.wrong_words == 0) continue;
      add_fault(test.rank, "wrong.memory",
                fmt::format("read back {} of a memory pattern", counted(test.wrong_words, "wrong word")))
          .conditions.stays_with_board = true;
    }
    check_copies();
    check_tuning();
    compare_fingerprints_over_time();
    for (const DigestRound& round : results.probes.digests) compare_ranks(round);
  }

  Grades conclusion() const {
    Grades grades = failures();
    grades.add(gaps());
    grades.add({.status = Status::pass,
                .detail = results_.ranks.size() == 1
                              ? "the fingerprint held over time, and the memory pattern read back"
                              : "replicas and fingerprints agree, and the memory pattern read back"});
    return grades;
  }

 private:
  using Work = std::pair<std::string, std::string>;  ///< a fingerprint's test, and the kind of rank that ran it

  /// A GPU has one row for each kind of fault.
  PartResult& add_fault(int rank, const std::string& id, const std::string& what) {
    const PartResult row{.status = Status::fail,
                         .value = 1,
                         .part = part_of_gpu(results_, rank),
                         .fault = id,
                         .detail = name_of_rank(results_, rank) + ", " + what,
                         .advice = std::string(distrust_advice),
                         .conditions = {.quantity = std::string(fingerprints)}};
    return faults_.try_emplace({rank, id}, row).first->second;
  }

  void add_copy_fault(int rank, const std::string& what) {
    add_fault(rank, "wrong.copy", what).advice =
        fmt::format("{} For wrong copies, first check PCIe ACS and the IOMMU, which can break them.", distrust_advice);
  }

  /// Either end may have spoilt a peer copy. One GPU is singled out if every spoilt copy of its host involves it.
  void check_copies() {
    std::map<std::string, std::vector<const CopyTest*>> spoilt_by_host;
    for (const CopyTest& test : results_.probes.copy_tests) {
      if (test.wrong_words == 0) continue;
      if (test.sender >= 0) {
        spoilt_by_host[results_.ranks[test.rank].host].push_back(&test);
      } else {
        add_copy_fault(test.rank, "had wrong words in a copy between it and its host");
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
        add_copy_fault(rank,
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
        if (wrong(test))
          add_fault(test->rank, "wrong.arithmetic", "computed a step unlike the plain algorithms': " + describe(*test));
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
      for (const int rank : unsteady) {
        PartResult& row = add_fault(rank, "wrong.fingerprint", "gave two fingerprints for the same work");
        row.conditions.stays_with_board = !none_steady;
        if (!none_steady) continue;
        row.part = {};
        row.detail += "; with no like GPU beside it, the libraries may be at fault as well as the GPU";
        row.advice =
            "Rerun on two or more like GPUs. If they all do this, suspect cuDNN and cuBLAS; if only this one "
            "does, it is faulty.";
      }
    }
  }

  /// The ranks outside the largest group of equal values fail; or all of them, if no one group is the largest.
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
      std::vector<int> odd;
      for (const auto& [value, ranks] : groups) {
        if (largest > 1 || tied) (weights ? replicated_[round.test] : matched_).insert(ranks.begin(), ranks.end());
        if (tied || ranks.size() < largest) append(odd, ranks);
      }
      if (weights) std::erase_if(odd, [&](int rank) { return spoilt_by_test_[round.test].contains(rank); });
      if (odd.empty()) continue;
      for (const int rank : odd) add_mismatch(rank, weights, tied);
      if (tied) doubt_blame(odd, weights);
    }
  }

  static std::string id_of_mismatch(bool of_weights) { return of_weights ? "wrong.weights" : "wrong.fingerprint"; }

  void add_mismatch(int rank, bool of_weights, bool tied) {
    Conditions& conditions = add_fault(rank, id_of_mismatch(of_weights),
                                       of_weights ? "ended training with weights unlike the other replicas'"
                                                  : "has a fingerprint unlike its peers'")
                                 .conditions;
    // A link may be to blame for weights that diverge.
    conditions.across_hosts = of_weights && spans_hosts(results_);
    conditions.stays_with_board = conditions.stays_with_board || (!of_weights && !tied);
  }

  /// No majority tells which of these ranks is right. If they are on several hosts, none of those may be drained.
  void doubt_blame(const std::vector<int>& ranks, bool of_weights) {
    const Part group = part_of_ranks(Part::Kind::group, results_, ranks);
    PartResult* first = nullptr;
    for (const int rank : ranks) {
      const auto own = faults_.find({rank, id_of_mismatch(of_weights)});
      if (own->second.conditions.stays_with_board) continue;  // it is known to be wrong by itself
      if (first == nullptr) {
        first = &own->second;
      } else if (group.hosts.size() > 1) {
        faults_.erase(own);
      }
    }
    if (first == nullptr || !doubted_.insert(first).second) return;
    if (group.hosts.size() > 1) first->part = group;
    first->detail += "; no majority tells which is right";
    first->advice.insert(0, "Rerun with three or more like GPUs, to tell the bad from the good. ");
  }

  Grades failures() const {
    Grades grades;
    for (const auto& [key, row] : faults_) grades.add(row);
    return grades;
  }

  /// Why the agreement of this rank's results is no pass; empty when it is one.
  std::string gap_of(int rank) const {
    if (!patterned_.contains(rank)) return "had no memory pattern test";
    if (!repeated_.contains(rank)) return "had its fingerprint taken only once";
    if (results_.ranks.size() > 1 && !matched_.contains(rank))
      return "has no peer of its model and software to compare its fingerprint with";
    return "";
  }

  Grades gaps() const {
    if (!library_doubt_.empty()) return PartResult{.detail = library_doubt_, .advice = std::string(library_advice)};
    if (results_.probes.digests.empty() && patterned_.empty())
      return PartResult{.detail = "the GPUs' results were not compared"};
    std::map<int, std::string> by_rank;
    for (const Omission& omission : results_.probes.omissions) {
      if (omission.probe != probe::fingerprint && omission.probe != probe::tuning) continue;
      const char* what = omission.probe == probe::tuning ? "check of its tuned algorithms" : "fingerprint";
      by_rank.try_emplace(omission.rank, fmt::format("has no {}: {}", what, omission.reason));
    }
    for (int rank = 0; rank < std::ssize(results_.ranks); ++rank) {
      if (const std::string gap = gap_of(rank); !gap.empty()) by_rank.try_emplace(rank, gap);
    }
    std::map<std::string, std::vector<int>> ranks_by_gap;
    for (const auto& [rank, gap] : by_rank) ranks_by_gap[gap].push_back(rank);
    Grades grades;
    for (const auto& [gap, ranks] : ranks_by_gap) {
      grades.add({.part = part_of_ranks(Part::Kind::gpu, results_, ranks),
                  .detail = fmt::format("{} {}", name_of_rank(results_, ranks.front()), gap)});
    }
    for (const TrainingTest& test : results_.training) {
      if (test.world_size() == 1) continue;
      std::vector<int> uncompared;
      std::ranges::copy_if(test.ranks, std::back_inserter(uncompared), [&](int rank) {
        return !by_rank.contains(rank) &&
               !(replicated_.contains(test.name) && replicated_.at(test.name).contains(rank));
      });
      if (uncompared.empty()) continue;
      grades.add({.part = part_of_ranks(Part::Kind::gpu, results_, uncompared),
                  .detail = fmt::format("the replicas of {} were not compared", test.name)});
    }
    return grades;
  }

  const Results& results_;
  std::map<std::string, std::set<int>> spoilt_by_test_;
  std::map<std::pair<int, std::string>, PartResult> faults_;  ///< by rank and id
  std::string library_doubt_;                                 ///< a fault that all GPUs share; empty without one
  std::set<const PartResult*> doubted_;
  std::set<Work> unrepeatable_;
  std::set<int> patterned_, matched_, repeated_;
  std::map<std::string, std::set<int>> replicated_;  ///< by test
};

/// Those who gave one fingerprint.
struct Voters {
  std::size_t count = 0;
  std::set<std::string_view> hosts;
};
using VotersByValue = std::map<std::uint64_t, Voters>;
using Votes = std::map<std::pair<std::string, std::string>, VotersByValue>;  ///< by the work and the kind of rank

/// Each host votes in the first run that has its fingerprints, so retesting a wrong host cannot make it the majority.
Votes votes_of(const std::vector<const Run*>& runs) {
  Votes votes;
  std::map<std::tuple<std::string, std::string, std::string>, const Run*> first_runs;  // by work, kind and host
  for (const Run* run : runs) {
    for (const DigestRound& round : run->results.probes.digests) {
      for (std::size_t at = 0; round.subject == probe::fingerprint && at < round.ranks.size(); ++at) {
        const std::string& host = run->results.ranks[round.ranks[at]].host;
        const Run* first = first_runs.try_emplace({round.test, round.kinds[at], host}, run).first->second;
        if (first != run) continue;
        Voters& voters = votes[{round.test, round.kinds[at]}][round.values[at]];
        ++voters.count;
        voters.hosts.insert(host);
      }
    }
  }
  return votes;
}

/// Nothing unless more than half of the votes agree.
std::optional<std::uint64_t> majority_of(const VotersByValue& by_value) {
  std::size_t all = 0;
  for (const auto& [value, voters] : by_value) all += voters.count;
  for (const auto& [value, voters] : by_value) {
    if (2 * voters.count > all) return value;
  }
  return std::nullopt;
}

Grades fingerprints_against(const Run& run, const Votes& votes) {
  const Results& results = run.results;
  std::set<int> compared;
  std::set<int> odd;
  for (const DigestRound& round : results.probes.digests) {
    for (std::size_t at = 0; round.subject == probe::fingerprint && at < round.ranks.size(); ++at) {
      const VotersByValue& by_value = votes.at({round.test, round.kinds[at]});
      const std::optional<std::uint64_t> usual = majority_of(by_value);
      if (!usual) continue;
      if (*usual != round.values[at]) odd.insert(round.ranks[at]);
      // A host that is alone with its software has only its own vote to agree with.
      const std::set<std::string_view>& hosts = by_value.at(*usual).hosts;
      if (hosts.size() > 1 || !hosts.contains(results.ranks[round.ranks[at]].host)) compared.insert(round.ranks[at]);
    }
  }
  Grades grades;
  for (const int rank : odd) {
    grades.add({.file = run.file,
                .status = Status::fail,
                .value = 1,
                .source = Source::ours,
                .part = part_of_gpu(results, rank),
                .fault = "wrong.fingerprint",
                .detail = name_of_rank(results, rank) + " has a fingerprint unlike that of most GPUs in the files",
                .advice = std::string(distrust_advice),
                .conditions = {.stays_with_board = true, .quantity = std::string(fingerprints)}});
  }
  if (compared.empty()) return grades;
  grades.add({.file = run.file,
              .status = Status::pass,
              .source = Source::ours,
              .detail = "the fingerprints are those of the other hosts",
              .conditions = {.quantity = std::string(fingerprints)},
              .ranks = to_vector(compared)});
  return grades;
}

}  // namespace

Grades compare_gpus_results(const Results& results, const std::map<std::string, std::set<int>>& spoilt_by_test) {
  Grades grades = CorruptionSearch(results, spoilt_by_test).conclusion();
  for (PartResult& row : grades.rows) row.source = Source::ours;
  return grades;
}

Grades fingerprints_among_files(const Evidence& evidence, const Criteria& /*criteria*/) {
  const std::vector<const Run*> runs = in_order_of_time(evidence);
  if (runs.size() < 2) return {};
  const Votes votes = votes_of(runs);
  Grades grades;
  for (const Run* run : runs) grades.add(fingerprints_against(*run, votes));
  return grades;
}

}  // namespace gpuaccept::acceptance
