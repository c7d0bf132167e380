// The faults of a job that show only when all of its lines have been read.
#include <algorithm>
#include <bit>
#include <set>

#include "reporting/diagnosis/job/nccl_job.hpp"

namespace gpuaccept::logs {
namespace {

constexpr int most_gpus_in_a_host = 16;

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

std::int64_t NcclJob::last_work_in(int file) const {
  const auto found = last_work_.find(file);
  return found == last_work_.end() ? 0 : found->second;
}

bool NcclJob::got_over(const Process& self, const KeptLine& warning) const {
  const std::int64_t last_work = last_work_in(warning.file);
  const bool may_be_of_the_exit = last_work > 0 && !ended_;
  return self.survived_warning || finish_.contains(warning.file) || last_work > warning.number || may_be_of_the_exit;
}

std::int64_t NcclJob::lost_completions() const {
  std::int64_t lost = completions_seen_;
  for (const auto& [key, self] : processes_) {
    if (!names_.is_doubted(static_cast<Name>(key >> 32)))
      lost -= self.starts > 0 ? std::min(self.completions, self.starts) : self.completions;
  }
  return lost;
}

std::set<int> NcclJob::conclude(Ledger& ledger) const {
  OrderedSightings warnings;
  for (const auto& [key, self] : processes_) {
    const KeptLine& warning = self.warning || self.other_network ? self.warning : self.plugin_warning;
    if (!warning) continue;
    // A network's error may be caused at either end.
    const Meaning fault = got_over(self, warning) ? Meaning{.id = "nccl.warning", .fails = false}
                                                  : Meaning{"nccl.error", Weight::consequence,
                                                            self.completions > 0 && contains(warning.text, "NET/")};
    warnings.add({fault, static_cast<Name>(key >> 32)}, warning);
  }
  warnings.write(ledger);
  conclude_ras(ledger);
  conclude_nvls(ledger);
  const bool explained = ledger.explains_failure(Weight::consequence);
  conclude_transport(ledger);
  return explained ? std::set<int>() : conclude_start(ledger);
}

/// A refusal was fatal if its process never finished starting, or if NCCL returned an error that nothing else explains.
void NcclJob::conclude_nvls(Ledger& ledger) const {
  const bool unexplained_error =
      ledger.explains_failure(Weight::vague) && !ledger.explains_failure(Weight::consequence);
  OrderedSightings sightings;
  for (const auto& [key, self] : processes_) {
    if (!self.nvls_refusal) continue;
    const bool job_finished = finish_.contains(self.nvls_refusal.file);
    const bool never_started = self.refused_while_starting && self.waiting();
    const bool fatal = !job_finished && (never_started || unexplained_error);
    sightings.add({fatal ? Meaning{"nccl.nvls"} : nvls_refused_buffer, static_cast<Name>(key >> 32)},
                  self.nvls_refusal);
  }
  sightings.write(ledger);
}

/// RAS cannot tell a process that has died from one that has finished before its peers.
void NcclJob::conclude_ras(Ledger& ledger) const {
  if (suspicions_.empty()) return;
  std::map<std::string, bool> left_in_order;  // by host
  for (const auto& [key, self] : processes_) {
    if (self.completions > 0)
      left_in_order.try_emplace(names_.host_of(static_cast<Name>(key >> 32)), true).first->second &= self.destroyed;
  }
  const bool any_dead = std::ranges::any_of(suspicions_, [](const auto& entry) { return entry.second.dead; });
  OrderedSightings sightings;
  for (const auto& [key, suspicion] : suspicions_) {
    if (left_in_order[names_.host_of(key.second)] || suspicion.dead != any_dead) continue;
    const Meaning fault{suspicion.dead ? "nccl.dead_peer" : "nccl.ras_warning", Weight::direct, true, suspicion.dead};
    sightings.add({fault, key.first, key.second}, suspicion.line);
  }
  sightings.write(ledger);
}

std::set<int> NcclJob::conclude_start(Ledger& ledger) const {
  std::vector<std::pair<Name, const Process*>> stuck;
  bool any_waits = false;
  for (const auto& [key, self] : processes_) {
    const auto finish = finish_.find(self.latest.file);
    if (finish != finish_.end() && (self.completions > 0 || self.first_line <= finish->second)) continue;
    if (names_.is_doubted(static_cast<Name>(key >> 32))) continue;
    // A process's last lines may leave its buffer long after it printed them. One that begins later is a new job's.
    const std::int64_t last_work = last_work_in(self.latest.file);
    if (last_work > 0 && (self.completions > 0 || self.first_line < last_work)) continue;
    any_waits |= self.waiting() || (self.socket_failed && self.completions == 0 && self.latest);
    if (self.waiting() || (self.completions == 0 && self.stage == Stage::bootstrapped)) {
      stuck.emplace_back(static_cast<Name>(key >> 32), &self);
    }
  }
  if (!any_waits) return {};
  if (std::ssize(stuck) <= lost_completions()) return {stuck.front().second->latest.file};

  // Starting is collective: those that got furthest wait for those that did not, or for ranks that never spoke.
  const auto [least, most] = std::ranges::minmax(stuck, {}, [](const auto& s) { return s.second->stage; });
  const bool all_wait_alike =
      least.second->stage == most.second->stage && !transport_.started && (stuck.size() > 1 || world_size_ > 1);
  // NCCL 2.18 and 2.19 give up on an unreachable host with a back-trace and no warning.
  const bool sockets_failed = std::ranges::any_of(stuck, [](const auto& s) { return s.second->socket_failed; });
  // A log that was filtered, or copied while the job was starting, stops in the same way. So only the job's end proves
  // a hang; and without NCCL's "Init START" the lines that would follow may just have been left out.
  const bool worth_a_word = ended_ || most.second->stage == Stage::starting;
  OrderedSightings sightings;
  std::set<int> unproven;
  for (const auto& [origin, self] : stuck) {
    if (sockets_failed) {
      if (self->socket_failed) sightings.add({{"nccl.connect_failed", Weight::direct, true}, origin}, self->latest);
      continue;
    }
    if (!ended_) unproven.insert(self->latest.file);
    const bool victim = all_wait_alike || self->stage > least.second->stage;
    if (worth_a_word) sightings.add({{"nccl.init_hang", Weight::direct, victim, ended_}, origin}, self->latest);
  }
  sightings.write(ledger);
  return unproven;
}

void NcclJob::conclude_transport(Ledger& ledger) const {
  const auto named_hosts = std::ranges::count_if(hosts_, [&](const auto& h) { return names_.is_host(h.first); });
  const bool job_has_adapters = std::ranges::any_of(hosts_, [](const auto& h) { return h.second.has_rdma_adapters; });
  OrderedSightings sightings;
  for (const auto& [origin, here] : hosts_) {
    if (names_.is_doubted(origin)) continue;
    const bool holds_every_rank = here.world_size > 0 && std::popcount(here.ranks) >= here.world_size;
    // NCCL chooses a network even where NVLink reaches every other host.
    const bool on_nvlink =
        (here.nvlink_channel || (here.world_size > 0 && here.clique_size >= here.world_size)) && !here.staged_channel;
    const bool alone = on_nvlink || here.nodes == 1 || (here.nodes == 0 && holds_every_rank);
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
