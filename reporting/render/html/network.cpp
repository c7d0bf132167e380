// The network's shape: a box for each leaf switch and NVLink domain, with a mark for each of its hosts.
#include "reporting/render/html/sections.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::render {
namespace {

struct Box {
  std::string name;
  std::set<std::string> hosts;
  std::string figure;
};

/// A box is marked where a culprit of `kind` has some of its hosts.
Html draw_boxes(const std::vector<Box>& boxes, Part::Kind kind, const Verdict& verdict) {
  std::set<std::string> faulty_hosts;
  for (const Culprit& culprit : verdict.culprits) {
    if (culprit.is_drained()) faulty_hosts.insert(culprit.hosts.begin(), culprit.hosts.end());
  }
  std::multimap<bool, Html, std::greater<>> faulty_first;
  for (const Box& box : boxes) {
    const bool named = std::ranges::any_of(verdict.culprits, [&](const Culprit& culprit) {
      return culprit.kind == kind &&
             std::ranges::any_of(culprit.hosts, [&](const std::string& host) { return box.hosts.contains(host); });
    });
    Html marks;
    std::vector<std::string> faulty;
    for (const std::string& host : box.hosts) {
      marks += html("<i{} title=\"{}\"></i>", faulty_hosts.contains(host) ? " class=named" : "", clipped(host, 64));
      if (faulty_hosts.contains(host)) faulty.push_back(without_domain(host));
    }
    faulty_first.emplace(named || !faulty.empty(),
                         html("<div class=\"leaf{}\"><b>{}{}</b><span>{}</span>{}<span>{}</span></div>",
                              named ? " named" : "", clipped(box.name, 48), named ? ": at fault" : "", box.figure,
                              marks, faulty.empty() ? "" : "Rejected: " + clipped(slurm_host_list(faulty), 64)));
  }
  Html all;
  for (const auto& [is_faulty, box] : faulty_first) all += box;
  return all.empty() ? all : html("<div class=leaves>{}</div>", all);
}

std::vector<Box> leaf_boxes(const Results& results, const acceptance::Criteria& criteria, const RunGuides& guides) {
  if (criteria.topology.empty()) return {};
  std::map<std::string, std::string> unplaced;  // by the topology's name
  for (const Rank& rank : results.ranks) unplaced[acceptance::node_name(rank.host)] = rank.host;
  std::map<std::string, std::string> figures;
  for (const auto& [name, leaf] : guides.leaf_by_name) {
    figures[name] = leaf.share_of_line_rate ? fmt::format("{:.0f}% of line rate", 100 * *leaf.share_of_line_rate)
                                            : fmt::format("{:.0f}% of its rate alone", 100 * leaf.share_of_rate_alone);
  }
  std::vector<Box> boxes;
  for (const auto& [name, hosts] : criteria.topology.switches) {
    Box box{name, {}, figures[name]};
    for (const std::string& host : hosts) {
      if (const auto placed = unplaced.extract(host)) box.hosts.insert(placed.mapped());
    }
    if (!box.hosts.empty()) boxes.push_back(std::move(box));
  }
  std::ranges::sort(boxes, {}, &Box::hosts);
  const std::vector<std::string> rest = values_of(unplaced);
  if (!rest.empty()) boxes.push_back({"not in the topology", {rest.begin(), rest.end()}});
  return boxes;
}

std::vector<Box> rack_boxes(const Results& results) {
  std::map<std::string, std::vector<std::string>> by_domain;  // a host for each GPU
  for (const Rank& rank : results.ranks) by_domain[rank.nvlink_domain].push_back(rank.host);
  if (by_domain.size() == 1 && by_domain.contains("")) return {};
  return transformed(by_domain, [](const auto& entry) {
    const auto& [domain, hosts] = entry;
    return Box{domain.empty() ? "in no domain" : slurm_host_list(hosts),
               {hosts.begin(), hosts.end()},
               counted(hosts.size(), "GPU")};
  });
}

}  // namespace

Html network_section(const Report& report) {
  return for_each_run(report, [&](const acceptance::Run& run, std::size_t) {
    const std::vector<Box> leaves = leaf_boxes(run.results, report.criteria, report.guides.by_file.at(run.file));
    return html(
        "{}{}",
        figure("Leaf switches", draw_boxes(leaves, Part::Kind::network_switch, report.verdict),
               "A square is a host, and a dark circle a rejected one. The figure is what a leaf carried with all links "
               "busy. Faults come first."),
        figure("NVLink domains", draw_boxes(rack_boxes(run.results), Part::Kind::nvlink_domain, report.verdict)));
  });
}

}  // namespace gpuaccept::render
