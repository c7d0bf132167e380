#include "reporting/verdict/sound_parts.hpp"

#include "reporting/rules/all_rules.hpp"

namespace gpuaccept::acceptance {

SoundParts::SoundParts(const Verdict& verdict) {
  const auto broke_off = [](const Check& check) {
    return check.id == rules::completion.id && check.status != Status::pass;
  };
  const bool is_partial = verdict.outcome == Outcome::fail || std::ranges::any_of(verdict.checks, broke_off);
  for (const Node& node : verdict.nodes) {
    const bool accepted = node.status == Node::Status::accepted || node.status == Node::Status::waived;
    has_accepted_nodes_ = has_accepted_nodes_ || accepted;
    if (!accepted && is_partial) left_out_.insert(node_name(node.name));
  }
  for (const PartResult& row : verdict.parts) {
    if (row.waived) {
      for (const int rank : row.part.ranks) waived_.emplace(row.file, rank);
    }
    // A group that a faulty part held back is left out with that part's host. Its other hosts' own rates are sound.
    if (row.status != Status::fail || row.effect) continue;
    for (const std::string& host : row.hosts) failed_.emplace(row.file, node_name(host));
  }
}

SoundParts SoundParts::whatever_failed(const Verdict& verdict) {
  SoundParts all(verdict);
  all.left_out_.clear();
  all.failed_.clear();
  return all;
}

bool SoundParts::includes(const std::string& file, const std::set<std::string>& hosts) const {
  return std::ranges::all_of(hosts, [&](const std::string& host) {
    return is_accepted(host) && !failed_.contains({file, node_name(host)});
  });
}

bool SoundParts::includes(const Run& run, const std::vector<int>& ranks) const {
  return std::ranges::all_of(ranks, [&](int rank) { return includes(run.file, {run.results.ranks[rank].host}); });
}

bool SoundParts::includes_most_of(const Run& run) const {
  const std::set<std::string> hosts = hosts_of(run.results);
  const auto is_included = [&](const std::string& host) { return includes(run.file, {host}); };
  return 2 * std::ranges::count_if(hosts, is_included) > std::ssize(hosts);
}

}  // namespace gpuaccept::acceptance
