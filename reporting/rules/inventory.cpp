#include "reporting/rules/inventory.hpp"

#include "reporting/analysis/fabric.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {

FleetInventory::FleetInventory(const Results& results, const Order& order)
    : inventory(results.inventory), ranks(results.ranks), ordered_power_limit_w(order.power_limit_w) {
  for (const FabricTest& test : results.fabric) {
    for (auto& [host, ports] : analysis::ports_that_sent(test)) used_ports.merge(ports);
  }
  for (std::size_t rank = 0; rank < results.telemetry.size(); ++rank) {
    float widest = 0;
    for (const GpuSample& sample : results.telemetry[rank].samples) widest = std::max(widest, sample.pcie_width);
    if (!ranks[rank].gpu_uuid.empty())
      pcie_width_under_load.try_emplace(ranks[rank].gpu_uuid, static_cast<std::int64_t>(std::min(widest, 32.0F)));
  }
}

std::vector<std::string> FleetInventory::renew(const FleetInventory& later, const std::set<std::string>& hosts) {
  std::vector<std::string> renewed;
  std::set<std::string> taken = hosts;
  for (const HostInventory& host : later.inventory.hosts) {
    if (std::ssize(ranks) >= inventory.expected_gpus.value_or(0) ||
        std::ranges::count(inventory.hosts, host.host, &HostInventory::host) > 0)
      continue;
    inventory.hosts.push_back(host);
    taken.insert(host.host);
  }
  for (HostInventory& host : inventory.hosts) {
    const auto now = std::ranges::find(later.inventory.hosts, host.host, &HostInventory::host);
    if (now == later.inventory.hosts.end() || !taken.contains(host.host)) continue;
    host = *now;
    renewed.push_back(host.host);
    const auto is_on_it = [&](const Rank& rank) { return rank.host == host.host; };
    std::erase_if(ranks, is_on_it);
    std::ranges::copy_if(later.ranks, std::back_inserter(ranks), is_on_it);
    for (const GpuInventory& gpu : host.gpus) {
      pcie_width_under_load.erase(gpu.uuid);
      const auto width = later.pcie_width_under_load.find(gpu.uuid);
      if (width != later.pcie_width_under_load.end()) pcie_width_under_load.insert(*width);
    }
  }
  return renewed;
}

InventoryRemarks::Remark& InventoryRemarks::remark(Status status, const std::string& what, std::string_view advice) {
  std::vector<Remark>& all = remarks_[status];
  const auto same = std::ranges::find(all, what, &Remark::what);
  return same == all.end() ? all.emplace_back(Remark{what, advice}) : *same;
}

void InventoryRemarks::note(Status status, const HostInventory& host, const std::string& what,
                            std::string_view advice) {
  remark(status, what, advice).part.hosts.insert(host.host);
}

void InventoryRemarks::note(Status status, const HostGpu& at, const std::string& what, std::string_view advice) {
  Remark& made = remark(status, what, advice);
  made.part.hosts.insert(at.host->host);
  made.gpus.push_back(fmt::format("{} {}{}", at.host->host, at.gpu->pci_address,
                                  at.gpu->serial.empty() ? "" : ", serial " + at.gpu->serial));
  const auto rank = std::ranges::find(ranks_, at.gpu->uuid, &Rank::gpu_uuid);
  if (!at.gpu->uuid.empty() && rank != ranks_.end()) made.part.ranks.insert(static_cast<int>(rank - ranks_.begin()));
}

Check InventoryRemarks::check_of(Status status) const {
  Check check{.status = status, .required = true, .concerns = std::set<std::string>{}};
  std::set<std::string_view> advised;
  std::vector<std::string> clauses;
  for (const Remark& each : remarks_.at(status)) {
    if (status != Status::not_measured) check.parts.push_back(each.part);  // no one is to blame for a gap
    check.concerns->insert(each.part.hosts.begin(), each.part.hosts.end());
    if (advised.insert(each.advice).second) check.advice.append(check.advice.empty() ? "" : " ").append(each.advice);
    std::string where = slurm_host_list({each.part.hosts.begin(), each.part.hosts.end()});
    if (!each.gpus.empty())
      where = each.gpus.size() == 1 ? each.gpus[0] : fmt::format("{} GPUs of {}", each.gpus.size(), where);
    clauses.push_back(where.empty() ? each.what : where + ": " + each.what);
  }
  check.detail = first_few(clauses, 8);
  return check;
}

Checks InventoryRemarks::checks() const {
  Checks all;
  for (const Status status : {Status::warn, Status::not_measured, Status::fail}) {
    if (remarks_.contains(status)) all.add(check_of(status));
  }
  return all;
}

}  // namespace gpuaccept::acceptance
