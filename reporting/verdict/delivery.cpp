#include "reporting/verdict/delivery.hpp"

#include <unordered_map>

namespace gpuaccept::acceptance {
namespace {

/// A board without a UUID, like a CPU rank, is known only by its place.
bool is_same_board(const Rank& one, const Rank& other) {
  if (one.gpu_uuid.empty() && other.gpu_uuid.empty()) return one.local_rank == other.local_rank;
  return one.gpu_uuid == other.gpu_uuid;
}

bool is_same_slot(const Rank& one, const Rank& other) {
  return !one.pci_address.empty() && one.pci_address == other.pci_address;
}

}  // namespace

Delivery::Delivery(const Evidence& evidence) : runs_(in_order_of_time(evidence)) {
  learn_names(evidence);
  for (const Run* run : evidence.results_files()) index_ranks(*run);
  for (std::size_t place = 0; place < runs_.size(); ++place) {
    const Run& run = *runs_[place];
    indexes_[&run].place = place;
    for (const auto& [host, ranks] : ranks_by_host(run)) update_boards(run, host, ranks);
    for (const SetAside& node : run.results.set_aside) machines_.try_emplace(name_of(node.host));
  }
  if (runs_.size() < 2) return;
  notice_new_adapters();
  notice_moved_boards();
}

void Delivery::learn_names(const Evidence& evidence) {
  std::map<std::string, std::set<std::string>> spellings;
  for (const Run* run : evidence.results_files()) {
    for (const std::string& host : gpuaccept::hosts_of(run->results)) spellings[node_name(host)].insert(host);
  }
  for (auto& [node, hosts] : spellings) {
    if (hosts.size() > 1) hosts.erase(node);
    if (hosts.size() == 1) names_[node] = *hosts.begin();
  }
}

std::string Delivery::name_of(const std::string& host) const {
  const bool has_domain = host.find('.') != std::string::npos;
  const auto known = names_.find(node_name(host));
  if (known == names_.end()) return host;
  const bool of_another_domain = has_domain && known->second.find('.') != std::string::npos && known->second != host;
  return of_another_domain ? host : known->second;
}

void Delivery::index_ranks(const Run& run) {
  RanksByHost as_spelt;
  for (int rank = 0; rank < std::ssize(run.results.ranks); ++rank)
    as_spelt[run.results.ranks[rank].host].push_back(rank);
  RunIndex& index = indexes_[&run];
  index.host_by_rank.resize(run.results.ranks.size());
  for (const auto& [host, ranks] : as_spelt) {
    const std::string name = name_of(host);
    append(index.ranks_by_host[name], ranks);
    for (const int rank : ranks) index.host_by_rank[rank] = name;
    index.most_on_a_host = std::max(index.most_on_a_host, ranks.size());
  }
}

void Delivery::update_boards(const Run& run, const std::string& host, std::span<const int> ranks) {
  Machine& machine = machines_[host];
  std::vector<Board> earlier = std::exchange(machine.boards, {});
  const bool drives_them_all = ranks.size() >= earlier.size();
  bool kept_a_board = false;
  for (const int rank : ranks) {
    const Rank& now = run.results.ranks[rank];
    Board& board = machine.boards.emplace_back();
    const auto same =
        std::ranges::find_if(earlier, [&](const Board& each) { return is_same_board(each.latest(), now); });
    if (same != earlier.end()) {
      board = std::move(*same);
      earlier.erase(same);
      kept_a_board = true;
    }
    board.appearances.push_back({&run, rank});
  }
  // A run that drove only some of the host's GPUs leaves the others in place, unless it found new ones in their slots.
  for (Board& board : earlier) {
    const auto took_its_slot = [&](int rank) { return is_same_slot(run.results.ranks[rank], board.latest()); };
    if (drives_them_all || std::ranges::any_of(ranks, took_its_slot)) continue;
    machine.boards.push_back(std::move(board));
    kept_a_board = true;
  }
  if (!kept_a_board) machine.first_run = place_of(run);
}

void Delivery::notice_new_adapters() {
  std::map<std::string, std::set<std::string_view>> guids_by_host;
  for (const Run* run : runs_) {
    for (const HostInventory& host : run->results.inventory.hosts) {
      const auto machine = machines_.find(name_of(host.host));
      if (machine == machines_.end()) continue;
      std::set<std::string_view>& known = guids_by_host[machine->first];
      const bool seen_before = !known.empty();
      for (const NetworkPort& port : host.rdma_ports) {
        const bool is_new = !port.guid.empty() && known.insert(port.guid).second;
        if (is_new && seen_before && port.active)
          machine->second.first_run = std::max(machine->second.first_run, place_of(*run));
      }
    }
  }
}

void Delivery::notice_moved_boards() {
  struct Sighting {
    std::size_t place = 0;
    const std::string* host = nullptr;
  };
  std::unordered_map<std::string_view, Sighting> latest;  // by UUID
  for (const Run* run : runs_) {
    for (const auto& [host, ranks] : ranks_by_host(*run)) {
      for (const int rank : ranks) latest[run->results.ranks[rank].gpu_uuid] = {place_of(*run), &host};
    }
  }
  for (auto& [host, machine] : machines_) {
    for (Board& board : machine.boards) {
      const Sighting& last = latest[board.latest().gpu_uuid];
      const bool seen_since = last.place > place_of(*board.appearances.back().run);
      if (!board.latest().gpu_uuid.empty() && seen_since) board.moved_to = *last.host;
    }
  }
}

std::vector<const Run*> Delivery::attempts_until(const Run& run) const {
  std::vector<const Run*> attempts = to_vector(std::span(runs_).first(place_of(run) + 1));
  std::erase_if(attempts, [&](const Run* other) { return job_of(*other) != job_of(run); });
  return attempts;
}

const Run& Delivery::next_attempt(const Run& run) const {
  const std::span<const Run* const> later = std::span(runs_).subspan(place_of(run) + 1);
  const auto next = std::ranges::find_if(later, [&](const Run* other) { return job_of(*other) == job_of(run); });
  return next == later.end() ? run : **next;
}

const Run& Delivery::last_attempt(const Run& run) const {
  return **std::find_if(runs_.rbegin(), runs_.rend(), [&](const Run* other) { return job_of(*other) == job_of(run); });
}

std::span<const int> Delivery::ranks_on(const Run& run, const std::string& host) const {
  const RanksByHost& all = ranks_by_host(run);
  const auto found = all.find(host);
  return found == all.end() ? std::span<const int>() : found->second;
}

std::vector<std::string> Delivery::hosts_of(const Run& run, std::span<const int> ranks) const {
  if (ranks.size() == run.results.ranks.size()) return keys_of(ranks_by_host(run));
  std::set<std::string> hosts;
  const std::string* previous = nullptr;  // a host's ranks nearly always follow each other
  for (const int rank : ranks) {
    const std::string& host = run.results.ranks[rank].host;
    if (previous == nullptr || *previous != host) hosts.insert(name_of(host));
    previous = &host;
  }
  return to_vector(hosts);
}

bool Delivery::had_present_machine(const Run& run, const std::string& host) const {
  return !ranks_on(run, host).empty() && machines_.at(host).first_run <= place_of(run);
}

}  // namespace gpuaccept::acceptance
