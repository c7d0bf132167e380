#include "reporting/diagnosis/table_reader.hpp"

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::logs {
namespace {

constexpr std::size_t most_table_gpus = 16'384;
constexpr std::size_t longest_table_line_bytes = 16'384;

/// Cells without their padding and quotes. No cell that we read holds a quote of its own.
void split_cells(std::string_view text, char delimiter, std::vector<std::string_view>& cells) {
  cells.clear();
  const bool has_quotes = text.find('"') != npos;
  for (bool more = true; more;) {
    std::size_t end = text.find(delimiter);
    while (has_quotes && end != npos && std::ranges::count(text.substr(0, end), '"') % 2 == 1) {
      end = text.find('"', end);
      if (end != npos) end = text.find(delimiter, end);
    }
    std::string_view cell = trim(text.substr(0, end));
    if (cell.size() >= 2 && cell.front() == '"' && cell.back() == '"') cell = trim(cell.substr(1, cell.size() - 2));
    cells.push_back(cell);
    more = end != npos;
    if (more) text.remove_prefix(end + 1);
  }
}

char shape_of_start(std::string_view cell) { return cell.empty() ? ' ' : is_digit(cell.front()) ? '0' : cell.front(); }

/// The line without a launcher's label. Tabs at its ends are kept, since they may separate empty cells.
Prefix split_table_prefix(std::string_view line) {
  Prefix prefix = split_prefix(line);
  if (prefix.rest.size() == trim(line).size()) prefix.rest = line;
  return prefix;
}

}  // namespace

void TableReader::add_phrases(PhraseFinder& finder, std::uint64_t tag) {
  for (const std::string_view phrase :
       {"temperature.gpu", "utilization.gpu", "power.draw", "memory.used", "ecc.errors.", "_reasons.", "#Entity",
        "# Entity", "# gpu ", "# GPU ", "#Date ", "#Time ", "# Date ", "# Time ", "| NVIDIA-SMI "}) {
    finder.add(phrase, tag);
  }
}

bool TableReader::read_header(const Line& line) {
  if (line.text.size() > longest_table_line_bytes) return false;
  const std::string_view text = split_table_prefix(line.text).rest;
  if (saw_header() && text == header_) return true;
  if (contains(text, "--query") || contains(text, "--format")) return false;  // the command, as a script echoed it
  if (contains(text, "| NVIDIA-SMI ")) {
    adopt(Layout::boxed,
          {query_column("index"), query_column("name"), query_column("temperature.gpu"), query_column("power.draw"),
           query_column("utilization.gpu"), query_column("ecc.errors.uncorrected.volatile.total")});
  } else if (!read_aligned_header(trim(text)) && !read_delimited_header(text)) {
    return false;
  }
  header_ = text;
  return true;
}

bool TableReader::adopt(Layout layout, std::vector<Column> columns) {
  if (std::ranges::none_of(columns, &Column::measures)) return false;
  // Of several columns of power, only the first enters the mean.
  const auto power = std::ranges::find(columns, Role::power, &Column::role);
  for (auto other = power; other != columns.end(); ++other) {
    if (other != power && other->role == Role::power) other->role = Role::other;
  }
  layout_ = layout;
  columns_ = std::move(columns);
  return true;
}

bool TableReader::read_delimited_header(std::string_view text) {
  char delimiter = ',';
  for (const char other : {';', '\t', '|'}) {
    if (std::ranges::count(text, other) > std::ranges::count(text, delimiter)) delimiter = other;
  }
  split_cells(text, delimiter, cells_);
  while (!cells_.empty() && cells_.back().empty()) cells_.pop_back();
  std::vector<Column> columns = each_of(cells_, query_column);
  if (!adopt(Layout::delimited, std::move(columns))) return false;
  delimiter_ = delimiter;
  return true;
}

bool TableReader::read_aligned_header(std::string_view text) {
  if (!skip(text, "#")) return false;
  cells_.clear();
  split_words(text, cells_);
  std::vector<Column> columns = each_of(cells_, monitor_column);
  const auto index = std::ranges::find(columns, Role::index, &Column::role);
  const bool starts_right =
      index == columns.begin() || (index != columns.end() && (cells_[0] == "Date" || cells_[0] == "Time"));
  if (columns.empty() || !starts_right || !adopt(Layout::aligned, std::move(columns))) return false;
  has_entity_column_ = cells_[0] == "Entity";
  return true;
}

void TableReader::note_damage(const Line& line) {
  if (first_damaged_line_ == 0) first_damaged_line_ = line.number;
}

void TableReader::read_row(const Line& line) {
  if (line.text.size() > longest_table_line_bytes) return;
  const Prefix prefix = split_table_prefix(line.text);
  const bool is_row = layout_ == Layout::delimited ? split_delimited_row(prefix.rest, line)
                      : layout_ == Layout::aligned ? split_aligned_row(trim(prefix.rest), line)
                                                   : split_boxed_row(trim(prefix.rest));
  if (!is_row) return;
  try {
    take_row(prefix, line);
  } catch (const InputError& error) {
    throw InputError(fmt::format("line {}: {}", line.number, error.what()));
  }
}

bool TableReader::split_delimited_row(std::string_view text, const Line& line) {
  if (text == header_) return false;
  split_cells(text, delimiter_, cells_);
  if (std::ranges::all_of(cells_, &std::string_view::empty)) return false;
  while (cells_.size() > columns_.size() && cells_.back().empty()) cells_.pop_back();
  const bool starts_like_a_row = shape_of_start(cells_.front()) == row_start_;
  if (cells_.size() != columns_.size()) {
    const bool fragment = cells_.size() > 1 || std::ranges::none_of(cells_.front(), is_letter);
    if (starts_like_a_row && fragment) note_damage(line);
    return false;
  }
  // A note, a line of totals or another program's text may have as many cells; it gives no index or no measurement.
  bool measured = false;
  for (std::size_t at = 0; at < cells_.size(); ++at) {
    const char start = shape_of_start(cells_[at]);
    if (columns_[at].role == Role::index && start != '0') {
      if (starts_like_a_row && at > 0) note_damage(line);
      return false;
    }
    measured |= columns_[at].measures() &&
                (start == '0' || start == '[' || start == '-' || start == 'N' || start == 'n' || start == 'A');
  }
  if (!measured && !starts_like_a_row) return false;
  row_start_ = shape_of_start(cells_.front());
  return true;
}

bool TableReader::split_aligned_row(std::string_view text, const Line& line) {
  if (has_entity_column_ && !skip(text, "GPU ")) return false;  // a line of units, or a MIG instance
  cells_.clear();
  split_words(text, cells_);
  const std::size_t index = std::ranges::find(columns_, Role::index, &Column::role) - columns_.begin();
  if (cells_.empty() || !is_digit(cells_.front().front())) return false;
  if (cells_.size() > index && !std::ranges::all_of(cells_[index], is_digit)) return false;

  // The name is the only cell with spaces in it, so it takes the words that are left over.
  const auto name = std::ranges::find(columns_, Role::name, &Column::role);
  if (name != columns_.end() && cells_.size() > columns_.size()) {
    const auto first = cells_.begin() + (name - columns_.begin());
    const auto last = first + static_cast<std::ptrdiff_t>(cells_.size() - columns_.size());
    *first = {first->data(), last->data() + last->size()};
    cells_.erase(first + 1, last + 1);
  }
  if (cells_.size() != columns_.size()) note_damage(line);
  return cells_.size() == columns_.size();
}

/// Each GPU has two lines:
///   |   0  NVIDIA H100 80GB HBM3     On  | 00000000:18:00.0 Off |        0 |
///   | N/A   34C    P0       69W /  700W |     0MiB / 81559MiB | 0%  Default |
bool TableReader::split_boxed_row(std::string_view text) {
  if (!text.starts_with('|')) return false;
  split_cells(text, '|', cells_);
  if (cells_.size() != 5) return false;
  if (std::ranges::count(cells_[2], ':') == 2 && leading_integer(cells_[1])) {
    boxed_first_line_ = text;
    return false;
  }
  if (boxed_first_line_.empty() || !contains(cells_[1], "/")) return false;
  const std::string_view sensors = cells_[1];
  const std::string_view temperature = first_word(sensors.substr(first_word(sensors).size()));
  const std::string_view power = last_word(sensors.substr(0, sensors.rfind(" /")));
  const std::string_view utilization = first_word(cells_[3]);

  boxed_row_ = std::exchange(boxed_first_line_, {});
  split_cells(boxed_row_, '|', cells_);
  const std::string_view index = first_word(cells_[1]);
  std::string_view name = cells_[1].substr(index.size());
  name.remove_suffix(last_word(name).size());  // the persistence mode
  cells_ = {index, trim(name), temperature, power, utilization, cells_[3]};
  return true;
}

GpuHistory& TableReader::gpu_of_row(const Prefix& prefix) {
  std::string_view host = prefix.host;
  std::string_view index;
  std::string_view identity;
  std::string_view name;
  for (std::size_t at = 0; at < columns_.size(); ++at) {
    const Role role = columns_[at].role;
    if (role == Role::host) host = cells_[at];
    if (role == Role::index) index = leading(cells_[at], is_digit);
    if (role == Role::identity && identity.empty() && !cells_[at].starts_with('[')) identity = cells_[at];
    if (role == Role::name) name = cells_[at];
  }
  key_.clear();
  if (prefix.task) key_ = std::to_string(*prefix.task);
  for (const std::string_view part : {host, index, identity, index.empty() && identity.empty() ? name : ""}) {
    key_.push_back('\n');
    if (!part.empty()) key_ += part.substr(0, 128);
  }
  if (const auto found = places_.find(key_); found != places_.end()) return gpus_[found->second];

  if (gpus_.size() == most_table_gpus)
    throw InputError(fmt::format("a table may hold {} GPUs at most", most_table_gpus));
  places_[key_] = gpus_.size();
  const std::string label = fmt::format("GPU {}", index.empty() ? identity : index);
  return gpus_.emplace_back(
      GpuSummary{.host = printable(host, 128), .label = printable(trim(label), 64), .name = printable(name, 96)});
}

void TableReader::take_row(const Prefix& prefix, const Line& line) {
  GpuHistory& gpu = gpu_of_row(prefix);
  // An aligned row that lacks its last cells would shift the words of its name into the measurements.
  const auto name = std::ranges::find(columns_, Role::name, &Column::role);
  if (layout_ == Layout::aligned && name != columns_.end()) {
    const std::string_view cell = cells_[name - columns_.begin()];
    if (cell.size() < gpu.name().size() && gpu.name().starts_with(cell)) return note_damage(line);
  }
  readings_.clear();
  for (std::size_t at = 0; at < columns_.size(); ++at) {
    if (says_gpu_is_lost(cells_[at])) gpu.mark_lost();
    if (!columns_[at].measures()) continue;
    const std::optional<double> value = read_cell(cells_[at], columns_[at]);
    if (!value) continue;
    readings_.push_back({&columns_[at], *value});
    if (columns_[at].role == Role::power) {
      total_power_w_ += *value;
      ++power_samples_;
    }
  }
  gpu.add(readings_);
  ++samples_;
}

TelemetryTable TableReader::table() const {
  TelemetryTable table{.samples = samples_};
  for (const GpuHistory& gpu : gpus_) {
    table.gpus.push_back(gpu.summary());
    table.max_temp_c = std::max(table.max_temp_c, table.gpus.back().max_temp_c);
  }
  if (power_samples_ > 0) table.mean_power_w = total_power_w_ / static_cast<double>(power_samples_);
  return table;
}

}  // namespace gpuaccept::logs
