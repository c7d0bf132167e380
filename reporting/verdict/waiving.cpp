// A waiver turns one fault of one part into a warning, and never into a pass.
#include "reporting/rules/all_rules.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/steps.hpp"

namespace gpuaccept::acceptance {
namespace {

bool is_about(const Row& row, const Waiver& waiver) {
  if (row.status != Status::fail || !is_on_one_host(row.part.kind) || row.id != waiver.check) return false;
  if (!waiver.fault.empty() && waiver.fault != row.fault) return false;
  if (waiver.host.empty()) return lower_case(waiver.serial) == lower_case(row.part.serial);
  return waiver.host == node_name(row.hosts.front());
}

/// When the row's run began. A log has no date, so it goes by the latest run.
std::string start_time_of(const Row& row, const Delivery& delivery) {
  if (row.run != nullptr) return row.run->results.provenance.start_time;
  return delivery.runs().empty() ? "" : delivery.runs().back()->results.provenance.start_time;
}

/// Tells a host's parts apart. A board that replaces another is another part.
using PartKey = std::tuple<int, std::string, std::string>;
PartKey key_of_part(const Row& row) {
  if (row.board == nullptr) return {-1, "", row.part.name};
  return {row.board->local_rank, row.board->gpu_uuid, row.part.name};
}

/// A waiver that names no fault was written for what its author had seen: the earliest run's. This takes the later
/// faults out of `matches`, and returns the ids of the earliest.
std::set<std::string> bind_to_earliest(std::vector<Row*>& matches, const Waiver& waiver, const Delivery& delivery) {
  std::string earliest = start_time_of(*matches.front(), delivery);
  for (const Row* row : matches) earliest = std::min(earliest, start_time_of(*row, delivery));
  std::set<std::string> faults;
  std::set<PartKey> parts;
  for (const Row* row : matches) {
    if (start_time_of(*row, delivery) != earliest) continue;
    faults.insert(row->fault);
    parts.insert(key_of_part(*row));
  }
  std::erase_if(matches, [&](const Row* row) {
    const bool same_part = waiver.host.empty() || parts.contains(key_of_part(*row));
    return !faults.contains(row->fault) || !same_part;
  });
  return faults;
}

/// A node that missed tests has no result to accept.
bool missed_tests(const Row& row, const Delivery& delivery, const std::set<std::string>& set_aside) {
  const std::string& host = row.hosts.front();
  const bool never_ran = row.rule == &rules::order && row.run == nullptr && !delivery.machines().contains(host);
  return row.rule->retest.redo == Redo::whole_plan || set_aside.contains(host) || never_ran;
}

WaiverUse use_of(const Waiver& waiver, std::vector<Row*> matches, const Delivery& delivery,
                 const std::set<std::string>& set_aside, std::set<Row*>& waived) {
  using enum WaiverUse::State;
  WaiverUse use{waiver.check, waiver.host.empty() ? "serial " + waiver.serial : waiver.host, waiver.reason,
                waiver.expires};
  std::erase_if(matches, [&](const Row* row) { return !is_about(*row, waiver); });
  if (!waiver.fault.empty()) use.faults = {waiver.fault};
  if (waiver.fault.empty() && !matches.empty()) use.faults = bind_to_earliest(matches, waiver, delivery);
  for (Row* row : matches) {
    if (row->replaced) continue;
    WaiverUse::State state = applied;
    if (!waiver.expires.empty() && start_time_of(*row, delivery).substr(0, 10) > waiver.expires) state = expired;
    if (use.faults.size() > 1) state = ambiguous;
    if (missed_tests(*row, delivery, set_aside)) state = refused;
    use.state = std::max(use.state, state);
    if (state == applied) waived.insert(row);
  }
  return use;
}

}  // namespace

std::vector<WaiverUse> apply_waivers(Table& table) {
  const Waivers& waivers = table.the_case.criteria.waivers;
  if (waivers.empty()) return {};
  std::map<std::string, std::vector<Row*>> failures_by_part;  // by host, and again by serial number
  std::set<std::string> set_aside;
  for (Row& row : table.rows) {
    if (row.status != Status::fail || !is_on_one_host(row.part.kind)) continue;
    failures_by_part[node_name(row.hosts.front())].push_back(&row);
    failures_by_part["serial " + lower_case(row.part.serial)].push_back(&row);
    if (row.rule == &rules::set_aside && !row.replaced) set_aside.insert(row.hosts.front());
  }
  std::vector<WaiverUse> uses;
  std::set<Row*> waived;
  for (const Waiver& waiver : waivers) {
    const std::string part = waiver.host.empty() ? "serial " + lower_case(waiver.serial) : waiver.host;
    uses.push_back(use_of(waiver, failures_by_part[part], table.delivery, set_aside, waived));
  }
  for (Row* row : waived) {
    row->waived = true;
    row->status = Status::warn;
  }
  // Whoever accepts a slow part accepts the pace of its groups.
  for (Row& row : table.rows) {
    const bool accepted = row.excused && !row.replaced && std::ranges::all_of(row.causes, &Row::waived);
    if (accepted) row.status = Status::warn;
  }
  return uses;
}

}  // namespace gpuaccept::acceptance
