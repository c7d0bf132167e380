// Runs on two ranks: whole steps through the CUDA back end and NCCL, against the CPU and MPI.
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

SumOverRanks sum_with(collectives::Communicator& communicator) {
  return [&](float* values, Index count, void* stream) { communicator.all_reduce(values, count, stream); };
}

Discrepancy train_on_both(const ProgramSpec& spec, const CudaOptions& options) {
  collectives::ControlPlane& control = testing::control_plane();
  REQUIRE(control.size() == 2);
  const auto gpu = make_cuda_backend(find_gpus().gpus.at(control.rank()), options);
  const auto cpu = make_cpu_backend(1);
  const auto nccl = collectives::make_nccl_communicator(control);
  const auto mpi = control.make_communicator();
  return check_training(spec, *gpu, *cpu, sum_with(*nccl), sum_with(*mpi), control.rank(), control.size());
}

}  // namespace

TEST_CASE("two emulated GPUs train as two CPUs do, in every precision", "[ranks]") {
  for (const Model& model : all_models()) {
    for (const Precision precision : all_precisions) {
      const Discrepancy worst = train_on_both(testing::tiny_spec(model, precision), {});
      CAPTURE(model.name, name_of(precision), worst.what);
      const double share_of_tolerance = model.name == "resnet50" ? 0.5 : 0.15;  // batch norm magnifies rounding
      CHECK(worst.error <= (precision == Precision::fp32 ? 1e-4 : worst.tolerance * share_of_tolerance));
    }
  }
}

TEST_CASE("so they do without graphs or epilogues, at odd sizes, on a communicator that does not block", "[ranks]") {
  const testing::ScopedVariable blocking("NCCL_COMM_BLOCKING", "0");
  for (const Model& model : all_models()) {
    ProgramSpec spec = testing::tiny_spec(model);
    spec.shape = {.tiny = true, .batch = 3, .classes = 13, .seq_length = 11};
    const Discrepancy worst = train_on_both(spec, {.use_graph = false, .fuse_epilogues = false});
    CAPTURE(model.name, worst.what);
    CHECK(worst.error <= 1e-4);
  }
}
