// The order's `dcgm_level`. The output of `dcgmi diag` does not state its level, so that is told from its tests.
#include <array>
#include <filesystem>
#include <optional>

#include <fmt/format.h>

#include "reporting/diagnosis/dcgm_boards.hpp"
#include "reporting/rules/order_terms.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

struct TestOfLevel {
  int level;
  std::string_view name;          ///< in DCGM 4
  std::string_view earlier_name;  ///< in the table of DCGM 3
};

/// From FillTestVectors() in DCGM 3.3.9 and 4.6.0. Tests that need a further package or setting, or that some GPUs
/// lack, are not asked for: eud, nvbandwidth, nccl_tests, memory_bandwidth and pulse_test.
constexpr std::array tests_of_levels{TestOfLevel{1, "software", "nvmllibrary"},
                                     TestOfLevel{2, "memory", "gpumemory"},
                                     TestOfLevel{2, "pcie"},
                                     TestOfLevel{3, "diagnostic"},
                                     TestOfLevel{3, "targeted_stress"},
                                     TestOfLevel{3, "targeted_power"},
                                     TestOfLevel{4, "memtest"}};
constexpr int highest_dcgm_level = 4;

struct LevelReached {
  int level = highest_dcgm_level;
  std::string_view lacking;  ///< the first test of the next level that did not run on every GPU
};
constexpr LevelReached of_other_boards{.level = -1};

LevelReached level_of(const DcgmTests& tests, std::size_t gpus) {
  const auto ran_on_every_gpu = [&](std::string_view name) {
    const auto test = tests.find(plain_name(name));
    return !name.empty() && test != tests.end() && (test->second.gpus.empty() || test->second.gpus.size() >= gpus);
  };
  for (const auto& [level, name, earlier_name] : tests_of_levels) {
    if (!ran_on_every_gpu(name) && !ran_on_every_gpu(earlier_name)) return {level - 1, name};
  }
  return {};
}

struct KnownHost {
  std::string name;
  std::size_t gpus = 0;                       ///< 0 where nothing tells
  std::map<std::string, std::string> boards;  ///< those that it holds now, by their PCI address
  std::set<std::string> boards_ever;          ///< both have them as dcgm_board_key() does
};
using KnownHosts = std::map<std::string, KnownHost>;  ///< by node_name()

KnownHosts known_hosts(const Case& the_case) {
  const Order& order = the_case.criteria.order;
  KnownHosts hosts;
  for (const std::string& host : order.hosts) hosts[host] = {host, static_cast<std::size_t>(order.gpus_per_host)};
  for (const Run* run : in_order_of_time(the_case.evidence)) {
    std::map<std::string, std::vector<const Rank*>> ranks_by_host;
    for (const Rank& rank : run->results.ranks) ranks_by_host[rank.host].push_back(&rank);
    for (auto& [host, gpus] : ranks_by_host) {
      std::erase_if(gpus, [](const Rank* rank) { return !rank->has_gpu(); });
      KnownHost& known = hosts[node_name(host)];
      known.name = host;
      known.gpus = std::max(known.gpus, gpus.size());
      // A run that drove only some of the host's GPUs leaves the others in place.
      if (gpus.size() >= known.boards.size()) known.boards.clear();
      for (const Rank* gpu : gpus) {
        if (gpu->serial.empty()) continue;
        const std::string board = dcgm_board_key(gpu->serial);
        known.boards[gpu->pci_address.empty() ? board : gpu->pci_address] = board;
        known.boards_ever.insert(board);
      }
    }
  }
  return hosts;
}

/// The output has no date. So once a board has been replaced, only its serial numbers show that it is not the old
/// one's.
bool is_of_present_boards(const DcgmTests& tests, const KnownHost& host) {
  const auto is_listed = [&](const std::string& board) { return tests.contains(board); };
  const std::vector<std::string> present = values_of(host.boards);
  std::set<std::string> gone = host.boards_ever;
  for (const std::string& board : present) gone.erase(board);
  const auto is_a_board = [](const auto& entry) { return entry.first.starts_with(dcgm_board_prefix); };
  if (std::ranges::none_of(tests, is_a_board)) return gone.empty();
  return std::ranges::all_of(present, is_listed) && std::ranges::none_of(gone, is_listed);
}

/// Whether the name's words stand in the file's, as "node07" does in "dcgm-node07.txt".
bool is_named_after(const std::vector<std::string>& words_of_file, const std::string& host) {
  return !std::ranges::search(words_of_file, words_of(host)).empty();
}

/// The host of a file whose lines name none. Empty unless exactly one host fits.
std::string host_of_file(const std::string& file, const KnownHosts& hosts) {
  if (hosts.size() == 1) return hosts.begin()->first;
  const std::vector<std::string> words = words_of(std::filesystem::path(file).filename().string());
  std::vector<std::string> fitting = keys_of(hosts);
  std::erase_if(fitting, [&](const std::string& host) { return !is_named_after(words, host); });
  return fitting.size() == 1 ? fitting.front() : "";
}

/// The best that any file shows of each host. It adds the hosts that only the files name.
std::map<std::string, LevelReached> levels_by_host(const Case& the_case, KnownHosts& hosts) {
  const KnownHosts named_elsewhere = hosts;
  std::map<std::string, LevelReached> levels;
  for (const InputSummary& input : the_case.evidence.logs.inputs) {
    // A table that is cut short may have lost a failure.
    if (!input.unfinished.empty()) continue;
    for (const auto& [label, tests] : input.dcgm_by_host) {
      if (input.silent_hosts.contains(label)) continue;
      std::string host = label.empty() ? host_of_file(input.file, named_elsewhere) : node_name(label);
      if (host.empty() && named_elsewhere.empty()) host = input.file;
      if (host.empty()) continue;
      const std::size_t usual_gpus = the_case.criteria.order.gpus_per_host;
      const KnownHost& known = hosts.try_emplace(host, KnownHost{host, usual_gpus}).first->second;
      const LevelReached reached = is_of_present_boards(tests, known) ? level_of(tests, known.gpus) : of_other_boards;
      LevelReached& best = levels.try_emplace(host, reached).first->second;
      if (reached.level > best.level) best = reached;
    }
  }
  return levels;
}

/// Returns a finding for the files that are named after no host, if it would otherwise speak only of other hosts.
std::optional<Finding> add_hosts_of_files(Finding& finding, const Diagnosis& logs, const KnownHosts& hosts) {
  std::set<std::string> named;
  std::vector<std::string> nameless_files;
  for (const InputSummary& input : logs.inputs) {
    const auto unlabelled = input.dcgm_by_host.find("");
    if (unlabelled == input.dcgm_by_host.end() || !unlabelled->second.contains(dcgm_finding_key(finding.id))) continue;
    const std::string host = host_of_file(input.file, hosts);
    if (host.empty()) {
      nameless_files.push_back(input.file);
    } else {
      named.insert(hosts.at(host).name);
    }
  }
  const bool parts_are_of_one_host = named.size() == 1 && nameless_files.empty();
  for (LoggedPart& part : finding.parts) {
    if (part.host.empty() && parts_are_of_one_host) part.host = *named.begin();
  }
  std::ranges::sort(finding.parts);
  named.insert(finding.hosts.begin(), finding.hosts.end());
  finding.hosts = to_vector(named);
  if (nameless_files.empty() || finding.hosts.empty()) return std::nullopt;
  Finding of_any_host = describe_finding(finding.id);
  of_any_host.fails = finding.fails;
  of_any_host.count = std::ssize(nameless_files);
  of_any_host.file = nameless_files.front();
  return of_any_host;
}

}  // namespace

std::size_t name_hosts_of_dcgm_files(std::vector<Finding>& findings, const Case& the_case) {
  const auto is_of_dcgm = [](const Finding& finding) { return finding.id.starts_with("dcgm."); };
  if (std::ranges::none_of(findings, is_of_dcgm)) return 0;
  const Diagnosis& logs = the_case.evidence.logs;
  const KnownHosts hosts = known_hosts(the_case);
  if (hosts.empty()) return 0;
  std::vector<Finding> of_any_host;
  for (Finding& finding : findings) {
    if (!is_of_dcgm(finding)) continue;
    if (std::optional<Finding> rest = add_hosts_of_files(finding, logs, hosts)) of_any_host.push_back(std::move(*rest));
  }
  append(findings, of_any_host);
  std::set<std::string> with_output;
  for (const InputSummary& input : logs.inputs) {
    for (const auto& [label, tests] : input.dcgm_by_host) with_output.insert(label.empty() ? input.file : label);
  }
  return with_output.size();
}

Grades ordered_diagnostics(const Case& the_case) {
  const Order& order = the_case.criteria.order;
  if (order.dcgm_level == 0) return {};
  KnownHosts hosts = known_hosts(the_case);
  const std::map<std::string, LevelReached> levels = levels_by_host(the_case, hosts);
  std::map<std::pair<int, std::string_view>, std::set<std::string>> alike;
  for (const auto& [host, reached] : levels) alike[{reached.level, reached.lacking}].insert(hosts.at(host).name);

  const std::vector<OrderedTerm> terms = terms_of(order);
  const PartResult gap{.advice = std::ranges::find(terms, term::dcgm, &OrderedTerm::key)->advice,
                       .conditions = {.plan_repeats_it = false},
                       .term = {term::dcgm}};
  Grades grades;
  for (const auto& [reached, names] : alike) {
    const auto& [level, lacking] = reached;
    PartResult& row = grades.rows.emplace_back(gap);
    row.part = {Part::Kind::host, names};
    if (level == of_other_boards.level) {
      row.detail = fmt::format("DCGM's output does not show that it is of the GPUs that are now in {}",
                               slurm_host_list(to_vector(names)));
      row.advice = fmt::format("Run 'dcgmi diag -r {} -j' on these hosts. Only its JSON lists the serial numbers.",
                               order.dcgm_level);
      continue;
    }
    row.term = {term::dcgm, level == 0 ? "" : fmt::format("level {}", level), level};
    if (level < order.dcgm_level) {
      row.detail = fmt::format("DCGM level {} was ordered, and its test {} did not run on every GPU of {}",
                               order.dcgm_level, lacking, slurm_host_list(to_vector(names)));
      continue;
    }
    row.status = Status::pass;
    row.detail = fmt::format("DCGM ran level {} on {}", level, counted(names.size(), "host"));
    row.advice.clear();
  }
  // In an acceptance the judge itself finds the nodes that have no row.
  std::vector<std::string> without = keys_of(hosts);
  std::erase_if(without, [&](const std::string& host) { return levels.contains(host); });
  const auto has_dcgm = [](const InputSummary& input) { return !input.dcgm_by_host.empty(); };
  if (the_case.evidence.runs.empty() && std::ranges::any_of(the_case.evidence.logs.inputs, has_dcgm) &&
      !without.empty()) {
    PartResult& row = grades.rows.emplace_back(gap);
    row.part = {Part::Kind::host, {without.begin(), without.end()}};
    row.detail = "no output of 'dcgmi diag' is given for " + slurm_host_list(without);
  }
  return grades;
}

}  // namespace gpuaccept::acceptance
