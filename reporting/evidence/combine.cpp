#include <algorithm>
#include <map>
#include <tuple>

#include <fmt/format.h>

#include "reporting/analysis/energy.hpp"
#include "reporting/criteria/hardware.hpp"
#include "reporting/evidence/evidence.hpp"

namespace gpuaccept::acceptance {
namespace {

using analysis::Performance;

bool repeats_test(const Performance& test, const Performance& next) {
  return test.groups.empty() && next.groups.empty() && test.world_size == next.world_size && test.name == next.name &&
         test.imported == next.imported && test.hosts == next.hosts &&
         analysis::workload_difference(test.workload, next.workload).empty() && same_gpu(test.gpu_name, next.gpu_name);
}

void add_test(std::vector<Performance>& tests, Performance next) {
  const auto earlier = std::ranges::find_if(tests, [&](const Performance& test) { return repeats_test(test, next); });
  if (earlier == tests.end()) {
    tests.push_back(std::move(next));
  } else {
    analysis::merge(*earlier, next);
  }
}

}  // namespace

std::vector<Performance> combine_tests(const Evidence& evidence, double tolerance) {
  std::vector<Performance> tests;
  for (const Run& run : evidence.runs) {
    for (const TrainingTest& test : run.results.training) {
      Performance measured = analysis::measure(test, run.results.ranks);
      measured.joules_per_sample = analysis::joules_per_sample(run.results, test);
      measured.file = run.file;
      add_test(tests, std::move(measured));
    }
  }
  for (Summary summary : evidence.summaries) {
    summary.workload = with_defaults(summary.workload);
    if (summary.gpu_name.empty()) summary.gpu_name = evidence.gpu_name;
    add_test(tests, analysis::measure(summary, tolerance));
  }
  std::ranges::stable_sort(tests, {},
                           [](const Performance& test) { return std::tie(test.workload.model, test.world_size); });
  std::map<std::string, int> uses;
  for (Performance& test : tests) {
    const int use = ++uses[test.name];
    test.from_later_file = use > 1;
    if (use > 1) test.name += fmt::format("#{}", use);
  }
  return tests;
}

}  // namespace gpuaccept::acceptance
