#include "bench/plans/plan.hpp"

#include <random>
#include <set>

#include "reporting/text/input_error.hpp"
#include "reporting/text/lists.hpp"
#include "tests/support/catch.hpp"

namespace gpuaccept::plans {
namespace {

Plan parsed(const std::string& toml) {
  return parse_plan(toml, "site.toml", {{"model", true}, {"duration", true}, {"fixed-batch", false}}, {{"only", true}});
}

std::string plan_refusal(const std::string& toml) {
  try {
    parsed(toml);
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

TEST_CASE("a plan reads alike with a BOM, CRLF, and keys in another case") {
  const Plan plan = parsed(
      "\xEF\xBB\xBF[Fabric]\r\nonly = ['a', 'b']\r\n\r\n[[Test]]\r\nNodes = 'ALL'\r\nCPU_Duration = 2\r\nfixed-batch = "
      "true\r\n");
  CHECK(plan.fabric.words == std::vector<std::string>{"--only=a,b"});
  CHECK(plan.rows.at(0).training.cpu_words == std::vector<std::string>{"--duration=2"});
  CHECK(plan.rows.at(0).training.words == std::vector<std::string>{"--fixed-batch"});
  CHECK(plan.rows.at(0).span.nodes == 0);
}

TEST_CASE("a bad plan is refused with its line and cause") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"[[test]]\nmodle = 'x'", "line 2: unknown key 'modle'. Did you mean 'model'"},
      {"[[test]]\nnodes = 0", "whole number from 1"},
      {"[[test]]\nnodes = 2\ngpus_per_node = 1", "part of one node"},
      {"[[test]]\nnodes = 2\nsoak = true", "whole allocation"},
      {"[[test]]\nfixed_batch = 1", "true or false"},
      {"[test]\nnodes = 1", "[[test]]"},
      {"[fabric]\nonly = 'a'", "has no [[test]]"},
      {"[[test]]\nnodes = 1\nNODES = 2", "twice"}};
  for (const auto& [toml, cause] : cases) {
    CAPTURE(toml, plan_refusal(toml));
    CHECK(plan_refusal(toml).find(cause) != std::string::npos);
  }
}

TEST_CASE("a mangled plan is read or refused, and nothing else") {
  std::mt19937 random(3);
  int refused = 0;
  for (int trial = 0; trial < 500; ++trial) {
    std::string toml = built_in_plans().at("soak") + "[fabric]\nonly = ['all_reduce']\n";
    toml.erase(toml.find("repeats"), 12);
    toml[random() % toml.size()] = static_cast<char>(random() % 128);
    refused += plan_refusal(toml).empty() ? 0 : 1;
  }
  CHECK((refused > 100 && refused < 500));
}

TEST_CASE("a group that fits into a leaf stays inside it") {
  const std::vector<LadderStep> steps =
      fit_ladder({{{2}, "a", "a"}}, {"a", "b", "c", "d", "e", "f"}, {0, 1, 0, 1, 0, 1});
  REQUIRE(steps.size() == 2);
  CHECK(steps[0].groups == std::vector<std::vector<int>>{{0, 2}, {1, 3}});
  CHECK(steps[1].groups == std::vector<std::vector<int>>{{2, 4}, {3, 5}});
}

TEST_CASE("on any allocation, each row's tests take in every rank, in disjoint groups of one size") {
  std::mt19937 random(5);
  for (int trial = 0; trial < 300; ++trial) {
    const int nodes = 1 + static_cast<int>(random() % 40);
    std::vector<std::string> hosts;
    for (int node = 0; node < nodes; ++node)
      hosts.insert(hosts.end(), random() % 5 == 0 ? 1 + random() % 8 : 8, std::to_string(node));
    if (trial % 3 == 0) std::ranges::shuffle(hosts, random);
    const std::vector<LadderRow> rows{{{1, 1}, "a", "a"}, {{1}, "b", "b"}, {{4}, "c", "c"}, {{8, 0, true}, "d", "d"}};
    std::map<std::size_t, std::set<int>> covered;
    std::set<std::string> names;
    std::size_t largest = 0;
    const int leaf_count = 1 + trial % 7;
    const std::vector<int> leaves =
        transformed(hosts, [&](const std::string& host) { return std::stoi(host) % leaf_count; });
    for (const LadderStep& step : fit_ladder(rows, hosts, leaves)) {
      REQUIRE(names.insert(step.name).second);
      REQUIRE(step.groups.empty() != step.unfit.empty());
      if (!step.unfit.empty()) REQUIRE(rows[step.row].span.nodes > nodes);
      std::set<int> busy;
      for (const std::vector<int>& group : step.groups) {
        REQUIRE(group.size() == step.groups.front().size());
        busy.insert(group.begin(), group.end());
        largest = std::max(largest, group.size());
      }
      REQUIRE(busy.size() == (step.groups.empty() ? 0 : step.groups.size() * step.groups.front().size()));
      covered[step.row].merge(busy);
    }
    for (std::size_t row = 0; row < rows.size(); ++row) REQUIRE(covered[row].size() == hosts.size());
    REQUIRE(largest == hosts.size());
  }
}

}  // namespace
}  // namespace gpuaccept::plans
