#include <cmath>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "reporting/rules/network/fabric_rule.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

using FaultKind = analysis::LinkFault::Kind;
using analysis::Symptom;

/// A link that has lost lanes or a generation runs at one of these simple shares.
std::string share_text(double share) {
  for (const auto& [simple, words] :
       {std::pair{0.75, "three quarters"}, {0.5, "half"}, {0.25, "a quarter"}, {0.125, "an eighth"}}) {
    if (std::abs(share / simple - 1) < 0.05) return words;
  }
  return fmt::format("{:.{}f}%", 100 * share, share < 0.1 ? 1 : 0);
}

/// Empty unless the port of a slow rank came up slower than others on its rail.
std::string slow_port_remark(const analysis::LinkFault& fault, const FabricTest& test, const std::vector<Rank>& ranks) {
  if (fault.kind != FaultKind::host && fault.kind != FaultKind::adapter) return "";
  const std::map<int, std::vector<int>> rails = analysis::rails_of(ranks);
  for (const int slow : fault.ranks) {
    std::vector<double> rates;
    for (const int rank : rails.at(ranks[slow].local_rank)) rates.push_back(test.adapters.at(rank).rate_gbps);
    const Adapter& own = test.adapters.at(slow);
    const double usual = analysis::upper_quartile(rates);
    if (own.rate_gbps > 0 && own.rate_gbps < usual) {
      return fmt::format("; {} came up at {:g} Gbit/s, not {:g}", own.port, own.rate_gbps, usual);
    }
  }
  return "";
}

std::set<int> rails_at_fault(const analysis::LinkFault& fault, const std::vector<Rank>& ranks) {
  std::set<int> rails;
  for (const int rank : fault.ranks) rails.insert(ranks[rank].local_rank);
  return rails;
}

/// "rail 3", "rails 2, 3"
std::string rails_text(const std::set<int>& rails) {
  return fmt::format("rail{} {}", rails.size() > 1 ? "s" : "", fmt::join(rails, ", "));
}

std::string ranks_below_text(const analysis::LinkFault& fault, const std::vector<Rank>& ranks) {
  const std::set<int> rails = rails_at_fault(fault, ranks);
  const std::string hosts = slurm_host_list(transformed(fault.ranks, [&](int rank) { return ranks[rank].host; }));
  const std::string which = rails.size() == analysis::rails_of(ranks).size() ? "" : rails_text(rails) + " of ";
  return which + hosts;
}

}  // namespace

std::string rate_text(double bytes_per_second) {
  if (bytes_per_second < 1e9) return fmt::format("{:.1f} MB/s", bytes_per_second / 1e6);
  return fmt::format("{:.1f} GB/s", bytes_per_second / 1e9);
}

std::string switch_text(const std::string& name, const std::string& below) {
  if (name.empty()) return fmt::format("the way between {} and the other hosts", below);
  return fmt::format("switch {} ({})", name, below);
}

std::string fault_id(const analysis::LinkFault& fault) {
  constexpr std::array symptoms{"slow", "stalls", "latency"};
  return fmt::format("{}.{}", fault.kind == FaultKind::inside_host ? "collective" : "link",
                     symptoms.at(static_cast<std::size_t>(fault.symptom)));
}

std::string collective_text(Collective collective) { return joined(words_of(name_of(collective)), "-"); }

std::string subject_of(const analysis::LinkFault& fault, const std::vector<std::string>& ports,
                       const std::vector<Rank>& ranks) {
  const Rank& first = ranks.at(fault.ranks.front());
  const std::string& other_host = ranks.at(fault.ranks.back()).host;
  const std::string& port = ports.at(fault.ranks.front());
  switch (fault.kind) {
    case FaultKind::host:
      return first.host + "'s link";
    case FaultKind::adapter:
      return fmt::format("{}'s adapter on {}{}", first.host, rails_text(rails_at_fault(fault, ranks)),
                         port.empty() ? "" : fmt::format(" ({})", port));
    case FaultKind::path:
      return fmt::format("the path between {} and {} on rail {}", first.host, other_host, first.local_rank);
    case FaultKind::either_end:
      return fmt::format("the link between {} and {} on rail {}", first.host, other_host, first.local_rank);
    case FaultKind::rail:
      return fmt::format("all of rail {}", first.local_rank);
    case FaultKind::network_switch:
      return switch_text(fault.switch_name, ranks_below_text(fault, ranks));
    case FaultKind::inside_host:
      break;
  }
  return fmt::format("the {}{} inside {}", collective_text(fault.collective),
                     fault.symptom == Symptom::latency ? " of small messages" : "", first.host);
}

std::string describe_shortfall(double rate, const analysis::ExpectedRate& expected) {
  constexpr std::array bases{"its peers reach",      "the line rate allows", "the published rate is",
                             "the site baseline is", "the pair tests allow", "the order demands"};
  return fmt::format("runs at {} of its rate ({}, where {} {})", share_text(rate / expected.rate), rate_text(rate),
                     bases.at(static_cast<std::size_t>(expected.basis)), rate_text(expected.rate));
}

std::string describe_fault(const analysis::LinkFault& fault, const std::string& subject, const FabricTest& test,
                           const std::vector<Rank>& ranks) {
  if (fault.symptom == Symptom::latency && fault.kind != FaultKind::inside_host)
    return fmt::format("{} takes {:.1f} us for a small message, where its peers take {:.1f} us", subject,
                       1e6 / fault.rate, 1e6 / fault.expected.rate);
  if (fault.symptom != Symptom::stalls)
    return subject + " " + describe_shortfall(fault.rate, fault.expected) + slow_port_remark(fault, test, ranks);
  return fmt::format("{} stalls again and again ({} over all its iterations, where its peers reach {})", subject,
                     rate_text(fault.rate), rate_text(fault.expected.rate));
}

std::string_view advice_on(const analysis::LinkFault& fault) {
  if (fault.symptom == Symptom::latency && fault.kind != FaultKind::inside_host)
    return "An adapter with a high latency: check its host's CPU governor and C-states, and that the rank runs near "
           "its GPU.";
  if (fault.symptom == Symptom::stalls && fault.kind == FaultKind::network_switch) {
    return "Links that stall are losing packets or flapping, and these hosts may share them: read the error counters "
           "of their switch's uplinks, and of their own ports. Then retest all the hosts.";
  }
  if (fault.symptom == Symptom::stalls) {
    return "A link that stalls is losing packets or flapping: read its port's error counters and the switch's log, "
           "then clean, reseat or swap its cable.";
  }
  if (fault.may_be_adapters && !fault.switch_name.empty()) {
    return "These hosts are slow with good partners, but too few tests paired them with sound hosts of their own "
           "switch to tell their adapters from its uplinks. Check both, and retest after the repair. To see which it "
           "is, add such a host to the retest.";
  }
  if (fault.may_be_adapters) {
    return "These hosts are slow with good partners, but too few tests paired them with each other to tell their own "
           "adapters from a switch that they share. Drain nothing yet: rerun on all the hosts, with --topology.";
  }
  switch (fault.kind) {
    case FaultKind::host:
      return "A host that is slow on every rail, with good partners: check what its ranks share, which is its cable "
             "and switch port if it has one adapter, and else PCIe ACS, the IOMMU and the GPUDirect RDMA driver.";
    case FaultKind::adapter:
      return "An adapter that is slow while the host's others are well: check its rate ('ibstat'), its PCIe width "
             "('lspci -vv'), then reseat or swap its cable.";
    case FaultKind::path:
      return "A path whose two ends are well with other partners: check the switches and uplinks between them.";
    case FaultKind::either_end:
      return "Two hosts cannot show which end is slow: rerun with a third.";
    case FaultKind::network_switch:
      return fault.switch_name.empty()
                 ? "These hosts are fast among themselves and slow to all others, so look at the uplinks of a switch "
                   "that they share, or of one that all the others share; --topology would name it. Then retest all "
                   "the hosts."
                 : "A switch that all the slow paths cross: check its ports' rates and error counters, and its "
                   "uplinks' above all. Then retest all the hosts.";
    case FaultKind::rail:
      return "A rail that is slow on all hosts: check its switches and uplinks, that NCCL uses the RDMA adapters with "
             "GPUDirect, and that their PCIe slots can carry the line rate.";
    case FaultKind::inside_host:
      break;
  }
  return "A host that is slow by itself: check 'nvidia-smi nvlink --status', 'nvidia-smi topo -m', the fabric manager, "
         "and that no NCCL variable turns off NVLS or peer-to-peer.";
}

}  // namespace gpuaccept::acceptance
