// The one way from checks to culprits. A wrong serial number sends back a good GPU, so wherever the files leave a doubt
// about the board, only its host is named.
#include <tuple>

#include <fmt/format.h>

#include "reporting/rules/all_rules.hpp"
#include "reporting/text/words.hpp"
#include "reporting/verdict/steps.hpp"

namespace gpuaccept::acceptance {
namespace {

using Kind = Part::Kind;
using Boards = std::vector<const Rank*>;

/// Null unless they are all one board.
const Rank* the_one_board(const Boards& candidates) {
  const auto as_first = [&](const Rank* other) {
    return other->host == candidates[0]->host && other->gpu_uuid == candidates[0]->gpu_uuid &&
           other->local_rank == candidates[0]->local_rank;
  };
  return !candidates.empty() && std::ranges::all_of(candidates, as_first) ? candidates[0] : nullptr;
}

void keep_graver(std::map<std::string, Status>& statuses, const std::string& key, Status status) {
  Status& kept = statuses.try_emplace(key, status).first->second;
  kept = graver(kept, status);
}

Status status_of(const Part& part, const Check& check) { return part.only_warns ? Status::warn : check.status; }

class Blame {
 public:
  Blame(const Evidence& evidence, const std::vector<Replacement>& replacements) : files_(evidence.results_files()) {
    for (const Run* run : files_) {
      for (const Rank& rank : run->results.ranks) ranks_by_host_[rank.host][run].push_back(&rank);
    }
    for (const Replacement& change : replacements) {
      if (change.replaced && change.before == Status::fail) mended_.insert(change.hosts.begin(), change.hosts.end());
    }
  }

  /// A kernel log knows a GPU only by its PCI address.
  void add(const Finding& finding) {
    const Cause cause{finding.check, finding.fails ? Status::fail : Status::warn, finding.hosts.size()};
    for (const LoggedPart& part : finding.parts) {
      if (!std::ranges::binary_search(finding.hosts, part.host)) continue;
      if (const Rank* board = board_at(part)) enter_gpu(*board, cause);
    }
  }

  /// A check may fail for some parts, and only warn of others.
  void add(const Check& check) {
    for (const Status status : {Status::fail, Status::warn}) add(check, status);
  }

  void add(const Check& check, Status status) {
    const Cause cause{check.id, status, check.hosts().size()};
    std::map<std::string, std::set<const Rank*>> gpus_by_host;
    std::set<std::string> with_slow_links;
    for (const Part& part : check.parts) {
      if (status_of(part, check) != status) continue;
      if (part.kind != Kind::gpu && part.kind != Kind::host && part.kind != Kind::adapter) {
        enter({part.kind, part.name, {part.hosts.begin(), part.hosts.end()}}, {}, cause);
        continue;
      }
      for (const auto& [host, boards] : boards_by_host(part, check.file)) {
        if (part.kind == Kind::gpu || boards.empty()) {
          gpus_by_host[host].insert(boards.begin(), boards.end());
        } else {
          enter({.kind = part.kind,
                 .name = part.kind == Kind::host ? host : part.name,
                 .hosts = {host},
                 .by_links = true,
                 .adapter_serial = part.serial},
                boards, cause);
          with_slow_links.insert(host);
        }
      }
    }
    for (const auto& [host, gpus] : gpus_by_host) {
      if (gpus.size() > 1 && are_all_on_their_host(gpus)) {
        enter({Kind::host, host, {host}}, {gpus.begin(), gpus.end()}, cause);
      } else if (!gpus.empty()) {
        for (const Rank* gpu : gpus) enter_gpu(*gpu, cause);
      } else if (!with_slow_links.contains(host) && !on_a_board_.contains({host, check.id})) {
        enter({Kind::host, host, {host}}, {}, cause);
      }
    }
  }

  /// A group runs at the pace of its slowest part. So a culprit in it explains it, and the check is that culprit's
  /// effect; so does one that has been mended since. Only a group without either has its hosts blamed.
  void add_groups(const Check& check) {
    const std::size_t hosts = check.hosts().size();
    // All the groups are looked at before any is blamed, since two of them may share a host.
    std::vector<const Part*> unexplained;
    for (const Part& group : check.parts) {
      const Status status = status_of(group, check);
      bool explained = false;
      for (const std::string& host : group.hosts) {
        explained = explained || mended_.contains(host);
        for (Culprit* culprit : culprits_on(host, status)) {
          explained = true;
          if (!culprit->checks.contains(check.id) || culprit->checks[check.id] != status)
            keep_graver(culprit->effects, check.id, status);
        }
      }
      if (!explained) unexplained.push_back(&group);
    }
    for (const Part* group : unexplained) {
      for (const std::string& host : group->hosts)
        enter({.kind = Kind::host, .name = host, .hosts = {host}, .only_its_group = true}, {},
              {check.id, status_of(*group, check), hosts});
    }
  }

  /// A check of a test that was one group names no part. It is the effect of any slow part among these hosts.
  bool add_as_effect(const Check& check, const std::set<std::string>& hosts) {
    const auto slows = [](const auto& entry) {
      return entry.second == Status::fail && find_rule(entry.first) != nullptr &&
             find_rule(entry.first)->slows_its_groups;
    };
    bool explained = false;
    for (const std::string& host : hosts) {
      for (Culprit* culprit : culprits_on(host, Status::fail)) {
        if (std::ranges::none_of(culprit->checks, slows)) continue;
        explained = true;
        keep_graver(culprit->effects, check.id, check.status);
      }
    }
    return explained;
  }

  /// A node is set aside for a fault that is known already, unless it vanished. Returns whether all of them were.
  bool add_set_aside(const Check& check) {
    bool explained = true;
    for (const std::string& host : check.hosts()) {
      std::vector<Culprit*> known = culprits_on(host, Status::fail);
      std::erase_if(known, [](const Culprit* culprit) { return !culprit->is_drained(); });
      for (Culprit* culprit : known) keep_graver(culprit->effects, check.id, check.status);
      if (known.empty()) enter({Kind::host, host, {host}}, {}, {check.id, check.status, 1});
      explained = explained && !known.empty();
    }
    return explained;
  }

  void mark_waived(const Check& check) {
    for (const Part& part : check.parts) {
      for (const std::string& host : part.waived ? part.hosts : std::set<std::string>{}) {
        for (Culprit* culprit : culprits_on(host, Status::warn))
          culprit->waived |= culprit->status == Status::warn && culprit->checks.contains(check.id);
      }
    }
  }

  /// Whether each of the check's groups has a culprit that failed.
  bool explains_all_groups(const Check& check) {
    const auto has_failed = [&](const std::string& host) { return !culprits_on(host, Status::fail).empty(); };
    return std::ranges::all_of(check.parts,
                               [&](const Part& group) { return std::ranges::any_of(group.hosts, has_failed); });
  }

  /// Those that failed come first; and of those, one bad board before a hall of hot ones.
  std::vector<Culprit> culprits() const {
    std::multimap<std::pair<bool, std::size_t>, const Culprit*> in_order;
    for (const auto& [key, entry] : entries_)
      in_order.emplace(std::pair(entry.culprit.status != Status::fail, entry.fewest_hosts), &entry.culprit);
    std::vector<Culprit> all;
    for (const auto& [order, culprit] : in_order) all.push_back(*culprit);
    return all;
  }

 private:
  /// A check, as far as its culprits need it.
  struct Cause {
    std::string id;
    Status status;
    std::size_t hosts;  ///< how many it names
  };
  struct Entry {
    Culprit culprit;
    std::size_t fewest_hosts = SIZE_MAX;  ///< that one of its checks names
  };

  /// Each of the part's hosts, with the boards that are known to be meant. Rank numbers belong to the check's own run.
  /// Those of a log belong to none, and count only where all the runs agree.
  std::map<std::string, Boards> boards_by_host(const Part& part, const std::string& file) const {
    std::map<std::string, Boards> boards;
    for (const std::string& host : part.hosts) {
      if (!host.empty()) boards[host];
    }
    for (const int rank : part.ranks) {
      Boards candidates;
      for (const Run* run : files_) {
        const std::vector<Rank>& ranks = run->results.ranks;
        const bool has_it = rank >= 0 && rank < std::ssize(ranks) && boards.contains(ranks[rank].host);
        if (has_it && (file.empty() || run->file == file)) candidates.push_back(&ranks[rank]);
      }
      if (const Rank* board = the_one_board(candidates)) boards[board->host].push_back(board);
    }
    return boards;
  }

  /// The kernel's "0000:18:00" lacks the address's function.
  const Rank* board_at(const LoggedPart& part) {
    const std::string address = plain_name(part.name);
    Boards candidates;
    for (const auto& [run, ranks] : ranks_by_host_[part.host]) {
      std::ranges::copy_if(ranks, std::back_inserter(candidates), [&](const Rank* rank) {
        const std::string own = plain_name(rank->pci_address);
        return !address.empty() && (own == address || own == address + "0");
      });
    }
    return the_one_board(candidates);
  }

  bool are_all_on_their_host(const std::set<const Rank*>& gpus) {
    return std::ranges::any_of(ranks_by_host_[(*gpus.begin())->host],
                               [&](const auto& in_run) { return std::ranges::equal(in_run.second, gpus); });
  }

  /// Those that are at least as bad as `status`.
  std::vector<Culprit*> culprits_on(const std::string& host, Status status) {
    std::vector<Culprit*> found;
    std::ranges::copy_if(culprits_by_host_[host], std::back_inserter(found),
                         [&](const Culprit* each) { return gravity(each->status) >= gravity(status); });
    return found;
  }

  void enter_gpu(const Rank& board, const Cause& cause) {
    const char* noun = board.has_gpu() ? "GPU" : "local rank";
    enter({Kind::gpu, fmt::format("{}, {} {}", board.host, noun, board.local_rank), {board.host}}, {&board}, cause);
  }

  /// Joins it to what is known of the same part.
  void enter(const Culprit& part, const Boards& boards, const Cause& cause) {
    const std::string host = is_on_one_host(part.kind) ? part.hosts.front() : "";
    const Rank* slot = part.kind == Kind::host || boards.empty() ? nullptr : boards.front();
    const Key key{host, slot == nullptr ? -1 : slot->local_rank, slot == nullptr ? "" : slot->gpu_uuid, part.name};
    const Entry blank{{.kind = part.kind,
                       .name = part.name,
                       .only_its_group = part.only_its_group,
                       .adapter_serial = part.adapter_serial}};
    auto& [culprit, fewest_hosts] = entries_.try_emplace(key, blank).first->second;
    if (!boards.empty()) {
      culprit.by_links = part.by_links && (culprit.by_links || culprit.boards.empty());
      culprit.boards.clear();
      for (const Rank* board : boards) culprit.boards.push_back(*board);
      if (cause.status == Status::fail) on_a_board_.insert({host, cause.id});
    }
    keep_graver(culprit.checks, cause.id, cause.status);
    culprit.status = graver(culprit.status, cause.status);
    fewest_hosts = std::min(fewest_hosts, cause.hosts);
    for (const std::string& each : part.hosts) {
      if (culprits_by_host_[each].insert(&culprit).second) culprit.hosts.push_back(each);
    }
  }

  using Key = std::tuple<std::string, int, std::string, std::string>;  ///< host, local rank, UUID and name

  std::vector<const Run*> files_;
  std::map<std::string, std::map<const Run*, Boards>> ranks_by_host_;
  std::set<std::string> mended_;  ///< hosts whose failure a retest has replaced
  std::map<Key, Entry> entries_;
  std::map<std::string, std::set<Culprit*>> culprits_by_host_;
  std::set<std::pair<std::string, std::string>> on_a_board_;  ///< hosts and checks whose failure has a board already
};

}  // namespace

void find_culprits(Verdict& verdict, const Evidence& evidence) {
  // The sharpest evidence goes first, since it may explain the rest: single parts, then groups by rising size.
  Blame blame(evidence, verdict.replacements);
  for (const Finding& finding : verdict.findings) blame.add(finding);
  std::multimap<int, Check*> by_group_size;
  for (Check& check : verdict.checks) {
    if (!falls_short(check.status) || check.id == rules::set_aside.id) continue;
    if (check.ranks_in_a_group == 0) {
      blame.add(check);
    } else {
      by_group_size.emplace(check.ranks_in_a_group, &check);
    }
  }
  for (const auto& [size, check] : by_group_size) check->explained = blame.explains_all_groups(*check);
  for (const auto& [size, check] : by_group_size) size == 1 ? blame.add(*check) : blame.add_groups(*check);
  for (Check& check : verdict.checks) {
    const Rule* rule = find_rule(check.id);
    if (rule == nullptr || !falls_short(check.status)) continue;
    blame.mark_waived(check);
    if (rule == &rules::set_aside) check.explained = blame.add_set_aside(check);
    if (const Run* run = run_named(evidence, check.file);
        rule->follows_slowest && check.parts.empty() && run != nullptr)
      check.explained = blame.add_as_effect(check, hosts_behind(check, *run));
  }
  verdict.culprits = blame.culprits();
}

}  // namespace gpuaccept::acceptance
