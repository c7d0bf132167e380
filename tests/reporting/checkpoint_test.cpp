#include <fstream>
#include <random>

#include <unistd.h>

#include "reporting/results/results.hpp"
#include "reporting/store/checkpoint_file.hpp"
#include "tests/reporting/judging.hpp"

namespace gpuaccept::store {
namespace {

float value_at(std::size_t repeat, std::size_t rank, std::size_t step) {
  return static_cast<float>(1 + step + 1000 * rank + 100'000 * repeat);
}

/// Runs a repeat on to `steps`.
void advance(TrainingTest& test, std::size_t repeat, std::size_t steps) {
  if (steps > test.steps()) resize_steps(test, steps + 7);
  for (std::size_t rank = 0; rank < test.ranks.size(); ++rank) {
    for (std::size_t step = test.steps_run[repeat]; step < steps; ++step) {
      const std::size_t at = testing::step_index(test, repeat, rank, step);
      test.loss[at] = -(test.step_seconds[at] = value_at(repeat, rank, step));
    }
  }
  test.steps_run[repeat] = static_cast<std::int64_t>(steps);
}

bool holds_only_right_values(const TrainingTest& test) {
  for (std::size_t at = 0; at < test.step_seconds.size(); ++at) {
    const std::size_t step = at % test.steps();
    const std::size_t rank = at / test.steps() % test.ranks.size();
    const std::size_t repeat = at / test.steps() / test.ranks.size();
    const bool run = static_cast<std::int64_t>(step) < test.steps_run[repeat];
    const float right = value_at(repeat, rank, step);
    if (run ? test.step_seconds[at] != right || test.loss[at] != -right : !std::isnan(test.step_seconds[at]))
      return false;
  }
  return true;
}

TEST_CASE("checkpoints keep every step at a cost that does not grow, and a damaged journal gives no wrong one") {
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("checkpoints-" + std::to_string(::getpid()));
  std::filesystem::create_directory(folder);
  const std::filesystem::path path = folder / "r.h5";
  Results results = testing::example_results({.ranks = 3, .repeats = 2, .steps = 0});
  TrainingTest& test = results.training[0];
  CheckpointFile file(path, false, {}, 2000);
  std::vector<std::size_t> costs;
  for (std::size_t round = 0; round < 20; ++round) {
    advance(test, round / 10, 20 * (round % 10 + 1));
    const CheckpointFile::Snapshot snapshot = file.take(results);
    file.write(snapshot);
    costs.push_back(std::filesystem::file_size(path) + snapshot.records.size());
    ResultsFile read = read_results(path);
    REQUIRE(recover_steps(path, read).empty());
    REQUIRE(read.results.training[0].steps_run == test.steps_run);
    REQUIRE(holds_only_right_values(read.results.training[0]));
    REQUIRE(testing::judge_run(read.results).outcome == Outcome::fail);
  }
  CHECK(costs.back() == costs[5]);

  std::ifstream stream(journal_beside(path), std::ios::binary);
  const std::string sound(std::istreambuf_iterator<char>(stream), {});
  const ResultsFile head = read_results(path);
  std::mt19937 random(11);
  for (int trial = 0; trial < 200; ++trial) {
    std::string damaged = sound;
    const std::size_t at = random() % sound.size();
    trial % 2 == 0 ? damaged.resize(at) : void(damaged[at] = static_cast<char>(damaged[at] ^ 1U << random() % 8));
    std::ofstream(journal_beside(path), std::ios::binary) << damaged;
    ResultsFile read = head;
    REQUIRE_FALSE(recover_steps(path, read).empty());
    REQUIRE(holds_only_right_values(read.results.training[0]));
  }
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace gpuaccept::store
