// Runs on two ranks: whole steps through the CUDA back end and NCCL, against the CPU and MPI.
#include <cmath>

#include "bench/runtime/device.hpp"
#include "collectives/nccl/nccl_communicator.hpp"
#include "models/backend/cpu/cpu_backend.hpp"
#include "models/backend/cuda/cuda_backend.hpp"
#include "models/verify/checks.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/program_specs.hpp"
#include "tests/support/scoped_variable.hpp"
#include "tests/support/shared_control_plane.hpp"

using namespace gpuaccept;
using namespace gpuaccept::models;

namespace {

using runtime::communicate_by;

Discrepancy train_on_both(const ProgramSpec& spec, const CudaOptions& options) {
  collectives::ControlPlane& control = testing::control_plane();
  REQUIRE(control.size() == 2);
  const auto gpu = make_cuda_backend(find_gpus().gpus.at(control.rank()), options);
  const auto cpu = make_cpu_backend(1);
  const auto nccl = collectives::make_nccl_communicator(control, control.everyone());
  const auto mpi = control.make_communicator(control.everyone());
  return check_training(spec, *gpu, *cpu, communicate_by(*nccl), communicate_by(*mpi), control.rank(), control.size());
}

}  // namespace

TEST_CASE("a copy into a peer's memory arrives in the other process, unless the path is faulty", "[ranks]") {
  static constexpr Index words = 16 << 10;
  const auto [fault, wrong_words] = GENERATE(
      values<std::pair<const char*, std::uint64_t>>({{"", 0}, {"spoilt_peer_copy", 1}, {"dropped_peer_copy", words}}));
  const testing::ScopedVariable faulty("FAKE_FAULT", fault);
  collectives::ControlPlane& control = testing::control_plane();
  const auto gpu = make_cuda_backend(find_gpus().gpus.at(control.rank()), {});
  Instruments& instruments = gpu->instruments();
  const Memory source = gpu->allocate(4 * words);
  const Memory inbox = gpu->allocate(4 * words);
  const std::uint64_t own = control.rank();
  instruments.write_pattern(source.get(), words, {own});
  Memory target = instruments.open_shared(control.all_gather(instruments.share(inbox))[1 - own]);
  instruments.copy_later(target.get(), source.get(), 4 * words);
  target.reset();  // which waits for the copy
  control.barrier();
  CHECK(instruments.count_wrong_words(inbox.get(), words, {1 - own}) == wrong_words);
}

TEST_CASE("two emulated GPUs train as two CPUs do, in every precision", "[ranks]") {
  for (const Model& model : all_models()) {
    for (const Precision precision : all_precisions) {
      if (!model.takes(precision)) continue;
      const Discrepancy worst =
          train_on_both(testing::sharded(testing::tiny_spec(model, precision), model.sharded_by_default ? 2 : 1,
                                         testing::control_plane().rank()),
                        {});
      CAPTURE(model.name, name_of(precision), worst.what);
      const double share_of_tolerance =
          model.name == "resnet50" || precision == Precision::fp8 ? 0.5 : 0.33;  // batch norm magnifies rounding
      CHECK(worst.error <= (precision == Precision::fp32 ? 1e-4 : worst.tolerance * share_of_tolerance));
    }
  }
}

TEST_CASE("in FP8, sharded training gives replicated training's very losses and scales", "[ranks]") {
  collectives::ControlPlane& control = testing::control_plane();
  const auto gpu = make_cuda_backend(find_gpus().gpus.at(control.rank()), {});
  const auto nccl = collectives::make_nccl_communicator(control, control.everyone());
  for (const Model& model : {llama(), transformer()}) {
    ProgramSpec spec = testing::tiny_spec(model, Precision::fp8);
    spec.shape.batch = 1;
    spec.learning_rate = 0.1F;  // so that the scales move
    Executor whole(*gpu, build_program(spec));
    Executor part(*gpu, build_program(testing::sharded(spec, control.size(), control.rank())));
    const auto scales_of = [](Executor& executor) { return executor.read(executor.program().graph.fp8_weight_scales); };
    const auto loss_of = [](Executor& executor) { return executor.read(executor.program().graph.loss)[0]; };
    CAPTURE(model.name);
    for (Executor* executor : {&whole, &part}) executor->prepare();

    // Without collectives the weights in the slots are fixed, and so must their scales be, whichever shard a rank has.
    part.reset(0, false, 1);
    const std::vector<float> first_scales = scales_of(part);
    part.step_launcher({})();
    CHECK(loss_of(part) == Approx(std::log(spec.shape.classes)).epsilon(0.25));
    CHECK(scales_of(part) == first_scales);

    for (Executor* executor : {&whole, &part}) executor->reset(control.rank(), false, control.size());
    for (int done = 0; done < 3; ++done) {
      std::vector<float> losses;
      for (Executor* executor : {&whole, &part}) {
        executor->step_launcher(communicate_by(*nccl))();
        losses.push_back(loss_of(*executor));
      }
      CHECK(losses[1] == losses[0]);
      CHECK(scales_of(part) == scales_of(whole));
    }
    CHECK(scales_of(part) != first_scales);
  }
}

TEST_CASE("a gradient of half the right size fails every model's check, even in bf16", "[ranks]") {
  const auto gpu = make_cuda_backend(find_gpus().gpus.at(0), {});
  const auto cpu = make_cpu_backend(1);
  const Communicate doubled = [](const CollectiveOp& op, const void* /*from*/, void* to, void* /*stream*/) {
    for (float& value : std::span(static_cast<float*>(to), op.to.count)) value *= 2;
  };
  for (const Model& model : all_models()) {
    ProgramSpec spec = testing::tiny_spec(model, Precision::bf16);
    spec.learning_rate = 0;  // or the losses would give it away
    CAPTURE(model.name);
    CHECK_FALSE(check_training(spec, *gpu, *cpu, {}, doubled).acceptable());
  }
}

TEST_CASE("so they do with bf16 buckets, whichever type backward writes", "[ranks]") {
  const auto train = [](const Model& model, Precision precision) {
    ProgramSpec spec = testing::tiny_spec(model, precision);
    spec.bucket_type = DType::bf16;
    return train_on_both(spec, {});
  };
  // In fp32 the buckets' rounding is the only error, so it must show, and stay within bf16's last place.
  const Discrepancy rounded = train(transformer(), Precision::fp32);
  CHECK((rounded.what == "gradients" && rounded.error > 1e-4 && rounded.error < 0x1p-8));
  for (const Precision precision : {Precision::bf16, Precision::fp16}) {
    const Discrepancy worst = train(resnet50(), precision);
    CAPTURE(name_of(precision), worst.what);
    CHECK(worst.error <= worst.tolerance / 2);
  }
}

TEST_CASE("so they do with shards reduced in bf16, accumulation and recomputation all at once", "[ranks]") {
  for (const auto& [model, precision] : {std::pair(llama(), Precision::fp32), {qwen3_30b(), Precision::fp8}}) {
    ProgramSpec spec = testing::sharded(testing::tiny_spec(model, precision), 2, testing::control_plane().rank());
    spec.shape.batch = 2;
    spec.bucket_type = DType::bf16;
    spec.passes = 2;
    spec.recompute = true;
    const Discrepancy worst = train_on_both(spec, {});
    CAPTURE(model.name, worst.what, worst.error);
    // In fp32 the only error is that of rounding the gradients, so it must show.
    CHECK((precision == Precision::fp8 ? worst.error <= worst.tolerance / 2
                                       : worst.error > 1e-5 && worst.error < 0x1p-7));
  }
}

TEST_CASE("a checked step counts a bit that an all-to-all flips, and no rank's gradients suffer", "[ranks]") {
  collectives::ControlPlane& control = testing::control_plane();
  const auto gpu = make_cuda_backend(find_gpus().gpus.at(control.rank()), {.deterministic = true});
  const auto nccl = collectives::make_nccl_communicator(control, control.everyone());
  ProgramSpec spec = testing::sharded(testing::tiny_spec(qwen3_30b(), Precision::bf16), 2, control.rank());
  spec.shape = testing::with_layers(spec.shape, 1);
  spec.checked = true;
  Executor executor(*gpu, build_program(spec));
  executor.prepare();
  const auto checks_with = [&](const char* fault) {
    const testing::ScopedVariable faulty("FAKE_FAULT", control.rank() == 0 ? fault : "");
    const testing::ScopedVariable period("FAKE_FAULT_PERIOD", "4");  // of the layer's four all-to-alls
    executor.reset(1, false, control.size());
    executor.step_launcher(communicate_by(*nccl))();
    StepChecks checks;
    gpu->download(&checks, executor.addresses().of(executor.program().checks), sizeof checks);
    return checks;
  };
  const StepChecks sound = checks_with("");
  const StepChecks spoilt = checks_with("nccl_rare_message");
  CHECK(sound.wrong_sums == 0);
  CHECK(spoilt.wrong_sums == (control.rank() == 1 ? 1 : 0));
  CHECK(spoilt.gradients == sound.gradients);
  const std::vector<std::string> by_rank = control.all_gather(std::to_string(sound.gradients));
  CHECK(by_rank[0] == by_rank[1]);
}

TEST_CASE("so they do without graphs or epilogues, at odd sizes, on a communicator that does not block", "[ranks]") {
  const testing::ScopedVariable blocking("NCCL_COMM_BLOCKING", "0");
  for (const Model& model : all_models()) {
    ProgramSpec spec = testing::tiny_spec(model);
    spec.shape =
        testing::with_layers({.tiny = true, .batch = 3, .classes = 13, .seq_length = 11, .sizes = model.tiny.sizes}, 1);
    const Discrepancy worst = train_on_both(spec, {.use_graph = false, .fuse_epilogues = false});
    CAPTURE(model.name, worst.what);
    CHECK(worst.error <= 1e-4);
  }
}
