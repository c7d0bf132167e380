#include <algorithm>

#include <fmt/format.h>

#include "bench/training/agreement.hpp"

namespace gpuaccept::training {
namespace {

bool is_flash_attention(const models::Op& op) {
  return std::holds_alternative<models::Attention>(op) || std::holds_alternative<models::AttentionBackward>(op);
}

bool has_attention(models::ProgramSpec spec) {
  spec.fused_attention = true;
  return std::ranges::any_of(models::build_program(spec).graph.ops, is_flash_attention);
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

void agree_on_attention(runtime::Job& job, models::Backend& backend, ResolvedWorkload& workload) {
  if (!has_attention(workload.spec)) return;
  std::string own;
  job.together([&] { own = flash_attention_refusal(workload.spec, backend); });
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

}  // namespace gpuaccept::training
