#include "reporting/criteria/hardware.hpp"

#include <algorithm>
#include <set>

#include "reporting/criteria/hardware.hpp"
#include "reporting/criteria/toml_document.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

struct Catalogue {
  std::vector<GpuModel> gpus;
  std::map<std::string, std::size_t> gpu_by_key;
  std::set<std::string> short_keys;  ///< those that no device's name may match
  std::vector<std::string> words_without_nvlink;
  std::map<std::string, Workload> models;
  std::set<std::string> playbook_models;
  std::set<std::string> models_with_experts;
};

/// A driver's name for a card has one of these words.
bool is_brand(const std::string& word) { return word == "nvidia" || word == "tesla" || word == "geforce"; }

std::string gpu_key(std::string_view name) {
  std::string key;
  for (const std::string& word : words_of(name)) {
    if (!is_brand(word)) key += word;
  }
  return key;
}

std::vector<std::string> strings_of(const toml::array& array) {
  return transformed(array, [](const toml::node& element) { return element.value_or(std::string()); });
}

std::map<std::string, double> rates_in(const toml::table* table) {
  std::map<std::string, double> rates;
  if (table == nullptr) return rates;
  for (const auto& [key, rate] : *table) rates[std::string(key.str())] = rate.value_or(0.0);
  return rates;
}

RatesBySize rates_by_size(const toml::table* by_mib) {
  RatesBySize rates;
  for (const auto& [mib, rate] : rates_in(by_mib)) rates[std::stoll(mib) << 20] = rate;
  return rates;
}

GpuModel to_gpu(const toml::table& table) {
  GpuModel gpu{.row = table["row"].value_or(""),
               .names = strings_of(*table["names"].as_array()),
               .share_of_h100 = table["share_of_h100"].value<double>(),
               .least_batch = table["batch_size"][0].value_or(0),
               .most_batch = table["batch_size"][1].value_or(0),
               .in_playbook = table["in_playbook"].value_or(true),
               .nvlinks = table["nvlinks"].value_or(0),
               .power_w = table["power_w"].value_or(0),
               .memory_gb = table["memory_gb"].value_or(0),
               .sustained = rates_in(table["sustained"].as_table()),
               .floors = rates_in(table["floors"].as_table())};
  gpu.names.push_back(gpu.row);
  if (const auto peak = table["peak"]) {
    gpu.peak = Peak{peak["bf16_tflops"].value_or(0.0),        peak["tf32_tflops"].value_or(0.0),
                    peak["fp32_tflops"].value_or(0.0),        peak["memory_gb_per_second"].value_or(0.0),
                    peak["ring_gb_per_second"].value_or(0.0), peak["fp8_tflops"].value_or(0.0)};
  }
  const auto collectives = table["collectives"];
  gpu.collectives = {.gpus = collectives["gpus"].value_or(0),
                     .all_reduce_without_nvls = rates_by_size(collectives["all_reduce_without_nvls"].as_table())};
  for (const std::string_view name : collective_names)
    gpu.collectives.rates[collective_named(name).value()] = rates_by_size(collectives[name].as_table());
  return gpu;
}

Catalogue load_catalogue() {
  const toml::table document = parse_toml(hardware_toml, "the built-in hardware table");
  Catalogue loaded{.words_without_nvlink = strings_of(*document["words_without_nvlink"].as_array())};
  for (const toml::node& entry : *document["gpu"].as_array()) {
    loaded.gpus.push_back(to_gpu(*entry.as_table()));
    for (const std::string& name : loaded.gpus.back().names) loaded.gpu_by_key[gpu_key(name)] = loaded.gpus.size() - 1;
    if (const toml::array* short_names = (*entry.as_table())["short_names"].as_array()) {
      for (const std::string& name : strings_of(*short_names)) {
        loaded.gpu_by_key[gpu_key(name)] = loaded.gpus.size() - 1;
        loaded.short_keys.insert(gpu_key(name));
      }
    }
  }
  for (const auto& [name, entry] : *document["model"].as_table()) {
    const toml::table& table = *entry.as_table();
    loaded.models[std::string(name.str())] = {.precision = table["precision"].value_or(""),
                                              .seq_length = table["seq_length"].value_or(0),
                                              .num_classes = table["num_classes"].value_or(0),
                                              .default_batch_size = table["batch_size"].value_or(0),
                                              .layers = table["layers"].value_or(0),
                                              .shard = table["shard"].value_or("none")};
    if (table["in_playbook"].value_or(true)) loaded.playbook_models.emplace(name.str());
    if (table["has_experts"].value_or(false)) loaded.models_with_experts.emplace(name.str());
  }
  return loaded;
}

const Catalogue& catalogue() {
  static const Catalogue loaded = load_catalogue();
  return loaded;
}

}  // namespace

double rate_at(const RatesBySize& rates, std::int64_t bytes) {
  // A size that is cut into aligned blocks comes out a little under the one that was asked for.
  const auto larger = rates.upper_bound(bytes + bytes / 100);
  return larger == rates.begin() ? 0 : std::prev(larger)->second;
}

const GpuModel* find_gpu(std::string_view name) {
  const auto found = catalogue().gpu_by_key.find(gpu_key(name));
  if (found == catalogue().gpu_by_key.end()) return nullptr;
  const bool is_another_card =
      catalogue().short_keys.contains(found->first) && std::ranges::any_of(words_of(name), is_brand);
  return is_another_card ? nullptr : &catalogue().gpus[found->second];
}

std::string typed_gpu_name(const std::string& name) {
  const GpuModel* meant = find_gpu(gpu_key(name));
  return meant == find_gpu(name) ? name : meant->names.front();
}

bool same_gpu(std::string_view one, std::string_view other) {
  const GpuModel* model = find_gpu(one);
  if (model != find_gpu(other)) return false;
  return model == nullptr ? gpu_key(one) == gpu_key(other) : has_nvlink(one) == has_nvlink(other);
}

bool has_nvlink(std::string_view name) {
  const GpuModel* model = find_gpu(name);
  const std::vector<std::string> words = words_of(std::string(name) + " " + (model == nullptr ? "" : model->row));
  return std::ranges::find_first_of(words, catalogue().words_without_nvlink) == words.end();
}

bool is_a100(std::string_view name) {
  // A100D is its name as a virtual GPU. The RTX A1000 is another card.
  const auto says_so = [](const std::string& word) { return word == "a100" || word == "a100d"; };
  const GpuModel* model = find_gpu(name);
  return std::ranges::any_of(words_of(model == nullptr ? name : model->row), says_so);
}

std::optional<int> recommended_batch(std::string_view name) {
  const GpuModel* model = find_gpu(name);
  if (model == nullptr || model->most_batch == 0) return std::nullopt;
  return model->most_batch;
}

std::optional<Peak> peak_of(std::string_view name) {
  const GpuModel* model = find_gpu(name);
  return model == nullptr ? std::nullopt : model->peak;
}

bool has_experts(const Workload& workload) { return catalogue().models_with_experts.contains(workload.model); }

bool is_playbook_workload(const Workload& workload) {
  return catalogue().playbook_models.contains(workload.model) && workload.gradient_buckets == "fp32" &&
         workload.shard == "none" && workload.size == "full" && workload.default_shape && workload.default_precision &&
         workload.batch_size_per_gpu >= workload.default_batch_size && recipe_flags(workload).empty();
}

Workload with_defaults(Workload stated) {
  // A reader drops a name's punctuation, and a person may list a shape's sizes in any order.
  for (const auto& known : catalogue().models) {
    if (plain_name(known.first) == stated.model) stated.model = known.first;
  }
  std::vector<std::string> sizes = split(stated.shape_changes, ',');
  std::ranges::sort(sizes);
  stated.shape_changes = joined(sizes, ",");

  const auto found = catalogue().models.find(stated.model);
  const Workload model = found == catalogue().models.end() || stated.size != "full" ? Workload{} : found->second;
  // The playbook's tool takes --seq-length for every model, and ResNet-50 ignores it.
  const bool has_no_sequence = model.num_classes != 0 && model.seq_length == 0;
  if (stated.seq_length == 0 || has_no_sequence) stated.seq_length = model.seq_length;
  if (stated.num_classes == 0) stated.num_classes = model.num_classes;
  if (stated.layers == 0) stated.layers = model.layers;
  if (stated.shard.empty()) stated.shard = found == catalogue().models.end() ? "none" : found->second.shard;
  stated.default_batch_size = model.default_batch_size;
  stated.default_shape = stated.seq_length == model.seq_length && stated.num_classes == model.num_classes &&
                         stated.layers == model.layers && stated.shape_changes.empty();
  stated.default_precision = stated.precision.empty() || stated.precision == model.precision;
  return stated;
}

}  // namespace gpuaccept::acceptance
