#include <algorithm>
#include <set>
#include <tuple>

#include "reporting/rules/expectations.hpp"
#include "reporting/rules/rules.hpp"

namespace gpuaccept::acceptance {
namespace {

/// The statuses of the checks, by id and test.
using StatusIndex = std::set<std::tuple<std::string, std::string, Status>>;

/// What the other checks say about one test.
class Signs {
 public:
  Signs(const StatusIndex& index, const std::string& test) : index_(index), test_(test) {}

  bool bad(const std::string& id) const { return any(id, Status::fail) || any(id, Status::warn); }
  bool good(const std::string& id) const { return any(id, Status::pass) && !bad(id); }

 private:
  bool any(const std::string& id, Status status) const {
    return index_.contains({id, test_, status}) || index_.contains({id, "", status});
  }

  const StatusIndex& index_;
  const std::string& test_;
};

constexpr const char* check_the_gpus =
    "Check the GPUs' clocks, power limit and slowdown reasons under load with 'nvidia-smi -q -d "
    "CLOCK,POWER,PERFORMANCE', "
    "and that nothing else runs on them.";

std::string far_short_advice(const Signs& signs, bool gpus_are_slow) {
  if (signs.bad("communication")) {
    return "NCCL reported network errors, so mend those first: a time-out means that hosts cannot reach each other, "
           "and a refused connection that the peer's rank was not running.";
  }
  if (signs.bad("transport")) return "NCCL is not using the fast network as it should; see the advice for transport.";
  if (gpus_are_slow) return std::string("The GPUs are slow even alone. ") + check_the_gpus;
  if (signs.bad("utilization")) {
    return "NCCL reported no error, but GPUs sat idle. Start with those that utilization names, and their hosts' "
           "network links and CPUs.";
  }
  return "A loss this large is usually the network. Rerun with NCCL_DEBUG=INFO and give the log to 'gpuaccept "
         "diagnose', "
         "which finds NCCL time-outs, refused connections and a fall-back to sockets. If it is clean, check each GPU's "
         "utilization.";
}

std::string short_advice(const Signs& signs, bool gpus_are_slow, bool one_gpu_was_measured) {
  if (gpus_are_slow) return std::string("Single GPUs are slow, so the network is not the cause. ") + check_the_gpus;
  if (one_gpu_was_measured && signs.bad("scaling_efficiency")) {
    return "The speed is lost when the GPUs work together: a network bottleneck. See the advice for "
           "scaling_efficiency.";
  }
  return "Run the same workload on one GPU and judge both results. If that is slow too, check the GPU's clocks and "
         "power limit; if not, the network is the bottleneck.";
}

std::string slightly_short_advice(const Signs& signs) {
  if (signs.bad("temperature")) return "GPUs ran hot and throttled. Mend the cooling, then rerun.";
  const std::string tuning = "check the power limit, the ranks' CPU binding and the NCCL settings.";
  if (signs.good("temperature")) return "Temperatures were normal, so what is left is tuning: " + tuning;
  return "Look for thermal throttling first, with 'nvidia-smi -q -d TEMPERATURE,PERFORMANCE' under load: a GPU at its "
         "limit needs better cooling. If none is hot, it is a matter of tuning: " +
         tuning;
}

}  // namespace

void advise_on_throughput(Checks& checks, const Case& the_case) {
  StatusIndex statuses;
  for (const Check& check : checks) statuses.emplace(check.id, check.test, check.status);
  for (Check& check : checks) {
    if (check.id != "throughput" || (check.status != Status::warn && check.status != Status::fail)) continue;
    const auto& test = *std::ranges::find(the_case.tests, check.test, &analysis::Performance::name);
    const Signs signs(statuses, check.test);
    const auto single = single_gpu_throughput(test, the_case.tests, the_case.criteria.site);
    const bool measured = single && (single->origin == Origin::solo_phase || single->origin == Origin::one_gpu_result);
    const bool gpus_are_slow = test.world_size == 1 || (measured && signs.good("scaling_efficiency"));
    // The tree's branches are the playbook's, and stay where they are when a site moves its limits.
    const double share = check.value.value_or(0) + rounding_error;
    if (share < 0.5) {
      check.advice = far_short_advice(signs, gpus_are_slow);
    } else if (share < 0.8) {
      check.advice = short_advice(signs, gpus_are_slow, measured);
    } else {
      check.advice = slightly_short_advice(signs);
    }
  }
}

}  // namespace gpuaccept::acceptance
