// The view that lists each faulty part once, with all the checks that blame it.
#include <tuple>

#include "reporting/results/part_names.hpp"
#include "reporting/verdict/steps.hpp"

namespace gpuaccept::acceptance {
namespace {

void keep_worse(std::map<std::string, Status>& statuses, const std::string& id, Status status) {
  Status& kept = statuses.try_emplace(id, status).first->second;
  kept = worse(kept, status);
}

class CulpritList {
 public:
  explicit CulpritList(const Table& table) : delivery_(table.delivery) {
    std::vector<const Row*> faults;
    for (const Row& row : table.rows) {
      if (row.replaced || row.effect || !falls_short(row.status) || !can_be_culprit(row.part.kind)) continue;
      faults.push_back(&row);
      Spread& spread = spreads_[{row.check_key(), row.status}];
      spread.hosts.insert(row.part.hosts.begin(), row.part.hosts.end());
      if (row.board != nullptr) spread.boards[row.hosts.front()].insert(row.board);
    }
    for (const Row* row : faults) add(*row);
    for (const Row& row : table.rows) {
      if (!row.replaced) add_as_effect(row);
    }
  }

  /// Those that failed come first; and of those, one bad board before a hall of hot ones.
  std::vector<Culprit> in_order() const {
    std::vector<const Entry*> entries = transformed(entries_, [](const auto& entry) { return &entry.second; });
    std::ranges::stable_sort(entries, {}, [](const Entry* entry) {
      return std::pair(entry->culprit.status != Status::fail, entry->fewest_hosts);
    });
    return transformed(entries, [](const Entry* entry) {
      Culprit culprit = entry->culprit;
      culprit.hosts = to_vector(entry->hosts);
      culprit.waived = culprit.waived && culprit.status != Status::fail;
      return culprit;
    });
  }

 private:
  /// What the rows of one check and status name together.
  struct Spread {
    std::set<std::string> hosts;
    std::map<std::string, std::set<const Rank*>> boards;  ///< by host
  };
  struct Entry {
    Culprit culprit;
    std::set<std::string> hosts;
    std::size_t fewest_hosts = SIZE_MAX;  ///< that one of its checks names
  };
  using Key = std::tuple<std::string, int, std::string, std::string>;  ///< host, local rank, UUID and name

  /// A check that blames every GPU of a host blames the host. So does one that cannot tell which GPU it means.
  Culprit culprit_of_gpu(const Row& row, const std::set<const Rank*>& blamed_with_it) const {
    const std::string& host = row.hosts.front();
    const bool all_of_them = row.run != nullptr && blamed_with_it.size() > 1 &&
                             blamed_with_it.size() == delivery_.ranks_on(*row.run, host).size();
    const Rank* board = row.board == nullptr && blamed_with_it.size() == 1 ? *blamed_with_it.begin() : row.board;
    if (all_of_them)
      return {Part::Kind::host, host, {}, transformed(blamed_with_it, [](const Rank* gpu) { return *gpu; })};
    if (board == nullptr) return {Part::Kind::host, host};
    return {Part::Kind::gpu, host + ", " + slot_name(*board), {}, {*board}};
  }

  Culprit culprit_of(const Row& row, Spread& spread) const {
    const Part& part = row.part;
    if (!is_on_one_host(part.kind)) return {part.kind, part.name};
    if (part.kind == Part::Kind::gpu) return culprit_of_gpu(row, spread.boards[row.hosts.front()]);
    Culprit culprit{part.kind, part.kind == Part::Kind::host ? row.hosts.front() : part.name};
    culprit.adapter_serial = part.serial;
    culprit.by_links = row.run != nullptr && !part.ranks.empty() && !row.rule->follows_slowest;
    if (culprit.by_links)
      culprit.boards = transformed(*row.ranks, [&](int rank) { return row.run->results.ranks[rank]; });
    return culprit;
  }

  static Key key_of(const Culprit& culprit, const Row& row) {
    if (!is_on_one_host(culprit.kind)) return {"", -1, "", culprit.name};
    if (culprit.kind == Part::Kind::host || culprit.boards.empty()) return {row.hosts.front(), -1, "", culprit.name};
    return {row.hosts.front(), culprit.boards.front().local_rank, culprit.boards.front().gpu_uuid, culprit.name};
  }

  void add(const Row& row) {
    Spread& spread = spreads_[{row.check_key(), row.status}];
    const Culprit found = culprit_of(row, spread);
    Entry& entry = entries_.try_emplace(key_of(found, row), Entry{found}).first->second;
    Culprit& culprit = entry.culprit;
    // A host whose GPUs are at fault is listed with their serial numbers, whatever is known of its links.
    if (!found.boards.empty() && (culprit.boards.empty() || culprit.by_links)) {
      culprit.boards = found.boards;
      culprit.by_links = found.by_links;
    }
    keep_worse(culprit.checks, row.id, row.status);
    culprit.status = worse(culprit.status, row.status);
    culprit.waived = culprit.waived || row.waived;
    entry.hosts.insert(row.part.hosts.begin(), row.part.hosts.end());
    entry.fewest_hosts = std::min(entry.fewest_hosts, spread.hosts.size());
    culprits_by_row_[&row] = &culprit;
  }

  void add_as_effect(const Row& effect) {
    for (const Row* cause : effect.causes) {
      const auto found = culprits_by_row_.find(cause);
      if (found == culprits_by_row_.end()) continue;  // a smaller group, which is no culprit
      Culprit& culprit = *found->second;
      if (!culprit.checks.contains(effect.id)) keep_worse(culprit.effects, effect.id, effect.status);
    }
  }

  const Delivery& delivery_;
  std::map<std::pair<decltype(Row().check_key()), Status>, Spread> spreads_;
  std::map<Key, Entry> entries_;
  std::map<const Row*, Culprit*> culprits_by_row_;
};

}  // namespace

std::vector<Culprit> culprits_in(const Table& table) { return CulpritList(table).in_order(); }

}  // namespace gpuaccept::acceptance
