// `integrity`: whether any result was wrong, in training, in the collectives or in a table of nccl-tests.
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/rules/host/node_check.hpp"
#include "reporting/rules/network/nccl_tests.hpp"
#include "reporting/rules/wrong_products.hpp"
#include "reporting/rules/wrong_steps.hpp"

namespace gpuaccept::acceptance {
namespace {

/// One group's wrong result.
struct WrongResult {
  std::string what;
  std::vector<int> group;
  std::vector<int> suspects;
  bool sender_known = false;  ///< several ranks got wrong values from the one suspect, and from no other
  bool whole_group = false;
  bool either_end = false;  ///< one rank got wrong values from one other, and both are suspects
};

/// `senders_by_receiver` has the ranks that got wrong values, each with the one rank that they came from, or -1.
WrongResult wrong_result_of(Collective collective, const std::map<int, int>& senders_by_receiver,
                            const std::vector<int>& group, std::string what) {
  WrongResult wrong{std::move(what), group, keys_of(senders_by_receiver)};
  std::set<int> senders;
  for (const auto& [receiver, its_sender] : senders_by_receiver) senders.insert(its_sender);
  const int sender = senders.size() == 1 ? *senders.begin() : -1;
  // A broadcast has but one sender, whoever spoils it on the way.
  wrong.sender_known = sender >= 0 && wrong.suspects.size() > 1 && collective != Collective::broadcast;
  if (wrong.sender_known) {
    wrong.suspects = {sender};
  } else if (sender >= 0 && std::ranges::count(wrong.suspects, sender) == 0) {
    wrong.suspects.push_back(sender);
    wrong.either_end = true;
  }
  wrong.whole_group = wrong.suspects.size() == group.size() && group.size() > 1;
  return wrong;
}

/// A retest must make the same exchange again, since its wrong values may have shown in no other.
std::string name_of_exchange(const Sweep& sweep) {
  std::string name(name_of(sweep.collective));
  if (sweep.scope == SweepScope::unequal_blocks) name += " with unequal blocks";
  if (sweep.scope == SweepScope::across_rails) name += " across rails";
  return name;
}

WrongResult wrong_result_in(const Sweep& sweep, std::size_t size, const std::vector<int>& group) {
  const std::span<const SweepCell> row = sweep.row(size);
  std::map<int, int> senders;
  for (const int rank : group) {
    if (row[rank].wrong_values > 0) senders[rank] = row[rank].wrong_sender;
  }
  if (senders.empty()) return {};
  return wrong_result_of(
      sweep.collective, senders, group,
      fmt::format("{} of {} bytes on {} ranks", name_of_exchange(sweep), row[group[0]].bytes, group.size()));
}

struct CheckedResults {
  std::int64_t count = 0;
  std::vector<WrongResult> wrong;
};

CheckedResults checked_results(const FabricTest& test) {
  CheckedResults checked;
  const auto add = [&](WrongResult result) {
    ++checked.count;
    if (!result.suspects.empty()) checked.wrong.push_back(std::move(result));
  };
  for (const Sweep& sweep : test.sweeps) {
    for (const std::vector<int>& group : sweep.groups()) {
      for (std::size_t size = 0; size < sweep.sizes(); ++size) {
        if (sweep.row(size)[group[0]].bytes > 0) add(wrong_result_in(sweep, size, group));
      }
    }
  }
  for (const std::vector<PairTest>* pairs : {&test.pairs, &test.nvlink_pairs, &test.bisection}) {
    for (const PairTest& pair : *pairs) {
      WrongResult result{.what = "pair test", .group = {pair.ranks[0], pair.ranks[1]}};
      for (const int end : {0, 1}) {
        if (pair.wrong_values[end] > 0) result.suspects.push_back(pair.ranks[end]);
      }
      result.whole_group = result.suspects.size() == 2;
      add(std::move(result));
    }
  }
  return checked;
}

/// A wrong value spreads: one bad rank spoils a whole all-reduce. So the narrowest evidence names the culprits, and
/// wider evidence adds to them only where they cannot explain it. Suspects on several hosts stay one group, since any
/// of them may have made the value.
std::vector<Part> sources_of(std::vector<WrongResult>& results_in_error, const Results& results) {
  std::ranges::stable_sort(results_in_error, {}, [](const WrongResult& wrong) {
    return std::pair(!wrong.sender_known, wrong.suspects.size());
  });
  std::set<int> culprits;
  std::set<int> bad_senders;
  std::vector<Part> parts;
  for (const WrongResult& wrong : results_in_error) {
    const auto among = [](const std::set<int>& set) { return [&set](int rank) { return set.contains(rank); }; };
    const bool explained =
        std::ranges::any_of(wrong.suspects, among(culprits)) || std::ranges::any_of(wrong.group, among(bad_senders));
    if (wrong.sender_known) {
      bad_senders.insert(wrong.suspects[0]);
    } else if (explained) {
      continue;
    }
    const Part group = part_of_ranks(Part::Kind::group, results, wrong.suspects);
    if (group.hosts.size() == 1 || !(wrong.whole_group || wrong.either_end)) {
      culprits.insert(wrong.suspects.begin(), wrong.suspects.end());
      continue;
    }
    const auto is_inside = [&](const Part& smaller) { return std::ranges::includes(group.ranks, smaller.ranks); };
    if (std::ranges::none_of(parts, is_inside)) parts.push_back(group);
  }
  if (!culprits.empty()) parts.insert(parts.begin(), part_of_ranks(Part::Kind::gpu, results, to_vector(culprits)));
  return parts;
}

/// The collectives that the pass swept; or only those that gave wrong values.
std::set<std::string> collectives_in(const FabricTest& test, bool only_wrong) {
  std::set<std::string> names;
  for (const Sweep& sweep : test.sweeps) {
    const bool has_wrong =
        std::ranges::any_of(sweep.cells, [](const SweepCell& cell) { return cell.wrong_values > 0; });
    if (has_wrong || !only_wrong) names.insert("the " + name_of_exchange(sweep));
  }
  const auto is_wrong = [](const PairTest& pair) { return pair.wrong_values[0] + pair.wrong_values[1] > 0; };
  for (const std::vector<PairTest>* pairs : {&test.pairs, &test.nvlink_pairs}) {
    if (only_wrong ? std::ranges::any_of(*pairs, is_wrong) : !pairs->empty())
      names.insert(pairs == &test.pairs ? "the pairs on the network" : "the pairs on NVLink");
  }
  return names;
}

std::string advice_on_wrong(const WrongResult& clearest) {
  return clearest.whole_group
             ? "Every rank of a group had the wrong values, so any of them may have made them. Rerun with all "
               "the collectives, which tell senders from receivers, and then on half of these ranks."
             : "These ranks sent or held wrong values. Keep them out of service, and check their GPUs, NVLinks "
               "and adapters for errors.";
}

/// Of the known values that a test's groups exchanged when they had trained.
Grades wrong_collectives_after(const Results& results, const TrainingTest& test, const Policy& policy) {
  if (test.wrong_collectives.empty()) return {};
  // By the step that the exchange followed, its collective, and its group's first rank.
  std::map<std::tuple<std::int64_t, Collective, int>, std::map<int, int>> exchanges;
  for (const WrongCollective& wrong : test.wrong_collectives)
    exchanges[{wrong.after_step, wrong.collective, group_with(test, wrong.rank).front()}][wrong.rank] = wrong.sender;
  std::vector<WrongResult> wrong;
  for (auto& [exchange, senders] : exchanges) {
    // The sender's values reached its other receivers whole.
    if (senders.size() == 1 && test.world_size() > 2) senders.begin()->second = -1;
    const auto& [step, collective, first_rank] = exchange;
    wrong.push_back(wrong_result_of(
        collective, senders, to_vector(group_with(test, first_rank)),
        fmt::format("the {} gave wrong values after step {} of {}", name_of(collective), step, test.name)));
  }
  Grades grades;
  for (const Part& source : sources_of(wrong, results)) {
    grades.add(
        {.status = Status::fail,
         .value = 1,
         .source = Source::ours,
         .part = source,
         .fault = "wrong.collective",
         .detail = wrong.front().what,
         .advice = advice_on_wrong(wrong.front()),
         .conditions = conditions_of_wrong_collective(results, test, std::get<0>(exchanges.begin()->first), policy)});
  }
  return grades;
}

Grades collective_integrity_of(const FabricTest& test, const Results& results) {
  CheckedResults checked = checked_results(test);
  const bool whole = test.complete && checked.count > 0;
  PartResult row{
      .test = results.sweeps_only() ? "" : test.name,
      .status = whole ? Status::pass : Status::not_measured,
      .required = true,
      .source = Source::ours,
      .detail = whole ? fmt::format("all {} results of collectives were right", checked.count)
                      : "not all the results of collectives were computed",
      .conditions = {
          .across_hosts = spans_hosts(results), .of_collectives = true, .measurements = collectives_in(test, false)}};
  Grades grades = row;
  if (checked.wrong.empty()) return grades;

  const std::vector<Part> sources = sources_of(checked.wrong, results);
  const WrongResult& clearest = checked.wrong.front();
  row.status = Status::fail;
  row.fault = "wrong.collective";
  row.conditions.measurements = collectives_in(test, true);
  row.value = static_cast<double>(checked.wrong.size());
  row.detail = fmt::format("{} of {} results of collectives were wrong, as in the {}", checked.wrong.size(),
                           checked.count, clearest.what);
  row.advice = advice_on_wrong(clearest);
  for (const Part& source : sources) {
    row.part = source;
    grades.add(row);
    row.value.reset();  // the first row has counted them all
  }
  return grades;
}

/// By step: the ranks whose loss was first not finite there.
std::map<std::int64_t, std::vector<int>> first_bad_losses(const TrainingTest& test, std::size_t repeat) {
  std::map<std::int64_t, std::vector<int>> ranks_by_step;
  for (const OutlyingStep& step : test.outlying_steps) {
    if (step.repeat == static_cast<int>(repeat) && !std::isfinite(step.loss))
      ranks_by_step[step.step].push_back(step.rank);
  }
  for (std::size_t rank = 0; rank < test.ranks.size() && !test.summarised; ++rank) {
    const auto row = test.row(test.loss, repeat, rank).first(static_cast<std::size_t>(test.steps_run[repeat]));
    const auto seconds = test.row(test.step_seconds, repeat, rank);
    const auto step = std::ranges::find_if(row, [](float loss) { return !std::isfinite(loss); }) - row.begin();
    // With no time either, the step is missing rather than wrong, and `completion` says so.
    if (step < std::ssize(row) && !std::isnan(seconds[step])) ranks_by_step[step].push_back(test.ranks[rank]);
  }
  return ranks_by_step;
}

/// A token's loss also depends on the GPUs of its experts, so any of those may have made a bad one.
PartResult row_of_bad_loss_among_experts(PartResult row, const Results& results, const TrainingTest& test) {
  std::vector<int> suspects;
  const auto size = static_cast<std::size_t>(test.expert_ranks);
  for (std::size_t first = 0; first + size <= test.ranks.size(); first += size) {
    const std::span<const int> group = std::span(test.ranks).subspan(first, size);
    if (std::ranges::find_first_of(group, row.part.ranks) != group.end()) append(suspects, group);
  }
  row.part = part_of_ranks(Part::Kind::group, results, suspects);
  row.advice =
      "Any GPU that shares these experts may have computed the bad value. Rerun with --checked, which names it.";
  return row;
}

PartResult row_of_bad_loss(const Results& results, const TrainingTest& test, const std::vector<int>& ranks,
                           std::size_t repeat, std::int64_t step, const Policy& policy) {
  const std::span<const std::int64_t> earlier_repeats = std::span(test.steps_run).first(repeat);
  const std::int64_t step_of_test = std::accumulate(earlier_repeats.begin(), earlier_repeats.end(), step + 1);
  const bool all_at_once = std::ssize(ranks) >= test.world_size() && test.world_size() > 1;
  return {
      .test = test.name,
      .status = Status::fail,
      .part = part_of_ranks(all_at_once ? Part::Kind::group : Part::Kind::gpu, results, ranks),
      .fault = "wrong.loss",
      .detail = fmt::format("the loss is not finite from step {} of repeat {}", step + 1, repeat + 1),
      .advice =
          ranks.size() == test.ranks.size()
              ? "Every rank lost it at once, as with too high a --learning-rate. If it happens at the default rate, "
                "halve the node list until the GPU that corrupts the gradients is found."
              : "These GPUs computed a bad value before the others did. Check them for ECC errors and Xids, and "
                "rerun.",
      .conditions = conditions_of_wrong_value(results, test, step_of_test, policy)};
}

/// The next all-reduce spreads a NaN through its group, so only the ranks of each group that had it first are blamed.
/// It adds all the ranks of those groups to `spoilt`.
Grades non_finite_losses(const Results& results, const TrainingTest& test, const Policy& policy,
                         std::set<int>& spoilt) {
  Grades grades;
  for (std::size_t repeat = 0; repeat < test.repeats(); ++repeat) {
    for (const auto& [step, all] : first_bad_losses(test, repeat)) {
      std::vector<int> ranks = all;
      std::erase_if(ranks, [&](int rank) { return spoilt.contains(rank); });
      if (ranks.empty()) continue;
      const PartResult row = row_of_bad_loss(results, test, ranks, repeat, step, policy);
      const bool blames_gpus_for_shared_work = test.expert_ranks > 1 && row.part.kind == Part::Kind::gpu;
      grades.add(blames_gpus_for_shared_work ? row_of_bad_loss_among_experts(row, results, test) : row);
      std::ranges::sort(ranks);
      const auto is_blamed = [&](int rank) { return std::ranges::binary_search(ranks, rank); };
      for (std::size_t first = 0; first < test.ranks.size(); first += test.world_size()) {
        const std::span<const int> group = std::span(test.ranks).subspan(first, test.world_size());
        if (std::ranges::any_of(group, is_blamed)) spoilt.insert(group.begin(), group.end());
      }
    }
  }
  return grades;
}

/// The test's own checks have told who is at fault in these groups, which replicas' weights could only blur.
void add_groups_with_known_fault(const TrainingTest& test, std::set<int>& spoilt) {
  const auto add_group_of = [&](int rank) {
    if (spoilt.contains(rank)) return;
    const std::span<const int> group = group_with(test, rank);
    spoilt.insert(group.begin(), group.end());
  };
  for (const WrongStep& wrong : test.wrong_steps) {
    if (wrong.fault == StepFault::state) add_group_of(wrong.rank);
  }
  for (const WrongCollective& wrong : test.wrong_collectives) add_group_of(wrong.rank);
}

Grades training_integrity_of(const Results& results, const Policy& policy) {
  Grades of_tests;
  std::map<std::string, std::set<int>> spoilt_by_test;
  std::set<std::string> trained;
  for (const TrainingTest& test : results.training) {
    of_tests.add(non_finite_losses(results, test, policy, spoilt_by_test[test.name]));
    of_tests.add(wrong_steps_in(results, test, policy));
    of_tests.add(wrong_collectives_after(results, test, policy));
    add_groups_with_known_fault(test, spoilt_by_test[test.name]);
    trained.merge(measurements_in(results, test));
  }
  Grades grades = compare_gpus_results(results, spoilt_by_test);
  for (PartResult& row : grades.rows) {
    if (row.status == Status::pass) row.conditions.measurements = trained;
  }
  grades.add(of_tests);
  return grades;
}

Grades integrity_of(const Results& results, const Criteria& criteria) {
  Grades grades = wrong_products_of_probes(results, criteria.policy);
  if (!results.sweeps_only()) grades.add(training_integrity_of(results, criteria.policy));
  for (const FabricTest& test : results.fabric) grades.add(collective_integrity_of(test, results));
  return grades;
}

}  // namespace

const Rule rules::integrity{
    .id = "integrity",
    .retest = {Redo::any_training, Load::any},
    .value = "The GPUs' results, compared bit for bit. Any difference fails.",
    .limits = {shared_fault},
    .of_run = integrity_of,
    .of_other_files = integrity_in_nccl_tests,
    .of_node = once_loaded(integrity_of),
    .among_files = fingerprints_among_files,
};

}  // namespace gpuaccept::acceptance
