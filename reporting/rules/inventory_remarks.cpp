#include "reporting/rules/inventory_remarks.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "reporting/text/host_list.hpp"

namespace gpuaccept::acceptance {

InventoryRemarks::Remark& InventoryRemarks::remark(Status status, const std::string& what, std::string_view advice) {
  std::vector<Remark>& all = remarks_[status];
  const auto same = std::ranges::find(all, what, &Remark::what);
  return same == all.end() ? all.emplace_back(Remark{what, advice}) : *same;
}

void InventoryRemarks::note(Status status, const HostInventory& host, const std::string& what,
                            std::string_view advice) {
  remark(status, what, advice).hosts.push_back(host.host);
}

void InventoryRemarks::note(Status status, const HostGpu& at, const std::string& what, std::string_view advice) {
  Remark& made = remark(status, what, advice);
  made.hosts.push_back(at.host->host);
  made.parts.push_back(fmt::format("{} {}{}", at.host->host, at.gpu->pci_address,
                                   at.gpu->serial.empty() ? "" : ", serial " + at.gpu->serial));
  const auto rank = std::ranges::find(ranks_, at.gpu->uuid, &Rank::gpu_uuid);
  if (!at.gpu->uuid.empty() && rank != ranks_.end()) made.ranks.push_back(static_cast<int>(rank - ranks_.begin()));
}

Check InventoryRemarks::check_of(Status status) const {
  Check check{.status = status, .source = Source::ours};
  std::set<std::string_view> advised;
  constexpr std::size_t most_told = 8;
  const std::vector<Remark>& all = remarks_.at(status);
  for (const Remark& each : all) {
    check.hosts.insert(check.hosts.end(), each.hosts.begin(), each.hosts.end());
    check.ranks.insert(check.ranks.end(), each.ranks.begin(), each.ranks.end());
    if (advised.insert(each.advice).second) check.advice.append(check.advice.empty() ? "" : " ").append(each.advice);
    if (static_cast<std::size_t>(&each - all.data()) >= most_told) continue;
    const std::string where = each.parts.size() == 1 ? each.parts[0]
                              : each.parts.empty()
                                  ? slurm_host_list(each.hosts)
                                  : fmt::format("{} GPUs of {}", each.parts.size(), slurm_host_list(each.hosts));
    check.detail +=
        fmt::format("{}{}{}{}", check.detail.empty() ? "" : "; ", where, where.empty() ? "" : ": ", each.what);
  }
  if (all.size() > most_told) check.detail += fmt::format("; and {} more", all.size() - most_told);
  blame(check, {}, {});                  // sorts the culprits, and drops repeats
  if (status == Status::not_measured) {  // no one is to blame for a gap
    check.hosts.clear();
    check.ranks.clear();
  }
  return check;
}

Checks InventoryRemarks::checks() const {
  Checks all;
  for (const Status status : {Status::warn, Status::not_measured, Status::fail}) {
    if (remarks_.contains(status)) all.push_back(check_of(status));
  }
  return all;
}

}  // namespace gpuaccept::acceptance
