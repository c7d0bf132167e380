#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "bench/cli/commands.hpp"
#include "bench/cli/devices.hpp"
#include "bench/cli/verdict_output.hpp"
#include "bench/selftest/selftest.hpp"
#include "collectives/packing.hpp"
#include "reporting/acceptance/judge.hpp"

namespace gpuaccept::cli {
namespace {

using selftest::Item;

std::string items_to_bytes(const std::vector<Item>& items) {
  std::vector<std::string> packed;
  packed.reserve(items.size());
  for (const Item& item : items) {
    const std::array numbers{static_cast<double>(item.outcome), item.error, item.tolerance};
    packed.push_back(
        collectives::pack({item.name, item.precision, item.detail, collectives::to_bytes<double>(numbers)}));
  }
  return collectives::pack(packed);
}

Item item_from_bytes(const std::string& bytes) {
  const std::vector<std::string> field = collectives::unpack(bytes);
  const std::vector<double> numbers = collectives::from_bytes<double>(field.at(3));
  return {field.at(0),   field.at(1),   static_cast<Item::Outcome>(numbers.at(0)),
          numbers.at(1), numbers.at(2), field.at(2)};
}

Check selftest_check(const std::string& name) {
  return {.id = "selftest", .test = name, .required = true, .comparison = "<=", .source = Source::ours};
}

/// Folds an item into its check, which shows the precision and rank that came nearest to failing.
void add_item(Check& check, const Item& item, int rank, const std::string& host) {
  if (item.outcome == Item::Outcome::skipped) {
    if (check.status != Status::not_measured) return;
    check.status = Status::not_applicable;
    check.detail = item.detail;
    return;
  }
  const bool nearer = !check.value || item.error * check.threshold.value_or(0) > *check.value * item.tolerance;
  if (item.outcome == Item::Outcome::passed && (check.status == Status::fail || !nearer)) return;
  if (check.status != Status::fail) {
    check.value =
        std::isfinite(item.error) ? std::optional(std::stod(fmt::format("{:.2g}", item.error))) : std::nullopt;
    check.threshold = check.value ? std::optional(item.tolerance) : std::nullopt;
    check.detail = item.outcome == Item::Outcome::passed ? item.precision + ", " + item.detail : "";
    check.status = item.outcome == Item::Outcome::passed ? Status::pass : Status::fail;
  }
  if (item.outcome == Item::Outcome::passed) return;
  if (check.ranks.empty() || check.ranks.back() != rank) check.ranks.push_back(rank);
  if (std::ranges::count(check.hosts, host) == 0) check.hosts.push_back(host);
  if (check.ranks.front() == rank) check.detail += (check.detail.empty() ? "" : "; ") + item.describe();
}

std::vector<Check> checks_from(const std::vector<std::string>& items_by_rank, const std::vector<std::string>& hosts) {
  std::vector<Check> checks;
  for (int rank = 0; rank < std::ssize(items_by_rank); ++rank) {
    for (const std::string& bytes : collectives::unpack(items_by_rank[rank])) {
      const Item item = item_from_bytes(bytes);
      auto check = std::ranges::find(checks, item.name, &Check::test);
      if (check == checks.end()) check = checks.insert(check, selftest_check(item.name));
      add_item(*check, item, rank, hosts[rank]);
    }
  }
  for (Check& check : checks) {
    if (check.status != Status::fail) continue;
    check.advice = check.ranks.size() < hosts.size()
                       ? "Other ranks pass with the same build, so suspect these GPUs or their hosts' libraries."
                       : "If other GPUs of this model fail too, the fault is in this build or its libraries. Report it "
                         "with the output of 'gpuaccept --version'.";
  }
  return checks;
}

class SelfTestRun {
 public:
  SelfTestRun(runtime::Job& job, const Arguments& arguments) : job_(job), arguments_(arguments) {}

  int execute(const JobSpec& spec) {
    const auto conclude = [this](const std::vector<Event>& causes, const std::vector<std::string>& /*evidence*/) {
      const Event& cause = causes.front();
      Check check{.id = cause.kind == EventKind::communication_error ? "communication" : "completion",
                  .status = Status::fail,
                  .required = true,
                  .detail = cause.message};
      if (cause.kind == EventKind::stopped_by_signal) check.status = Status::not_measured;
      if (cause.rank >= 0) {
        check.ranks = {cause.rank};
        check.hosts = {cause.host};
      }
      return output_ ? report({check}) : exit_fail;
    };
    int exit_code = exit_ok;
    job_.supervise(
        {.conclude = conclude}, [&] { measure(spec); }, [&] { exit_code = job_.leads() ? report({}) : exit_ok; });
    return exit_code;
  }

 private:
  void measure(const JobSpec& spec) {
    job_.together([&] {
      if (job_.leads()) output_.emplace(arguments_, std::vector<std::string>{});
    });
    job_.watchdog().heed_signals();
    Assignment assignment = assign_devices(job_, spec);
    assignment.cpu_threads = 1;  // the cases are too small to share out
    if (job_.leads()) keep({gpu_present(assignment.ranks)});
    if (!assignment.usable) return;
    open_backend(job_, spec, assignment, device_);
    const training::Capabilities capabilities = training::capabilities_of({assignment.ranks[job_.rank()]});
    std::vector<Item> items;
    job_.together([&] { items = selftest::check_everything(job_, device_, capabilities); });
    gather(items);
    open_communicator(job_, assignment, device_);
    gather({selftest::check_all_reduce(job_, device_)});
    device_.communicator.reset();
  }

  Check gpu_present(const std::vector<Rank>& ranks) const {
    acceptance::Evidence evidence;
    evidence.runs.push_back({"", {.ranks = ranks}});
    const Verdict verdict = acceptance::judge(evidence, output_->criteria().choose());
    return *std::ranges::find(verdict.checks, "gpu_present", &Check::id);
  }

  void gather(const std::vector<Item>& items) {
    keep(checks_from(job_.control().gather(items_to_bytes(items)), job_.hosts()));
  }

  void keep(const std::vector<Check>& checks) {
    const std::lock_guard lock(mutex_);
    checks_.insert(checks_.end(), checks.begin(), checks.end());
  }

  int report(const std::vector<Check>& last) {
    keep(last);
    const std::lock_guard lock(mutex_);
    return output_->report({.outcome = acceptance::outcome_of(checks_),
                            .scope = Scope::partial,
                            .checks = checks_,
                            .not_checked = {"speed", "stability", "the GPUs' health"}});
  }

  runtime::Job& job_;
  const Arguments& arguments_;
  std::optional<VerdictOutput> output_;
  std::mutex mutex_;  ///< the watchdog reports the checks so far if the job fails
  std::vector<Check> checks_;
  runtime::Device device_;
};

int execute_selftest(const Arguments& arguments) {
  const JobSpec spec = job_spec(arguments);
  return as_job(spec, [&](runtime::Job& job) { return SelfTestRun(job, arguments).execute(spec); });
}

}  // namespace

Command selftest_command() {
  std::vector<Flag> flags = job_flags();
  for (const Flag& flag : verdict_flags()) {
    if (flag.name == "json" || flag.name == "exit-zero") flags.push_back(flag);
  }
  return {.name = "selftest",
          .summary = "Check every op, a training step, graph replay and an all-reduce against the reference.",
          .example = "mpirun -np 2 gpuaccept selftest --device cuda",
          .flags = flags,
          .execute = execute_selftest,
          .parallel = true};
}

}  // namespace gpuaccept::cli
