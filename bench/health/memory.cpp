#include "bench/health/memory.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "reporting/text/lists.hpp"

namespace gpuaccept::health {
namespace {

using CounterKey = std::pair<std::string, std::string>;
CounterKey key_of(const Counter& counter) { return {counter.identity, counter.name}; }

/// A new boot starts the counters and the kernel log anew, and has ended every job.
void forget_last_boot(Memory& memory) {
  std::erase_if(memory.counters, [](const Memory::Entry& entry) { return !entry.counter.lasts; });
  memory.last_record = -1;
  memory.jobs.clear();
}

std::vector<CounterRise> update_counters(Memory& memory, const Reading& reading) {
  std::map<CounterKey, Memory::Entry> known;
  for (const Memory::Entry& entry : memory.counters) known[key_of(entry.counter)] = entry;
  // If one counter of a part fell, the part was reset. What its others have counted since then may be the reset itself.
  std::set<std::string> were_reset;
  for (const Counter& now : reading.counters) {
    const auto last = known.find(key_of(now));
    if (last != known.end() && now.value < last->second.counter.value && !now.lasts) were_reset.insert(now.identity);
  }
  std::vector<CounterRise> rises;
  for (const Counter& now : reading.counters) {
    CounterRise rise{now.part, now.name, now.value, now.value};
    const auto last = known.find(key_of(now));
    if (last != known.end() && last->second.counter.settled && !were_reset.contains(now.identity)) {
      rise.before = std::min(last->second.counter.value, now.value);
      rise.seconds = std::max(0.0, reading.time_seconds - last->second.time_seconds);
    }
    if (now.value > 0) rises.push_back(rise);
    known[key_of(now)] = {now, reading.time_seconds};
  }
  // A part that did not answer this time is compared when it does. One that has left is forgotten.
  constexpr double forgotten_after_seconds = 30 * 24 * 3600;
  std::erase_if(known, [&](const auto& each) {
    return reading.time_seconds - each.second.time_seconds > forgotten_after_seconds;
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

  std::string period = "since the last check";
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

}  // namespace

void Memory::update(const Reading& reading, const Occasion& occasion, NodeCheck& check) {
  const bool is_first = time_seconds == 0;
  const bool has_rebooted = reading.boot.id != boot.id || reading.boot.uptime_seconds < boot.uptime_seconds;
  if (has_rebooted) forget_last_boot(*this);
  const std::string period = update_jobs(*this, occasion);
  if (!is_first) check.period = period;
  check.rises = update_counters(*this, reading);
  if (reading.log.last_record >= 0) {
    // The first check leaves the log's past alone: the GPU may have been reset since an old Xid.
    if (std::exchange(has_read_log, true)) append(check.rises, xids_after(reading.log, last_record));
    last_record = reading.log.last_record;
  }
  time_seconds = reading.time_seconds;
  boot = {reading.boot.id, std::isfinite(reading.boot.uptime_seconds) ? reading.boot.uptime_seconds : 0};
}

bool Memory::note_faults(const Verdict& verdict) {
  const std::set<std::string> earlier = std::exchange(faults, {});
  const Status deciding = verdict.outcome == Outcome::fail ? Status::fail : Status::warn;
  bool is_new = false;
  for (const PartResult& row : verdict.parts) {
    if (!falls_short(row.status)) continue;
    const std::string fault = fmt::format("{} {} {}{}", row.id, row.fault, row.part.name, row.part.serial);
    faults.insert(fault);
    is_new = is_new || (row.status == deciding && !earlier.contains(fault));
  }
  return is_new;
}

}  // namespace gpuaccept::health
