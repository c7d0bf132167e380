#include "bench/training/agreement.hpp"

#include <algorithm>
#include <stdexcept>

#include <fmt/format.h>

#include "bench/runtime/messages.hpp"
#include "bench/runtime/progress.hpp"

namespace gpuaccept::training {
namespace {

bool is_flash_attention(const models::Op& op) {
  return std::holds_alternative<models::Attention>(op) || std::holds_alternative<models::AttentionBackward>(op);
}

bool has_attention(models::ProgramSpec spec) {
  spec.fused_attention = true;
  return std::ranges::any_of(models::build_program(spec).graph.ops, is_flash_attention);
}

/// If any rank lacks flash attention, all go without, since ranks that ran different steps could not be compared.
void agree_on_attention(runtime::Job& job, models::Backend& backend, ResolvedWorkload& workload) {
  if (!has_attention(workload.spec)) return;
  std::string own;
  job.on_each_rank([&] { own = flash_attention_refusal(workload.spec, backend); });
  const std::vector<std::string> refusals = job.control().all_gather(own);
  const auto first = std::ranges::find_if_not(refusals, &std::string::empty);
  if (first != refusals.end()) {
    const auto rank = first - refusals.begin();
    workload.spec.fused_attention = false;
    workload.record.attention_fallback = fmt::format("on rank {} of {}, {}", rank, job.hosts()[rank], *first);
    if (job.leads()) {
      job.warn("every rank runs unfused attention, which is slower than flash attention, because " +
               workload.record.attention_fallback);
    }
  }
  workload.record.attention = workload.spec.fused_attention ? "flash" : "unfused";
}

/// A rank whose collectives came in another order would hang them all, and look like a faulty one.
void require_same_collectives(runtime::Job& job, const models::Program& program) {
  const std::uint64_t own = models::order_of_collectives(program);
  const std::uint64_t of_rank_0 = runtime::broadcast(job.control(), own);
  if (job.control().largest(own == of_rank_0 ? 0 : 1) == 0) return;
  job.on_each_rank([] { throw std::logic_error("the step's schedule is unsafe: the ranks' collectives differ"); });
}

}  // namespace

std::string flash_attention_refusal(const models::ProgramSpec& spec, models::Backend& backend) {
  const models::Program program = models::build_program(spec);
  for (const models::Op& op : program.graph.ops) {
    if (!is_flash_attention(op)) continue;
    if (std::string refusal = backend.refusal(op, program.workspace.bytes()); !refusal.empty()) return refusal;
  }
  return "";
}

models::ProgramSpec with_supported_attention(models::ProgramSpec spec, models::Backend& backend) {
  spec.fused_attention = spec.fused_attention && flash_attention_refusal(spec, backend).empty();
  return spec;
}

void tune_once_per_kind(runtime::Job& job, models::Backend& backend, const std::string& kind,
                        const std::function<void()>& tune) {
  const std::vector<std::string> kinds = job.control().all_gather(kind);
  const auto tuner = std::ranges::find(kinds, kind) - kinds.begin();
  job.on_each_rank([&] {
    if (tuner == job.rank()) tune();
  });
  models::Tuning& tuning = backend.tuning();
  tuning = runtime::all_gather(job.control(), tuner == job.rank() ? tuning : models::Tuning{})[tuner];
}

void plan_step(runtime::Job& job, const runtime::Device& device, ResolvedWorkload& workload, const MemoryBudget& budget,
               std::optional<models::Executor>& executor) {
  runtime::Progress progress(job, "planning " + workload.record.model + ", and choosing algorithms");
  agree_on_attention(job, *device.backend, workload);
  job.on_each_rank([&] {
    require_fit(workload.spec, budget);
    executor.emplace(*device.backend, models::build_program(workload.spec));
    executor->prepare();
  });
  require_same_collectives(job, executor->program());
  tune_once_per_kind(job, *device.backend, device.kind, [&] {
    const double deadline = job.seconds() + most_tuning_seconds;
    executor->tune([&] {
      progress.advance();
      const bool in_time = job.seconds() < deadline;
      if (!in_time) job.warn("tuning ran out of time, so some layers keep their library's first choice");
      return in_time;
    });
  });
  if (!device.backend->tuning().empty()) job.on_each_rank([&] { executor->prepare(); });
}

void record_digests(runtime::Job& job, runtime::SharedResults& results, std::string_view subject,
                    const std::string& test, const std::string& kind, std::optional<std::uint64_t> value) {
  const auto by_rank = runtime::gather(job.control(), std::pair(kind, value));
  DigestRound round{.subject = std::string(subject), .test = test, .time_seconds = job.seconds()};
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    const auto& [its_kind, its_value] = by_rank[rank];
    if (!its_value) continue;
    round.ranks.push_back(rank);
    round.kinds.push_back(its_kind);
    round.values.push_back(*its_value);
  }
  if (!round.ranks.empty()) results.with([&](Results& all) { all.probes.digests.push_back(std::move(round)); });
}

}  // namespace gpuaccept::training
