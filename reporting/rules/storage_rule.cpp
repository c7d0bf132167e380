// `storage`: every rank's checkpoint came back whole, no host is far slower than the others, and the total is as
// ordered.
#include <array>

#include <fmt/format.h>

#include "reporting/rules/all_rules.hpp"
#include "reporting/rules/helpers.hpp"
#include "reporting/rules/suspects.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::acceptance {
namespace {

// Wide, since a shared file system does not divide its rate evenly.
constexpr Limit storage_warns{"storage.warn_above", 0.30, Unit::fraction, Source::ours, warns_above};
constexpr Limit storage_fails{"storage.fail_above", 0.50, Unit::fraction, Source::ours, fails_above};

/// A smaller file times the caches on the way, and the noise.
constexpr std::int64_t least_timed_bytes = std::int64_t{256} << 20;

struct Direction {
  std::string_view verb;
  double StorageTest::*seconds;
  double Order::*ordered_gb_per_second;
};
constexpr std::array directions{Direction{"writes", &StorageTest::write_seconds, &Order::storage_write_gb_per_second},
                                Direction{"reads", &StorageTest::read_seconds, &Order::storage_read_gb_per_second}};

/// Ranks start together, so some of them are done when the last is.
struct Transfer {
  double bytes = 0;
  double seconds = 0;

  void add(const StorageTest& test, const Direction& direction) {
    bytes += static_cast<double>(test.bytes);
    seconds = std::max(seconds, test.*direction.seconds);
  }
  double gb_per_second() const { return seconds > 0 ? bytes / seconds / 1e9 : 0; }
};

struct StorageRates {
  StorageRates(const Results& results, const Direction& direction) {
    std::map<std::pair<std::string, int>, Transfer> by_round;
    for (const StorageTest& test : results.probes.storage_tests) {
      if (!test.problem.empty()) continue;
      if (test.recheck == 0) all.add(test, direction);
      if (test.bytes >= least_timed_bytes) by_round[{results.ranks[test.rank].host, test.recheck}].add(test, direction);
    }
    std::vector<double> first_rates;
    for (const auto& [round, transfer] : by_round) {
      best[round.first] = std::max(best[round.first], transfer.gb_per_second());
      if (round.second == 0) first_rates.push_back(transfer.gb_per_second());
    }
    std::ranges::sort(first_rates);
    if (!first_rates.empty()) usual = first_rates[first_rates.size() / 2];
  }

  Transfer all;
  std::map<std::string, double> best;  ///< by host, in GB/s
  double usual = 0;                    ///< the upper median, so that of two hosts the faster sets it
};

void add_shortfall(Check& check, std::vector<std::string>& faults, Status status, std::string fault) {
  if (gravity(status) > gravity(check.status)) check.status = status;
  faults.push_back(std::move(fault));
}

void blame_broken_hosts(Check& check, std::vector<std::string>& faults, const Results& results) {
  std::map<std::string, std::string> broken;
  for (const StorageTest& test : results.probes.storage_tests) {
    if (test.problem.empty() && test.wrong_blocks == 0) continue;
    broken.try_emplace(results.ranks[test.rank].host,
                       test.problem.empty() ? "read back " + counted(test.wrong_blocks, "wrong block") : test.problem);
  }
  // A file system that loses data or fills up does so for most of its clients.
  const bool is_shared = broken.size() > 1 && 2 * broken.size() > hosts_of(results).size();
  if (is_shared)
    check.parts.push_back({.kind = Part::Kind::fleet, .hosts = hosts_of(results), .name = "the file system"});
  for (const auto& [host, what] : broken) {
    add_shortfall(check, faults, Status::fail, fmt::format("{} {}", host, what));
    if (!is_shared) blame_host(check, host);
  }
}

Checks storage_of(const Results& results, const Criteria& criteria) {
  const Order& order = criteria.order;
  const bool ordered = order.storage_write_gb_per_second + order.storage_read_gb_per_second > 0;
  if (results.probes.storage_tests.empty()) {
    if (!ordered || !results.from_accept()) return {};
    return Check{.detail = "the order states a rate for storage, and none was tested",
                 .advice = "Give 'accept' --storage DIR."};
  }
  Check check{.status = Status::pass, .clears_the_rest = true};
  std::vector<std::string> faults;
  std::vector<std::string> totals;
  blame_broken_hosts(check, faults, results);
  for (const Direction& direction : directions) {
    const StorageRates rates(results, direction);
    totals.push_back(fmt::format("{} {:.3g} GB/s", direction.verb, rates.all.gb_per_second()));
    for (const auto& [host, rate] : rates.best) {
      Check own;
      grade(own, 1 - rate / rates.usual, criteria.policy.thresholds(storage_fails, storage_warns));
      if (!falls_short(own.status)) continue;
      add_shortfall(
          check, faults, own.status,
          fmt::format("{} {} {:.3g} GB/s, where its peers reach {:.3g}", host, direction.verb, rate, rates.usual));
      blame_host(check, host);
      check.parts.back().only_warns = own.status == Status::warn;
    }
    // A run on some of the hosts owes their share.
    const double share = std::min(1.0, static_cast<double>(hosts_of(results).size()) /
                                           static_cast<double>(std::max<std::size_t>(1, order.hosts.size())));
    const double owed = share * order.*direction.ordered_gb_per_second;
    if (owed > 0 && rates.best.empty() && faults.empty())
      return Check{.detail = "files under 256 MiB cannot show the ordered rate",
                   .advice = "Give a larger --storage-bytes."};
    if (!rates.best.empty() && rates.all.gb_per_second() < owed) {
      add_shortfall(check, faults, Status::fail,
                    fmt::format("the cluster {} {:.3g} GB/s, of {:.3g} ordered", direction.verb,
                                rates.all.gb_per_second(), owed));
      check.parts.push_back({.kind = Part::Kind::fleet, .hosts = hosts_of(results), .name = "the file system"});
    }
  }
  check.detail =
      faults.empty() ? "every file read back right; all hosts together: " + joined(totals, ", ") : first_few(faults);
  return with_advice(check,
                     "For single hosts, check the mount, its options and the storage network's link. For the file "
                     "system, check its servers and the folder's striping.");
}

Checks storage_against_first_run(const Results& retest, const Results& first, const Policy& policy) {
  AgainstOtherRuns comparison;
  for (const Direction& direction : directions) {
    const StorageRates then(first, direction);
    for (const auto& [host, rate] : StorageRates(retest, direction).best) {
      if (then.usual > 0)
        comparison.add(rate, then.usual, policy.thresholds(storage_fails, storage_warns),
                       fmt::format("the rate at which {} {}", host, direction.verb), {{Part::Kind::host, {host}}});
    }
  }
  // Without rates in the first run, its faults were not of speed.
  if (StorageRates(first, directions[0]).usual == 0 && !retest.probes.storage_tests.empty())
    return Check{.status = Status::not_applicable, .detail = "the first run has no rates to compare with"};
  return comparison.check();
}

}  // namespace

std::vector<std::string> hosts_slow_at_storage(const Results& results, const Policy& policy) {
  std::set<std::string> slow;
  for (const Direction& direction : directions) {
    const StorageRates rates(results, direction);
    for (const auto& [host, rate] : rates.best) {
      if (policy.threshold(storage_warns).crossed_by(1 - rate / rates.usual) ||
          policy.threshold(storage_fails).crossed_by(1 - rate / rates.usual))
        slow.insert(host);
    }
  }
  return {slow.begin(), slow.end()};
}

const Rule rules::storage{
    .id = "storage",
    .need = Need::wherever_given,
    .retest = {Redo::any_training,
               Load::any,
               {.compare = storage_against_first_run,
                .objection = "the retest did not time storage as the first run did: give it the same --storage flags"}},
    .source = Source::ours,
    .value = "How far a host's rate of writing or reading is under the median host's.",
    .limits = {storage_warns, storage_fails},
    .of_run = storage_of,
};

}  // namespace gpuaccept::acceptance
