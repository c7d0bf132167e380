#include "reporting/rules/expectations.hpp"

#include <algorithm>
#include <cmath>

#include "reporting/analysis/statistics.hpp"
#include "reporting/criteria/hardware.hpp"

namespace gpuaccept::acceptance {
namespace {

using analysis::Performance;

const ExpectedResult* result_at(const BaselineTable* table, int world_size) {
  if (table == nullptr) return nullptr;
  const auto found = table->by_world_size.find(world_size);
  return found == table->by_world_size.end() ? nullptr : &found->second;
}

std::optional<Reference> site_figure(const Performance& test, const Baseline& site, int world_size) {
  const ExpectedResult* result = result_at(site.find(test.gpu_name, test.workload), world_size);
  if (result == nullptr) return std::nullopt;
  return Reference{result->samples_per_second, Origin::site_baseline, "the site baseline"};
}

std::optional<Reference> playbook_figure(const Performance& test, int world_size) {
  const GpuModel* gpu = find_gpu(test.gpu_name);
  if (gpu == nullptr) return std::nullopt;
  if (const ExpectedResult* result = result_at(playbook_table(gpu->row, test.workload), world_size)) {
    return Reference{result->samples_per_second, Origin::playbook_row, "the playbook's " + gpu->row};
  }
  // A share is of one H100, at the H100's batch or at one that is recommended for the smaller card.
  if (!gpu->share_of_h100 || world_size != 1) return std::nullopt;
  Workload on_h100 = test.workload;
  if (on_h100.batch_size_per_gpu >= gpu->least_batch && on_h100.batch_size_per_gpu <= gpu->most_batch) {
    on_h100.batch_size_per_gpu = on_h100.default_batch_size;
  }
  const ExpectedResult* h100 = result_at(playbook_table("H100", on_h100), 1);
  if (h100 == nullptr) return std::nullopt;
  return Reference{*gpu->share_of_h100 * h100->samples_per_second, Origin::playbook_share,
                   "the playbook's rough figure for " + gpu->row};
}

}  // namespace

const BaselineTable* playbook_table(const std::string& gpu_name, Workload workload) {
  // Its tables are for the default precision, whichever that is on this GPU.
  if (workload.default_precision) workload.precision.clear();
  return playbook_baseline().find(gpu_name, workload);
}

Threshold minimum_efficiency(const Performance& test, const Policy& policy) {
  using namespace least_efficiency;
  Source source = Source::playbook;
  const auto use = [&](const Limit& limit) {
    source = std::max(source, policy.source(limit));
    return policy.value(limit);
  };
  const int gpus = test.world_size;
  double minimum = use(gpus <= 8 ? up_to_8 : gpus <= 16 ? up_to_16 : gpus <= 32 ? up_to_32 : up_to_64);
  if (gpus > 64) {
    const double doublings = std::ceil(std::log2(gpus / 64.0));
    minimum = std::max(std::min(minimum, use(lowest)), minimum - doublings * use(less_per_doubling));
  }
  if (!has_nvlink(test.gpu_name)) minimum = std::max(0.0, minimum - use(less_without_nvlink));
  minimum = std::round(minimum * 1e12) / 1e12;  // 0.7 in JSON, and not 0.7000000000000001
  return {{Status::fail, Crossed::at_or_below}, minimum, source};
}

std::optional<double> expected_efficiency(const Performance& test, const Baseline& site) {
  const ExpectedResult* result = result_at(site.find(test.gpu_name, test.workload), test.world_size);
  if (result != nullptr && result->efficiency) return result->efficiency;
  // The playbook's ranges go by GPU, model and N alone.
  Workload usual = with_defaults({.model = test.workload.model});
  usual.batch_size_per_gpu = usual.default_batch_size;
  const ExpectedResult* row = result_at(playbook_table(test.gpu_name, usual), test.world_size);
  return row == nullptr ? std::nullopt : row->efficiency;
}

std::optional<Reference> expected_throughput(const Performance& test, const Criteria& criteria) {
  const auto scaled = [&](std::optional<Reference> one_gpu) {
    if (!one_gpu) return one_gpu;
    one_gpu->samples_per_second *= test.world_size * minimum_efficiency(test, criteria.policy).value;
    one_gpu->description += ", scaled from one GPU at the minimum efficiency";
    return one_gpu;
  };
  if (auto exact = site_figure(test, criteria.site, test.world_size)) return exact;
  if (has_experts(test.workload)) return std::nullopt;  // they scale far worse than the minimum efficiency
  if (auto from_one = scaled(site_figure(test, criteria.site, 1))) return from_one;
  if (auto exact = playbook_figure(test, test.world_size)) return exact;
  return scaled(playbook_figure(test, 1));
}

std::optional<Reference> single_gpu_throughput(const Performance& test, const std::vector<Performance>& tests,
                                               const Baseline& site) {
  if (!test.solo_throughputs.empty()) {
    return Reference{analysis::median(test.solo_throughputs), Origin::solo_phase, "the solo phase"};
  }
  std::vector<double> beside;
  for (const Performance& other : tests) {
    if (other.world_size != 1 || !analysis::workload_difference(test.workload, other.workload).empty()) continue;
    const auto throughput = other.samples_per_second();
    if (throughput && same_gpu(test.gpu_name, other.gpu_name)) beside.push_back(*throughput);
  }
  if (!beside.empty()) return Reference{analysis::median(beside), Origin::one_gpu_result, "the one-GPU result"};
  if (auto figure = site_figure(test, site, 1)) return figure;
  return playbook_figure(test, 1);
}

}  // namespace gpuaccept::acceptance
