#include "reporting/rules/suspects.hpp"
#include "reporting/text/input_error.hpp"
#include "tests/reporting/judging.hpp"

namespace gpuaccept::testing {
namespace {

/// Hosts of eight ranks, each of which writes at its given rate in GB/s, and reads at 16.
Results with_storage(const std::vector<double>& host_rates, const std::string& start_time = "2025-01-01T00:00:00Z") {
  Results results = example_results({.ranks = 8 * static_cast<int>(host_rates.size())});
  results.provenance.command = "accept";
  results.provenance.start_time = start_time;
  for (int rank = 0; rank < std::ssize(results.ranks); ++rank)
    results.probes.storage_tests.push_back({rank, 0, 1'000'000'000, 8 / host_rates[rank / 8], 0.5, 0, true});
  return results;
}

acceptance::Criteria ordering_storage(const Results& results, double write_gb_per_second) {
  const std::set<std::string> hosts = hosts_of(results);
  return {.order = {.hosts = {hosts.begin(), hosts.end()}, .storage_write_gb_per_second = write_gb_per_second}};
}

TEST_CASE("a host's storage is held to its peers', and only if it is slow again by itself") {
  check_sides("storage", {{7.1, "pass"}, {6.9, "warn"}, {5.1, "warn"}, {4.9, "fail"}}, [](double rate) {
    return judge_run(with_storage({10, rate, 10}));
  });
  Results results = with_storage({10, 2, 10});
  const std::vector<std::string> slow{results.ranks[8].host};
  CHECK(check_named(judge_run(results), "storage").hosts() == slow);
  CHECK(acceptance::hosts_slow_at_storage(results, {}) == slow);
  for (int rank = 8; rank < 16; ++rank) results.probes.storage_tests.push_back({rank, 1, 1'000'000'000, 0.8, 0.5});
  CHECK(status_of(judge_run(results), "storage") == "pass");
}

TEST_CASE("storage that is slower than ordered, or wrong everywhere, fails and drains nobody") {
  Results results = with_storage({10, 10, 10});
  check_sides("storage", {{29.9, "pass"}, {30.1, "fail"}},
              [&](double ordered) { return judge_run(results, ordering_storage(results, ordered)); });
  const auto drains = [](const Verdict& verdict) {
    return std::ranges::count_if(verdict.culprits, &Culprit::is_drained);
  };
  CHECK(drains(judge_run(results, ordering_storage(results, 40))) == 0);
  results.probes.storage_tests[3].wrong_blocks = 1;
  CHECK(drains(judge_run(results)) == 1);
  results.probes.storage_tests[20].wrong_blocks = 1;
  CHECK((status_of(judge_run(results), "storage") == "fail" && drains(judge_run(results)) == 0));
}

TEST_CASE("an ordered rate of storage is not passed by a small test or by none") {
  Results results = with_storage({10, 10});
  const acceptance::Criteria criteria = ordering_storage(results, 1e-3);
  CHECK(acceptance::parse_order(criteria.order.to_toml(), "order.toml") == criteria.order);
  CHECK_THROWS_AS(acceptance::parse_order("storage_read_gb_per_second = 5", "order.toml"), InputError);
  for (StorageTest& test : results.probes.storage_tests) test.bytes /= 100;
  CHECK(status_of(judge_run(results, criteria), "storage") == "not_measured");
  results.probes.storage_tests.clear();
  CHECK(status_of(judge_run(results, criteria), "storage") == "not_measured");
}

TEST_CASE("a lone host's retest of storage is held to the first run's hosts") {
  const auto fails_after = [](Results retest) {
    const Verdict verdict =
        acceptance::judge({.runs = {{"first.h5", with_storage({2, 10, 10})}, {"retest.h5", std::move(retest)}}}, {});
    return std::ranges::any_of(
        verdict.checks, [](const Check& check) { return check.id == "storage" && check.status == Status::fail; });
  };
  Results retest = with_storage({10}, "2025-01-02T00:00:00Z");
  CHECK_FALSE(fails_after(retest));
  CHECK(fails_after(with_storage({2}, "2025-01-02T00:00:00Z")));
  retest.probes.storage_tests.clear();
  CHECK(fails_after(retest));
}

}  // namespace
}  // namespace gpuaccept::testing
