#include "reporting/criteria/topology.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include <boost/algorithm/string/trim.hpp>
#include <fmt/format.h>

#include "reporting/criteria/order.hpp"
#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/utf8.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

constexpr int most_switch_levels = 16;
constexpr std::size_t most_topology_names = 1'000'000;

struct SwitchLine {
  int number = 0;
  std::vector<std::string> nodes;
  std::vector<std::string> children;
};

/// A line's words of the form Key=value, by the key in lower case. One that is not, or whose key came before, is under
/// "".
std::map<std::string, std::string> settings_in(std::string line) {
  std::ranges::replace(line, '\t', ' ');
  std::string packed;
  for (const std::string& word : split(line, ' ')) {
    if (word.empty()) continue;
    packed += (packed.ends_with('=') || packed.ends_with(',') || word.starts_with('=') ? "" : " ") + word;
  }
  std::map<std::string, std::string> settings;
  for (const std::string& word : split(trimmed(packed), ' ')) {
    const std::size_t sign = word.find('=');
    if (sign == std::string::npos || settings.contains(lower_case(word.substr(0, sign)))) {
      settings[""] = word;
      continue;
    }
    const std::string value = boost::trim_copy_if(word.substr(sign + 1), [](char letter) { return letter == '"'; });
    if (value != "(null)") settings[lower_case(word.substr(0, sign))] = value;
  }
  return settings;
}

class TopologyReader {
 public:
  explicit TopologyReader(const std::string& file) : file_(file) {}

  std::vector<Topology::Switch> read(const std::string& text) {
    std::string line;
    for (int number = 0; const std::string& part : split(text, '\n')) {
      ++number;
      line += trimmed(part.substr(0, part.find('#')));
      if (line.ends_with('\\')) {
        line.pop_back();
      } else {
        add(std::exchange(line, ""), number);
      }
    }
    add(line, static_cast<int>(std::ranges::count(text, '\n')));
    std::vector<Topology::Switch> switches;
    for (const auto& [name, own] : lines_) {
      const std::set<std::string>& hosts = hosts_below(name, 1);
      if (!hosts.empty()) switches.push_back({name, {hosts.begin(), hosts.end()}});
    }
    if (switches.empty()) {
      throw InputError(file_ +
                       " has no SwitchName= or BlockName= line with Nodes=. For a topology.yaml, give the output "
                       "of 'scontrol show topology'");
    }
    std::ranges::stable_sort(switches, {}, [](const Topology::Switch& each) { return each.hosts.size(); });
    return switches;
  }

 private:
  [[noreturn]] void refuse(int number, const std::string& problem) const {
    throw InputError(fmt::format("{}, line {}: {}", file_, number, problem));
  }

  void count(std::size_t names, int number) {
    names_ += names;
    if (names_ > most_topology_names)
      refuse(number,
             fmt::format("the switches have more than {} names below them in all", grouped(most_topology_names)));
  }

  void add(const std::string& line, int number) {
    if (lower_case(line).starts_with("include "))
      refuse(number, "Include is not followed; give the output of 'scontrol show topology'");
    std::map<std::string, std::string> settings = settings_in(line);
    const auto list = [&](const char* key) {
      try {
        return expand_host_list(settings[key]);
      } catch (const InputError& error) {
        refuse(number,
               fmt::format("its {} are not a Slurm host list: {}. If SLURM_TOPO_LEN cut the line short, unset it", key,
                           error.what()));
      }
    };
    const SwitchLine own{number, list("nodes"), list("switches")};
    count(own.nodes.size() + own.children.size(), number);
    const std::string name = settings["switchname"] + settings["blockname"] + settings["aggregatedblock"];
    const bool has_members = !own.nodes.empty() || !own.children.empty();
    if (name.empty() && has_members) refuse(number, "it needs SwitchName= or BlockName=");
    if (name.empty()) return;
    if (settings.contains(""))
      refuse(
          number,
          fmt::format("'{:.40}' is out of place: write one switch on each line, and Key=value with no space in a value",
                      settings[""]));
    // Slurm allows a block with no node, but no such switch.
    if (!has_members && !settings["switchname"].empty()) refuse(number, "a switch needs Nodes= or Switches=");
    if (!lines_.emplace(name, own).second)
      refuse(number, fmt::format("'{:.40}' is also on line {}", name, lines_.at(name).number));
  }

  const std::set<std::string>& hosts_below(const std::string& name, int level) {
    if (below_.contains(name)) return below_.at(name);
    const SwitchLine& own = lines_.at(name);
    if (level > most_switch_levels)
      refuse(own.number,
             fmt::format("'{:.40}' is below itself, or more than {} levels down", name, most_switch_levels));
    std::set<std::string> hosts;
    for (const std::string& node : own.nodes) hosts.insert(node_name(node));
    // scontrol lists all the nodes below each switch, and may be asked for only some of the switches.
    for (const std::string& child : own.nodes.empty() ? own.children : std::vector<std::string>{}) {
      if (!lines_.contains(child)) refuse(own.number, fmt::format("no line defines the switch '{:.40}'", child));
      const std::set<std::string>& lower = hosts_below(child, level + 1);
      count(lower.size(), own.number);
      hosts.insert(lower.begin(), lower.end());
    }
    return below_[name] = std::move(hosts);
  }

  const std::string& file_;
  std::map<std::string, SwitchLine> lines_;
  std::map<std::string, std::set<std::string>> below_;
  std::size_t names_ = 0;
};

}  // namespace

Topology parse_topology(std::string_view bytes, const std::string& file) {
  Topology topology{.text = decode_text(bytes)};
  topology.switches = TopologyReader(file).read(topology.text);
  return topology;
}

std::vector<std::string> Topology::lacks(const std::vector<std::string>& hosts) const {
  if (empty()) return {};
  std::set<std::string_view> known;
  for (const Switch& each : switches) known.insert(each.hosts.begin(), each.hosts.end());
  std::set<std::string> unknown;
  for (const std::string& host : hosts) {
    // In a rehearsal, a host is named like "node07#1".
    if (!known.contains(node_name(host.substr(0, host.find('#'))))) unknown.insert(host);
  }
  return {unknown.begin(), unknown.end()};
}

void Topology::require_some_of(const std::vector<std::string>& hosts) const {
  if (hosts.empty() || lacks(hosts).size() < std::set(hosts.begin(), hosts.end()).size()) return;
  throw InputError(
      fmt::format("the topology has none of these hosts: it has names like '{:.60}', and they are like '{:.60}'. "
                  "Give this cluster's --topology, or 'builtin' for none",
                  switches.front().hosts.front(), hosts.front()));
}

}  // namespace gpuaccept::acceptance
