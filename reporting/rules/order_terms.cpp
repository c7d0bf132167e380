#include "reporting/rules/order_terms.hpp"

#include <cmath>

#include <fmt/format.h>

#include "reporting/rules/host/storage_rates.hpp"
#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

using Shown = OrderedTerm::Shown;

/// As the order gives it: "1,200" or "52.5".
std::string ordered_figure(double value) { return value == std::floor(value) ? grouped(value) : fmt::to_string(value); }

OrderedTerm term_of_probe(const std::string& key, double rate) {
  const std::vector<std::string> words = words_of(key);
  const bool is_gemm = words.size() == 3 && words.front() == "gemm" && words.back() == "tflops";
  if (is_gemm)
    return {key, fmt::format("Computing speed of each GPU, {}", words[1]), ordered_figure(rate) + " TFLOP/s"};
  const auto kind = std::ranges::find(released_probes(), key, &ProbeKind::rate_key);
  if (kind == released_probes().end()) return {key, "Each GPU's " + joined(words, " "), ordered_figure(rate)};
  return {key, "Each GPU's " + kind->title, ordered_figure(rate) + " " + kind->rate_units};
}

/// The model, with whatever differs from its default.
std::string title_of_workload(const Workload& workload) {
  std::string title = (workload.size == "full" ? "" : workload.size + " ") + workload.model;
  if (!workload.default_precision) title += ", " + workload.precision;
  if (workload.batch_size_per_gpu != workload.default_batch_size)
    title += fmt::format(", batch {}", workload.batch_size_per_gpu);
  if (!workload.default_shape) title += ", own shape";
  if (!recipe_flags(workload).empty()) title += "," + recipe_flags(workload);
  return title + (workload.checked ? ", checked" : "");
}

void add_terms_of_parts(std::vector<OrderedTerm>& terms, const Order& order) {
  if (!order.hosts.empty())
    terms.push_back({term::hosts, "Nodes", grouped(static_cast<double>(order.hosts.size())), Shown::for_the_whole});
  if (!order.gpu.empty()) terms.push_back({term::gpu, "GPU model", order.gpu});
  if (order.gpus_per_host > 0)
    terms.push_back({term::gpus_per_host, "GPUs in each node", std::to_string(order.gpus_per_host)});
  if (order.adapters_per_host > 0 || order.adapter_gbps > 0) {
    const std::string rate = order.adapter_gbps > 0 ? fmt::format(" at {:g} Gbit/s", order.adapter_gbps) : "";
    terms.push_back(
        {term::adapters, "Network adapters in each node", std::to_string(std::max(1, order.adapters_per_host)) + rate});
  }
  if (order.power_limit_w > 0)
    terms.push_back({term::power_limit, "Power limit of each GPU", fmt::format("{} W", order.power_limit_w)});
  if (!order.driver.empty()) terms.push_back({term::driver, "GPU driver", order.driver});
  if (order.gpus_per_nvlink_domain > 0) {
    terms.push_back({term::nvlink_domain, "GPUs joined by NVLink", std::to_string(order.gpus_per_nvlink_domain),
                     Shown::for_the_whole});
  }
}

void add_terms_of_network(std::vector<OrderedTerm>& terms, const Order& order) {
  const bool is_implied = order.oversubscription == 0;
  terms.push_back({term::oversubscription, "Network oversubscription",
                   is_implied ? "1:1 (implied)" : fmt::format("{:g}:1", order.oversubscription),
                   Shown::on_nearly_all_together,
                   "Run 'collectives' on all the hosts, and judge all the files together.", is_implied});
  for (const auto& [collective, rate] : order.least_bus_gb_per_second) {
    terms.push_back({term::of_collective(collective), "Network speed, " + collective_text(collective),
                     ordered_figure(rate) + " GB/s", Shown::on_nearly_all_together});
  }
  for (const StorageDirection& direction : storage_directions) {
    const double rate = order.*direction.ordered_gb_per_second;
    if (rate == 0) continue;
    terms.push_back({term::of_storage(direction.verb), fmt::format("File system speed, {}", direction.verb),
                     ordered_figure(rate) + " GB/s", Shown::for_the_whole,
                     "Run 'accept' with --storage on all the hosts, and judge all the files together."});
  }
}

void add_terms_of_training(std::vector<OrderedTerm>& terms, const Order& order) {
  for (std::size_t table = 0; table < order.training.size(); ++table) {
    const Workload& workload = order.training[table].workload;
    for (const auto& [world_size, result] : order.training[table].by_world_size) {
      const std::string gpus = counted(world_size, "GPU");
      terms.push_back({term::of_training(table, world_size),
                       fmt::format("Training {} on {}", title_of_workload(workload), gpus),
                       ordered_figure(result.samples_per_second) + " samples/s", Shown::on_nearly_all,
                       fmt::format("Run a plan that trains {} on {}, with the order's settings and outside the soak, "
                                   "and judge all the files together.",
                                   workload.model, gpus)});
    }
  }
}

}  // namespace

std::string term::of_collective(Collective collective) {
  return fmt::format("least_bus_gb_per_second.{}", name_of(collective));
}

std::string term::of_storage(std::string_view verb) {
  return fmt::format("storage_{}_gb_per_second", verb.substr(0, verb.size() - 1));
}

std::string term::of_training(std::size_t table, int world_size) {
  return fmt::format("{}{}.{}", training, table + 1, world_size);
}

std::vector<OrderedTerm> terms_of(const Order& order) {
  if (order.empty()) return {};
  std::vector<OrderedTerm> terms;
  add_terms_of_parts(terms, order);
  for (const auto& [key, rate] : order.least_probe_rates) terms.push_back(term_of_probe(key, rate));
  add_terms_of_network(terms, order);
  add_terms_of_training(terms, order);
  if (order.soak_hours > 0) {
    terms.push_back({term::soak, "Endurance test of each node", ordered_figure(order.soak_hours) + " h",
                     Shown::on_each_node,
                     "Run 'accept' with --soak on these hosts, and judge all the files together."});
  }
  if (order.dcgm_level > 0) {
    terms.push_back(
        {term::dcgm, "NVIDIA's diagnostics on each node", fmt::format("DCGM level {}", order.dcgm_level),
         Shown::on_each_node,
         fmt::format("Run 'dcgmi diag -r {}' on these hosts, and judge its output with the results. Use pdsh "
                     "or clush, or name each file after its host.",
                     order.dcgm_level)});
  }
  return terms;
}

TermReading rate_reading(std::string key, double rate, std::string_view units) {
  const int decimals = rate >= 100 ? 0 : rate >= 10 ? 1 : 2;
  const double steps = std::pow(10, decimals);
  const double rounded_down = std::floor(rate * steps + rounding_error) / steps;
  return {std::move(key), fmt::format("{} {}", grouped(rounded_down, decimals), units), rate};
}

}  // namespace gpuaccept::acceptance
