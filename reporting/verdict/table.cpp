#include "reporting/verdict/table.hpp"

#include <numeric>

#include "reporting/text/words.hpp"
#include "reporting/verdict/load.hpp"
#include "reporting/verdict/steps.hpp"

namespace gpuaccept::acceptance {
namespace {

/// The ranks of its own run that a row is evidence about, where its rule has not listed them.
std::vector<int> ranks_covered_by(const Row& row, const Delivery& delivery) {
  const Part& part = row.part;
  if (row.run == nullptr || part.kind == Part::Kind::cluster) return {};
  const auto all = static_cast<int>(row.run->results.ranks.size());
  std::vector<int> ranks;
  if (part.kind == Part::Kind::job || part.hosts.empty()) {
    if (row.training != nullptr) return row.training->ranks;
    ranks.resize(all);
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }
  std::ranges::copy_if(part.ranks, std::back_inserter(ranks), [&](int rank) { return rank < all; });
  if (!ranks.empty()) return ranks;
  for (const std::string& host : part.hosts) append(ranks, delivery.ranks_on(*row.run, host));
  return ranks;
}

std::vector<std::string> hosts_affected_by(const Row& row, const Delivery& delivery) {
  if (row.part.kind == Part::Kind::cluster) return {};
  if (!row.part.hosts.empty()) return to_vector(row.part.hosts);
  if (row.run != nullptr) return delivery.hosts_of(*row.run, *row.ranks);
  // A log's fault that names no host may be any host's.
  return row.is_open() ? keys_of(delivery.machines()) : std::vector<std::string>{};
}

/// A log knows a GPU by a rank number or a PCI address, and belongs to no run. A wrong serial number would send back a
/// good GPU, so a board is named only if all the runs agree on it.
const Rank* undisputed(const std::vector<const Rank*>& candidates) {
  const auto is_the_first = [&](const Rank* other) {
    return other->gpu_uuid == candidates[0]->gpu_uuid && other->local_rank == candidates[0]->local_rank;
  };
  return !candidates.empty() && std::ranges::all_of(candidates, is_the_first) ? candidates[0] : nullptr;
}

/// The kernel's "0000:18:00" lacks the address's function.
bool has_address(const Rank& gpu, const std::string& logged) {
  const std::string address = plain_name(logged);
  const std::string own = plain_name(gpu.pci_address);
  return !address.empty() && (own == address || own == address + "0");
}

}  // namespace

Table::Table(const Case& its_case, const Delivery& its_delivery)
    : the_case(its_case), delivery(its_delivery), soaks(delivery, policy(), owed_tests(delivery, policy()).soak_run) {}

void Table::add(Row row) {
  row.origin = results_++;
  if (row.id.empty()) row.id = row.rule->id;
  if (row.run != nullptr) row.file = row.run->file;
  if (!row.threshold) row.source = std::max(row.source, row.rule->source);
  if (!falls_short(row.status)) row.fault.clear();
  if (falls_short(row.status) && row.fault.empty()) row.fault = row.id;
  if (row.run != nullptr && row.rule->retest.load == Load::sustained && row.is_open()) {
    // A soak that was stopped has shown no fault, and its hours are credited. So its gaps ask for no more than others.
    const bool is_gap_of_soak = row.is_gap() && row.training != nullptr && is_soak(row.training->name);
    const double seconds = seconds_to_show(row.run->results, is_gap_of_soak ? nullptr : row.training, policy());
    row.conditions.load_seconds = std::max(row.conditions.load_seconds, seconds);
  }
  std::set<std::string> hosts;
  for (const std::string& host : row.part.hosts) {
    if (!host.empty()) hosts.insert(delivery.name_of(host));
  }
  row.part.hosts = std::move(hosts);
  if (is_on_one_host(row.part.kind) && row.part.hosts.empty()) row.part.kind = Part::Kind::job;

  if (falls_short(row.status) && is_on_one_host(row.part.kind)) return add_for_each_gpu(row);
  if (!row.ranks) row.ranks = ranks_covered_by(row, delivery);
  std::ranges::sort(*row.ranks);
  if (row.hosts.empty()) row.hosts = hosts_affected_by(row, delivery);
  // A later run may measure some of a gap's hosts and not the others.
  if (row.is_gap() && row.run != nullptr && row.hosts.size() > 1) return add_for_each_host(row);
  keep(std::move(row));
}

void Table::add_for_each_host(const Row& row) {
  Row blank = row;
  blank.part = {.kind = row.part.kind, .name = row.part.name};
  blank.hosts.clear();
  blank.ranks.emplace();
  for (const std::string& host : row.hosts) {
    Row own = blank;
    own.hosts = {host};
    if (row.part.hosts.contains(host)) own.part.hosts = {host};
    for (const int rank : delivery.ranks_on(*row.run, host)) {
      if (std::ranges::binary_search(*row.ranks, rank)) own.ranks->push_back(rank);
      if (row.part.ranks.contains(rank)) own.part.ranks.insert(rank);
    }
    keep(std::move(own));
  }
}

void Table::add_for_each_gpu(const Row& row) {
  Row blank = row;
  blank.part.hosts.clear();
  blank.part.ranks.clear();
  std::set<int> unplaced = row.part.ranks;
  const std::size_t first = rows.size();
  const auto keep_on = [&](const std::string& host, std::set<int> ranks, const Rank* board) {
    for (const int rank : ranks) unplaced.erase(rank);
    Row own = blank;
    own.part.hosts = {host};
    own.part.ranks = std::move(ranks);
    own.hosts = {host};
    own.ranks = ranks_covered_by(own, delivery);
    own.board = board;
    if (board != nullptr) own.part.serial = board->serial;
    keep(std::move(own));
  };
  for (const std::string& host : row.part.hosts) {
    const std::vector<const Rank*> boards = boards_on(host, row);
    std::set<int> ranks;
    for (const Rank* board : boards) {
      std::set<int> own;
      if (row.run != nullptr) own = {static_cast<int>(board - row.run->results.ranks.data())};
      if (row.part.kind == Part::Kind::gpu) keep_on(host, own, board);
      ranks.merge(own);
    }
    if (boards.empty() || row.part.kind != Part::Kind::gpu) keep_on(host, ranks, nullptr);
  }
  // The rank numbers of a log belong to no run, and are only shown.
  rows[first].part.ranks.merge(unplaced);
}

/// The boards of one host that a row names, by their ranks or by their addresses in its finding.
std::vector<const Rank*> Table::boards_on(const std::string& host, const Row& row) const {
  const std::vector<const Run*> runs = row.run != nullptr ? std::vector{row.run} : the_case.evidence.results_files();
  std::map<int, std::vector<const Rank*>> by_rank;
  std::map<std::string_view, std::vector<const Rank*>> by_address;
  const std::span<const LoggedPart> logged =
      row.finding ? std::span(row.finding->parts) : std::span<const LoggedPart>();
  for (const Run* run : runs) {
    for (const int rank : delivery.ranks_on(*run, host)) {
      const Rank& gpu = run->results.ranks[rank];
      if (row.part.ranks.contains(rank)) by_rank[rank].push_back(&gpu);
      for (const LoggedPart& part : logged) {
        if (has_address(gpu, part.name) && delivery.name_of(part.host) == host) by_address[part.name].push_back(&gpu);
      }
    }
  }
  std::set<const Rank*> boards;
  for (const auto& [rank, candidates] : by_rank) boards.insert(undisputed(candidates));
  for (const auto& [address, candidates] : by_address) boards.insert(undisputed(candidates));
  boards.erase(nullptr);
  return to_vector(boards);
}

void Table::keep(Row row) {
  if (row.status == Status::fail && row.board != nullptr) failures_.emplace(row.rule, row.board, row.fault);
  rows.push_back(std::move(row));
}

}  // namespace gpuaccept::acceptance
