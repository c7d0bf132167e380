// `throughput`, and the playbook's decision tree, which gives its advice.
#include <set>
#include <tuple>

#include "reporting/criteria/hardware.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/expectations.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/rules/network/ways_of_groups.hpp"

namespace gpuaccept::acceptance {
namespace {

constexpr Limit throughput_warns{"throughput.warn_up_to", 0.95, Unit::fraction, Source::playbook, warns_up_to};
constexpr Limit throughput_fails{"throughput.fail_below", 0.80, Unit::fraction, Source::playbook, fails_below};
constexpr Limit own_run_fails{
    "throughput.own_run_fail_below",
    0.50,
    Unit::fraction,
    Source::ours,
    fails_below,
    "In place of fail_below when a run of this program is held to the playbook's figure, whose method is unknown."};

PartResult no_expected_throughput(const analysis::Performance& test) {
  PartResult row{.status = Status::not_applicable};
  if (test.gpu_name.empty()) {
    row.detail = test.imported ? "the result names no GPU" : "the ranks have no one GPU model";
    if (test.imported) row.advice = "Say which GPU this ran on, as in --gpu H100.";
  } else if (!test.workload.attention_fallback.empty()) {
    row.detail = "no baseline for unfused attention, which ran because " + test.workload.attention_fallback;
    row.advice =
        "This is a matter of software, not of the GPUs. Check cuDNN and NVRTC in 'gpuaccept --version', and rerun: a "
        "baseline made with flash attention cannot judge this test.";
  } else {
    row.detail = "no baseline for " + test.gpu_name + (find_gpu(test.gpu_name) != nullptr ? " on this workload" : "");
    if (has_experts(test.workload)) row.detail += " and as many GPUs";
    row.advice =
        "To judge throughput, make a baseline from a cluster that you trust with 'gpuaccept baseline GOOD.h5 --output "
        "site.toml', and give it as --baseline site.toml.";
  }
  return row;
}

PartResult throughput_of(const analysis::Performance& test, const Case& the_case) {
  const Policy& policy = the_case.criteria.policy;
  const auto expected = expected_throughput(test, the_case.criteria);
  if (!expected) return no_expected_throughput(test);

  // The playbook gives neither precision nor method, so its figures bind this program's own runs only loosely.
  const bool loose = !test.imported && expected->from_playbook();
  Thresholds thresholds = policy.thresholds(loose ? own_run_fails : throughput_fails, throughput_warns);
  if (loose && expected->origin == Origin::playbook_share) thresholds = {policy.threshold(throughput_warns)};
  PartResult row{.detail =
                     fmt::format("of {:.1f} samples/s ({})", expected->samples_per_second, expected->description)};
  grade(row, test.samples_per_second(analysis::Excused::one_step).value_or(0) / expected->samples_per_second,
        thresholds);
  if (!loose || test.workload.model == "resnet50") return row;
  return {.status = Status::not_applicable,
          .value = row.value,
          .detail = row.detail + "; not judged, as the playbook does not define this model"};
}

Grades throughput_of_groups(const analysis::Performance& test, const Case& the_case) {
  const auto judge = for_each_group(throughput_of);
  const bool depends_on_ways =
      has_experts(test.workload) && !test.groups.empty() && expected_throughput(test, the_case.criteria);
  if (!depends_on_ways) return judge(test, the_case);
  Grades grades;
  for (const auto& [way, alike] : split_by_way(test, the_case.run_of(test)->results, the_case.criteria))
    grades.add(way == Way::shared_uplinks ? uncompared_groups(alike) : judge(alike, the_case));
  return grades;
}

/// The statuses of the checks, by id and test.
using StatusIndex = std::set<std::tuple<std::string_view, std::string_view, Status>>;

/// What the other checks say about one test.
class Signs {
 public:
  Signs(const StatusIndex& index, const std::string& test) : index_(index), test_(test) {}

  bool bad(const Rule& rule) const { return any(rule, Status::fail) || any(rule, Status::warn); }
  bool good(const Rule& rule) const { return any(rule, Status::pass) && !bad(rule); }

 private:
  bool any(const Rule& rule, Status status) const {
    return index_.contains({rule.id, test_, status}) || index_.contains({rule.id, "", status});
  }

  const StatusIndex& index_;
  const std::string& test_;
};

constexpr const char* check_the_gpus =
    "Check the GPUs' clocks, power limit and slowdown reasons under load with 'nvidia-smi -q -d "
    "CLOCK,POWER,PERFORMANCE', and that nothing else runs on them.";

std::string far_short_advice(const Signs& signs, bool gpus_are_slow) {
  if (signs.bad(rules::communication)) {
    return "NCCL reported network errors, so mend those first: a time-out means that hosts cannot reach each other, "
           "and a refused connection that the peer's rank was not running.";
  }
  if (signs.bad(rules::transport))
    return "NCCL is not using the fast network as it should; see the advice for transport.";
  if (gpus_are_slow) return std::string("The GPUs are slow even alone. ") + check_the_gpus;
  if (signs.bad(rules::utilization)) {
    return "NCCL reported no error, but GPUs sat idle. Start with those that utilization names, and their hosts' "
           "network links and CPUs.";
  }
  return "A loss this large is usually the network. Rerun with NCCL_DEBUG=INFO and give the log to 'gpuaccept "
         "diagnose', which finds NCCL time-outs, refused connections and a fall-back to sockets. If it is clean, check "
         "each GPU's utilization.";
}

std::string short_advice(const Signs& signs, bool gpus_are_slow, bool one_gpu_was_measured) {
  if (gpus_are_slow) return std::string("Single GPUs are slow, so the network is not the cause. ") + check_the_gpus;
  if (one_gpu_was_measured && signs.bad(rules::scaling_efficiency)) {
    return "The speed is lost when the GPUs work together: a network bottleneck. See the advice for "
           "scaling_efficiency.";
  }
  return "Run the same workload on one GPU and judge both results. If that is slow too, check the GPU's clocks and "
         "power limit; if not, the network is the bottleneck.";
}

std::string slightly_short_advice(const Signs& signs) {
  if (signs.bad(rules::temperature)) return "GPUs ran hot and throttled. Mend the cooling, then rerun.";
  const std::string tuning = "check the power limit, the ranks' CPU binding and the NCCL settings.";
  if (signs.good(rules::temperature)) return "Temperatures were normal, so what is left is tuning: " + tuning;
  return "Look for thermal throttling first, with 'nvidia-smi -q -d TEMPERATURE,PERFORMANCE' under load: a GPU at its "
         "limit needs better cooling. If none is hot, it is a matter of tuning: " +
         tuning;
}

void advise_on_throughput(std::vector<Check>& checks, const Case& the_case) {
  StatusIndex statuses;
  for (const Check& check : checks) statuses.emplace(check.id, check.test, check.status);
  for (Check& check : checks) {
    if (check.id != rules::throughput.id || !falls_short(check.status)) continue;
    const auto& test = *std::ranges::find(the_case.tests, check.test, &analysis::Performance::name);
    const Signs signs(statuses, check.test);
    const auto single = single_gpu_throughput(test, the_case.tests, the_case.criteria.site);
    const bool measured = single && (single->origin == Origin::solo_phase || single->origin == Origin::one_gpu_result);
    const bool gpus_are_slow = test.world_size == 1 || (measured && signs.good(rules::scaling_efficiency));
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

}  // namespace

const Rule rules::throughput{.id = "throughput",
                             .need = Need::optional,
                             .retest = {Redo::same_test, Load::any},
                             .value = "Measured / expected.",
                             .limits = {throughput_warns, throughput_fails, own_run_fails},
                             .of_test = throughput_of_groups,
                             .advise = advise_on_throughput,
                             .rests_on_speed = true,
                             .follows_slowest = true,
                             .proves_performance = true};

}  // namespace gpuaccept::acceptance
