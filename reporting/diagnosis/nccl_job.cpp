#include "reporting/diagnosis/nccl_job.hpp"

#include <algorithm>
#include <bit>
#include <set>

namespace gpuaccept::logs {
namespace {

constexpr std::size_t most_processes = 65'536;
constexpr std::size_t most_job_hosts = 16'384;
constexpr std::size_t most_kept_bytes = 4'000'000;
constexpr int most_gpus_in_a_host = 16;

int number_after(std::string_view message, std::string_view marker) {
  // Searching for the marker's leading space would stop at every word.
  for (std::size_t at = message.find(marker.substr(1)); at != npos; at = message.find(marker.substr(1), at + 1)) {
    if (at > 0 && message[at - 1] == ' ') return leading_integer(message.substr(at + marker.size() - 1)).value_or(-1);
  }
  return -1;
}

/// Adds sightings in the order of their lines, so that the quoted line does not depend on a hash table.
class OrderedSightings {
 public:
  void add(const Sighting& sighting, const KeptLine& line) { sightings_.emplace_back(sighting, &line); }

  void write(Ledger& ledger) {
    std::ranges::stable_sort(sightings_, {}, [](const auto& s) { return std::pair(s.second->file, s.second->number); });
    for (const auto& [sighting, kept] : sightings_) ledger.add(sighting, kept->line());
  }

 private:
  std::vector<std::pair<Sighting, const KeptLine*>> sightings_;
};

}  // namespace

NcclJob::Process& NcclJob::process(const Speaker& speaker) {
  const std::uint64_t key = std::uint64_t{speaker.origin} << 32 | static_cast<std::uint32_t>(speaker.pid);
  if (processes_.size() < most_processes) return processes_[key];
  if (const auto found = processes_.find(key); found != processes_.end()) return found->second;
  overflowed_ = true;
  return surplus_process_;
}

NcclJob::Host& NcclJob::host(Name origin) {
  if (hosts_.size() < most_job_hosts) return hosts_[origin];
  if (const auto found = hosts_.find(origin); found != hosts_.end()) return found->second;
  overflowed_ = true;
  return surplus_host_;
}

/// Only the first line of a finding is quoted, so once the budget is spent the place alone is kept.
void NcclJob::keep(KeptLine& kept, const Line& line) {
  kept_bytes_ -= kept.text.size();
  const std::string_view text = line.text.substr(line.text.size() - std::min<std::size_t>(line.text.size(), 400));
  kept.text = kept_bytes_ < most_kept_bytes ? text : std::string_view();
  kept.number = line.number;
  kept.file = line.file;
  kept_bytes_ += kept.text.size();
}

bool NcclJob::is_telling(std::string_view message) {
  if (begins(message, "Bootstrap") || begins(message, "NET/") || begins(message, "Using network") ||
      begins(message, "comm ") || begins(message, "ncclComm") || begins(message, "[Rank ") ||
      begins(message, "NVLS multicast") || begins(message, "Failed to bind NVL")) {
    return true;
  }
  if (begins(message, "Channel ")) return contains(message, "via ");
  if (begins(message, "misc/socket.cc")) return message.ends_with("-> 2") || message.ends_with("-> 6");
  return !message.empty() && is_digit(message.front()) && contains(message, " nvls channels");
}

void NcclJob::read_info(const Speaker& speaker, std::string_view message, const Line& line, Ledger& ledger) {
  if (begins(message, "Channel ")) {
    read_channel(speaker.origin, message, line);
  } else if (begins(message, "Bootstrap")) {
    if (!contains(message, "Using")) return;
    claim_addresses(speaker.origin, message);
    advance(speaker, Stage::bootstrapped, line);
  } else if (skip(message, "Using network ")) {
    if (transport_.network != "Socket") transport_.network = printable(trim(message), 64);
    if (trim(message) == "Socket" && !host(speaker.origin).chose_sockets)
      keep(host(speaker.origin).chose_sockets, line);
    process(speaker).other_network = !contains(message, "Libfabric") && !contains(message, "OFI");
    advance(speaker, Stage::chose_network, line);
  } else if (begins(message, "NET/")) {
    Host& here = host(speaker.origin);
    if (contains(message, ": Using")) claim_addresses(speaker.origin, message);
    here.has_rdma_adapters |= begins(message, "NET/IB") && contains(message, "Using [");
    if (contains(message, "RDMA Disabled for HCA") && !begins(message, "NET/Socket") && !here.gpu_direct_off) {
      keep(here.gpu_direct_off, line);
    }
  } else if (begins(message, "misc/socket.cc")) {
    process(speaker).socket_failed = true;
  } else if (begins(message, "Failed to bind")) {
    transport_.nvls_unavailable = true;
    ledger.add({{.id = "nccl.nvls", .fails = false}, speaker.origin}, line);
  } else if (begins(message, "NVLS multicast")) {
    transport_.nvls_unavailable |= contains(message, "not available");
  } else if (is_digit(message.front())) {
    const bool has_channels = last_word(before(message, " nvls channels")) != "0";
    (has_channels ? transport_.nvls : transport_.nvls_unavailable) = true;
  } else {
    read_communicator(speaker, message, line);
  }
}

/// Addresses read "eth0:192.0.2.1<0>", or "[0]eth0:fe80::1%eth0<0>".
void NcclJob::claim_addresses(Name origin, std::string_view message) {
  for (std::size_t port = message.find('<'); port != npos; port = message.find('<')) {
    names_.claim(names_.peer(before(after(last_word(message.substr(0, port)), ":"), "%")), origin);
    message.remove_prefix(port + 1);
  }
}

void NcclJob::advance(const Speaker& speaker, Stage stage, const Line& line) {
  Process& self = process(speaker);
  if (stage < self.stage || (self.completions > 0 && stage != Stage::starting)) return;
  self.stage = stage;
  keep(self.latest, line);
}

void NcclJob::read_communicator(const Speaker& speaker, std::string_view message, const Line& line) {
  Host& here = host(speaker.origin);
  const int world_size = number_after(message, " nranks ");
  if (world_size < 0) {
    here.nodes = std::max(here.nodes, number_after(message, " nNodes "));
    return;
  }
  // Ranks are numbered afresh in each smaller communicator, so only the largest says who is who.
  const int rank = number_after(message, " rank ");
  Process& self = process(speaker);
  if (rank >= 0 && world_size > self.world_size) {
    self.rank = rank;
    self.world_size = world_size;
    if (world_size > here.world_size) here.ranks = 0;
    here.world_size = std::max(here.world_size, world_size);
    world_size_ = std::max(world_size_, world_size);
    if (world_size == world_size_) names_.claim(names_.rank(rank), speaker.origin);
  }
  if (rank >= 0 && rank < 64 && world_size == here.world_size) here.ranks |= std::uint64_t{1} << rank;

  const std::string_view event = message.substr(std::min(message.size(), message.rfind("- ")));
  if (begins(event, "- Init START")) {
    ++self.starts;
    advance(speaker, Stage::starting, line);
    return;
  }
  if (begins(event, "- Init COMPLETE")) {
    ++self.completions;
  } else if (begins(event, "- Destroy COMPLETE")) {
    self.completions = std::max({self.completions, self.starts, 1});
  } else {
    return;
  }
  transport_.started = true;
  self.socket_failed = false;
  self.survived_warning = true;
  if (!self.waiting()) {
    kept_bytes_ -= self.latest.text.size();
    std::string().swap(self.latest.text);
  }
}

void NcclJob::read_channel(Name origin, std::string_view message, const Line& line) {
  const std::string_view route = after(message, "via ");
  if (begins(route, "P2P")) {
    transport_.peer_to_peer = true;
  } else if (!begins(route, "NET/")) {
    transport_.shared_memory = true;
  } else if (Host& here = host(origin); begins(route, "NET/Socket")) {
    transport_.sockets = here.socket_channel = true;
    if (!here.chose_sockets) keep(here.chose_sockets, line);
  } else if (contains(route, "/GDRDMA")) {
    transport_.rdma = transport_.gpu_direct = here.gpu_direct_channel = true;
  } else {
    transport_.rdma = true;
    here.staged_receive |= contains(message, "[receive]");
    if (!here.staged_channel) keep(here.staged_channel, line);
  }
}

void NcclJob::read_unknown_warning(const Speaker& speaker, const Line& line, Ledger& ledger) {
  Process& self = process(speaker);
  if (&self == &surplus_process_) return ledger.add({{"nccl.error", Weight::consequence}, speaker.origin}, line);
  KeptLine& kept = contains(line.text, "NET/OFI") ? self.plugin_warning : self.warning;
  if (!kept || self.survived_warning) keep(kept, line);
  self.survived_warning = false;
}

void NcclJob::finished(int file) {
  if (finished_files_.empty() || finished_files_.back() != file) finished_files_.push_back(file);
}

void NcclJob::conclude(Ledger& ledger) const {
  OrderedSightings warnings;
  for (const auto& [key, self] : processes_) {
    const KeptLine& warning = self.warning || self.other_network ? self.warning : self.plugin_warning;
    if (!warning) continue;
    const Meaning fault = self.survived_warning ? Meaning{.id = "nccl.warning", .fails = false}
                                                : Meaning{.id = "nccl.error", .weight = Weight::consequence};
    warnings.add({fault, static_cast<Name>(key >> 32)}, warning);
  }
  warnings.write(ledger);
  if (!ledger.explains_failure(Weight::consequence)) conclude_start(ledger);
  conclude_transport(ledger);
}

void NcclJob::conclude_start(Ledger& ledger) const {
  std::vector<std::pair<Name, const Process*>> stuck;
  std::set<int> ranks_seen;
  bool any_waits = false;
  for (const auto& [key, self] : processes_) {
    if (self.world_size == world_size_) ranks_seen.insert(self.rank);
    if (std::ranges::binary_search(finished_files_, self.latest.file)) continue;
    any_waits |= self.waiting() || (self.socket_failed && self.completions == 0 && self.latest);
    if (self.waiting() || (self.completions == 0 && self.stage == Stage::bootstrapped)) {
      stuck.emplace_back(static_cast<Name>(key >> 32), &self);
    }
  }
  if (!any_waits) return;

  // Starting is collective: those that got furthest wait for those that did not, or for ranks that never spoke.
  const auto [least, most] = std::ranges::minmax(stuck, {}, [](const auto& s) { return s.second->stage; });
  const bool all_wait_for_absent_ranks = least.second->stage == most.second->stage && stuck.size() > 1 &&
                                         !transport_.started && std::ssize(ranks_seen) < world_size_;
  // NCCL 2.18 and 2.19 give up on an unreachable host with a back-trace and no warning.
  const bool sockets_failed = std::ranges::any_of(stuck, [](const auto& s) { return s.second->socket_failed; });
  OrderedSightings sightings;
  for (const auto& [origin, self] : stuck) {
    if (sockets_failed) {
      if (self->socket_failed) sightings.add({{"nccl.connect_failed", Weight::direct, true}, origin}, self->latest);
    } else {
      const bool victim = all_wait_for_absent_ranks || self->stage > least.second->stage;
      sightings.add({{"nccl.init_hang", Weight::direct, victim}, origin}, self->latest);
    }
  }
  sightings.write(ledger);
}

void NcclJob::conclude_transport(Ledger& ledger) const {
  const auto named_hosts = std::ranges::count_if(hosts_, [&](const auto& h) { return names_.is_host(h.first); });
  const bool job_has_adapters = std::ranges::any_of(hosts_, [](const auto& h) { return h.second.has_rdma_adapters; });
  OrderedSightings sightings;
  for (const auto& [origin, here] : hosts_) {
    const bool holds_every_rank = here.world_size > 0 && std::popcount(here.ranks) >= here.world_size;
    const bool alone = here.nodes == 1 || (here.nodes == 0 && holds_every_rank);
    const bool spans_hosts = !alone && (here.nodes > 1 || named_hosts > 1 || here.world_size > most_gpus_in_a_host);
    if (here.chose_sockets && (here.socket_channel || spans_hosts)) {
      sightings.add({{.id = "nccl.socket_fallback", .fails = job_has_adapters}, origin}, here.chose_sockets);
    }
    // Older GPUs send through host memory by design, and an adapter without GPUDirect may be one that is not used.
    const bool reported_off = here.gpu_direct_off && !alone && (!here.gpu_direct_channel || here.staged_receive);
    if (reported_off || (here.staged_channel && !here.gpu_direct_channel)) {
      sightings.add({{.id = "nccl.gdr_disabled", .fails = false}, origin},
                    reported_off ? here.gpu_direct_off : here.staged_channel);
    }
  }
  sightings.write(ledger);
}

}  // namespace gpuaccept::logs
