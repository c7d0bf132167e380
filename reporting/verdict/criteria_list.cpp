#include <fmt/format.h>

#include "reporting/criteria/hardware.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/expectations.hpp"
#include "reporting/rules/expected_rates.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/rules/order_terms.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/judge.hpp"

namespace gpuaccept::acceptance {
namespace {

std::string crossing_text(Crossed when, const std::string& value) {
  constexpr std::array words{"under ", "at or under ", "from ", "over "};
  return words.at(static_cast<std::size_t>(when)) + value;
}

std::string limit_text(const Limit& limit, double value) {
  constexpr std::array units{"", "", " MiB", " C", " Gbit/s", "", ""};
  if (limit.unit == Unit::fraction) return fmt::format("{:g}%", 100 * value);
  return fmt::format("{:g}{}", value, units.at(static_cast<std::size_t>(limit.unit)));
}

class CriteriaList {
 public:
  CriteriaList(const PlannedCluster& cluster, const Criteria& criteria) : cluster_(cluster), criteria_(criteria) {}

  std::vector<Criterion> list() {
    add_order();
    add_probes();
    add_collectives();
    add_training();
    for (const Rule* rule : rules::all) add_limits(*rule);
    return rows_;
  }

 private:
  void add(const Rule& rule, std::string subject, std::string warns, std::string fails) {
    rows_.push_back({std::string(rule.id), std::move(subject), std::move(warns), std::move(fails)});
  }

  /// `thresholds` are on the shortfall from `rate`.
  void add_rate(const Rule& rule, const std::string& subject, double rate, std::string_view units,
                const Thresholds& thresholds) {
    add(rule, fmt::format("{}: {:.4g} {}", subject, rate, units), "", "");
    for (const Threshold& each : thresholds) {
      if (std::isinf(each.value)) continue;
      (each.effect.status == Status::fail ? rows_.back().fails : rows_.back().warns) =
          fmt::format("under {:.4g}", rate * (1 - each.value));
    }
  }

  void add_order() {
    const Order& order = criteria_.order;
    const auto add_term = [&](bool stated, const std::string& subject, const std::string& warns,
                              const std::string& fails) {
      if (stated) add(rules::order, subject, warns, fails);
    };
    add_term(!order.hosts.empty(),
             fmt::format("{}: {}", counted(order.hosts.size(), "host"), slurm_host_list(order.hosts)), "any other",
             "any absent");
    add_term(!order.gpu.empty(), "GPU model: " + order.gpu, "", "any other");
    add_term(order.gpus_per_host > 0, "GPUs in each host", "", fmt::format("under {}", order.gpus_per_host));
    add_term(order.adapters_per_host > 0, "adapters at work in each host", "",
             fmt::format("under {}", order.adapters_per_host));
    add_term(order.adapter_gbps > 0, "each adapter's rate", "", fmt::format("under {:g} Gbit/s", order.adapter_gbps));
    add_term(order.power_limit_w > 0, "each GPU's power limit", "", fmt::format("under {} W", order.power_limit_w));
    add_term(!order.driver.empty(), "driver " + order.driver, "a newer one", "an older one");
    if (!order.empty() && cluster_.hosts > 1)
      add(rules::bisection, fmt::format("oversubscription: {:g}:1", std::max(1.0, order.oversubscription)), "",
          "see below");
    if (order.gpus_per_nvlink_domain > 0)
      add(rules::nvlink_domain, "GPUs in each NVLink domain", "",
          fmt::format("under {}", order.gpus_per_nvlink_domain));
    for (const auto& [what, least] :
         {std::pair{"writing", order.storage_write_gb_per_second}, {"reading", order.storage_read_gb_per_second}}) {
      if (least > 0)
        add(rules::storage, fmt::format("all hosts {} at once", what), "", fmt::format("under {:g} GB/s", least));
    }
    for (const auto& [key, least] : order.least_probe_rates)
      add_term(true, "each GPU's " + key, "", fmt::format("under {:g}", least));
    for (const auto& [collective, least] : order.least_bus_gb_per_second)
      add_term(true, collective_text(collective) + " across all hosts, largest message", "",
               fmt::format("under {:g} GB/s", least));
    for (const OrderedTerm& each : terms_of(order)) {
      const bool is_training = each.key.starts_with(term::training);
      add_term(is_training, each.title, "", "under " + each.ordered);
      add_term(each.key == term::soak || each.key == term::dcgm, each.title + ": " + each.ordered, "",
               "incomplete without");
    }
  }

  void add_probes() {
    const ProbedGpu gpu{.name = cluster_.gpu_name,
                        .peak_memory_gb_per_second = peak_of(cluster_.gpu_name).value_or(Peak{}).memory_gb_per_second};
    bool compute_known = false;
    for (const ProbeKind& kind : released_probes()) {
      const auto expected = expected_in_probe(kind, "full", gpu, criteria_);
      compute_known |= kind.part == GpuPart::compute && (expected || ordered_in_probe(kind, "full", criteria_.order));
      if (!expected) continue;
      add_rate(rules::floor, kind.title + (expected->path_unknown ? ", on a full path" : ""), expected->rate,
               kind.rate_units, expected->thresholds);
    }
    if (compute_known) return;
    add(rules::floor,
        cluster_.gpu_name.empty() ? "GEMM: name the GPU in the order, or with --gpu, to see its rates"
                                  : "GEMM: no rate is known for " + cluster_.gpu_name,
        cluster_.gpu_name.empty() ? "" : "always, without --baseline", "");
  }

  void add_collectives() {
    const Order& order = criteria_.order;
    const double line_gbps =
        std::max(1.0, static_cast<double>(order.adapters_per_host) / cluster_.gpus_per_host) * order.adapter_gbps;
    if (const double pair = known_pair_rate(criteria_.policy, line_gbps); pair > 0 && cluster_.hosts > 1)
      add_rate(rules::fabric, "each pair of GPUs on two hosts", pair / 1e9, "GB/s",
               line_rate_thresholds(criteria_.policy, line_gbps));
    for (const int hosts : std::set{1, cluster_.hosts}) {
      for (const Collective collective : cluster_.collectives) {
        const analysis::CollectiveShape shape{collective, cluster_.largest_message_bytes, 0, hosts,
                                              cluster_.gpus_per_host};
        for (const analysis::ExpectedRate& expected :
             expected_in_collective(shape, cluster_.gpu_name, false, criteria_)) {
          if (expected.basis == analysis::Basis::order) continue;
          add_rate(hosts == 1 ? rules::fabric : rules::collectives,
                   fmt::format("{} of {} MiB {}", collective_text(collective), shape.bytes >> 20,
                               hosts == 1 ? "in each host" : "across all hosts"),
                   expected.rate / 1e9, "GB/s", expected.thresholds);
        }
      }
    }
  }

  void add_training() {
    for (const analysis::Performance& test : cluster_.tests) {
      if (const auto expected = expected_throughput(test, criteria_);
          expected && (!expected->from_playbook() || test.workload.model == "resnet50"))
        add(rules::throughput, fmt::format("{}: {:.0f} samples/s", test.name, expected->samples_per_second),
            "see below", "see below");
      if (test.world_size == 1 || has_experts(test.workload)) continue;  // which have no minimum efficiency
      const std::string least =
          fmt::format("at or under {:g}%", 100 * minimum_efficiency(test, criteria_.policy).value);
      const bool fails = is_playbook_workload(test.workload);
      if (fails && loses_to_overlap(test.workload)) {
        add(rules::scaling_efficiency, test.name, least + " on all groups alike", least + " otherwise, and see below");
      } else {
        add(rules::scaling_efficiency, test.name, fails ? "" : least, fails ? least : "");
      }
    }
  }

  void add_limits(const Rule& rule) {
    if (!rule.of_run && !rule.of_probes && !rule.of_test) return;
    if (rule.limits.empty() && &rule != &rules::order && &rule != &rules::representative && &rule != &rules::plan)
      add(rule, "see docs/acceptance.md", "", "any fault");
    for (const Limit& limit : rule.limits) {
      const bool inert = (limit.key == floor_limits::own_warns.key || limit.key == floor_limits::own_fails.key) &&
                         criteria_.policy.source(limit) != Source::overridden;
      if (inert) continue;
      const std::string value = limit_text(limit, criteria_.policy.value(limit));
      const std::string key(limit.key.substr(rule.id.size() + 1));
      if (!limit.effect) {
        add(rule, fmt::format("{} = {}", key, value), "", "");
      } else {
        const std::string crossing = crossing_text(limit.effect->when, value);
        add(rule, key, limit.effect->status == Status::warn ? crossing : "",
            limit.effect->status == Status::fail ? crossing : "");
      }
    }
  }

  const PlannedCluster& cluster_;
  const Criteria& criteria_;
  std::vector<Criterion> rows_;
};

}  // namespace

std::vector<Criterion> list_criteria(const PlannedCluster& cluster, const Criteria& criteria) {
  return CriteriaList(cluster, criteria).list();
}

}  // namespace gpuaccept::acceptance
