#include "reporting/criteria/order.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <set>
#include <sstream>

#include <fmt/format.h>

#include "reporting/analysis/performance.hpp"
#include "reporting/criteria/gpu_names.hpp"
#include "reporting/criteria/toml_document.hpp"
#include "reporting/criteria/training_table.hpp"
#include "reporting/results/probes.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

double ordered_number(const toml::node& node, std::string_view key, double most) {
  double number = node.is_number() ? node.value_or(0.0) : 0;
  if (const std::optional<std::string> text = node.value_exact<std::string>()) {
    char* rest = nullptr;
    number = std::strtod(text->c_str(), &rest);
    if (!trimmed(rest).empty()) number = 0;
  }
  if (!(number > 0 && number <= most))
    refuse_at(node, fmt::format("{} must be a number without a unit, above 0 and at most {}", key, grouped(most)));
  return number;
}

int ordered_count(const toml::node& node, std::string_view key, double most) {
  const double number = ordered_number(node, key, most);
  if (number != std::floor(number)) refuse_at(node, fmt::format("{} must be a whole number", key));
  return static_cast<int>(number);
}

/// 2, or "2:1".
double ordered_ratio(const toml::node& node) {
  double down = node.is_number() ? node.value_or(0.0) : 0;
  if (const std::optional<std::string> text = node.value_exact<std::string>()) {
    std::istringstream words(*text + (text->find(':') == std::string::npos ? ":1" : ""));
    char colon = 0;
    double up = 0;
    down = words >> down >> colon >> up && colon == ':' && (words >> std::ws).eof() ? down / up : 0;
  }
  if (!(down >= 1 && down <= 100))
    refuse_at(node, "oversubscription must be from 1 to 100, or a ratio in quotes such as \"2:1\"");
  return down;
}

std::vector<std::string> ordered_hosts(const toml::node& node) {
  const toml::array* lists = node.as_array();
  if (!node.is_string() && (lists == nullptr || !lists->is_homogeneous<std::string>()))
    refuse_at(node, "hosts must name the hosts in quotes, as in \"node[01-64]\"");
  const auto text_of = [](const toml::node& each) { return each.value_or(std::string()); };
  std::set<std::string> hosts;
  try {
    for (const std::string& host :
         expand_host_list(lists == nullptr ? text_of(node) : joined(transformed(*lists, text_of), ",")))
      hosts.insert(node_name(host));
  } catch (const InputError& error) {
    refuse_at(node, fmt::format("hosts is not a Slurm host list such as \"node[01-64]\": {}", error.what()));
  }
  if (hosts.empty()) refuse_at(node, "hosts names no host");
  return {hosts.begin(), hosts.end()};
}

std::string ordered_gpu(const toml::node& node) {
  const std::string name = trimmed(node.value_or(std::string()));
  if (plain_name(name).empty()) refuse_at(node, "gpu must be a model's name in quotes, such as \"NVIDIA H200\"");
  return full_gpu_name(name);
}

std::string ordered_driver(const toml::node& node) {
  // Without quotes, 580.10 would be the number 580.1.
  std::string version = node.is_integer() ? std::to_string(node.value_or(0)) : trimmed(node.value_or(std::string()));
  if (version.empty() || version.front() == '.' || version.find_first_not_of("0123456789.") != std::string::npos)
    refuse_at(node, "driver must be a version in quotes, such as \"580.95.05\", or a branch such as \"580\"");
  return version;
}

std::map<Collective, double> ordered_rates(const toml::node& node) {
  if (!node.is_table()) refuse_at(node, "write [least_bus_gb_per_second] as a heading, with all_reduce = 370 under it");
  std::map<Collective, double> rates;
  for (const auto& [key, rate] : *node.as_table()) {
    const std::optional<Collective> collective = collective_named(key.str());
    if (!collective) {
      refuse_at(rate, fmt::format("'{:.40}' is none of {}. The order's other keys go above [least_bus_gb_per_second]",
                                  key.str(), joined(collective_names, ", ")));
    }
    if (!rates.emplace(*collective, ordered_number(rate, name_of(*collective), 1e5)).second)
      refuse_at(rate, fmt::format("{} is given twice", name_of(*collective)));
  }
  return rates;
}

/// These keys stand in the order itself. As in a baseline, that of any other probe goes under `other_probes`.
std::set<std::string> known_rate_keys() {
  std::set<std::string> keys{"gemm_fp8_tflops"};
  for (const ProbeKind& kind : released_probes()) {
    if (!kind.rate_key.empty()) keys.insert(kind.rate_key);
  }
  return keys;
}

void add_probe_rate(Order& order, const std::string& key, const toml::node& rate) {
  if (!order.least_probe_rates.emplace(key, ordered_number(rate, key, 1e6)).second)
    refuse_at(rate, key + " is given twice");
}

void add_other_probes(Order& order, const toml::node& node) {
  if (!node.is_table()) refuse_at(node, "write each of these as other_probes.KEY = RATE");
  for (const auto& [key, rate] : *node.as_table()) add_probe_rate(order, std::string(key), rate);
}

/// What is left out is the model's default.
BaselineTable ordered_workload(const toml::node& node) {
  BaselineTable table = ordered_training_in(node);
  Workload& workload = table.workload;
  if (with_defaults({.model = workload.model}).default_batch_size == 0)
    refuse_at(node, fmt::format("there is no model '{:.40}'; 'gpuaccept run --help' lists them", workload.model));
  if (workload.batch_size_per_gpu == 0) workload.batch_size_per_gpu = workload.default_batch_size * workload.accumulate;
  if (workload.batch_size_per_gpu == 0) refuse_at(node, "a model that is not of full size needs batch_size_per_gpu");
  for (const auto& [world_size, result] : table.by_world_size) {
    if (result.efficiency) refuse_at(node, "an order states only samples_per_second, and no efficiency");
  }
  return table;
}

std::vector<BaselineTable> ordered_training(const toml::node& node) {
  constexpr std::size_t most_tables = 100;
  if (!node.is_array_of_tables() || node.as_array()->size() > most_tables) {
    refuse_at(node, fmt::format("write [[training]] as a heading, up to {} times, with model and results under it",
                                most_tables));
  }
  std::vector<BaselineTable> tables;
  for (const toml::node& entry : *node.as_array()) {
    BaselineTable table = ordered_workload(entry);
    const auto is_the_same = [&](const BaselineTable& earlier) {
      return analysis::workload_difference(earlier.workload, table.workload).empty();
    };
    if (std::ranges::any_of(tables, is_the_same))
      refuse_at(entry, "this workload has a table already; put all its results in one");
    tables.push_back(std::move(table));
  }
  return tables;
}

}  // namespace

std::string node_name(std::string_view host) {
  const bool is_address = host.find_first_not_of("0123456789.") == std::string_view::npos;
  return lower_case(is_address ? host : host.substr(0, host.find('.')));
}

Order parse_order(std::string_view toml_bytes, const std::string& file) {
  Order order;
  using Node = const toml::node&;
  std::map<std::string, std::function<void(Node)>> readers{
      {"hosts", [&](Node node) { order.hosts = ordered_hosts(node); }},
      {"gpu", [&](Node node) { order.gpu = ordered_gpu(node); }},
      {"gpus_per_host", [&](Node node) { order.gpus_per_host = ordered_count(node, "gpus_per_host", 128); }},
      {"adapters_per_host",
       [&](Node node) { order.adapters_per_host = ordered_count(node, "adapters_per_host", 128); }},
      {"adapter_gbps", [&](Node node) { order.adapter_gbps = ordered_number(node, "adapter_gbps", 1e4); }},
      {"power_limit_w", [&](Node node) { order.power_limit_w = ordered_count(node, "power_limit_w", 1e4); }},
      {"oversubscription", [&](Node node) { order.oversubscription = ordered_ratio(node); }},
      {"gpus_per_nvlink_domain",
       [&](Node node) { order.gpus_per_nvlink_domain = ordered_count(node, "gpus_per_nvlink_domain", 1e4); }},
      {"storage_write_gb_per_second",
       [&](Node node) {
         order.storage_write_gb_per_second = ordered_number(node, "storage_write_gb_per_second", 1e6);
       }},
      {"storage_read_gb_per_second",
       [&](Node node) { order.storage_read_gb_per_second = ordered_number(node, "storage_read_gb_per_second", 1e6); }},
      {"other_probes", [&](Node node) { add_other_probes(order, node); }},
      {"training", [&](Node node) { order.training = ordered_training(node); }},
      {"soak_hours", [&](Node node) { order.soak_hours = ordered_number(node, "soak_hours", 1e4); }},
      {"dcgm_level", [&](Node node) { order.dcgm_level = ordered_count(node, "dcgm_level", 4); }},
      {"driver", [&](Node node) { order.driver = ordered_driver(node); }},
      {"least_bus_gb_per_second", [&](Node node) { order.least_bus_gb_per_second = ordered_rates(node); }}};
  for (const std::string& key : known_rate_keys())
    readers[key] = [&order, key](Node node) { add_probe_rate(order, key, node); };
  const std::vector<std::string> keys = keys_of(readers);
  std::set<std::string> given;
  for (const auto& [typed, node] : parse_toml(toml_bytes, file)) {
    const auto key = std::ranges::find(keys, plain_name(typed.str()), plain_name);
    if (key == keys.end()) {
      refuse_at(node, fmt::format("unknown key '{:.40}'.{} An order has {}", typed.str(),
                                  did_you_mean(typed.str(), keys), joined(keys, ", ")));
    }
    if (!given.insert(*key).second) refuse_at(node, *key + " is given twice");
    readers.at (*key)(node);
  }
  if (order.empty()) throw InputError(file + " is empty: it orders nothing");
  if (order.hosts.empty() && order.storage_write_gb_per_second + order.storage_read_gb_per_second > 0)
    throw InputError(file + " states a rate for storage, so it must also list the hosts that share that rate");
  return order;
}

std::string Order::to_toml() const {
  std::string text;
  if (!hosts.empty()) text += fmt::format("hosts = {}\n", toml_string(slurm_host_list(hosts)));
  if (!gpu.empty()) text += fmt::format("gpu = {}\n", toml_string(gpu));
  if (gpus_per_host > 0) text += fmt::format("gpus_per_host = {}\n", gpus_per_host);
  if (adapters_per_host > 0) text += fmt::format("adapters_per_host = {}\n", adapters_per_host);
  if (adapter_gbps > 0) text += fmt::format("adapter_gbps = {}\n", adapter_gbps);
  if (power_limit_w > 0) text += fmt::format("power_limit_w = {}\n", power_limit_w);
  if (!driver.empty()) text += fmt::format("driver = {}\n", toml_string(driver));
  if (oversubscription > 0) text += fmt::format("oversubscription = {}\n", oversubscription);
  if (gpus_per_nvlink_domain > 0) text += fmt::format("gpus_per_nvlink_domain = {}\n", gpus_per_nvlink_domain);
  if (storage_write_gb_per_second > 0)
    text += fmt::format("storage_write_gb_per_second = {}\n", storage_write_gb_per_second);
  if (storage_read_gb_per_second > 0)
    text += fmt::format("storage_read_gb_per_second = {}\n", storage_read_gb_per_second);
  if (soak_hours > 0) text += fmt::format("soak_hours = {}\n", soak_hours);
  if (dcgm_level > 0) text += fmt::format("dcgm_level = {}\n", dcgm_level);
  for (const auto& [key, rate] : least_probe_rates)
    text += fmt::format("{} = {}\n", known_rate_keys().contains(key) ? key : "other_probes." + toml_string(key), rate);
  if (!least_bus_gb_per_second.empty()) text += "\n[least_bus_gb_per_second]\n";
  for (const auto& [collective, rate] : least_bus_gb_per_second)
    text += fmt::format("{} = {}\n", name_of(collective), rate);
  return text + Baseline{.tables = training}.to_toml();
}

}  // namespace gpuaccept::acceptance
