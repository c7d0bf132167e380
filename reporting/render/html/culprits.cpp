// From the ranks and hosts that checks name to boards with serial numbers. A wrong serial sends back a good GPU, so
// wherever the files leave a doubt, only the host is given.
#include <algorithm>
#include <tuple>

#include "reporting/render/html/sections.hpp"
#include "reporting/render/wording.hpp"
#include "reporting/text/names.hpp"

namespace gpuaccept::render {
namespace {

/// The files whose ranks a check may mean. Among several, its detail often starts with its file's name.
std::vector<const acceptance::Run*> runs_behind(const Check& check, const acceptance::Evidence& evidence) {
  std::vector<const acceptance::Run*> runs = results_files(evidence);
  const auto named = std::ranges::find_if(
      runs, [&](const acceptance::Run* run) { return check.detail.starts_with(run->file + ": "); });
  if (named != runs.end()) runs = {*named};
  const std::set<std::string> hosts(check.hosts.begin(), check.hosts.end());
  std::erase_if(runs, [&](const acceptance::Run* run) {
    const std::vector<Rank>& ranks = run->results.ranks;
    return std::ranges::any_of(check.ranks, [&](int rank) {
      return rank < 0 || rank >= std::ssize(ranks) || !hosts.contains(ranks[rank].host);
    });
  });
  return runs;
}

/// Null unless they are all one board.
const Rank* the_one_board(const std::vector<const Rank*>& candidates) {
  const auto as_first = [&](const Rank* other) {
    return other->host == candidates[0]->host && other->gpu_uuid == candidates[0]->gpu_uuid &&
           other->local_rank == candidates[0]->local_rank;
  };
  return !candidates.empty() && std::ranges::all_of(candidates, as_first) ? candidates[0] : nullptr;
}

/// A kernel log's "node07 0000:18:00" lacks the address's function.
const Rank* board_at(const std::string& part, const acceptance::Evidence& evidence) {
  const std::size_t space = part.find(' ');
  const std::string address = space == std::string::npos ? "" : plain_name(part.substr(space));
  std::vector<const Rank*> candidates;
  for (const acceptance::Run& run : evidence.runs) {
    for (const Rank& rank : run.results.ranks) {
      if (address.empty() || part.compare(0, space, rank.host) != 0) continue;
      const std::string own = plain_name(rank.pci_address);
      if (own == address || own == address + "0") candidates.push_back(&rank);
    }
  }
  return the_one_board(candidates);
}

class CulpritRoll {
 public:
  explicit CulpritRoll(const acceptance::Evidence& evidence) : evidence_(evidence) {}

  void add(const Check& check) {
    std::map<std::string, std::vector<const Rank*>> boards_by_host;
    const std::vector<const acceptance::Run*> runs = runs_behind(check, evidence_);
    for (const int rank : check.ranks) {
      std::vector<const Rank*> candidates(runs.size());
      std::ranges::transform(runs, candidates.begin(),
                             [&](const acceptance::Run* run) { return &run->results.ranks[rank]; });
      if (const Rank* board = the_one_board(candidates)) boards_by_host[board->host].push_back(board);
    }
    std::map<std::string_view, std::size_t> ranks_by_host;
    if (!boards_by_host.empty()) {
      for (const Rank& rank : runs[0]->results.ranks) ++ranks_by_host[rank.host];
    }
    for (const std::string& host : check.hosts) {
      const std::vector<const Rank*>& boards = boards_by_host[host];
      if (boards.size() > 1 && boards.size() == ranks_by_host[host]) {
        enter(host, boards, check);
      } else {
        for (const Rank* board : boards) enter(host, {board}, check);
      }
      if (boards.empty() && !placed_.contains({host, check.id})) enter(host, {}, check);
    }
  }

  /// As in failed_hosts(): one host that is already named explains a slow group. So add the smaller groups first.
  void add_groups(const Check& check, const Verdict& verdict) {
    const auto named = [&](const std::string& host) {
      return worst_.contains(host) && gravity(worst_[host]) >= gravity(check.status);
    };
    for (const std::string& host : hosts_of_unexplained_groups(check, verdict, named)) {
      const bool known = culprits_.contains({host, the_host, ""});
      enter(host, {}, check).only_its_group |= !known;
    }
  }

  void add(const Finding& finding) {
    for (const std::string& part : finding.parts) {
      const Rank* board = board_at(part, evidence_);
      if (board == nullptr) continue;
      enter(board->host, {board},
            {.id = finding.check, .status = finding.fails ? Status::fail : Status::warn, .hosts = finding.hosts});
    }
  }

  std::vector<Culprit> sorted() const {
    std::vector<Culprit> all;
    all.reserve(culprits_.size());
    for (const auto& [key, culprit] : culprits_) all.push_back(culprit);
    std::ranges::stable_sort(all, {},
                             [](const Culprit& each) { return std::pair(each.status != Status::fail, each.company); });
    return all;
  }

 private:
  // In place of a local rank.
  static constexpr int the_host = -2;
  static constexpr int all_its_ranks = -1;

  Culprit& enter(const std::string& host, const std::vector<const Rank*>& boards, const Check& check) {
    const Status status = check.status;
    const bool one = boards.size() == 1;
    Culprit& culprit = culprits_[{host,
                                  one              ? boards[0]->local_rank
                                  : boards.empty() ? the_host
                                                   : all_its_ranks,
                                  boards.empty() ? "" : boards[0]->gpu_uuid}];
    culprit.host = host;
    culprit.gpus = boards;
    culprit.checks.insert(check.id);
    culprit.company = std::min(culprit.company, check.hosts.size());
    if (status == Status::fail) culprit.status = status;
    if (status == Status::fail && !boards.empty()) placed_.insert({host, check.id});
    if (gravity(status) > gravity(worst_[host])) worst_[host] = status;
    return culprit;
  }

  const acceptance::Evidence& evidence_;
  std::map<std::tuple<std::string, int, std::string>, Culprit> culprits_;
  std::map<std::string, Status> worst_;                   ///< by host
  std::set<std::pair<std::string, std::string>> placed_;  ///< hosts and checks whose failure has been put on a board
};

std::string part_name(const Culprit& culprit) {
  if (culprit.gpus.empty()) return culprit.only_its_group ? "in a slow group" : "the host";
  const Rank& first = *culprit.gpus.front();
  const char* noun = first.has_gpu() ? "GPU" : "rank";
  // The GPU only marks the place of a bad adapter or cable.
  const bool link = culprit.checks == std::set<std::string>{"fabric"};
  if (culprit.gpus.size() > 1) return (link ? "links of all " : "all ") + counted(culprit.gpus.size(), noun);
  return fmt::format("{}{}{} {}", link ? "link of " : "", first.has_gpu() ? "" : "local ", noun, first.local_rank);
}

}  // namespace

std::vector<Culprit> culprits_of(const Dossier& dossier) {
  CulpritRoll roll(dossier.evidence);
  for (const Finding& finding : dossier.verdict.findings) roll.add(finding);
  std::multimap<int, const Check*> by_group_size;
  for (const Check& check : dossier.verdict.checks) {
    if (!falls_short(check.status)) continue;
    const auto test = std::ranges::find(dossier.verdict.tests, check.test, &TestFigures::name);
    by_group_size.emplace(!check.groups.empty() && test != dossier.verdict.tests.end() ? test->world_size : 1, &check);
  }
  for (const auto& [size, check] : by_group_size)
    size == 1 ? roll.add(*check) : roll.add_groups(*check, dossier.verdict);
  return roll.sorted();
}

Html culprit_table(const std::vector<Culprit>& culprits, bool brief) {
  Table table = brief ? Table({"", "Host", "Part", "Serial number", "Checks"}, 4)
                      : Table({"", "Host", "Part", "Serial number", "Checks", "PCI address and UUID"}, 600);
  for (const Culprit& culprit : culprits) {
    std::vector<std::string> serials;
    for (const Rank* gpu : culprit.gpus) {
      if (gpu->has_gpu()) serials.push_back(clipped(gpu->serial.empty() ? gpu->gpu_uuid : gpu->serial, 44));
    }
    std::vector<Html> row{
        badge(culprit.status),
        html("<b class=name>{}</b>", brief ? clipped(without_domain(culprit.host), 63) : clipped(culprit.host, 255)),
        html("<span class=id>{}</span>", part_name(culprit)),
        html("<code>{}</code>", short_list(serials, brief ? 1 : 16)),
        short_list(std::vector(culprit.checks.begin(), culprit.checks.end()), brief ? 3 : 16)};
    if (!brief) {
      row.push_back(culprit.gpus.size() == 1
                        ? html("<code>{} {}</code>", culprit.gpus[0]->pci_address, culprit.gpus[0]->gpu_uuid)
                        : Html());
    }
    table.add(row);
  }
  return table.markup();
}

std::set<int> blamed_ranks(const Dossier& dossier, const acceptance::Run& run, const std::set<std::string>& ids) {
  std::set<int> ranks;
  for (const Check& check : dossier.verdict.checks) {
    if (!falls_short(check.status) || !ids.contains(check.id)) continue;
    if (std::ranges::count(runs_behind(check, dossier.evidence), &run) > 0)
      ranks.insert(check.ranks.begin(), check.ranks.end());
  }
  return ranks;
}

}  // namespace gpuaccept::render
