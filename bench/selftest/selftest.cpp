#include "bench/selftest/selftest.hpp"

#include <algorithm>
#include <limits>

#include <fmt/format.h>

#include "bench/runtime/progress.hpp"
#include "bench/training/agreement.hpp"

namespace gpuaccept::selftest {
namespace {

using models::Discrepancy;
using models::OpCase;
using models::Precision;

Item item_from(const std::string& name, Precision precision, const Discrepancy& found) {
  return {name,
          std::string(name_of(precision)),
          found.acceptable() ? Item::Outcome::passed : Item::Outcome::failed,
          found.error,
          found.tolerance,
          found.what};
}

/// Training needs no deterministic algorithm, so a GPU that lacks one has not failed.
std::optional<Discrepancy> if_offered(const std::function<Discrepancy()>& deterministic_check) {
  try {
    return deterministic_check();
  } catch (const models::Unsupported&) {
    return std::nullopt;
  }
}

class Checker {
 public:
  Checker(runtime::Job& job, const runtime::Device& device, const training::Capabilities& capabilities,
          bool guarded = true)
      : progress_(job, "self-test"),
        guard_bytes_(guarded ? 256 : 0),
        capabilities_(capabilities),
        backend_(*device.backend),
        plain_(device.make_plain_backend()),
        reference_(device.make_reference ? device.make_reference() : nullptr) {}

  void check_op(const OpCase& op_case, Precision precision) {
    if (!op_case.takes(precision)) return;
    if (!reference_) {
      if (op_case.build(precision).has_gradient()) {
        attempt(op_case.name, precision, [&] { return models::check_gradients(op_case, backend_); });
      }
      return;
    }
    if (op_case.needs == OpCase::Needs::flash_attention && !capabilities_.flash_attention(precision)) return;
    attempt(op_case.name, precision, [&]() -> std::optional<Discrepancy> {
      const std::vector<models::Op> ops = op_case.build(precision).graph.ops;
      const auto supported = [&](const models::Op& op) {
        return backend_.refusal(op, models::case_workspace_bytes).empty();
      };
      if (op_case.needs == OpCase::Needs::flash_attention && !std::ranges::all_of(ops, supported)) return std::nullopt;
      return models::check_op(op_case, precision, backend_, *reference_, guard_bytes_);
    });
    if (op_case.name.starts_with("linear")) {
      attempt(op_case.name + ", epilogue unfused", precision, [&] {
        return if_offered([&] { return models::check_op(op_case, precision, *plain_, *reference_, guard_bytes_); });
      });
    }
  }

  /// `thorough` also replays flash attention, whose plans take seconds to compile a second time.
  void check_model(const models::Model& model, Precision precision, bool thorough) {
    models::ProgramSpec spec =
        training::resolve({.model = model, .tiny = true, .precision = precision}, capabilities_).spec;
    if (reference_) {
      attempt(model.name + " training step", precision, [&] {
        return models::check_training(training::with_supported_attention(spec, backend_), backend_, *reference_);
      });
    }
    spec.fused_attention = spec.fused_attention && thorough;
    attempt(model.name + " replay against eager", precision, [&] {
      return if_offered(
          [&] { return models::check_replay(training::with_supported_attention(spec, *plain_), *plain_); });
    });
  }

  std::vector<Item> items;

 private:
  void attempt(const std::string& name, Precision precision, const std::function<std::optional<Discrepancy>()>& check) {
    try {
      const std::optional<Discrepancy> found = check();
      items.push_back(
          item_from(name, precision, found.value_or(Discrepancy{"cuDNN has no engine for it on this GPU"})));
      if (!found) items.back().outcome = Item::Outcome::skipped;
    } catch (const std::exception& error) {
      items.push_back(item_from(name, precision, {error.what(), std::numeric_limits<double>::infinity()}));
    }
    progress_.advance();
  }

  runtime::Progress progress_;
  models::Index guard_bytes_;
  training::Capabilities capabilities_;
  models::Backend& backend_;
  std::unique_ptr<models::Backend> plain_, reference_;
};

}  // namespace

std::vector<Item> check_everything(runtime::Job& job, const runtime::Device& device,
                                   const training::Capabilities& capabilities, bool guarded) {
  Checker checker(job, device, capabilities, guarded);
  for (const Precision precision : models::all_precisions) {
    if (!capabilities.offers(precision)) continue;
    for (const OpCase& op_case : models::op_cases()) checker.check_op(op_case, precision);
    for (const models::Model& model : models::all_models()) {
      if (model.takes(precision)) checker.check_model(model, precision, true);
    }
  }
  return checker.items;
}

void require_working_build(runtime::Job& job, const runtime::Device& device, const training::Capabilities& capabilities,
                           const models::ProgramSpec& spec) {
  Checker checker(job, device, capabilities);
  for (const OpCase& op_case : models::op_cases()) {
    const std::string& wanted_by = op_case.short_form_for;
    const bool is_of_model = !wanted_by.empty() && (wanted_by == spec.model.name || wanted_by == spec.model.built_on);
    if (wanted_by == "*" || is_of_model) {
      checker.check_op(op_case, spec.precision == Precision::fp8 ? Precision::bf16 : spec.precision);
    }
    if (wanted_by == name_of(spec.precision)) checker.check_op(op_case, spec.precision);
  }
  checker.check_model(spec.model, spec.precision, false);
  const auto failure = std::ranges::find(checker.items, Item::Outcome::failed, &Item::outcome);
  if (failure == checker.items.end()) return;
  throw std::runtime_error(
      fmt::format("the self-test failed at {}. If other GPUs of this model fail it too, the fault is in this build or "
                  "its libraries, not in the hardware. 'gpuaccept selftest' checks every op.",
                  failure->describe()));
}

Item check_all_reduce(runtime::Job& job, const runtime::Device& device) {
  // Small whole numbers, whose sum is exact in any order; an odd count, and enough of them to use every channel.
  constexpr models::Index count = 1'000'003;
  constexpr int period = 251;
  const auto value_of = [](int rank, models::Index at) { return static_cast<float>((at + rank) % period); };
  std::vector<float> values(count);
  for (models::Index at = 0; at < count; ++at) values[at] = value_of(job.rank(), at);

  models::Backend& backend = *device.backend;
  constexpr models::Index bytes = count * sizeof(float);
  const models::Memory memory = backend.allocate(bytes);
  backend.upload(memory.get(), values.data(), bytes);
  const models::Kernel sum = [&](void* stream) {
    device.communicator->all_reduce(static_cast<float*>(static_cast<void*>(memory.get())), count, stream);
  };
  const auto done = backend.make_event(false);
  job.before_unwinding([&] {
    job.exchange_with(job.control().everyone().ranks, [&] {
      backend.launch(models::Lane::communication, sum);
      done->signal(models::Lane::communication);
      device.wait_for(*done);
    });
  });
  backend.download(values.data(), memory.get(), bytes);

  std::vector<float> sums(period);
  for (int at = 0; at < period; ++at) {
    for (int rank = 0; rank < job.size(); ++rank) sums[at] += value_of(rank, at);
  }
  models::Index wrong = 0;
  for (models::Index at = 0; at < count; ++at) wrong += values[at] == sums[at % period] ? 0 : 1;
  return item_from(device.communicator->name() + " all-reduce", Precision::fp32,
                   {fmt::format("{} wrong values of {}", wrong, count),
                    wrong == 0 ? 0 : std::numeric_limits<double>::infinity(), 0});
}

}  // namespace gpuaccept::selftest
