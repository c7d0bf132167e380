#include <algorithm>

#include <fmt/format.h>

#include "reporting/analysis/statistics.hpp"
#include "reporting/criteria/hardware.hpp"
#include "reporting/criteria/limits.hpp"
#include "reporting/rules/expectations.hpp"
#include "reporting/rules/rules.hpp"

namespace gpuaccept::acceptance {
namespace {

using analysis::Performance;

constexpr const char* network_advice =
    "The GPUs are slower together than alone, which points to the network between them. Rerun with NCCL_DEBUG=INFO "
    "and give the log to 'gpuaccept diagnose': look for sockets in place of InfiniBand, or GPUDirect RDMA turned off. "
    "Then check the links' rates and error counters, and halve the node list until the slow part is found.";

Check without_limit(Status status, std::string detail, std::string advice = "") {
  return {.status = status, .detail = std::move(detail), .advice = std::move(advice)};
}

void advise(Check& check, const char* advice) {
  if (check.status == Status::warn || check.status == Status::fail) check.advice = advice;
}

void show_only(Check& check, Status status, const std::string& reason) {
  check = {
      .status = status, .value = check.value, .detail = check.detail.empty() ? reason : check.detail + "; " + reason};
}

enum class Needs { any_result, raw_steps };
using TestRule = Check (*)(const Performance&, const Case&);

/// The worst group speaks for the test, and every group that falls short is blamed.
Check worst_of_groups(const Performance& test, const Case& the_case, TestRule rule) {
  Checks checks;
  checks.reserve(test.groups.size());
  for (const Performance& group : test.groups) checks.push_back(rule(group, the_case));
  const auto badness = [](const Check& check) {
    // A limit that was crossed or met tells which way is worse.
    return std::pair(gravity(check.status), (check.comparison.starts_with('<') ? 1 : -1) * check.value.value_or(0));
  };
  Check worst = *std::ranges::max_element(checks, {}, badness);
  std::vector<const Performance*> short_groups;
  for (std::size_t index = 0; index < checks.size(); ++index) {
    if (falls_short(checks[index].status)) short_groups.push_back(&test.groups[index]);
  }
  if (!worst.value) return worst;
  worst.detail += short_groups.empty() ? fmt::format("; the worst of {} groups", checks.size())
                                       : fmt::format("; {} of {} groups, of which this is the worst",
                                                     short_groups.size(), checks.size());
  blame_groups(worst, short_groups);
  worst.clears_the_rest = std::ranges::count(checks, Status::not_measured, &Check::status) == 0;
  return worst;
}

Check judge_test(const Performance& test, const Case& the_case, TestRule rule) {
  if (test.repeats.empty()) return without_limit(Status::not_measured, "no step was timed");
  return test.groups.empty() ? rule(test, the_case) : worst_of_groups(test, the_case, rule);
}

Checks for_each_test(const Case& the_case, Needs needs, TestRule rule) {
  Checks checks;
  for (const Performance& test : the_case.tests) {
    if (needs == Needs::raw_steps && test.imported) continue;
    Check check = judge_test(test, the_case, rule);
    if (!test.on_gpu && !the_case.criteria.policy.enabled("run.judge_speed_on_cpu")) {
      check = {.status = Status::not_applicable, .value = check.value, .detail = "not judged on CPUs"};
    }
    check.test = test.name;
    check.unit = "fraction";
    checks.push_back(std::move(check));
  }
  return checks;
}

Check no_expected_throughput(const Performance& test) {
  if (test.gpu_name.empty()) {
    return test.imported ? without_limit(Status::not_applicable, "the result names no GPU",
                                         "Say which GPU this ran on, as in --gpu H100.")
                         : without_limit(Status::not_applicable, "the ranks have no one GPU model");
  }
  if (!test.workload.attention_fallback.empty()) {
    return without_limit(Status::not_applicable,
                         "no baseline for unfused attention, which ran because " + test.workload.attention_fallback,
                         "This is a matter of software, not of the GPUs. Check cuDNN and NVRTC in 'gpuaccept "
                         "--version', and rerun: a baseline made with flash attention cannot judge this test.");
  }
  const bool listed = find_gpu(test.gpu_name) != nullptr;
  return without_limit(Status::not_applicable, "no baseline for " + test.gpu_name + (listed ? " on this workload" : ""),
                       "To judge throughput, make a baseline from a cluster that you trust with 'gpuaccept baseline "
                       "GOOD.h5 --output site.toml', and give it as --baseline site.toml.");
}

Check throughput_of(const Performance& test, const Case& the_case) {
  const Policy& policy = the_case.criteria.policy;
  const auto expected = expected_throughput(test, the_case.criteria);
  if (!expected) return no_expected_throughput(test);

  // The playbook gives neither precision nor method, so its figures bind this program's own runs only loosely.
  const bool loose = !test.imported && expected->from_playbook();
  std::vector<Limit> limits;
  if (!loose || expected->origin == Origin::playbook_row) {
    limits.push_back(
        limit(policy, loose ? "throughput.own_run_fail_below" : "throughput.fail_below", Status::fail, Crossed::below));
  }
  limits.push_back(limit(policy, "throughput.warn_up_to", Status::warn, Crossed::at_or_below));
  Check check{.detail = fmt::format("of {:.1f} samples/s ({})", expected->samples_per_second, expected->description)};
  grade(check, test.samples_per_second().value_or(0) / expected->samples_per_second, limits);
  if (loose && test.workload.model != "resnet50") {
    show_only(check, Status::not_applicable, "not judged, as the playbook does not define this model");
  }
  return check;
}

Check no_single_gpu_figure(const Performance& test, const Case& the_case) {
  std::string detail = "no single-GPU figure";
  for (const Performance& other : the_case.tests) {
    if (other.world_size != 1) continue;
    const std::string difference = analysis::workload_difference(test.workload, other.workload);
    detail =
        fmt::format("not compared with {}, which differs in {}", other.name, difference.empty() ? "GPU" : difference);
  }
  return without_limit(Status::not_measured, detail);
}

/// `judge` gets the single-GPU reference and returns the check.
template <typename Judge>
Check against_one_gpu(const Performance& test, const Case& the_case, Judge judge) {
  if (test.world_size == 1) return without_limit(Status::not_applicable, "one GPU");
  const auto single = single_gpu_throughput(test, the_case.tests, the_case.criteria.site);
  if (!single) return no_single_gpu_figure(test, the_case);
  Check check = judge(*single);
  // A tuned step outruns the playbook's one GPU so far that any network would look perfect beside it.
  if (!test.imported && single->from_playbook()) show_only(check, Status::not_measured, "the solo phase is missing");
  return check;
}

std::vector<Limit> efficiency_limits(const Performance& test, const Policy& policy, std::optional<double> expected) {
  const Limit minimum = minimum_efficiency(test, policy);
  std::vector<Limit> limits{minimum};
  if (expected) {
    for (Limit shortfall :
         {limit(policy, "scaling_efficiency.fail_shortfall_above", Status::fail, Crossed::below),
          limit(policy, "scaling_efficiency.warn_shortfall_from", Status::warn, Crossed::at_or_below)}) {
      shortfall.threshold = *expected * (1 - shortfall.threshold);
      limits.push_back(shortfall);
    }
    limits.push_back(minimum);  // the one that a pass shows
  }
  if (!is_playbook_workload(test.workload)) {
    for (Limit& each : limits) each.status = Status::warn;
  }
  return limits;
}

Check efficiency_of(const Performance& test, const Case& the_case) {
  Check result = against_one_gpu(test, the_case, [&](const Reference& single) {
    const auto expected = expected_efficiency(test, the_case.criteria.site);
    Check check{.detail =
                    fmt::format("one GPU does {:.1f} samples/s ({})", single.samples_per_second, single.description)};
    if (expected) check.detail += fmt::format("; {:.0f}% is expected", 100 * *expected);
    grade(check, test.samples_per_second().value_or(0) / test.world_size / single.samples_per_second,
          efficiency_limits(test, the_case.criteria.policy, expected));
    if (check.status == Status::warn && !is_playbook_workload(test.workload)) {
      check.detail += "; the limits were set for another workload, so they only warn";
    }
    advise(check, test.hosts.size() == 1
                      ? "The GPUs of this host are slower together than alone. Check 'nvidia-smi nvlink --status' and "
                        "'nvidia-smi topo -m', that NCCL_P2P_DISABLE is unset, and whether one GPU is slow and holds "
                        "the others up."
                      : network_advice);
    return check;
  });
  if (result.status == Status::not_measured)
    result.advice = "Give a one-GPU result of the same workload beside this one.";
  return result;
}

Check step_time_of(const Performance& test, const Case& the_case) {
  return against_one_gpu(test, the_case, [&](const Reference& single) {
    const double alone_seconds = test.workload.batch_size_per_gpu / single.samples_per_second;
    Check check{.detail = fmt::format("longer than one GPU's {:.1f} ms", 1000 * alone_seconds)};
    grade(check, test.step_seconds().value_or(0) / alone_seconds - 1,
          {limit(the_case.criteria.policy, "step_time.warn_above", Status::warn, Crossed::above)});
    advise(
        check,
        "Steps wait for the gradient exchange. Look for a slow network link, or one slow GPU that holds up the rest.");
    return check;
  });
}

Check stability_of(const Performance& test, const Case& the_case) {
  const Policy& policy = the_case.criteria.policy;
  std::vector<double> throughputs;
  for (const analysis::Repeat& repeat : test.repeats) {
    if (repeat.finished) throughputs.push_back(repeat.samples_per_second);
  }
  const double needed = std::max(2.0, policy.number("stability.least_repeat_count"));
  if (static_cast<double>(throughputs.size()) < needed) {
    return without_limit(Status::not_measured,
                         fmt::format("{} of the {} repeats that it needs", throughputs.size(), needed),
                         test.imported ? "" : fmt::format("Run to the end with --repeats {} or more.", needed));
  }
  Check check{.detail = fmt::format("range of {} repeats", throughputs.size())};
  grade(check, analysis::relative_range(throughputs),
        {limit(policy, "stability.fail_above", Status::fail, Crossed::above),
         limit(policy, "stability.warn_from", Status::warn, Crossed::at_or_above)});
  advise(check,
         "Equal work ran at different speeds. Make sure that no other job shares the nodes or the network, "
         "watch the GPUs' clocks and temperatures, and rerun.");
  return check;
}

Check too_few_steps() {
  return without_limit(Status::not_measured, fmt::format("fewer than {} steps", analysis::least_steps_for_trend),
                       "Run more steps with --active-iterations or --duration.");
}

Check drift_of(const Performance& test, const Case& the_case) {
  if (!test.drift) return too_few_steps();
  const Policy& policy = the_case.criteria.policy;
  Check check{.detail = "last tenth of the steps against the first"};
  grade(check, *test.drift,
        {limit(policy, "step_drift.fail_above", Status::fail, Crossed::above),
         limit(policy, "step_drift.warn_above", Status::warn, Crossed::above)});
  advise(check,
         "Steps grew slower as the run went on, as they do when GPUs heat up and throttle. Check the cooling, "
         "and the slowdown reasons in 'nvidia-smi -q -d PERFORMANCE,TEMPERATURE' under load.");
  return check;
}

Check jitter_of(const Performance& test, const Case& the_case) {
  if (!test.jitter) return too_few_steps();
  Check check{.detail = "standard deviation of the step time"};
  grade(check, *test.jitter, {limit(the_case.criteria.policy, "step_jitter.warn_above", Status::warn, Crossed::above)});
  advise(check,
         "Step times are uneven. Look for network congestion or retransmissions, other work on the hosts' CPUs, "
         "and GPU clocks that swing.");
  return check;
}

}  // namespace

Checks check_throughput(const Case& the_case) { return for_each_test(the_case, Needs::any_result, throughput_of); }
Checks check_scaling_efficiency(const Case& the_case) {
  return for_each_test(the_case, Needs::any_result, efficiency_of);
}
Checks check_step_time(const Case& the_case) { return for_each_test(the_case, Needs::any_result, step_time_of); }
Checks check_stability(const Case& the_case) { return for_each_test(the_case, Needs::any_result, stability_of); }
Checks check_step_drift(const Case& the_case) { return for_each_test(the_case, Needs::raw_steps, drift_of); }
Checks check_step_jitter(const Case& the_case) { return for_each_test(the_case, Needs::raw_steps, jitter_of); }

Checks check_input_consistency(const Case& the_case) {
  Checks checks;
  for (const Performance& test : the_case.tests) {
    if (!test.imported) continue;
    Check check{.test = test.name, .unit = "fraction", .detail = "no step time is given"};
    if (test.inconsistency) {
      check.detail = "stated throughput against global batch / step time";
      grade(check, *test.inconsistency,
            {limit(the_case.criteria.policy, "input_consistency.warn_above", Status::warn, Crossed::above)});
    }
    advise(check,
           "The summary contradicts itself, so global batch / step time was judged in place of its throughput. "
           "Check how it was made, and that its step time is in seconds.");
    checks.push_back(std::move(check));
  }
  return checks;
}

}  // namespace gpuaccept::acceptance
