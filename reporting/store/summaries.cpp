#include "reporting/store/summaries.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <set>

#include <boost/algorithm/string/trim.hpp>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "reporting/text/input_error.hpp"
#include "reporting/text/utf8.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::store {
namespace {

using nlohmann::json;

constexpr std::string_view blanks = " \t\r\n";
constexpr int most_nesting = 32;
constexpr std::size_t most_summaries = 10'000;

bool starts_json(std::string_view text) {
  const std::size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos || (text[first] != '{' && text[first] != '[')) return false;
  const std::size_t second = text.find_first_not_of(blanks, first + 1);
  if (second == std::string_view::npos) return true;
  return std::string_view(text[first] == '{' ? "\"'}" : "{[]").find(text[second]) != std::string_view::npos;
}

/// Where the JSON starts, which may be under one title line. A line of a log is evidence, and never skipped as one.
std::size_t json_offset(std::string_view text) {
  if (starts_json(text)) return 0;
  const std::size_t end = text.find_first_of("\r\n", text.find_first_not_of(blanks));
  if (end == std::string_view::npos || !starts_json(text.substr(end))) return std::string_view::npos;
  const std::string_view title = text.substr(0, end);
  const auto mentions = [&](std::string_view word) { return title.find(word) != std::string_view::npos; };
  return std::ranges::any_of(std::array{"NCCL WARN", "Xid", "error", "Error"}, mentions) ? std::string_view::npos : end;
}

/// The length of the object or array at the start of `text`; all of it when that never closes.
std::size_t value_length(std::string_view text, const std::string& file) {
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (quoted) {
      if (letter == '\\') ++at;
      quoted = letter != '"';
    } else if (letter == '"') {
      quoted = true;
    } else if (letter == '{' || letter == '[') {
      if (++depth > most_nesting) throw InputError(fmt::format("{} nests deeper than {} levels", file, most_nesting));
    } else if ((letter == '}' || letter == ']') && --depth <= 0) {
      return at + 1;
    }
  }
  return text.size();
}

std::string_view likely_cause(std::string_view text, std::size_t at) {
  const std::string_view rest = text.substr(at);
  if (rest.starts_with("NaN") || rest.starts_with("Infinity")) return " (a number that is not finite)";
  if (rest.starts_with('\'')) return " (single quotes)";
  const std::size_t before = text.substr(0, at).find_last_not_of(blanks);
  const bool closes = rest.starts_with('}') || rest.starts_with(']');
  return closes && before != std::string_view::npos && text[before] == ',' ? " (a comma after the last item)" : "";
}

/// Parses text[start, start + length). JSON lets the last of two equal keys win, which would hide a figure.
json parse_value(std::string_view text, std::size_t start, std::size_t length, const std::string& file) {
  std::vector<std::set<std::string>> open_objects;
  std::size_t objects = 0;
  const auto watch = [&](int depth, json::parse_event_t event, json& parsed) {
    if (event == json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == json::parse_event_t::object_end) {
      open_objects.pop_back();
      // With a callback, the library scans an array again for each object that it adds.
      if (++objects > most_summaries) throw InputError(fmt::format("{} holds over {} objects", file, most_summaries));
    }
    if (event == json::parse_event_t::key && depth <= 2 &&
        !open_objects.back().insert(parsed.get<std::string>()).second) {
      throw InputError(fmt::format("{} gives '{:.60}' twice in one result", file, parsed.get<std::string>()));
    }
    return true;
  };
  try {
    return json::parse(text.substr(start, length), watch);
  } catch (const json::parse_error& error) {
    const std::size_t at = start + std::min(length, error.byte - 1);
    const std::string_view before = text.substr(0, at);
    const auto line = 1 + std::ranges::count(before, '\n');
    if (at == text.size()) throw InputError(fmt::format("{} is truncated: its JSON stops at line {}", file, line));
    const std::size_t from = std::max(before.find_last_of("\r\n") + 1, at - std::min<std::size_t>(at, 50));
    const std::string_view near = text.substr(from, std::min(text.find_first_of("\r\n", at), at + 20) - from);
    throw InputError(
        fmt::format("{}, line {}: not valid JSON{} near: {}", file, line, likely_cause(text, at), valid_utf8(near)));
  } catch (const json::out_of_range&) {
    throw InputError(file + " holds a number that is too large to read");
  }
}

/// One JSON object, whose keys match in any case and with any separators.
class SummaryFields {
 public:
  SummaryFields(const json& object, std::string where) : where_(std::move(where)) {
    if (!object.is_object()) refuse(fmt::format("expected a result in braces, not a JSON {}", object.type_name()));
    for (const auto& [key, value] : object.items()) {
      keys_.push_back(key);
      if (value.is_null()) continue;
      if (!values_.emplace(plain_name(key), &value).second) refuse(fmt::format("'{:.60}' is given twice", key));
    }
  }

  void require(const std::string& key) const {
    if (find(key) != nullptr) return;
    const auto mistyped = std::ranges::find_if(
        keys_, [&](const std::string& typed) { return typed != key && !did_you_mean(typed, {key}).empty(); });
    refuse(
        fmt::format("'{}' is missing{}", key, mistyped == keys_.end() ? "" : "; is '" + *mistyped + "' meant as it?"));
  }

  std::string text(const std::string& key) const {
    const json* value = find(key);
    if (value == nullptr) return "";
    constexpr std::size_t most_letters = 200;
    if (!value->is_string() || value->get_ref<const std::string&>().size() > most_letters) reject(key, "a short text");
    return boost::trim_copy(value->get<std::string>());
  }

  std::optional<double> positive(const std::string& key) const {
    const json* value = find(key);
    if (value == nullptr) return std::nullopt;
    double number = value->is_number() ? value->get<double>() : NAN;
    if (value->is_string()) {
      const std::string digits = text(key);
      const char* end = digits.data() + digits.size();
      if (std::from_chars(digits.data(), end, number).ptr != end) number = NAN;
    }
    if (!(number >= 1e-9 && number <= 1e12)) reject(key, "a plain number above 0 (from 1e-9 to 1e12)");
    return number;
  }

  bool flag(const std::string& key) const {
    const json* value = find(key);
    if (value != nullptr && !value->is_boolean()) reject(key, "true or false");
    return value != nullptr && value->get<bool>();
  }

  /// 0 when it is not given.
  int count(const std::string& key) const {
    const double number = positive(key).value_or(0);
    if (number != std::floor(number) || number > 1e7) reject(key, "a whole number from 1 to 10000000");
    return static_cast<int>(number);
  }

  [[noreturn]] void refuse(const std::string& problem) const { throw InputError(where_ + ": " + problem); }

 private:
  const json* find(const std::string& key) const {
    const auto found = values_.find(plain_name(key));
    return found == values_.end() ? nullptr : found->second;
  }

  [[noreturn]] void reject(const std::string& key, std::string_view wanted) const {
    refuse(fmt::format("'{}' must be {}, not {:.60}", key, wanted, find(key)->dump(-1, ' ', true)));
  }

  std::string where_;
  std::vector<std::string> keys_;
  std::map<std::string, const json*> values_;
};

Summary to_summary(const SummaryFields& fields, const std::string& file) {
  for (const char* key : {"model", "world_size", "batch_size_per_gpu", "throughput_samples_per_second"}) {
    fields.require(key);
  }
  Summary summary{.file = file,
                  .workload = {.model = plain_name(fields.text("model")),
                               .size = plain_name(fields.text("size")),
                               .precision = plain_name(fields.text("precision")),
                               .batch_size_per_gpu = fields.count("batch_size_per_gpu"),
                               .seq_length = fields.count("seq_length"),
                               .num_classes = fields.count("num_classes")},
                  .world_size = fields.count("world_size"),
                  .samples_per_second = fields.positive("throughput_samples_per_second").value_or(0),
                  .step_seconds = fields.positive("average_step_time_seconds"),
                  .total_seconds = fields.positive("total_time_seconds"),
                  .device = plain_name(fields.text("device")),
                  .backend = plain_name(fields.text("backend")),
                  .gpu_name = fields.text(fields.text("gpu_name").empty() ? "gpu" : "gpu_name"),
                  .verdict = plain_name(fields.text("verdict"))};
  if (summary.workload.model.empty()) fields.refuse("'model' names no model");
  if (const std::string type = plain_name(fields.text("gradient_buckets")); !type.empty())
    summary.workload.gradient_buckets = type;
  summary.workload.layers = fields.count("layers");
  summary.workload.shard = plain_name(fields.text("shard"));
  summary.workload.checked = fields.flag("checked");
  summary.workload.shape_changes = fields.text("shape_changes");
  summary.workload.accumulate = std::max(1, fields.count("accumulate"));
  summary.workload.recompute = fields.flag("recompute");
  summary.workload.expert_group = fields.count("expert_group");
  summary.workload.shard_group = fields.count("shard_group");
  summary.workload.attention = plain_name(fields.text("attention"));
  summary.workload.attention_fallback = fields.text("attention_fallback");
  if (summary.workload.size.empty()) summary.workload.size = "full";
  const double product = static_cast<double>(summary.world_size) * summary.workload.batch_size_per_gpu;
  if (const auto global = fields.positive("global_batch_size"); global && *global != product) {
    fields.refuse(
        fmt::format("'global_batch_size' is {}, but world_size x batch_size_per_gpu is {}", *global, product));
  }
  return summary;
}

}  // namespace

bool is_json(std::string_view start) { return json_offset(decode_text(start)) != std::string_view::npos; }

std::vector<Summary> parse_summaries(std::string_view bytes, const std::string& file) {
  const std::string text = decode_text(bytes);
  std::vector<Summary> summaries;
  const auto add = [&](const json& object, bool alone) {
    if (summaries.size() == most_summaries)
      throw InputError(fmt::format("{} holds over {} results", file, most_summaries));
    const std::string where = alone ? file : fmt::format("{}, result {}", file, summaries.size() + 1);
    summaries.push_back(to_summary(SummaryFields(object, where), file));
  };
  std::size_t start = text.find_first_not_of(blanks, json_offset(text));
  while (start != std::string::npos) {
    const std::size_t length = value_length(std::string_view(text).substr(start), file);
    const json value = parse_value(text, start, length, file);
    start = text.find_first_not_of(" \t\r\n,`", start + length);  // backticks close a block copied from Markdown
    if (value.is_array()) {
      for (const json& element : value) add(element, false);
    } else {
      add(value, summaries.empty() && start == std::string::npos);
    }
  }
  if (summaries.empty()) throw InputError(file + " holds no JSON result");
  return summaries;
}

}  // namespace gpuaccept::store
