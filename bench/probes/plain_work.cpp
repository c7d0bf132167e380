#include "bench/probes/plain_work.hpp"

#include <algorithm>
#include <cmath>

#include "bench/training/agreement.hpp"

namespace gpuaccept::probes {

Sampling sustained_sampling(double launch_seconds) {
  constexpr double warm_up_seconds = 1.5;
  constexpr double timed_seconds = 0.5;
  constexpr double least_sample_seconds = 0.004;  // short, so that a stall stands out
  constexpr int least_samples = 25;
  constexpr double least_launch_seconds = 1e-5;
  launch_seconds = std::fmax(launch_seconds, least_launch_seconds);
  const auto count = [](double whole, double each) { return static_cast<int>(std::ceil(whole / each)); };
  const int launches = count(least_sample_seconds, launch_seconds);
  const double sample_seconds = launches * launch_seconds;
  return {.warm_up = count(warm_up_seconds, sample_seconds),
          .samples = std::max(least_samples, count(timed_seconds, sample_seconds)),
          .launches = launches};
}

std::function<void()> repeated(const Sampling& sampling, std::function<void()> launch) {
  return [launches = sampling.launches, launch = std::move(launch)] {
    for (int i = 0; i < launches; ++i) launch();
  };
}

std::vector<float> time_samples(runtime::Job& job, const runtime::Device& device, const Sampling& sampling,
                                const std::function<void()>& launch_sample) {
  std::vector<std::unique_ptr<models::Event>> boundaries(sampling.samples + 1);
  for (auto& boundary : boundaries) boundary = device.backend->make_event(true);
  for (int i = 0; i < sampling.warm_up; ++i) launch_sample();
  boundaries[0]->signal(models::Lane::compute);
  for (int i = 1; i <= sampling.samples; ++i) {
    launch_sample();
    boundaries[i]->signal(models::Lane::compute);
  }
  std::vector<float> seconds;
  for (int i = 1; i <= sampling.samples; ++i) {
    device.wait_for(*boundaries[i]);
    job.note_progress();
    seconds.push_back(static_cast<float>(boundaries[i]->seconds_since(*boundaries[i - 1])));
  }
  return seconds;
}

SquareProduct::SquareProduct(runtime::Job& job, const runtime::Device& device, models::Precision precision,
                             models::Index side, models::Index workspace_bytes)
    : backend_(*device.backend) {
  const bool fp8 = precision == models::Precision::fp8;
  const models::Tensor out{2, storage_type(precision), side * side};
  const models::Tensor scale{4, models::DType::f32, sizeof(models::Fp8Scale) / sizeof(float)};
  const auto factor = [&](int buffer) {
    return models::Matrix{.data = {buffer, fp8 ? models::DType::e4m3 : out.type, out.count},
                          .row_stride = side,
                          .scale = fp8 ? scale : models::Tensor{}};
  };
  op_ = {.precision = precision,
         .m = side,
         .n = side,
         .k = side,
         .a = factor(0),
         .b = factor(1).transpose(),
         .out = {out, side},
         .fast_accumulation = fp8};  // as in the published rates
  models::Addresses addresses{.workspace = {3, models::DType::u8, workspace_bytes}};
  job.on_each_rank([&] {
    for (const models::Tensor& tensor : {op_.a.data, op_.b.data, out, addresses.workspace, scale}) {
      addresses.buffers.push_back(buffers_.emplace_back(backend_.allocate(tensor.bytes())).get());
    }
    const models::Fp8Scale filling_the_range{.scale = 0x1p-8F};
    backend_.upload(addresses.of(scale), &filling_the_range, sizeof filling_the_range);
    // Zeros would draw little power, and hide a GPU that cannot hold its clock.
    for (const models::Tensor& input : {op_.a.data, op_.b.data}) {
      const models::RandomUniform fill{
          .out = fp8 ? out : input, .key = static_cast<std::uint64_t>(input.buffer), .radius = 1};
      backend_.launch(models::Lane::compute, backend_.prepare(fill, addresses));
      if (fp8)
        backend_.launch(
            models::Lane::compute,
            backend_.prepare(models::Quantise{side, side, out, {.plain = input, .scale = scale}}, addresses));
    }
  });
  training::tune_once_per_kind(job, backend_, device.kind, [&] { backend_.tune(op_, addresses); });
  kernel_ = backend_.prepare(op_, addresses);
}

std::uint64_t SquareProduct::checksum() const {
  const models::Tensor& out = op_.out.data;
  return backend_.instruments().checksum(buffers_[out.buffer].get(), out.bytes() / size_of(models::DType::i32));
}

}  // namespace gpuaccept::probes
