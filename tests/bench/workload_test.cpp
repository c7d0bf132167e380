#include "bench/training/workload.hpp"

#include "tests/support/catch.hpp"
#include "tests/support/program_specs.hpp"

using namespace gpuaccept;
using namespace gpuaccept::training;
using models::Precision;

namespace {

Rank gpu_rank(const std::string& name, const std::string& capability) {
  return {.device = "cuda:0", .gpu_name = name, .compute_capability = capability};
}

}  // namespace

TEST_CASE("defaults follow the least able device") {
  const Rank h100 = gpu_rank("NVIDIA H100 80GB HBM3", "9.0");
  const Rank t4 = gpu_rank("Tesla T4", "7.5");
  const WorkloadRequest request{.model = models::transformer()};

  const ResolvedWorkload modern = resolve(request, capabilities_of({h100, gpu_rank("NVIDIA B200", "10.0")}));
  CHECK((modern.record.size == "full" && modern.record.precision == "bf16" && modern.spec.shape.batch == 32));
  CHECK(modern.spec.fused_attention);

  const ResolvedWorkload old = resolve(request, capabilities_of({h100, t4}));
  CHECK((old.record.precision == "fp16" && old.record.default_precision && old.spec.shape.batch == 16));
  CHECK_FALSE(old.spec.fused_attention);

  const ResolvedWorkload cpu = resolve(request, capabilities_of({{.device = "cpu"}}));
  CHECK((cpu.record.size == "tiny" && cpu.record.precision == "fp32"));

  const WorkloadRequest in_tf32{.model = models::transformer(), .seq_length = 128, .precision = Precision::tf32};
  const ResolvedWorkload changed = resolve(in_tf32, capabilities_of({h100}));
  CHECK_FALSE((changed.record.default_shape || changed.record.default_precision || changed.spec.fused_attention));
  CHECK_THROWS_WITH(resolve(in_tf32, capabilities_of({t4})), contains_text("needs Ampere"));
}

TEST_CASE("the batch that a refusal suggests is the largest that fits") {
  constexpr models::Index gib = models::Index{1} << 30;
  const MemoryBudget budget{"cuda:3 on node07", 16 * gib, 8 * gib};
  models::ProgramSpec spec = testing::full_spec(models::resnet50(), Precision::tf32);
  spec.shape.batch = 512;
  std::string message;
  try {
    require_fit(spec, budget);
  } catch (const std::exception& error) {
    message = error.what();
  }
  REQUIRE_THAT(message, contains_text("cuda:3 on node07 has 16.0 GiB free, of which --memory-fraction allows 8.0 GiB"));
  spec.shape.batch = std::stoi(message.substr(message.find("--batch-size") + 12));
  CHECK_NOTHROW(require_fit(spec, budget));
  ++spec.shape.batch;
  CHECK_THROWS(require_fit(spec, budget));
  CHECK_THROWS_WITH(require_fit(spec, {"a GPU", gib / 8, gib / 8}), contains_text("No batch would fit"));
}
