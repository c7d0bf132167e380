#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>

#include "reporting/rules/all_rules.hpp"
#include "reporting/verdict/judge.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/example_results.hpp"

// What the tests of the rules share.

namespace gpuaccept::testing {

inline Verdict judge_run(Results results, const acceptance::Criteria& criteria = {}) {
  return acceptance::judge({.runs = {{"run.h5", std::move(results)}}}, criteria);
}

inline Verdict judge_summaries(std::vector<Summary> summaries, const std::string& gpu = "H100",
                               const acceptance::Criteria& criteria = {}) {
  return acceptance::judge({.summaries = std::move(summaries), .gpu_name = gpu}, criteria);
}

inline Summary summary_of(int world_size, double samples_per_second, const std::string& model = "resnet50",
                          int batch = 64) {
  return {.file = "result.json",
          .workload = {.model = model, .batch_size_per_gpu = batch},
          .world_size = world_size,
          .samples_per_second = samples_per_second};
}

inline acceptance::Criteria with_policy(const std::string& toml) {
  return {.policy = acceptance::parse_policy(toml, "policy.toml")};
}

/// The last check with this id, which is that of the largest test.
inline Check check_named(const Verdict& verdict, const std::string& id) {
  const auto found =
      std::find_if(verdict.checks.rbegin(), verdict.checks.rend(), [&](const Check& check) { return check.id == id; });
  if (found == verdict.checks.rend()) throw std::runtime_error("no check is called " + id);
  return *found;
}

inline std::string status_of(const Verdict& verdict, const std::string& id) {
  return std::string(name_of(check_named(verdict, id).status));
}

/// A value on one side of a boundary, and the status that it earns.
struct Side {
  double value;
  std::string status;
};

/// `verdict_at` turns each value into a verdict.
template <typename VerdictAt>
void check_sides(const std::string& id, const std::vector<Side>& sides, const VerdictAt& verdict_at) {
  for (const Side& side : sides) {
    INFO(id << " at " << side.value);
    CHECK(status_of(verdict_at(side.value), id) == side.status);
  }
}

}  // namespace gpuaccept::testing
