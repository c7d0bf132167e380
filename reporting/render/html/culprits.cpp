#include "reporting/render/html/sections.hpp"
#include "reporting/render/wording.hpp"
#include "reporting/rules/all_rules.hpp"
#include "reporting/text/host_list.hpp"

namespace gpuaccept::render {
namespace {

Html hosts_cell(const Culprit& culprit, bool brief) {
  const std::vector<std::string> hosts = brief ? each_of(culprit.hosts, without_domain) : culprit.hosts;
  const std::string names = hosts.size() == 1 ? hosts[0] : hosts.empty() ? "all" : slurm_host_list(hosts);
  return html("<b class=name>{}</b>", clipped(names, brief ? 63 : 255));
}

Html part_cell(const Culprit& culprit) {
  if (!is_on_one_host(culprit.kind)) return html("<span class=name>{}</span>", clipped(culprit.name, 100));
  std::string part = culprit.only_its_group ? "in a slow group" : "the host";
  if (!culprit.boards.empty()) {
    const Rank& first = culprit.boards.front();
    part = culprit.boards.size() > 1 ? (culprit.by_links ? "links of all " : "all ") +
                                           counted(culprit.boards.size(), first.has_gpu() ? "GPU" : "rank")
                                     : fmt::format("{}{} {}", culprit.by_links ? "link of " : "",
                                                   first.has_gpu() ? "GPU" : "local rank", first.local_rank);
  }
  return html("<span class=id>{}</span>", part);
}

}  // namespace

Html culprit_table(const std::vector<Culprit>& culprits, bool brief) {
  Table table = brief ? Table({"", "Host", "Part", "Serial number", "Checks"}, 4)
                      : Table({"", "Host", "Part", "Serial number", "Checks", "PCI address and UUID"}, 600);
  for (const Culprit& culprit : culprits) {
    std::vector<std::string> serials;
    for (const Rank& gpu : culprit.boards) {
      if (gpu.has_gpu()) serials.push_back(clipped(gpu.serial.empty() ? gpu.gpu_uuid : gpu.serial, 44));
    }
    std::vector<Html> row{badge(culprit.status), hosts_cell(culprit, brief), part_cell(culprit),
                          html("<code>{}</code>", short_list(serials, brief ? 1 : 16)),
                          short_list(keys_of(culprit.checks), brief ? 3 : 16)};
    if (!brief) {
      row.push_back(culprit.boards.size() == 1
                        ? html("<code>{} {}</code>", culprit.boards[0].pci_address, culprit.boards[0].gpu_uuid)
                        : Html());
    }
    table.add(row);
  }
  return table.markup();
}

std::set<int> marked_ranks(const Verdict& verdict, const acceptance::Run& run, acceptance::HeatMapOf map) {
  std::set<int> ranks;
  for (const Check& check : verdict.checks) {
    const acceptance::Rule* rule = acceptance::find_rule(check.id);
    if (!falls_short(check.status) || check.file != run.file || rule == nullptr || rule->marks != map) continue;
    for (const Part& part : check.parts) ranks.insert(part.ranks.begin(), part.ranks.end());
  }
  return ranks;
}

}  // namespace gpuaccept::render
