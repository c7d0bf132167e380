#include "reporting/diagnosis/names.hpp"

#include <algorithm>

#include "reporting/diagnosis/text.hpp"

namespace gpuaccept::logs {
namespace {

constexpr std::size_t longest_name_bytes = 128;
constexpr std::size_t most_rivals = 4;
constexpr std::uint32_t hash_bits = ~static_cast<std::uint32_t>(Names::most_names);

bool is_host_name(std::string_view text) {
  return std::ranges::all_of(text, is_host_character) && std::ranges::any_of(text, is_letter);
}

}  // namespace

std::size_t Names::slot_of(std::string_view text, std::size_t hash) const {
  for (std::size_t at = hash >> 32U;; ++at) {
    at &= slots_.size() - 1;
    const std::uint32_t slot = slots_[at];
    if (slot == 0 || ((slot & hash_bits) == (hash & hash_bits) && entries_[slot & ~hash_bits].text == text)) return at;
  }
}

Name Names::find(std::string_view text) const {
  return slots_[slot_of(text, std::hash<std::string_view>()(text))] & ~hash_bits;
}

Name Names::intern(std::string_view text) {
  if (text.empty() || text.size() > longest_name_bytes) return no_name;
  const std::size_t hash = std::hash<std::string_view>()(text);
  std::uint32_t& slot = slots_[slot_of(text, hash)];
  if (slot == 0 && entries_.size() <= most_names) {
    slot = (hash & hash_bits) | entries_.size();
    entries_.push_back({std::string(text)});
  }
  overflowed_ |= slot == 0;
  return slot & ~hash_bits;
}

Name Names::host(std::string_view text) {
  const Name name = intern(text);
  if (name == no_name || entries_[name].is_host) return name;
  if (!std::ranges::all_of(text, is_host_character)) return no_name;
  entries_[name].is_host = true;
  if (contains(text, ".") && is_host_name(text)) claim(intern(before(text, ".")), name);
  return name;
}

Name Names::sure_host(std::string_view text) {
  const Name name = host(text);
  if (name != no_name) entries_[name].sure = true;
  return name;
}

void Names::guess(Name name, Name host) {
  // Only the names of this class's own making, such as "rank 3", have a space.
  if (!contains(text(name), " ") || host == no_name) return;
  Entry& entry = entries_[name];
  entry.guesses_differ |=
      entry.guessed_owner != no_name && before(text(entry.guessed_owner), ".") != before(text(host), ".");
  entry.guessed_owner = entry.guesses_differ ? no_name : host;
}

void Names::doubt(Name name, Name meant) {
  if (!entries_[name].is_host) return;
  entries_[name].doubted = true;
  if (meant != no_name) entries_[name].meant = meant;
}

std::size_t Names::hosts() const {
  std::size_t count = 0;
  for (Name name = 1; name < entries_.size(); ++name) count += is_host(name) ? 1 : 0;
  return count;
}

Name Names::origin_of(const Line& line) {
  const Label& label = line.label;
  if (!label.host.empty()) return host(label.host);
  if (label.task) return task(*label.task);
  if (label.rank) return rank(*label.rank);
  return label.pod.empty() ? file(line.file) : pod(label.pod);
}

void Names::claim(Name name, Name host) {
  if (name == no_name || !is_host(host)) return;
  Entry& entry = entries_[name];
  if (entry.owner != no_name && entry.owner != host) entry.rivals.insert({entry.owner, host});
  if (entry.rivals.size() > most_rivals) entry.rivals.erase(std::prev(entry.rivals.end()));
  entry.owner = host;
}

std::optional<int> Names::rank_number(Name name) const { return leading_integer(after(text(name), "rank ")); }

Name Names::existing(Name host) const {
  if (is_host(host)) return host;
  return is_host(entries_[host].meant) ? entries_[host].meant : no_name;
}

Name Names::owner_of(Name name) const {
  const Entry& entry = entries_[name];
  if (entry.is_host) return existing(name);
  // Two claims may be those of one host, whose name was damaged in one of them.
  const Name owner = existing(entry.owner);
  const auto agrees = [&](Name rival) { return existing(rival) == owner; };
  if (owner != no_name && std::ranges::all_of(entry.rivals, agrees)) return owner;
  return existing(entry.guessed_owner);
}

std::string Names::host_of(Name name) const {
  const Entry& entry = entries_[name];
  const Name owner = owner_of(name);
  if (owner != no_name || entry.is_host || !is_host_name(entry.text) || entry.text == "localhost") return text(owner);
  const Name by_short_name = owner_of(find(before(entry.text, ".")));
  return by_short_name == no_name && !peers_doubted_ ? entry.text : text(by_short_name);
}

}  // namespace gpuaccept::logs
