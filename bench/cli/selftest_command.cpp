#include <algorithm>

#include "bench/cli/commands.hpp"
#include "bench/cli/devices.hpp"
#include "bench/cli/verdict_output.hpp"
#include "bench/selftest/selftest.hpp"
#include "collectives/packing.hpp"
#include "reporting/verdict/judge.hpp"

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

class SelfTestRun {
 public:
  SelfTestRun(runtime::Job& job, const Arguments& arguments) : job_(job), arguments_(arguments) {}

  int execute(const JobSpec& spec) {
    const auto conclude = [this](const std::vector<Event>& causes, const std::vector<std::string>& /*evidence*/) {
      return output_ ? report(causes) : exit_fail;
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
    {
      const std::lock_guard lock(mutex_);
      results_.ranks = assignment.ranks;
    }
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

  void gather(const std::vector<Item>& items) {
    const std::vector<std::string> by_rank = job_.control().gather(items_to_bytes(items));
    const std::lock_guard lock(mutex_);
    for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
      for (const std::string& bytes : collectives::unpack(by_rank[rank]))
        results_.self_test.emplace_back(item_from_bytes(bytes)).rank = rank;
    }
  }

  int report(const std::vector<Event>& causes) {
    const std::lock_guard lock(mutex_);
    results_.events = causes;
    return output_->report(acceptance::judge_self_test(results_));
  }

  runtime::Job& job_;
  const Arguments& arguments_;
  std::optional<VerdictOutput> output_;
  std::mutex mutex_;  ///< the watchdog reports the checks so far if the job fails
  Results results_;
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
