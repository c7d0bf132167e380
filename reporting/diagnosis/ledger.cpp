#include "reporting/diagnosis/ledger.hpp"

#include <algorithm>
#include <map>

#include "reporting/diagnosis/diagnosis.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::logs {
namespace {

constexpr std::size_t most_ids = 256;
constexpr std::size_t most_parts = 64;  // of one finding
// Over all findings; each may have `fewest_witnesses` whatever the others took.
constexpr std::size_t most_witnesses = 16'384;
constexpr std::size_t fewest_witnesses = 64;

using Accusations = std::map<std::string, std::set<std::string>>;  // the accused host -> who accuses it

/// The accused who are not victims themselves. When B dies, A complains of B and exits, and then C complains of A:
/// so a host is excused if it accuses one that does not accuse it back, or one that more hosts accuse.
std::vector<std::string> root_causes(const Accusations& accusations) {
  std::set<std::string> excused;
  for (const auto& [accused, accusers] : accusations) {
    for (const std::string& accuser : accusers) {
      const auto against = accusations.find(accuser);
      if (against == accusations.end()) continue;
      if (!against->second.contains(accused) || accusers.size() > against->second.size()) excused.insert(accuser);
    }
  }
  if (excused.size() == accusations.size()) excused.clear();
  std::vector<std::string> hosts;
  for (const auto& [accused, accusers] : accusations) {
    if (!excused.contains(accused)) hosts.push_back(accused);
  }
  return hosts;
}

/// A rank that has just been told of its peer's failure often crashes as it cleans up.
void excuse_reporters(Finding& crash, const std::map<std::string, Finding>& findings) {
  std::set<std::string> reporters(crash.reporters.begin(), crash.reporters.end());
  std::erase_if(crash.hosts, [&](const std::string& host) {
    const bool complained = std::ranges::any_of(findings, [&](const auto& other) {
      return other.second.fails && std::ranges::binary_search(other.second.reporters, host);
    });
    if (complained) reporters.insert(host);
    return complained;
  });
  crash.reporters.assign(reporters.begin(), reporters.end());
}

/// Enough of a line to quote. A fault at the end of a run of binary bytes or of a progress bar is quoted from its end.
std::string quote(std::string_view text) {
  constexpr std::size_t longest_message_bytes = 1024;
  text.remove_prefix(leading(text, [](char c) { return c == 0; }).size());
  text = trim(text);
  return text.size() <= longest_message_bytes ? printable(text)
                                              : "..." + printable(text.substr(text.size() - 300), 1200);
}

}  // namespace

void Ledger::add(const Sighting& sighting, const Line& line) {
  if (line.too_old) return;
  Tallies& of_weight = tallies_[static_cast<std::size_t>(sighting.fault.weight)];
  auto found = of_weight.find(sighting.fault.id);
  if (found == of_weight.end()) {
    // Xids and this program's checks take their ids from the text, so there could be any number.
    std::string_view id = sighting.fault.id;
    if (of_weight.size() >= most_ids && (begins(id, "xid.") || begins(id, "sxid."))) id = "xid.other";
    if (of_weight.size() >= most_ids && begins(id, "gpuaccept.")) id = "gpuaccept.completion";
    found = of_weight.find(id);
    if (found == of_weight.end())
      found =
          of_weight.emplace(id, Tally{.file = line.file, .line_number = line.number, .line = quote(line.whole)}).first;
  }
  Tally& tally = found->second;
  tally.count += sighting.count;
  tally.fails |= sighting.fault.fails;
  tally.blames_peer |= sighting.fault.blames_peer;
  tally.last_line_number = line.number;
  if (witnesses_ < most_witnesses || tally.witnesses.size() < fewest_witnesses) {
    const Name culprit = sighting.fault.blames_peer ? sighting.peer : sighting.origin;
    witnesses_ += tally.witnesses.insert(std::uint64_t{sighting.origin} << 32 | culprit).second ? 1 : 0;
  }
  if (!sighting.part.empty() && tally.parts.size() < most_parts) {
    tally.parts.insert({sighting.origin, std::string(sighting.part.substr(0, 64))});
  }
}

void Ledger::merge(const std::string& id, const Tally& tally, Weight weight) {
  const Tally first{.file = tally.file, .line_number = tally.line_number, .line = tally.line};
  Tally& sum = tallies_[static_cast<std::size_t>(weight)].try_emplace(id, first).first->second;
  sum.count += tally.count;
  sum.fails |= tally.fails && weight != Weight::survived;
  for (const std::uint64_t witness : tally.witnesses) {
    if (witnesses_ < most_witnesses || sum.witnesses.size() < fewest_witnesses)
      witnesses_ += sum.witnesses.insert(witness).second ? 1 : 0;
  }
  for (const auto& part : tally.parts) {
    if (sum.parts.size() < most_parts) sum.parts.insert(part);
  }
}

std::int64_t Ledger::line_of_own_error(const Survived& survived) const {
  std::int64_t first = INT64_MAX;
  for (const auto& [id, tally] : tallies(Weight::direct)) {
    if (is_caused_by_the_program(id) && !survived({id}, tally.line_number, tally.last_line_number))
      first = std::min(first, tally.line_number);
  }
  return first;
}

bool Ledger::begins_with_own_error(const Survived& survived) const {
  const std::int64_t own_error = line_of_own_error(survived);
  const auto complained_before = [&](const auto& entry) {
    return entry.second.blames_peer && entry.second.line_number < own_error;
  };
  return own_error != INT64_MAX && std::ranges::none_of(tallies(Weight::direct), complained_before);
}

bool Ledger::absorb(const Ledger& faults, const Survived& survived) {
  const std::int64_t own_error = faults.line_of_own_error(survived);
  const bool own_error_came_first = faults.begins_with_own_error(survived);
  bool any_survived = false;
  for (std::size_t level = 0; level < weights; ++level) {
    for (const auto& [id, tally] : faults.tallies_[level]) {
      auto weight = static_cast<Weight>(level);
      // A rank that has died of its own error stops answering, which its peers report as a fault of the network.
      if (tally.blames_peer && tally.line_number > own_error) weight = std::max(weight, Weight::consequence);
      if (survived({id, weight}, tally.line_number, tally.last_line_number)) {
        weight = Weight::survived;
        any_survived |= tally.fails;
      }
      if (own_error_came_first && weight == Weight::direct && is_caused_by_the_program(id)) {
        for (const std::uint64_t witness : tally.witnesses) died_of_own_error_.insert(static_cast<Name>(witness));
      }
      merge(id, tally, weight);
    }
  }
  return any_survived;
}

std::set<Name> Ledger::culprits() const {
  std::set<Name> names;
  for (const auto& [id, tally] : tallies(Weight::direct)) {
    if (tally.blames_peer) continue;
    for (const std::uint64_t witness : tally.witnesses) names.insert(static_cast<Name>(witness));
  }
  return names;
}

bool Ledger::explains_failure(Weight weight) const {
  for (std::size_t level = 0; level <= static_cast<std::size_t>(weight); ++level) {
    for (const auto& [id, tally] : tallies_[level]) {
      // A kernel log may cover months, so its faults are shown beside NCCL's and do not replace them.
      const bool ends_job = is_of_the_job(id) || id == "ecc.uncorrected" || id == "gpu.not_reproducible";
      if ((tally.fails || id == "job.exception") && ends_job && describe_finding(id).check != counts_under::transport)
        return true;
    }
  }
  return false;
}

void Ledger::name_culprits(const Tally& tally, const Names& names, Finding& finding) const {
  Accusations accusations;
  std::set<std::string> reporters;
  std::set<LoggedPart> parts;
  std::set<int> ranks;
  for (const std::uint64_t witness : tally.witnesses) {
    const auto origin = static_cast<Name>(witness >> 32);
    const auto culprit = static_cast<Name>(witness);
    const std::string reporter = names.host_of(origin);
    const std::string accused = names.host_of(culprit);
    if (!accused.empty()) accusations[accused].insert(reporter);
    if (origin == culprit) {
      if (const auto rank = names.rank_number(origin)) ranks.insert(*rank);
      continue;
    }
    if (!reporter.empty()) reporters.insert(reporter);
    if (accused.empty() && culprit != no_name && parts.size() < most_parts)
      parts.insert({"", printable(names.text(culprit))});
  }
  for (const auto& [origin, part] : tally.parts) parts.insert({printable(names.host_of(origin)), printable(part)});
  finding.hosts = root_causes(accusations);
  if (!reporters.empty()) {
    std::set<std::string> excused;
    for (const Name name : died_of_own_error_) excused.insert(names.host_of(name));
    const bool may_be_any_host = excused.contains("");
    std::erase_if(finding.hosts, [&](const std::string& host) {
      return (may_be_any_host || excused.contains(host)) && !accusations.at(host).contains(host);
    });
  }
  finding.ranks.assign(ranks.begin(), ranks.end());
  finding.reporters.assign(reporters.begin(), reporters.end());
  finding.parts.assign(parts.begin(), parts.end());
}

std::vector<Finding> Ledger::findings(const Names& names, const std::vector<std::string>& files) const {
  std::map<std::string, Finding> by_id;
  const auto report = [&](Weight weight) {
    for (const auto& [id, tally] : tallies(weight)) {
      if (by_id.contains(id) && (by_id[id].fails || !tally.fails)) continue;
      Finding& finding = by_id[id] = describe_finding(id);
      finding.fails = tally.fails;
      finding.count = std::max<std::int64_t>(tally.count, 1);
      finding.file = files[tally.file];
      finding.line_number = tally.line_number;
      finding.line = tally.line;
      // Where NCCL carries on without NVLS, only the choice of transport suffers.
      if (id == "nccl.nvls" && !tally.fails) finding.check = counts_under::transport;
      name_culprits(tally, names, finding);
    }
  };
  report(Weight::direct);
  report(Weight::echo);
  if (!explains_failure(Weight::echo)) report(Weight::consequence);
  if (!explains_failure(Weight::consequence)) report(Weight::vague);
  const auto announced = [](const auto& entry) { return entry.first.starts_with("gpuaccept.") && entry.second.fails; };
  if (!explains_failure(Weight::vague) && std::ranges::none_of(by_id, announced)) report(Weight::aftermath);
  report(Weight::survived);
  // That others waited for the rank in vain shows that its exception was fatal.
  if (const auto own = by_id.find("job.exception");
      own != by_id.end() && tallies(Weight::direct).contains(own->first)) {
    const auto fails = [](const auto& entry) { return entry.second.fails; };
    own->second.fails |= std::ranges::any_of(tallies(Weight::consequence), fails);
  }
  if (const auto crash = by_id.find("job.crashed"); crash != by_id.end()) excuse_reporters(crash->second, by_id);

  return values_of(by_id);
}

}  // namespace gpuaccept::logs
