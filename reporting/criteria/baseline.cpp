#include "reporting/criteria/baseline.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "reporting/analysis/performance.hpp"
#include "reporting/criteria/gpu_names.hpp"
#include "reporting/criteria/hardware.hpp"
#include "reporting/criteria/order.hpp"
#include "reporting/criteria/toml_document.hpp"
#include "reporting/criteria/training_table.hpp"
#include "reporting/criteria/waiver_tables.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/utf8.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

/// The node as a table that has every `required` key and none but those and the `optional` ones.
const toml::table& table_with(const toml::node& node, const std::vector<std::string>& required,
                              std::vector<std::string> optional) {
  const toml::table* table = node.as_table();
  if (table == nullptr) refuse_at(node, fmt::format("expected a table with '{}'", required.front()));
  append(optional, required);
  for (const auto& [key, value] : *table) {
    if (std::ranges::find(optional, key.str()) != optional.end()) continue;
    refuse_at(value, fmt::format("unknown key '{:.80}'.{} 'gpuaccept policy --show baselines' gives the form",
                                 key.str(), did_you_mean(key.str(), optional)));
  }
  for (const std::string& key : required) {
    if (!table->contains(key)) refuse_at(node, fmt::format("'{}' is missing", key));
  }
  return *table;
}

const toml::array& list_in(const toml::table& table, const std::string& key) {
  const toml::array* list = table[key].as_array();
  constexpr std::size_t most_entries = 1000;
  if (list == nullptr || list->empty() || list->size() > most_entries) {
    refuse_at(table.at(key), fmt::format("'{}' must be a list of 1 to {} tables", key, most_entries));
  }
  return *list;
}

std::string name_in(const toml::table& table, const std::string& key, const std::string& absent) {
  if (!table.contains(key)) return absent;
  std::string name = table[key].value_or("");
  if (plain_name(name).empty())
    refuse_at(table.at(key), fmt::format("'{}' must be a name in quotes, with ASCII letters or digits", key));
  return name;
}

double positive_at(const toml::node& node, const std::string& key, double most) {
  const double number = node.is_number() ? node.value_or(0.0) : 0;
  if (!(number >= 1e-9 && number <= most)) {
    refuse_at(node, fmt::format("'{}' must be a number without quotes, above 0 and at most {:g}", key, most));
  }
  return number;
}

/// 0 when it is not given.
int count_in(const toml::table& table, const std::string& key) {
  if (!table.contains(key)) return 0;
  const double number = positive_at(table.at(key), key, 1e7);
  if (number != std::floor(number)) refuse_at(table.at(key), fmt::format("'{}' must be a whole number", key));
  return static_cast<int>(number);
}

bool switch_in(const toml::table& table, const std::string& key) {
  if (table.contains(key) && !table[key].is_boolean())
    refuse_at(table.at(key), fmt::format("'{}' must be true or false", key));
  return table[key].value_or(false);
}

ExpectedResult to_expected(const toml::table& row) {
  ExpectedResult expected{positive_at(row.at("samples_per_second"), "samples_per_second", 1e12)};
  if (const toml::node* efficiency = row.get("efficiency")) {
    const toml::array* range = efficiency->as_array();
    expected.efficiency =
        positive_at(range == nullptr || range->empty() ? *efficiency : range->front(), "efficiency", 1);
  }
  return expected;
}

BaselineTable to_baseline_table(const toml::node& node, const std::vector<std::string>& required) {
  const toml::table& entry = table_with(
      node, required,
      {"gpu", "batch_size_per_gpu", "size", "precision", "seq_length", "num_classes", "gradient_buckets", "attention",
       "layers", "shard", "checked", "shape_changes", "accumulate", "recompute", "expert_group", "shard_group"});
  BaselineTable table{
      .gpu_name = name_in(entry, "gpu", ""),
      .workload = with_defaults({.model = plain_name(name_in(entry, "model", "")),
                                 .size = plain_name(name_in(entry, "size", "full")),
                                 .precision = plain_name(name_in(entry, "precision", "")),
                                 .batch_size_per_gpu = count_in(entry, "batch_size_per_gpu"),
                                 .seq_length = count_in(entry, "seq_length"),
                                 .num_classes = count_in(entry, "num_classes"),
                                 .gradient_buckets = plain_name(name_in(entry, "gradient_buckets", "fp32")),
                                 .layers = count_in(entry, "layers"),
                                 .shard = plain_name(name_in(entry, "shard", "")),
                                 .checked = switch_in(entry, "checked"),
                                 .shape_changes = name_in(entry, "shape_changes", ""),
                                 .accumulate = std::max(1, count_in(entry, "accumulate")),
                                 .recompute = switch_in(entry, "recompute"),
                                 .expert_group = count_in(entry, "expert_group"),
                                 .shard_group = count_in(entry, "shard_group")})};
  if (table.workload.shard != "none" && table.workload.shard != "full")
    refuse_at(entry.at("shard"), "'shard' must be none or full");
  table.workload.attention = plain_name(name_in(entry, "attention", ""));
  if (table.workload.attention == "unfused") {
    table.workload.attention_fallback = "the baseline says so";
  } else if (!table.workload.attention.empty() && table.workload.attention != "flash") {
    refuse_at(entry.at("attention"), "'attention' must be flash or unfused");
  }
  for (const toml::node& result : list_in(entry, "results")) {
    const toml::table& row = table_with(result, {"world_size", "samples_per_second"}, {"efficiency", "step_ms"});
    if (!table.by_world_size.emplace(count_in(row, "world_size"), to_expected(row)).second) {
      refuse_at(result, "this world_size is given twice");
    }
  }
  return table;
}

/// The keys of the released probes stand in the table itself, where a slip of spelling can be refused. Any other probe
/// is known only from the results, so its key goes under this one.
constexpr const char* other_probes = "other_probes";

bool is_released_key(const std::string& key) {
  return std::ranges::count(released_probes(), key, &ProbeKind::rate_key) > 0;
}

ProbeTable to_probe_table(const toml::node& node) {
  std::vector<std::string> keys{"size", other_probes};
  for (const ProbeKind& kind : released_probes()) {
    if (!kind.rate_key.empty()) keys.emplace_back(kind.rate_key);
  }
  const toml::table& entry = table_with(node, {"gpu"}, keys);
  ProbeTable table{.gpu_name = name_in(entry, "gpu", ""), .size = plain_name(name_in(entry, "size", "full"))};
  if (table.size != "full" && table.size != "tiny") refuse_at(entry.at("size"), "'size' must be full or tiny");
  for (const std::string& key : keys) {
    if (is_released_key(key) && entry.contains(key)) table.rates[key] = positive_at(entry.at(key), key, 1e6);
  }
  if (const toml::node* others = entry.get(other_probes)) {
    if (!others->is_table()) refuse_at(*others, "write each of these as other_probes.KEY = RATE");
    for (const auto& [key, rate] : *others->as_table()) {
      table.rates[std::string(key)] = positive_at(rate, std::string(key), 1e30);
    }
  }
  if (table.rates.empty()) refuse_at(node, "this table has no rate, such as gemm_bf16_tflops");
  return table;
}

CollectiveTable to_collective_table(const toml::node& node) {
  const toml::table& entry = table_with(node, {"gpu", "collective", "hosts", "gpus_per_host", "results"}, {});
  const std::optional<Collective> collective = collective_named(name_in(entry, "collective", ""));
  if (!collective) refuse_at(entry.at("collective"), "'collective' must be one of " + joined(collective_names, ", "));
  CollectiveTable table{name_in(entry, "gpu", ""), *collective, count_in(entry, "hosts"),
                        count_in(entry, "gpus_per_host")};
  for (const toml::node& result : list_in(entry, "results")) {
    const toml::table& row = table_with(result, {"bytes", "bus_gb_per_second"}, {});
    const auto bytes = static_cast<std::int64_t>(positive_at(row.at("bytes"), "bytes", 0x1p50));
    if (!table.rates.emplace(bytes, positive_at(row.at("bus_gb_per_second"), "bus_gb_per_second", 1e6)).second)
      refuse_at(result, "this size is given twice");
  }
  return table;
}

/// 0 is a count too.
std::int64_t whole_number_at(const toml::node& node, const std::string& key) {
  const std::int64_t number = node.is_integer() ? node.value_or<std::int64_t>(-1) : -1;
  if (number < 0 || number > 1'000'000'000) refuse_at(node, fmt::format("'{}' must be a whole number from 0", key));
  return number;
}

AcceptedGpu to_accepted_gpu(const toml::node& node) {
  const toml::table& entry = table_with(node, {"rates"}, {"size", "uncorrected_errors"});
  AcceptedGpu gpu{plain_name(name_in(entry, "size", "full"))};
  if (gpu.size != "full" && gpu.size != "tiny") refuse_at(entry.at("size"), "'size' must be full or tiny");
  if (!entry["rates"].is_table()) refuse_at(entry.at("rates"), "write 'rates' as { gemm_bf16_tflops = 731 }");
  for (const auto& [key, rate] : *entry["rates"].as_table())
    gpu.rates[std::string(key)] = positive_at(rate, std::string(key), 1e30);
  if (const toml::node* errors = entry.get("uncorrected_errors"))
    gpu.uncorrected_errors = whole_number_at(*errors, "uncorrected_errors");
  return gpu;
}

AcceptedHost to_accepted_host(const toml::node& node) {
  const toml::table& entry = table_with(node, {"gpus", "port_gbps"}, {"figures"});
  AcceptedHost host{static_cast<int>(whole_number_at(entry.at("gpus"), "gpus"))};
  if (!entry["port_gbps"].is_array()) refuse_at(entry.at("port_gbps"), "write 'port_gbps' as [400, 400]");
  for (const toml::node& rate : *entry["port_gbps"].as_array())
    host.port_gbps.push_back(rate.value_or(1.0) == 0 ? 0 : positive_at(rate, "port_gbps", 1e6));
  std::ranges::sort(host.port_gbps, std::greater{});
  if (const toml::node* figures = entry.get("figures")) {
    if (!figures->is_table()) refuse_at(*figures, "write 'figures' as { memory_gib = 2015 }");
    for (const auto& [key, value] : *figures->as_table())
      host.figures[std::string(key)] = positive_at(value, std::string(key), 1e30);
  }
  return host;
}

std::string accepted_parts_toml(const Baseline& baseline) {
  std::string text =
      baseline.hosts.empty() ? "" : "\n# 'check-node' holds each host and each GPU to its own line.\n[hosts]\n";
  for (const auto& [name, host] : baseline.hosts) {
    const auto figures = transformed(
        host.figures, [](const auto& each) { return fmt::format("{} = {}", toml_string(each.first), each.second); });
    text += fmt::format("{} = {{ gpus = {}, port_gbps = [{}]{} }}\n", toml_string(name), host.gpus,
                        joined(host.port_gbps, ", "),
                        figures.empty() ? "" : ", figures = { " + joined(figures, ", ") + " }");
  }
  if (!baseline.gpus.empty()) text += "\n[gpus]\n";
  for (const auto& [serial, gpu] : baseline.gpus) {
    const auto rates = transformed(gpu.rates, [](const auto& each) {
      return fmt::format("{} = {}", is_released_key(each.first) ? each.first : toml_string(each.first), each.second);
    });
    text += fmt::format("{} = {{ size = {}, {}rates = {{ {} }} }}\n", toml_string(serial), toml_string(gpu.size),
                        gpu.uncorrected_errors ? fmt::format("uncorrected_errors = {}, ", *gpu.uncorrected_errors) : "",
                        joined(rates, ", "));
  }
  return text;
}

/// Among the tables that `fits` accepts, the one for this GPU. One that has the GPU's own name goes before one that has
/// a sales name for it.
template <typename Table>
const Table* table_for_gpu(const std::vector<Table>& tables, std::string_view gpu_name, const auto& fits) {
  const Table* by_sales_name = nullptr;
  for (const Table& table : tables) {
    if (!fits(table)) continue;
    if (same_gpu(table.gpu_name, gpu_name)) return &table;
    if (by_sales_name == nullptr && same_gpu(full_gpu_name(table.gpu_name), gpu_name)) by_sales_name = &table;
  }
  return by_sales_name;
}

}  // namespace

BaselineTable ordered_training_in(const toml::node& node) { return to_baseline_table(node, {"model", "results"}); }

std::vector<double> active_port_rates(const HostInventory& host) {
  std::vector<double> rates;
  for (const NetworkPort& port : host.rdma_ports) {
    if (port.active) rates.push_back(port.rate_gbps > 0 ? std::min<double>(port.rate_gbps, 1e6) : 0);
  }
  std::ranges::sort(rates, std::greater{});
  return rates;
}

const CollectiveTable* Baseline::find_collective(std::string_view gpu_name, Collective collective, int host_count,
                                                 int gpus_per_host) const {
  return table_for_gpu(collectives, gpu_name, [&](const CollectiveTable& table) {
    return table.collective == collective && table.hosts == host_count && table.gpus_per_host == gpus_per_host;
  });
}

const BaselineTable* Baseline::find(std::string_view gpu_name, const Workload& workload) const {
  return table_for_gpu(tables, gpu_name, [&](const BaselineTable& table) {
    return analysis::workload_difference(table.workload, workload).empty();
  });
}

const ProbeTable* Baseline::find_probes(std::string_view gpu_name, std::string_view size) const {
  return table_for_gpu(probes, gpu_name, [&](const ProbeTable& table) { return table.size == size; });
}

std::string Baseline::to_toml() const {
  std::string text;
  for (const auto& [gpu_name, workload, by_world_size] : tables) {
    text += "\n[[training]]\n";
    if (!gpu_name.empty()) text += fmt::format("gpu = {}\n", toml_string(gpu_name));
    text += fmt::format("model = {}\nsize = {}\nbatch_size_per_gpu = {}\n", toml_string(workload.model),
                        toml_string(workload.size), workload.batch_size_per_gpu);
    if (!workload.precision.empty()) text += fmt::format("precision = {}\n", toml_string(workload.precision));
    if (workload.seq_length > 0) text += fmt::format("seq_length = {}\n", workload.seq_length);
    if (workload.num_classes > 0) text += fmt::format("num_classes = {}\n", workload.num_classes);
    if (workload.gradient_buckets != "fp32")
      text += fmt::format("gradient_buckets = {}\n", toml_string(workload.gradient_buckets));
    if (workload.layers > 0) text += fmt::format("layers = {}\n", workload.layers);
    if (workload.layers > 0 || workload.shard != "none")
      text += fmt::format("shard = {}\n", toml_string(workload.shard));
    if (!workload.attention_fallback.empty()) text += "attention = \"unfused\"\n";
    if (workload.checked) text += "checked = true\n";
    if (!workload.shape_changes.empty())
      text += fmt::format("shape_changes = {}\n", toml_string(workload.shape_changes));
    if (workload.accumulate > 1) text += fmt::format("accumulate = {}\n", workload.accumulate);
    if (workload.recompute) text += "recompute = true\n";
    if (workload.expert_group > 0) text += fmt::format("expert_group = {}\n", workload.expert_group);
    if (workload.shard_group > 0) text += fmt::format("shard_group = {}\n", workload.shard_group);
    text += "results = [\n";
    for (const auto& [world_size, expected] : by_world_size) {
      text +=
          fmt::format("  {{ world_size = {}, samples_per_second = {}{} }},\n", world_size, expected.samples_per_second,
                      expected.efficiency ? fmt::format(", efficiency = {}", *expected.efficiency) : "");
    }
    text += "]\n";
  }
  for (const auto& [gpu_name, size, rates] : probes) {
    text += fmt::format("\n[[probes]]\ngpu = {}\nsize = {}\n", toml_string(gpu_name), toml_string(size));
    for (const auto& [key, rate] : rates) {
      text += is_released_key(key) ? key : fmt::format("{}.{}", other_probes, toml_string(key));
      text += fmt::format(" = {}\n", rate);
    }
  }
  for (const auto& [gpu_name, collective, host_count, gpus_per_host, rates] : collectives) {
    text +=
        fmt::format("\n[[collectives]]\ngpu = {}\ncollective = \"{}\"\nhosts = {}\ngpus_per_host = {}\nresults = [\n",
                    toml_string(gpu_name), name_of(collective), host_count, gpus_per_host);
    for (const auto& [bytes, rate] : rates)
      text += fmt::format("  {{ bytes = {}, bus_gb_per_second = {} }},\n", bytes, rate);
    text += "]\n";
  }
  text += accepted_parts_toml(*this);
  if (!waivers.empty()) text += "\n# 'check-node' goes on applying these.\n" + acceptance::to_toml(waivers);
  return text;
}

Baseline parse_baseline(std::string_view toml_bytes, const std::string& file) {
  const toml::table document = parse_toml(toml_bytes, file);
  table_with(document, {}, {"training", "probes", "collectives", "hosts", "gpus", "waiver"});
  const toml::array none;
  const auto tables_of = [&](const char* key) -> const toml::array& {
    return document.contains(key) ? list_in(document, key) : none;
  };
  // A table under a sales name is no repeat of one under the GPU's own, since results have been stored with both.
  const auto repeats = [](const auto& table, const auto* earlier) {
    return earlier != nullptr && same_gpu(earlier->gpu_name, table.gpu_name);
  };
  Baseline baseline;
  for (const toml::node& node : tables_of("probes")) {
    ProbeTable table = to_probe_table(node);
    if (repeats(table, baseline.find_probes(table.gpu_name, table.size))) {
      refuse_at(node, "this GPU has a table of probes already; put all its rates in one");
    }
    baseline.probes.push_back(std::move(table));
  }
  for (const toml::node& node : tables_of("training")) {
    BaselineTable table = to_baseline_table(node, {"gpu", "model", "batch_size_per_gpu", "results"});
    if (repeats(table, baseline.find(table.gpu_name, table.workload))) {
      refuse_at(node, "this GPU and workload have a table already; put all their results in one");
    }
    baseline.tables.push_back(std::move(table));
  }
  for (const toml::node& node : tables_of("collectives")) {
    CollectiveTable table = to_collective_table(node);
    if (repeats(table, baseline.find_collective(table.gpu_name, table.collective, table.hosts, table.gpus_per_host))) {
      refuse_at(node, "this collective has a table on these GPUs already; put all its results in one");
    }
    baseline.collectives.push_back(std::move(table));
  }
  const toml::table empty;
  const auto parts_in = [&](const char* key) -> const toml::table& {
    if (!document.contains(key)) return empty;
    if (!document[key].is_table())
      refuse_at(document.at(key), fmt::format("write [{}], and under it a line for each", key));
    return *document[key].as_table();
  };
  for (const auto& [name, node] : parts_in("hosts"))
    baseline.hosts[node_name(std::string(name))] = to_accepted_host(node);
  for (const auto& [serial, node] : parts_in("gpus")) baseline.gpus[std::string(serial)] = to_accepted_gpu(node);
  if (const toml::node* waivers = document.get("waiver")) baseline.waivers = waivers_in(*waivers, {});
  return baseline;
}

const Baseline& playbook_baseline() {
  static const Baseline baseline = parse_baseline(baselines_toml, "the built-in baselines");
  return baseline;
}

}  // namespace gpuaccept::acceptance
