// A retest is a later run on some hosts of an acceptance, as after a repair. A job's later attempt is one too. It
// replaces the rows that it measured again in the same way, and nothing else.
#include <fmt/format.h>

#include "reporting/analysis/burn.hpp"
#include "reporting/results/run_settings.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/coverage_limits.hpp"
#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/rules/wrong_steps.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/load.hpp"
#include "reporting/verdict/repeated_plan.hpp"
#include "reporting/verdict/steps.hpp"

namespace gpuaccept::acceptance {
namespace {

bool is_full_size(const TrainingTest& test) { return test.workload.size == "full"; }

/// Whether a row of the retest does the work of the earlier one.
bool repeats(const Row& again, const Row& row) {
  if (again.replaced || again.conditions.of_collectives != row.conditions.of_collectives) return false;
  const bool of_unfinished_test = again.training != nullptr && !ran_to_the_end(*again.training);
  if (of_unfinished_test && !again.run->results.complete) return false;
  // To show one term of the order says nothing of another.
  if (row.rule == &rules::order && again.term.key != row.term.key) return false;
  const Redo redo = row.rule->retest.redo;
  if (row.training == nullptr || redo == Redo::any_training) return true;
  if (again.training == nullptr || !same_workload(*row.training, *again.training)) return false;
  // A larger test has laxer limits, and a smaller one less to go wrong.
  return redo == Redo::same_workload || again.training->world_size() == row.training->world_size();
}

/// Whether a retest's warning has a value that failed before. A limit may only warn where a run has few hosts.
bool fails_the_earlier_limit(const Row& again, const Row& row) {
  const bool comparable = again.value && row.threshold && again.unit == row.unit && again.fault == row.fault;
  if (row.status != Status::fail || again.status != Status::warn || !comparable) return false;
  return row.comparison.starts_with('<') ? *again.value >= *row.threshold : *again.value <= *row.threshold;
}

/// One of the measurements that showed the row's fault, and that none of these rows took; empty if they took all.
std::string measurement_left_out(const std::vector<Row*>& again, const Row& row) {
  if (!falls_short(row.status)) return "";
  for (const std::string& measurement : row.conditions.measurements) {
    const auto took_it = [&](const Row* each) { return each->conditions.measurements.contains(measurement); };
    if (std::ranges::none_of(again, took_it)) return measurement;
  }
  return "";
}

/// The tests whose workloads count towards the training that a retest of the row must do.
std::span<const TrainingTest> tests_that_showed(const Row& row) {
  if (row.training != nullptr) return {row.training, 1};
  for (const TrainingTest& test : row.run->results.training) {
    if (row.conditions.measurements.contains(training_on(test.workload))) return {&test, 1};
  }
  return row.run->results.training;
}

bool blames_one_host(const Row& row) {
  return is_on_one_host(row.part.kind) || (row.part.kind == Part::Kind::group && row.hosts.size() == 1);
}

/// A job sets a node aside for such a failure. If it takes that node back, it is held to all that a retest is.
bool rejects_its_node(const Row& row) {
  return row.status == Status::fail && is_on_one_host(row.part.kind) && !row.rule->follows_slowest;
}

/// Wrong values come now and then, and their suspects stay in the job if no single one is to blame.
bool is_wrong_result_of_group(const Row& row) {
  return row.status == Status::fail && row.fault.starts_with("wrong.") && row.part.kind == Part::Kind::group;
}

using RowsByRun = std::map<const Run*, std::vector<Row*>>;

/// One later run, and what it does to the rows of earlier ones.
class Retest {
 public:
  Retest(const Table& table, const Run& run, RowsByRun& rows_by_run, const std::set<std::string>& ever_blamed,
         double owed_soak_seconds)
      : table_(table),
        delivery_(table.delivery),
        run_(run),
        attempts_(table.delivery.attempts_until(run)),
        rows_by_run_(rows_by_run),
        ever_blamed_(ever_blamed),
        owed_soak_seconds_(owed_soak_seconds) {}

  void try_to_replace(Row& row) {
    if (row.part.kind == Part::Kind::fleet) leave_blame_with_the_fleet(row);
    std::vector<Row*> again;
    std::string objection = objection_to_run(row);
    if (objection.empty()) objection = objection_to_results(row, again);
    row.retest = &run_;
    row.retest_remark = objection;
    if (!objection.empty()) return;
    Status result = Status::not_applicable;
    for (Row* successor : again) {
      result = worse(result, successor->status);
      // A fault that is still there must not become easier to clear with each retest.
      if (!falls_short(successor->status)) continue;
      for (const auto seconds : {&Conditions::load_seconds, &Conditions::burn_seconds})
        successor->conditions.*seconds = std::max(successor->conditions.*seconds, row.conditions.*seconds);
    }
    row.replaced = true;
    row.replaced_by = run_.file;
    row.retest_remark = fmt::format("the same check gave {} there", name_of(result));
    if (tuning_variables(run_.results.provenance) != tuning_variables(row.run->results.provenance))
      row.retest_remark += ", with other NCCL, CUDA or network variables";
  }

 private:
  bool merely_goes_on_after(const Row& row) const { return job_of(*row.run) == job_of(run_) && !rejects_its_node(row); }

  /// A run on one host cannot tell that the others share its fault. The earlier run has shown that they do.
  void leave_blame_with_the_fleet(const Row& row) {
    if (delivery_.ranks_by_host(run_).size() > 1) return;
    for (Row* again : rows_on(row.rule, delivery_.ranks_by_host(run_).begin()->first)) {
      if (!falls_short(again->status) || again->fault != row.fault || !is_on_one_host(again->part.kind)) continue;
      again->part.kind = Part::Kind::fleet;
      again->part.name = row.part.name;
      again->part.serial.clear();
      again->board = nullptr;
    }
  }

  /// True if the retest used every GPU that the first run used on this host. Match by UUID, or by PCI address for a
  /// replaced board. A rebuilt VM changes both, so also accept a retest that used all of the host's GPUs.
  bool drives_the_same_gpus(const Run& first, const std::string& host) const {
    const std::span<const int> before = delivery_.ranks_on(first, host);
    const std::span<const int> now = delivery_.ranks_on(run_, host);
    const bool was_set_aside = before.empty();
    if (now.empty() || now.size() < (was_set_aside ? delivery_.most_on_a_host(first) : before.size())) return false;
    const auto is_driven_again = [&](int earlier) {
      const Rank& then = first.results.ranks[earlier];
      return !then.has_gpu() || std::ranges::any_of(now, [&](int rank) {
        const Rank& gpu = run_.results.ranks[rank];
        return gpu.gpu_uuid == then.gpu_uuid || (!gpu.pci_address.empty() && gpu.pci_address == then.pci_address);
      });
    };
    if (std::ranges::all_of(before, is_driven_again)) return true;
    const std::vector<HostInventory>& hosts = run_.results.inventory.hosts;
    const auto listed = std::ranges::find(hosts, run_.results.ranks[now.front()].host, &HostInventory::host);
    return listed != hosts.end() && listed->gpus.size() == now.size();
  }

  /// A host that was blamed may have been swapped whole. But if no board is where it was, and a sound host or a GPU
  /// model has changed too, then this is another cluster.
  bool is_of_other_hardware(const Run& first) const {
    bool unexplained_change = false;
    for (const auto& [host, ranks] : delivery_.ranks_by_host(run_)) {
      for (const int earlier : delivery_.ranks_on(first, host)) {
        const Rank& then = first.results.ranks[earlier];
        const Rank& now = run_.results.ranks[ranks.front()];
        if (then.gpu_uuid.empty() || now.gpu_uuid.empty()) continue;
        const auto is_this_board = [&](int rank) { return run_.results.ranks[rank].gpu_uuid == then.gpu_uuid; };
        if (std::ranges::any_of(ranks, is_this_board)) return false;
        if (!ever_blamed_.contains(host) || now.gpu_name != then.gpu_name) unexplained_change = true;
      }
    }
    return unexplained_change;
  }

  /// Why the retest can replace nothing at all of that run; empty when it can.
  std::string objection_to_all_of(const Run& first) const {
    const Results& now = run_.results;
    if (first_event(now, EventKind::drill) != nullptr) return "the retest is a drill";
    if (is_of_other_hardware(first)) return "the retest is of other hardware under the same host names";
    if (!on_cpus(first.results.ranks) && !std::ranges::all_of(now.ranks, &Rank::has_gpu))
      return "the retest used no GPU";
    const bool was_full_size = std::ranges::any_of(first.results.training, is_full_size);
    if (was_full_size && !std::ranges::all_of(now.training, is_full_size)) return "the retest trained a tiny model";
    return "";
  }

  /// Why the retest did not do what the row's rule asks for; empty when it did.
  std::string objection_to_run(const Row& row) {
    const Results& now = run_.results;
    const Run& first = *row.run;
    const Redo redo = row.rule->retest.redo;
    if (redo == Redo::never) return "no retest can replace it; run the acceptance again";
    const bool is_unexplained = row.fault == unexplained_ending || is_wrong_result_of_group(row);
    if (is_unexplained && job_of(first) == job_of(run_)) return "its cause was not found";
    if (redo == Redo::inventory && now.inventory.hosts.empty()) return "the retest took no inventory: use 'accept'";
    const bool needs_training = redo != Redo::collectives && !row.conditions.of_collectives;
    if (needs_training && now.sweeps_only()) return "the retest trained nothing";
    // A job does not run again the tests that an earlier attempt finished, so those must count by themselves.
    const bool needs_one_test = row.training != nullptr && (redo == Redo::same_test || redo == Redo::same_workload);
    const bool is_attempt_of_retest = !run_.continued_in.empty() && job_of(first) != job_of(run_);
    if (!now.complete && !(needs_one_test && is_attempt_of_retest)) return "the retest did not finish";
    if (!objections_.contains(&first)) objections_[&first] = objection_to_all_of(first);
    if (!merely_goes_on_after(row) && !objections_[&first].empty()) return objections_[&first];

    const auto is_driven = [&](const std::string& host) { return drives_the_same_gpus(first, host); };
    if (!std::ranges::all_of(row.hosts, is_driven)) {
      return row.hosts.size() == 1 ? "the retest did not drive the same GPUs of these hosts"
                                   : "it must be rerun on all of " + slurm_host_list(row.hosts);
    }
    if (row.conditions.whole_network && !has_nearly_all_hosts_of(run_, first, delivery_, table_.policy()))
      return "it must be rerun on all the hosts";
    if (row.conditions.across_hosts && delivery_.ranks_by_host(run_).size() < 2)
      return "it must be rerun across hosts: add some good ones";
    if (row.part.kind == Part::Kind::path && !tests_path_again(now, first.results, row.part))
      return "the retest did not pair these two hosts: give --all-pairs";
    return redo == Redo::whole_plan ? objection_to_plan(table_, row, attempts_that_count(row), owed_soak_seconds_) : "";
  }

  /// This run, and the attempts of its job that led up to it: with the row's hosts, and since they last had its fault.
  std::vector<const Run*> attempts_that_count(const Row& row) const {
    const auto shows_the_fault = [&](const Row* again) {
      return again->rule == row.rule && falls_short(again->status) && !again->part.hosts.empty() &&
             std::ranges::find_first_of(again->hosts, row.hosts) != again->hosts.end();
    };
    std::vector<const Run*> counted;
    for (const Run* attempt : attempts_) {
      const auto had_host = [&](const std::string& host) { return !delivery_.ranks_on(*attempt, host).empty(); };
      const bool is_later = delivery_.place_of(*attempt) > delivery_.place_of(*row.run);
      if (attempt != &run_ && std::ranges::any_of(rows_by_run_[attempt], shows_the_fault)) {
        counted.clear();
      } else if (attempt == &run_ || (is_later && std::ranges::all_of(row.hosts, had_host))) {
        counted.push_back(attempt);
      }
    }
    return counted;
  }

  /// The retest's rows of a rule that affect a host.
  const std::vector<Row*>& rows_on(const Rule* rule, const std::string& host) {
    const auto [by_host, is_new] = index_.try_emplace(rule);
    if (is_new) {
      for (Row* row : rows_by_run_[&run_]) {
        if (row->rule != rule) continue;
        for (const std::string& each : row->hosts) by_host->second[each].push_back(row);
      }
    }
    return by_host->second[host];
  }

  /// Whether those rows give each GPU of the host a result. What could not be measured before may turn out not to
  /// apply, as `fabric` does not to one GPU.
  bool measure_each_gpu(const std::vector<Row*>& again, const std::string& host, const Row& row) const {
    if (std::ranges::count(again, Status::not_measured, &Row::status) > 0) return false;
    const bool may_be_moot = row.status == Status::not_measured && run_.results.from_accept();
    return std::ranges::all_of(delivery_.ranks_on(run_, host), [&](int rank) {
      return std::ranges::any_of(again, [&](const Row* each) {
        return (each->status != Status::not_applicable || may_be_moot) &&
               std::ranges::binary_search(*each->ranks, rank);
      });
    });
  }

  /// A part that fell behind its peers must be compared with them again, unless the retest has all of them itself.
  bool lacks_peers(const std::vector<Row*>& again, const Row& row) const {
    if (row.conditions.quantity.empty() || !falls_short(row.status)) return false;
    const auto was_compared = [&](const Row* each) {
      return each->conditions.quantity == row.conditions.quantity || each->status == Status::fail;
    };
    if (std::ranges::any_of(again, was_compared) || merely_goes_on_after(row)) return false;
    return !std::ranges::all_of(delivery_.ranks_by_host(*row.run),
                                [&](const auto& host) { return !delivery_.ranks_on(run_, host.first).empty(); });
  }

  /// Why the retest's results cannot stand in the row's place; empty when they can. It adds those results to `all`.
  std::string objection_to_results(const Row& row, std::vector<Row*>& all) {
    // A node that was set aside has no result to repeat: it must run the plan.
    const Rule* rule = row.rule == &rules::set_aside ? &rules::plan : row.rule;
    for (const std::string& host : row.hosts) {
      std::vector<Row*> again = rows_on(rule, host);
      std::erase_if(again, [&](const Row* each) { return !repeats(*each, row); });
      if (!measure_each_gpu(again, host, row)) {
        return row.training == nullptr ? "the retest did not measure it"
                                       : "the retest did not measure it on that workload and as many GPUs";
      }
      if (const std::string missing = measurement_left_out(again, row); !missing.empty())
        return "the retest left out " + missing;
      if (lacks_peers(again, row))
        return "the retest's figures cannot be compared with the first run's: use the same plan and flags";
      append(all, again);
    }
    if (std::ranges::any_of(all, [&](const Row* again) { return fails_the_earlier_limit(*again, row); }))
      return "the retest is past the same limit";
    const auto fails_it_alone = [](const Row* again) {
      return again->status == Status::fail && blames_one_host(*again);
    };
    const bool fails_again = std::ranges::count(all, Status::fail, &Row::status) > 0;
    if (row.status == Status::fail && blames_one_host(row) && fails_again && std::ranges::none_of(all, fails_it_alone))
      return "the retest failed it too";
    double load_seconds = 0;
    double burn_seconds = 0;
    for (const Run* attempt : attempts_that_count(row)) {
      load_seconds += seconds_under_load(attempt->results, tests_that_showed(row));
      burn_seconds += analysis::burned_seconds(attempt->results);
    }
    if (load_seconds < row.conditions.load_seconds)
      return fmt::format("the retest must train the same workload for {:.0f} s or more", row.conditions.load_seconds);
    if (burn_seconds + rounding_error < row.conditions.burn_seconds)
      return fmt::format("the retest must burn for {:.0f} s or more", row.conditions.burn_seconds);
    return "";
  }

  const Table& table_;
  const Delivery& delivery_;
  const Run& run_;
  std::vector<const Run*> attempts_;
  RowsByRun& rows_by_run_;
  const std::set<std::string>& ever_blamed_;
  double owed_soak_seconds_;
  std::map<const Run*, std::string> objections_;
  std::map<const Rule*, std::map<std::string, std::vector<Row*>>> index_;
};

}  // namespace

void replace_retested_rows(Table& table) {
  if (table.delivery.runs().size() < 2) return;
  RowsByRun rows_by_run;
  for (Row& row : table.rows) rows_by_run[row.run].push_back(&row);

  std::map<std::string, std::vector<Row*>> open_by_host;
  std::set<std::string> ever_blamed;
  const double owed_soak_seconds = owed_tests(table.delivery, table.policy()).soak_seconds;
  bool after_acceptance = false;  // before one, runs on the same hosts are repeats
  for (const Run* run : table.delivery.runs()) {
    std::set<Row*> candidates;
    for (const auto& [host, ranks] : table.delivery.ranks_by_host(*run)) {
      std::erase_if(open_by_host[host], [](const Row* row) { return row->replaced; });
      candidates.insert(open_by_host[host].begin(), open_by_host[host].end());
    }
    Retest retest(table, *run, rows_by_run, ever_blamed, owed_soak_seconds);
    for (Row* row : candidates) retest.try_to_replace(*row);

    after_acceptance = after_acceptance || run->results.from_accept();
    for (Row* row : rows_by_run[run]) {
      if (!after_acceptance || !row->is_open()) continue;
      for (const std::string& host : row->hosts) open_by_host[host].push_back(row);
      if (falls_short(row->status)) ever_blamed.insert(row->part.hosts.begin(), row->part.hosts.end());
    }
  }
}

}  // namespace gpuaccept::acceptance
