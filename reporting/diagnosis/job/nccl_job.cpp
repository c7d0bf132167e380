#include "reporting/diagnosis/job/nccl_job.hpp"

#include <algorithm>

namespace gpuaccept::logs {
namespace {

constexpr std::size_t most_processes = 65'536;
constexpr std::size_t most_job_hosts = 16'384;
constexpr std::size_t most_kept_bytes = 4'000'000;

int number_after(std::string_view message, std::string_view marker) {
  // Searching for the marker's leading space would stop at every word.
  for (std::size_t at = message.find(marker.substr(1)); at != npos; at = message.find(marker.substr(1), at + 1)) {
    if (at > 0 && message[at - 1] == ' ') return leading_integer(message.substr(at + marker.size() - 1)).value_or(-1);
  }
  return -1;
}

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
  const std::string_view text = line.whole.substr(line.whole.size() - std::min<std::size_t>(line.whole.size(), 400));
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
  if (begins(message, "RAS "))
    return contains(message, "timeout") || contains(message, "deadPeer (") || contains(message, "DEAD");
  if (begins(message, "MNNVL 1 ")) return true;
  if (begins(message, "misc/socket.cc")) return message.ends_with("-> 2") || message.ends_with("-> 6");
  return !message.empty() && is_digit(message.front()) && contains(message, " nvls channels");
}

void NcclJob::read_info(const Speaker& speaker, std::string_view message, const Line& line, Ledger& ledger) {
  if (begins(message, "Channel ")) {
    read_channel(speaker, message, line);
  } else if (begins(message, "RAS ")) {
    read_ras(speaker.origin, message, line);
  } else if (begins(message, "MNNVL ")) {
    host(speaker.origin).clique_size = number_after(message, " cliqueSize ");
  } else if (begins(message, "Bootstrap")) {
    if (!contains(message, "Using")) return;
    claim_addresses(speaker.origin, message);
    advance(speaker, Stage::bootstrapped, line);
  } else if (skip(message, "Using network ")) {
    if (transport_.network != "Socket") transport_.network = printable(trim(message), 64);
    Process& self = process(speaker);
    self.other_network = !contains(message, "Libfabric") && !contains(message, "OFI");
    self.provider_is_tcp &= !self.other_network;
    if ((trim(message) == "Socket" || self.provider_is_tcp) && !host(speaker.origin).chose_sockets)
      keep(host(speaker.origin).chose_sockets, line);
    advance(speaker, Stage::chose_network, line);
  } else if (begins(message, "NET/")) {
    read_network(speaker, message, line);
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

void NcclJob::read_network(const Speaker& speaker, std::string_view message, const Line& line) {
  Host& here = host(speaker.origin);
  if (contains(message, ": Using")) claim_addresses(speaker.origin, message);
  // With no adapter, the list may still have its flag for relaxed ordering: "Using [RO]; OOB eth0:...".
  here.has_rdma_adapters |= begins(message, "NET/IB") && starts_like(after(message, "Using ["), "9");
  // aws-ofi-nccl writes "Selected provider is efa, fabric is ...", or "Selected Provider is cxi (found".
  if (const std::string_view provider = begins(message, "NET/OFI Selected") ? after(message, "rovider is ") : "";
      !provider.empty()) {
    const bool tcp = begins(provider, "tcp") || begins(provider, "sockets") || begins(provider, "udp");
    process(speaker).provider_is_tcp = tcp;
    here.has_rdma_adapters |= !tcp && !begins(provider, "shm");
  }
  if (contains(message, "RDMA Disabled for HCA") && !begins(message, "NET/Socket") && !here.gpu_direct_off &&
      !process(speaker).provider_is_tcp) {
    keep(here.gpu_direct_off, line);
  }
}

void NcclJob::read_ras(Name origin, std::string_view message, const Line& line) {
  const bool dead = begins(message, "RAS declaring peer") || begins(message, "RAS handling deadPeer") ||
                    begins(message, "RAS connect retry timeout");
  // Its timeout warnings come after 5 s, which a busy host can cause. These come after 20 s.
  if (!dead && !begins(message, "RAS keep-alive timeout error") && !begins(message, "RAS send stuck timeout")) return;
  const std::pair key(origin, names_.peer(before(last_word(before(message, "<")), "%")));
  if (suspicions_.size() >= most_job_hosts && !suspicions_.contains(key)) return;
  Suspicion& suspicion = suspicions_[key];
  if (!suspicion.line || (dead && !suspicion.dead)) keep(suspicion.line, line);
  suspicion.dead |= dead;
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
  if (self.first_line == 0) self.first_line = line.number;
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
  self.destroyed = begins(event, "- Destroy COMPLETE");
  ended_ |= begins(event, "- Abort COMPLETE") && self.completions == 0;
  if (begins(event, "- Init START")) {
    ++self.starts;
    advance(speaker, Stage::starting, line);
    return;
  }
  if (begins(event, "- Init COMPLETE")) {
    ++self.completions;
  } else if (self.destroyed) {
    self.completions = std::max({self.completions, self.starts, 1});
  } else {
    // A line that was torn inside its last words may have been a completion.
    if (begins(event, "- ") && !contains(event, " START") && !contains(event, " COMPLETE")) count_completion();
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

void NcclJob::read_channel(const Speaker& speaker, std::string_view message, const Line& line) {
  const std::string_view route = after(message, "via ");
  if (begins(route, "P2P")) {
    transport_.peer_to_peer = true;
    if (begins(route, "P2P/MNNVL")) host(speaker.origin).nvlink_channel = true;
  } else if (!begins(route, "NET/")) {
    transport_.shared_memory = true;
  } else if (Host& here = host(speaker.origin);
             begins(route, "NET/Socket") || (here.chose_sockets && process(speaker).provider_is_tcp)) {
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

void NcclJob::read_nvls_refusal(const Speaker& speaker, const Line& line) {
  Process& self = process(speaker);
  self.refused_while_starting = self.waiting();
  if (!self.nvls_refusal) keep(self.nvls_refusal, line);
}

}  // namespace gpuaccept::logs
