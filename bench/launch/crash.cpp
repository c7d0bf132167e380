#include "bench/launch/crash.hpp"

#include <csignal>
#include <cstring>

#include <fmt/format.h>

#include "reporting/rules/all_rules.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::launching {

// Faults of several nodes do not come in the same second, and rank 0 has work that no other has. A bug can raise these
// signals at any time, whereas a sick node ends its ranks with SIGKILL or SIGBUS.
bool Crash::looks_shared() const {
  const int signal = first.signal;
  return hosts.size() > 1 || first.rank == 0 || signal == SIGSEGV || signal == SIGABRT || signal == SIGFPE;
}

bool Crash::struck_most_of(const Hosts& job) const {
  if (job.size() > 1) return is_most_of(hosts.size(), job);
  return error.empty() && 2 * ranks > job.front().ranks;
}

bool Crash::repeats(const Crash& last, bool after_progress) const {
  const bool alike = first.signal == last.first.signal && error == last.error;
  return alike && (!after_progress || (last.looks_shared() && looks_shared()));
}

std::string Crash::text(const std::string& who) const {
  if (!error.empty()) return fmt::format("a rank on {} stopped on an error ({})", who, error);
  return fmt::format("a rank on {} was ended by signal {} ({})", who, first.signal, ::strsignal(first.signal));
}

std::optional<Crash> crash_among(const std::vector<Death>& deaths, const std::set<std::string>& hosts) {
  std::optional<Crash> crash;
  for (const Death& death : deaths) {
    if (!hosts.contains(death.host)) continue;
    if (!crash) crash = {death};
    if (death.signal != crash->first.signal) continue;
    crash->hosts.insert(death.host);
    ++crash->ranks;
  }
  return crash;
}

void record_deaths(const std::vector<Death>& deaths, Attempt& attempt) {
  const std::optional<Crash> crash = crash_among(deaths, hosts_of(attempt.results()));
  if (!crash || attempt.results().complete) return;
  attempt.discount_stop();
  const std::string what = crash->text(slurm_host_list(to_vector(crash->hosts)));
  if (crash->looks_shared()) {
    attempt.add({.kind = EventKind::rank_error, .message = what + ". A bug could do that, so no node is blamed"});
  } else {
    attempt.add({EventKind::rank_error, crash->first.rank, crash->first.host, 0, what});
  }
}

std::optional<Crash> crash_by_error(const Attempt& attempt, const Verdict& verdict) {
  std::set<std::string> hosts = attempt.hosts_with(EventKind::rank_error);
  for (const PartResult& row : verdict.parts) {
    const bool rejects = !row.replaced && row.status == Status::fail && is_on_one_host(row.part.kind);
    if (rejects && row.id != acceptance::rules::completion.id) hosts.erase(row.hosts.front());
  }
  for (const Event& event : attempt.results().events) {
    if (event.kind != EventKind::rank_error || !hosts.contains(event.host)) continue;
    const std::string sender = fmt::format("rank {} on {}: ", event.rank, event.host);
    const std::string error = event.message.substr(event.message.starts_with(sender) ? sender.size() : 0);
    return Crash{{event.host, event.rank}, error.empty() ? "with no message" : error, hosts};
  }
  return std::nullopt;
}

}  // namespace gpuaccept::launching
