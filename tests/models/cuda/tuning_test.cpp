// The choice of algorithms, and the check of what was chosen.
#include "models/backend/cuda/cuda_backend.hpp"
#include "models/verify/checks.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/program_specs.hpp"
#include "tests/support/scoped_variable.hpp"

using namespace gpuaccept::models;
using gpuaccept::testing::ScopedVariable;

namespace {

/// Smaller even than the tiny models, since tuning runs each product a hundred times.
struct TunedModel {
  TunedModel(const Model& model, Precision precision) : spec(gpuaccept::testing::tiny_spec(model, precision)) {
    spec.shape = gpuaccept::testing::with_layers(
        {.tiny = true, .batch = 2, .classes = 13, .seq_length = 4, .sizes = model.tiny.sizes}, 1);
    spec = gpuaccept::testing::sharded(spec, model.sharded_by_default ? 2 : 1);
    executor.emplace(*gpu, build_program(spec));
    executor->prepare();
    executor->tune([] { return true; });
  }

  Discrepancy check() {
    executor->prepare();
    const auto plain = make_cuda_backend(find_gpus().gpus.at(0), {.fuse_epilogues = false, .deterministic = true});
    return check_tuned_step(spec, *executor, *plain);
  }

  ProgramSpec spec;
  std::unique_ptr<Backend> gpu = make_cuda_backend(find_gpus().gpus.at(0), {});
  std::optional<Executor> executor;
};

}  // namespace

TEST_CASE("tuning times each distinct problem once, and keeps the fastest algorithm however slow the host",
          "[tuning]") {
  const ScopedVariable fault("FAKE_FAULT", "slow_launches");
  const TunedModel tuned(transformer(), Precision::bf16);
  // Two layers of four linear ones, a head and an attention, with three passes or two, would make 31 problems.
  CHECK(tuned.gpu->tuning().size() == 17);
  for (const auto& [problem, choice] : tuned.gpu->tuning()) {
    INFO(problem);
    CHECK(choice == 1);  // the doubles' second offer
  }
}

TEST_CASE("tuning passes over an algorithm that fails, but not over a device that has", "[tuning]") {
  const ScopedVariable fault("FAKE_FAULT", "failing_algorithm");
  TunedModel tuned(transformer(), Precision::bf16);
  CHECK(tuned.check().acceptable());

  tuned.gpu->tuning().clear();
  const ScopedVariable lost("FAKE_FAULT", "lost_device");
  CHECK_THROWS_WITH(tuned.executor->tune([] { return true; }), contains_text("cudaErrorLaunchFailure"));
}

TEST_CASE("a healthy tuned step agrees with the plain one, on an A100 too", "[tuning]") {
  const ScopedVariable capability("FAKE_GPU_CAPABILITY", "80");
  for (const Model& model : all_models()) {
    for (const Precision precision : {Precision::tf32, Precision::bf16}) {
      const Discrepancy worst = TunedModel(model, precision).check();
      CAPTURE(model.name, name_of(precision), worst.what);
      CHECK(worst.error <= worst.tolerance / 3);
    }
  }
}

TEST_CASE("any one wrong algorithm among a step's many is found", "[tuning]") {
  const ScopedVariable fault("FAKE_FAULT", "wrong_tuned_algorithm");
  const auto [model, precision] = GENERATE(values<std::pair<Model, Precision>>({{resnet50(), Precision::bf16},
                                                                                {transformer(), Precision::bf16},
                                                                                {transformer(), Precision::tf32},
                                                                                {lstm(), Precision::bf16}}));
  TunedModel tuned(model, precision);
  const Tuning all_wrong = tuned.gpu->tuning();
  REQUIRE(all_wrong.size() > 5);
  int seen = 0;
  for (const auto& [problem, choice] : all_wrong) {
    if (model.name == "resnet50" && seen++ % 5 != 0) continue;  // its steps are slow on the doubles
    tuned.gpu->tuning() = {{problem, choice}};
    const Discrepancy worst = tuned.check();
    INFO(problem << ": " << worst.what << " is off by " << worst.error);
    CHECK_FALSE(worst.acceptable());
    CHECK_THAT(worst.what, contains_text("(" + problem.substr(0, problem.find_first_of(", "))));
  }
}
