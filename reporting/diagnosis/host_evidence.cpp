#include "reporting/diagnosis/host_evidence.hpp"

namespace gpuaccept::logs {
namespace {

constexpr std::size_t most_stamped_processes = 131'072;

std::uint64_t process_key(Name host, std::uint32_t pid) { return std::uint64_t{host} << 32U | pid; }

}  // namespace

void HostEvidence::note_stamp(Name host, int pid, bool starts_line) {
  if (host == no_name) return;
  Stamps& stamps = stamps_[host];
  ++stamps.lines;
  stamps.lines_started += starts_line ? 1 : 0;
  const bool has_room = processes_.size() < most_stamped_processes;
  stamps.repeated |= !has_room || !processes_.insert(process_key(host, static_cast<std::uint32_t>(pid))).second;
}

void HostEvidence::note_label(const Label& label) {
  ++lines_;
  if (label.host.empty()) return;
  ++labelled_lines_;
  if (last_label_ == nullptr || last_label_->first != label.host) {
    // The lines of syslog are whole, and labels beyond the limit are left undoubted.
    if (label.system_log || labels_.size() >= Names::most_names) return;
    last_label_ = &*labels_.try_emplace(std::string(label.host)).first;
  }
  ++last_label_->second.lines;
  last_label_->second.sure |= label.host_is_sure;
}

/// For two names with a process id in common, of which one ends with the other. Real hosts can be named so, and
/// containers reuse process ids; but then both names are frequent, and both start their lines.
bool HostEvidence::is_damaged_form(Name name, Name whole) const {
  const Stamps& own = stamps_.at(name);
  const Stamps& other = stamps_.at(whole);
  if (own.lines_started == 0 && other.lines_started > 0) return true;
  if (own.lines >= other.lines) return false;
  return own.lines == 1 || (torn_ && 4 * own.lines <= other.lines);
}

bool HostEvidence::looks_glued(Name name) const {
  if (stamps_.at(name).lines > 1) return false;
  const std::string_view text = names_.text(name);
  for (std::size_t start = 1; start < text.size(); ++start) {
    const auto ending = stamps_.find(names_.find(text.substr(start)));
    if (ending != stamps_.end() && ending->second.lines > 1) return true;
  }
  return false;
}

std::unordered_map<Name, Name> HostEvidence::damaged_names() {
  std::unordered_map<Name, Name> meant;
  const auto consider = [&](Name name, Name whole) {
    if (!is_damaged_form(name, whole)) return;
    Name& best = meant.try_emplace(name, whole).first->second;
    if (std::pair(stamps_.at(whole).lines, whole) > std::pair(stamps_.at(best).lines, best)) best = whole;
  };
  bool found_pair = false;
  for (const std::uint64_t process : processes_) {
    const auto longer = static_cast<Name>(process >> 32U);
    const std::string_view text = names_.text(longer);
    for (std::size_t start = 1; start < text.size(); ++start) {
      const Name shorter = names_.find(text.substr(start));
      if (shorter == no_name || !processes_.contains(process_key(shorter, static_cast<std::uint32_t>(process))))
        continue;
      found_pair |= std::min(stamps_.at(longer).lines, stamps_.at(shorter).lines) == 1;
      consider(longer, shorter);
      consider(shorter, longer);
    }
  }
  torn_ |= found_pair;
  return meant;
}

void HostEvidence::settle_label(const std::string& host, const Labels& labels) {
  const Name name = names_.find(host);
  if (name == no_name) return;
  const bool file_is_labelled = 2 * labelled_lines_ > lines_;
  // A word without a digit is far more often a program's own.
  const bool recurs = labels.lines > 1 && (labels.sure || std::ranges::any_of(host, is_digit));
  const bool stands_alone = !torn_ && (labels.sure || file_is_labelled);
  if (recurs || stands_alone) {
    names_.sure_host(host);
  } else {
    names_.doubt(name);
  }
}

void HostEvidence::settle() {
  torn_ |= stamp_missing_ && !stamps_.empty();
  const std::unordered_map<Name, Name> damaged = damaged_names();
  for (const auto& [name, stamps] : stamps_) {
    if (const auto found = damaged.find(name); found != damaged.end()) {
      names_.doubt(name, found->second);
    } else if ((torn_ && !stamps.repeated) || looks_glued(name)) {
      names_.doubt(name);
    } else {
      names_.sure_host(std::string(names_.text(name)));
    }
  }
  for (const auto& [host, labels] : labels_) settle_label(host, labels);
  if (torn_) names_.doubt_unknown_peers();
}

}  // namespace gpuaccept::logs
