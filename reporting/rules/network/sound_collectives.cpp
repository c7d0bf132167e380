#include "reporting/rules/network/sound_collectives.hpp"

#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::acceptance {

SoundCollectives::SoundCollectives(const Evidence& evidence, const Criteria& criteria) {
  for (const Run* each : in_order_of_time(evidence)) {
    const Run& run = *each;
    if (run.results.fabric.empty() || on_cpus(run.results.ranks)) continue;
    add_own_collectives(run.results, criteria);
    if (spans_hosts(run.results)) add_network(run.results, criteria);
  }
}

bool SoundCollectives::among(const std::set<std::string>& hosts) const {
  return std::ranges::all_of(hosts, [&](const std::string& host) {
    return inside_.has_sound(host) && (hosts.size() == 1 || across_.has_sound(host));
  });
}

void SoundCollectives::add_own_collectives(const Results& results, const Criteria& criteria) {
  // A soak's later passes have smaller messages, and may leave the hosts' own collectives out.
  const analysis::HostFindings found =
      analysis::analyse_hosts(results.fabric.front(), results.ranks, fabric_limits(criteria, results));
  if (!found.usual_rate) return;
  std::set<std::string> measured = hosts_of(results);
  for (const int rank : found.untested) measured.erase(results.ranks[rank].host);
  for (const std::string& host : measured) inside_.in_doubt.erase(host);
  inside_.measured.merge(measured);
  std::vector<int> slow = found.unconfirmed;
  for (const analysis::LinkFault& fault : found.faults) append(slow, fault.ranks);
  for (const int rank : slow) inside_.in_doubt.insert(results.ranks[rank].host);
}

void SoundCollectives::add_network(const Results& results, const Criteria& criteria) {
  const std::set<std::string> hosts = hosts_of(results);
  for (const std::string& host : hosts) across_.in_doubt.erase(host);
  for (const Rule* rule : {&rules::fabric, &rules::nvlink_domain, &rules::bisection, &rules::collectives}) {
    for (const PartResult& row : rule->of_run(results, criteria).rows) {
      const bool judged = row.status == Status::pass || falls_short(row.status);
      if (judged) across_.measured.insert(hosts.begin(), hosts.end());
      const bool gap_in_links = rule == &rules::fabric && row.status == Status::not_measured;
      if (!falls_short(row.status) && !gap_in_links) continue;
      // A part that names no host is one that they all use.
      const std::set<std::string>& affected = row.part.hosts.empty() ? hosts : row.part.hosts;
      across_.in_doubt.insert(affected.begin(), affected.end());
    }
  }
}

}  // namespace gpuaccept::acceptance
