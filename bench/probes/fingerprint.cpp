#include <fmt/format.h>

#include "bench/probes/gpu_probes.hpp"
#include "bench/probes/probe.hpp"
#include "bench/runtime/progress.hpp"
#include "bench/training/agreement.hpp"

namespace gpuaccept::probes {

Fingerprinter::Fingerprinter(runtime::Job& job, const runtime::Device& device,
                             const training::ResolvedWorkload& workload, models::Index allowed_bytes)
    : job_(job),
      device_(device),
      spec_(workload.in_group(1).spec),
      kind_(device.kind),
      allowed_bytes_(allowed_bytes),
      work_(fmt::format("{} {}, batch {}, {}, {} tokens, {} classes, seed {}, rate {}", workload.record.size,
                        spec_.model.name, spec_.shape.batch, workload.record.precision, spec_.shape.seq_length,
                        spec_.shape.classes, spec_.seed, spec_.learning_rate)) {
  if (spec_.model.has_sizes()) work_ += fmt::format(", {} layers", spec_.shape.layers());
  if (!workload.record.shape_changes.empty()) work_ += ", " + workload.record.shape_changes;
}

// Flash attention may have no deterministic engine, and the unfused form takes more memory than training will.
void Fingerprinter::plan() {
  backend_ = device_.make_plain_backend();
  spec_.checked = false;                   // so that its weights are trained, as in any other test's fingerprint
  spec_.bucket_type = models::DType::f32;  // bf16 would round a small error away
  spec_.passes = 1;
  spec_.recompute = false;

  const auto too_large = [&] { return models::build_program(spec_).arena_bytes > allowed_bytes_; };
  // Each GPU works alone, so a model that needs sharding is cut down. Two layers have every kind of op that it has.
  models::ModelShape& shape = spec_.shape;
  const auto cut = [&](const std::string& name, models::Index most) {
    if (shape.size(name) > most) shape.sizes[name] = most;
  };
  cut("layers", 2);
  cut("experts", 2 * shape.size("top_k"));
  // On an H100, cuDNN's deterministic attention needs workspace for the whole matrix of scores.
  if (shape.layers() > 0) shape.seq_length = std::min<models::Index>(shape.seq_length, 2048);
  spec_ = training::with_supported_attention(spec_, *backend_);
  const auto halves_to_tiles = [&](models::Index size) {
    return spec_.precision != models::Precision::fp8 || size / 2 * shape.seq_length % models::fp8_tile == 0;
  };
  while (shape.batch > 1 && halves_to_tiles(shape.batch) && too_large()) shape.batch /= 2;
  kind_ += fmt::format("; batch {}{}", shape.batch, spec_.fused_attention ? "" : ", unfused");
  while (shape.layers() > 0 && shape.seq_length > 512 && too_large()) {
    shape.seq_length = models::round_up(shape.seq_length / 2, 128);
    shape.classes = models::divide_up(shape.classes, 2);
    kind_ += ", halved";
  }
}

std::uint64_t Fingerprinter::compute() {
  if (!backend_) plan();
  models::Executor executor(*backend_, models::build_program(spec_));
  executor.prepare();
  job_.note_progress();
  const models::Program& program = executor.program();
  std::uint64_t digest = 0;
  const auto absorb = [&](const models::Tensor& tensor) {
    digest =
        models::random_bits(digest, backend_->instruments().checksum(executor.addresses().of(tensor), tensor.count));
  };

  const std::function<void()> step = executor.step_launcher({});
  const bool brief = spec_.shape.tiny || !device_.make_reference;
  executor.reset(spec_.seed, false, 1);
  for (int done = 0; done < (brief ? 1 : 20); ++done) {
    step();
    absorb(program.gradients);  // each step's, since the update would round a small error away
    job_.note_progress();
  }
  device_.drills.on_results(*backend_, executor.addresses().of<float>(program.weights));
  absorb(program.weights);
  return digest;
}

void Fingerprinter::take(runtime::SharedResults& results) {
  const runtime::Progress progress(job_, "fingerprint");
  std::optional<std::uint64_t> digest;
  std::string obstacle;
  job_.on_each_rank([&] {
    try {
      digest = compute();
    } catch (const models::Unsupported& error) {
      obstacle = fmt::format("among deterministic algorithms, {}", error.what());
    } catch (const models::OutOfMemory& error) {
      obstacle = error.what();
    }
  });
  training::record_digests(job_, results, probe::fingerprint, work_, kind_, digest);
  record_omissions(job_, results, probe::fingerprint, obstacle);
}

}  // namespace gpuaccept::probes
