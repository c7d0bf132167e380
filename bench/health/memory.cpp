#include "bench/health/memory.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "reporting/rules/host/counter_rises.hpp"
#include "reporting/rules/network/wire_errors.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::health {
namespace {

constexpr const char* since_last_check = "since the last check";
constexpr const char* since_earlier_check = "since an earlier check";

using CounterKey = std::pair<std::string, std::string>;
CounterKey key_of(const Counter& counter) { return {counter.identity, counter.name}; }

/// A new boot starts the counters and the kernel log anew, and has ended every job.
void forget_last_boot(Memory& memory) {
  std::erase_if(memory.counters,
                [](const Memory::Entry& entry) { return entry.counter.kind != Counter::Kind::lasting; });
  memory.last_record = -1;
  memory.jobs.clear();
}

/// A part that has another driver or firmware now was reset. Its old counts mean nothing, even after a rollback.
void forget_earlier_identities(Memory& memory, const Reading& reading) {
  std::map<std::pair<std::string, std::string>, std::string> identities;  // by part and name
  for (const Counter& now : reading.counters) identities[{now.part, now.name}] = now.identity;
  std::erase_if(memory.counters, [&](const Memory::Entry& entry) {
    const Counter& then = entry.counter;
    const auto now = identities.find({then.part, then.name});
    return then.kind != Counter::Kind::lasting && now != identities.end() && now->second != then.identity;
  });
}

std::vector<CounterRise> update_counters(Memory& memory, const Reading& reading, bool links_may_be_starting) {
  forget_earlier_identities(memory, reading);
  std::map<CounterKey, Memory::Entry> known;
  for (const Memory::Entry& entry : memory.counters) known[key_of(entry.counter)] = entry;
  // If one counter of a part fell, the part was reset. What its others have counted since then may be the reset itself.
  std::set<std::string> were_reset;
  for (const Counter& now : reading.counters) {
    const auto last = known.find(key_of(now));
    if (last == known.end() || now.kind == Counter::Kind::lasting) continue;
    const std::int64_t then = last->second.counter.value;
    if (now.kind == Counter::Kind::mark ? now.value != then : now.value < then) were_reset.insert(now.identity);
  }
  std::vector<CounterRise> rises;
  for (const Counter& now : reading.counters) {
    CounterRise rise{now.part, now.name, now.value, now.value};
    const auto last = known.find(key_of(now));
    if (last != known.end() && last->second.counter.settled && !were_reset.contains(now.identity)) {
      rise.before = std::min(last->second.counter.value, now.value);
      rise.seconds = memory.clock_seconds - last->second.clock_seconds;
    }
    const bool counts_errors = now.kind != Counter::Kind::of_work && now.kind != Counter::Kind::mark;
    if (now.value > 0 && counts_errors) rises.push_back(rise);
    Memory::Entry& entry = known[key_of(now)] = {now, memory.clock_seconds};
    if (links_may_be_starting && now.kind == Counter::Kind::of_link) entry.counter.settled = false;
  }
  // A part that did not answer this time is compared when it does. One that has left is forgotten.
  constexpr double forgotten_after_seconds = 30 * 24 * 3600;
  std::erase_if(known, [&](const auto& each) {
    return memory.clock_seconds - each.second.clock_seconds > forgotten_after_seconds;
  });
  memory.counters = values_of(known);
  return rises;
}

/// Returns the words for the time since the last check.
std::string update_jobs(Memory& memory, const Occasion& occasion) {
  std::vector<std::string>& jobs = memory.jobs;
  const bool is_epilog = !occasion.job_ended.empty();
  if (is_epilog && !std::exchange(memory.has_epilog, true))
    std::erase_if(jobs, [&](const std::string& job) { return job != occasion.job_ended; });

  std::string period = since_last_check;
  if (is_epilog && std::ranges::count(jobs, occasion.job_ended) == 0) {
    period = fmt::format("before job {} ended", occasion.job_ended);  // its start was not seen
  } else if (memory.has_epilog && !jobs.empty()) {
    // Of the jobs that share a node, the one that has just ended must not be cut from the list.
    std::ranges::stable_partition(jobs, [&](const std::string& job) { return job == occasion.job_ended; });
    period = fmt::format("during job{} {}", jobs.size() > 1 ? "s" : "", short_list(jobs, 3));
  }

  constexpr std::size_t most_jobs = 256;
  std::erase(jobs, occasion.job_ended);
  if (!occasion.job_begins.empty() && std::ranges::count(jobs, occasion.job_begins) == 0)
    jobs.push_back(occasion.job_begins);
  if (jobs.size() > most_jobs) jobs.erase(jobs.begin());
  return period;
}

/// The UUID of the GPU that was last seen at that address; empty if none was. The kernel log leaves out the function.
std::string gpu_last_at(const Memory& memory, const std::string& address) {
  const Memory::Entry* latest = nullptr;
  for (const Memory::Entry& entry : memory.counters) {
    const Counter& counter = entry.counter;
    if (counter.gpu.empty() || (counter.part != address && counter.part != address + ".0")) continue;
    if (latest == nullptr || entry.clock_seconds > latest->clock_seconds) latest = &entry;
  }
  return latest == nullptr ? "" : latest->counter.gpu;
}

/// A board that was moved to another slot takes its open rises along.
void follow_moved_gpus(Memory& memory, const Reading& reading) {
  for (Memory::OpenRise& open : memory.open_rises) {
    const auto now = std::ranges::find(reading.counters, open.gpu, &Counter::gpu);
    if (!open.gpu.empty() && now != reading.counters.end() && !now->part.starts_with(open.rise.part))
      open.rise.part = now->part;
  }
}

/// A rise is no longer the node's once its GPU has been replaced. And a switch that restarted yesterday must not go on
/// draining its nodes, each time that the brake has room.
void close_outdated_rises(Memory& memory, const acceptance::Policy& policy) {
  const double most_seconds = 3600 * policy.value(acceptance::health_limits::soft_rise_hours);
  std::erase_if(memory.open_rises, [&](const Memory::OpenRise& open) {
    const std::string gpu = gpu_last_at(memory, open.rise.part);
    const bool was_replaced = !open.gpu.empty() && !gpu.empty() && gpu != open.gpu;
    const bool of_a_port = acceptance::find_wire_error(open.rise.name) != nullptr;
    const bool is_hard = !of_a_port && acceptance::status_of(open.rise, policy) == Status::fail;
    return was_replaced || (!is_hard && memory.clock_seconds - open.clock_seconds > most_seconds);
  });
}

/// Moves the rises that warn or fail to the open ones. Only those of one status are added up, since hours of a low rate
/// would otherwise dilute a burst.
void open_rises_among(std::vector<CounterRise>& rises, const std::string& period, const acceptance::Policy& policy,
                      Memory& memory) {
  std::vector<CounterRise> others;
  for (const CounterRise& rise : rises) {
    const Status status = acceptance::status_of(rise, policy);
    const auto same = std::ranges::find_if(memory.open_rises, [&](const Memory::OpenRise& open) {
      return open.rise.part == rise.part && open.rise.name == rise.name &&
             acceptance::status_of(open.rise, policy) == status;
    });
    if (!falls_short(status)) {
      others.push_back(rise);
    } else if (same == memory.open_rises.end()) {
      memory.open_rises.push_back({rise, period, gpu_last_at(memory, rise.part), memory.clock_seconds});
    } else {
      same->rise.after += rise.after - rise.before;
      same->rise.seconds += rise.seconds;
      same->clock_seconds = memory.clock_seconds;
      if (same->period != period) same->period = since_earlier_check;
    }
  }
  rises = std::move(others);
}

/// Words that are true of every open rise.
std::string period_of_open_rises(const Memory& memory) {
  const std::string& first = memory.open_rises.front().period;
  const auto has_it = [&](const Memory::OpenRise& open) { return open.period == first; };
  return std::ranges::all_of(memory.open_rises, has_it) ? first : since_earlier_check;
}

}  // namespace

std::string Memory::update(const Reading& reading, const Occasion& occasion, const acceptance::Policy& policy,
                           NodeCheck& check) {
  const bool is_first = time_seconds == 0;
  const double uptime_seconds = reading.boot.uptime_seconds;
  const bool has_rebooted = reading.boot.id != boot.id || uptime_seconds < boot.uptime_seconds;
  if (has_rebooted) forget_last_boot(*this);
  // fmax passes over an uptime that could not be read.
  const double by_the_date =
      std::fmax(std::max(0.0, reading.time_seconds - time_seconds), has_rebooted ? uptime_seconds : 0);
  if (!is_first)
    clock_seconds += has_rebooted || std::isnan(uptime_seconds) ? by_the_date : uptime_seconds - boot.uptime_seconds;

  const std::string period = update_jobs(*this, occasion);
  // Once a job begins, whatever its links count has harmed it.
  const bool is_booting = uptime_seconds < policy.value(acceptance::health_limits::boot_seconds);
  check.rises = update_counters(*this, reading, is_booting && jobs.empty());
  if (reading.log.last_record >= 0) {
    // The first check leaves the log's past alone: the GPU may have been reset since an old Xid.
    if (std::exchange(has_read_log, true)) append(check.rises, xids_after(reading.log, last_record));
    last_record = reading.log.last_record;
  }

  follow_moved_gpus(*this, reading);
  close_outdated_rises(*this, policy);
  for (OpenRise& open : open_rises) {
    if (open.period == since_last_check) open.period = since_earlier_check;
  }
  open_rises_among(check.rises, period, policy, *this);
  append(check.rises, transformed(open_rises, &OpenRise::rise));
  if (!is_first) check.period = open_rises.empty() ? period : period_of_open_rises(*this);

  time_seconds = reading.time_seconds;
  boot = {reading.boot.id, std::isfinite(reading.boot.uptime_seconds) ? reading.boot.uptime_seconds : 0};
  return period;
}

bool Memory::note_faults(const Verdict& verdict) {
  const std::set<std::string> earlier = std::exchange(faults, {});
  const Status deciding = verdict.outcome == Outcome::fail ? Status::fail : Status::warn;
  only_warned = verdict.outcome == Outcome::pass || verdict.outcome == Outcome::warn;
  bool is_new = false;
  for (const PartResult& row : verdict.parts) {
    if (!falls_short(row.status)) continue;
    const std::string fault = fmt::format("{} {} {}{}", row.id, row.fault, row.part.name, row.part.serial);
    faults.insert(fault);
    is_new = is_new || (row.status == deciding && !earlier.contains(fault));
  }
  return is_new;
}

std::size_t Memory::acknowledge(bool only_warnings) {
  return only_warnings && !only_warned ? 0 : std::exchange(open_rises, {}).size();
}

}  // namespace gpuaccept::health
