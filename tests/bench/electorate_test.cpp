#include "bench/training/electorate.hpp"

#include <numeric>
#include <random>
#include <set>

#include "tests/support/catch.hpp"

namespace gpuaccept::training {
namespace {

constexpr Ballot usual_ballot{.gradients = 1, .replayed = 1, .replica = 1};

Electorate one_group_of(int size, bool sharded = false) {
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return {{ranks}, std::vector<std::string>(size, "H100"), sharded};
}

/// A word for each rank.
std::string outcome_of(const Electorate& electorate, const std::vector<Ballot>& ballots) {
  std::string words;
  for (const Standing& standing : electorate.tally(ballots)) {
    std::string word =
        standing.gradients ? std::string(step_fault_names.at(static_cast<int>(*standing.gradients))) : "";
    word += std::string(standing.state_changed ? "state" : "") + (standing.replica_witness >= 0 ? "replica" : "") +
            (standing.wrong_sums ? "sum" : "");
    words += (words.empty() ? "" : " ") + (word.empty() ? (standing.compared ? "sound" : "uncompared") : word);
  }
  return words;
}

TEST_CASE("a majority needs no replay, and its minority is named however many other groups there are") {
  std::mt19937 random(5);
  for (int trial = 0; trial < 100; ++trial) {
    const int size = 1 + static_cast<int>(random() % 4);
    std::vector<std::vector<int>> groups(5, std::vector<int>(size));
    for (int group = 0; group < 5; ++group) std::iota(groups[group].begin(), groups[group].end(), group * size);
    const Electorate electorate(groups, std::vector<std::string>(5 * size + 1, "H100"), false);
    std::vector<Ballot> ballots(5 * size + 1, usual_ballot);
    ballots.back() = {.gradients = 7, .replayed = 8, .state_changed = true};  // in no group
    const std::size_t voters = std::size_t{5} * size;
    const std::set<std::size_t> odd{random() % voters, random() % voters};
    for (const std::size_t rank : odd) ballots[rank].gradients = ballots[rank].replayed = 100 + rank;
    CHECK_FALSE(electorate.needs_replay(ballots));
    const std::vector<Standing> standings = electorate.tally(ballots);
    for (std::size_t rank = 0; rank < ballots.size(); ++rank) {
      REQUIRE(standings[rank].is_sound() != odd.contains(rank));
      REQUIRE_FALSE(odd.contains(standings[rank].gradient_witness));
    }
  }
}

TEST_CASE("a replay decides between two GPUs, unless each repeats itself") {
  const Ballot odd{.gradients = 2, .replayed = 2, .replica = 1};
  CHECK(one_group_of(2).needs_replay(std::vector{usual_ballot, odd}));
  CHECK(outcome_of(one_group_of(2), {{.gradients = 2, .replayed = 1, .replica = 1}, usual_ballot}) ==
        "unrepeated sound");
  CHECK(outcome_of(one_group_of(2), {usual_ballot, odd}) == "tied tied");
}

TEST_CASE("GPUs of two kinds are not compared with each other, and their sums are not judged") {
  const Electorate mixed({{0, 1, 2}}, {"H100", "A100", "H100"}, false);
  std::vector<Ballot> ballots{usual_ballot, {.gradients = 2, .replayed = 2, .replica = 2}, usual_ballot};
  for (Ballot& ballot : ballots) ballot.has_wrong_sums = true;
  CHECK(mixed.needs_replay(ballots));
  CHECK(outcome_of(mixed, ballots) == "sound sound sound");
}

TEST_CASE("a wrong gradient explains the wrong sums, and nothing else does") {
  std::vector<Ballot> ballots(3, {.gradients = 1, .replayed = 1, .has_wrong_sums = true});
  CHECK(outcome_of(one_group_of(3), ballots) == "sum sum sum");
  ballots[1].gradients = ballots[1].replayed = 2;
  CHECK(outcome_of(one_group_of(3), ballots) == "sound minority sound");
}

TEST_CASE("a sharded rank is not outvoted by those that a ring gave a spoilt weight") {
  const Ballot downstream{.gradients = 2, .replayed = 2, .replica = 1};
  CHECK(one_group_of(3, true).needs_replay(std::vector{usual_ballot, downstream, downstream}));
  const Ballot replayed{.gradients = 2, .replayed = 1, .replica = 1};
  CHECK(outcome_of(one_group_of(3, true), {usual_ballot, replayed, replayed}) == "sound gather gather");
}

TEST_CASE("a changed shard is blamed on its owner alone") {
  std::vector<Ballot> ballots(3, {.gradients = 2, .replayed = 1});
  ballots[2].state_changed = true;
  CHECK(outcome_of(one_group_of(3, true), ballots) == "uncompared uncompared state");
}

}  // namespace
}  // namespace gpuaccept::training
