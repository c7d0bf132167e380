#include "reporting/diagnosis/health/table_reader.hpp"

#include <algorithm>
#include <utility>

#include "reporting/text/lists.hpp"

namespace gpuaccept::logs {
namespace {

constexpr std::size_t longest_table_line_bytes = 16'384;

char shape_of_start(std::string_view cell) { return cell.empty() ? ' ' : is_digit(cell.front()) ? '0' : cell.front(); }

}  // namespace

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

void TableReader::add_phrases(PhraseFinder& finder, std::uint64_t tag) {
  for (const std::string_view phrase : {"temperature.gpu",
                                        "utilization.gpu",
                                        "power.draw",
                                        "memory.used",
                                        "ecc.errors.",
                                        "_reasons.",
                                        "#Entity",
                                        "# Entity",
                                        "# gpu ",
                                        "# GPU ",
                                        "#Date ",
                                        "#Time ",
                                        "# Date ",
                                        "# Time ",
                                        "temperature.memory",
                                        "remapped_rows.",
                                        "retired_pages.",
                                        "pcie.link.",
                                        "gpu_recovery_action",
                                        "reset_status.",
                                        "fabric.stat",
                                        "ecc.mode."}) {
    finder.add(phrase, tag);
  }
}

bool TableReader::read_header(const Line& line) {
  if (line.text.size() > longest_table_line_bytes) return false;
  const std::string_view text = line.text;
  if (saw_header() && text == header_) return true;
  if (contains(text, "--query") || contains(text, "--format")) return false;  // the command, as a script echoed it
  if (!read_aligned_header(trim(text)) && !read_delimited_header(text)) return false;
  header_ = text;
  return true;
}

bool TableReader::adopt(Layout layout, std::vector<Column> columns) {
  if (std::ranges::none_of(columns, &Column::measures)) return false;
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
  std::vector<Column> columns = transformed(cells_, query_column);
  if (!adopt(Layout::delimited, std::move(columns))) return false;
  delimiter_ = delimiter;
  return true;
}

bool TableReader::read_aligned_header(std::string_view text) {
  if (!skip(text, "#")) return false;
  cells_.clear();
  split_words(text, cells_);
  std::vector<Column> columns = transformed(cells_, monitor_column);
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
  if (!(layout_ == Layout::delimited ? split_delimited_row(line.text, line) : split_aligned_row(trim(line.text), line)))
    return;
  if (line.lacks_end && may_be_cut(cells_.back(), columns_.back(), last_cell_above_)) {
    note_damage(line);
    cells_.back() = {};
  }
  last_cell_above_ = cells_.back();
  GpuHistory& gpu = gpu_of_row(line.label);
  // An aligned row that lacks its last cells would shift the words of its name into the measurements.
  const auto name = std::ranges::find(columns_, Role::name, &Column::role);
  if (layout_ == Layout::aligned && name != columns_.end()) {
    const std::string_view cell = cells_[name - columns_.begin()];
    if (cell.size() < gpu.name().size() && gpu.name().starts_with(cell)) return note_damage(line);
  }
  for (std::size_t at = 0; at < columns_.size(); ++at) gpus_.take(gpu, columns_[at], cells_[at]);
  gpus_.end_row(gpu);
}

bool TableReader::split_delimited_row(std::string_view text, const Line& line) {
  if (text == header_) return false;
  split_cells(text, delimiter_, cells_);
  if (std::ranges::all_of(cells_, &std::string_view::empty)) return false;
  while (cells_.size() > columns_.size() && cells_.back().empty()) cells_.pop_back();
  const bool starts_like_a_row = shape_of_start(cells_.front()) == row_start_;
  if (cells_.size() != columns_.size()) {
    const bool fragment = cells_.size() > 1 || std::ranges::none_of(cells_.front(), is_letter);
    // Once another program has spoken, only most of a row is taken for one.
    const bool may_be_row = !interrupted_ || 2 * cells_.size() > columns_.size();
    const bool fits_index = columns_.front().role != Role::index || std::ranges::all_of(cells_.front(), is_digit);
    const bool is_cut_row = starts_like_a_row && fragment && may_be_row && fits_index;
    if (is_cut_row) note_damage(line);
    interrupted_ |= !is_cut_row && line.label.host.empty();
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
    measured |= columns_[at].measures() && (start == '0' || start == '[' || start == '-' || start == 'N' ||
                                            start == 'n' || start == 'A' || columns_[at].role == Role::flag);
  }
  if (!measured && !starts_like_a_row) return false;
  row_start_ = shape_of_start(cells_.front());
  interrupted_ = false;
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

GpuHistory& TableReader::gpu_of_row(Label label) {
  std::string_view index;
  std::string_view identity;
  std::string_view name;
  for (std::size_t at = 0; at < columns_.size(); ++at) {
    const Role role = columns_[at].role;
    if (role == Role::host) label.host = cells_[at];
    if (role == Role::index) index = leading(cells_[at], is_digit);
    if (role == Role::identity && identity.empty() && !cells_[at].starts_with('[')) identity = cells_[at];
    if (role == Role::name) name = cells_[at];
  }
  return gpus_.gpu(label, index, identity, name);
}

}  // namespace gpuaccept::logs
