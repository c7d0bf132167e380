#include "bench/burn/products.hpp"

#include <algorithm>
#include <cstdlib>

#include "bench/burn/free_memory.hpp"
#include "reporting/text/lists.hpp"

namespace gpuaccept::burn {
namespace {

constexpr std::size_t most_products_in_round = 8192;

/// Two batches are kept queued. Each lasts for a millisecond or more, so that the GPU never waits for the host.
std::size_t products_in_batch(const models::ProductShape& shape) { return shape.depth >= 8192 ? 12 : 2; }

}  // namespace

Formats formats_of(const Rank& rank) {
  using enum models::NumberFormat;
  if (!rank.has_gpu()) return {fp64, fp32, int8};
  constexpr std::array<std::pair<models::NumberFormat, double>, 9> first_capabilities{
      {{fp64, 0}, {fp32, 0}, {tf32, 8}, {bf16, 8}, {fp16, 0}, {fp8, 8.9}, {int8, 7.5}, {mxfp8, 10}, {nvfp4, 10}}};
  Formats formats;
  for (const auto& [format, capability] : first_capabilities) {
    if (std::atof(rank.compute_capability.c_str()) >= capability) formats.push_back(format);
  }
  return formats;
}

Products::Products(models::Backend& backend, models::BurnKernels& kernels, const Formats& formats, models::Index side)
    : backend_(backend),
      kernels_(kernels),
      side_(side),
      stream_(backend, models::Lane::compute),
      batch_ends_{backend.make_event(false), backend.make_event(false)} {
  const auto allocate_most = [&](models::Index (models::ProductShape::*bytes)() const) {
    models::Index most = 16;
    for (const models::NumberFormat format : formats) most = std::max(most, (shape_in(format).*bytes)());
    return allocate(most);
  };
  for (models::FactorMemory* factor : {&memory_.left, &memory_.right})
    *factor = {allocate_most(&models::ProductShape::factor_bytes), allocate_most(&models::ProductShape::scale_bytes)};
  memory_.result = allocate_most(&models::ProductShape::result_bytes);
  memory_.workspace_bytes = side == tiny_side ? mebibyte : 32 * mebibyte;
  memory_.workspace = allocate(memory_.workspace_bytes);
  totals_ = reinterpret_cast<std::uint64_t*>(allocate((1 + most_products_in_round) * sizeof *totals_));

  for (const models::NumberFormat format : formats) {
    try {
      models::Kernel multiply = kernels_.multiply(shape_in(format), memory_);
      stream_.launch({multiply});
      multiply_[format] = std::move(multiply);
    } catch (const models::Unsupported& refusal) {
      refusals_[format] = refusal.what();
    }
  }
  stream_.finish();
}

std::byte* Products::allocate(models::Index bytes) { return buffers_.emplace_back(backend_.allocate(bytes)).get(); }

Formats Products::formats() const { return keys_of(multiply_); }

models::ProductShape Products::shape_in(models::NumberFormat format) const {
  const models::FormatTraits traits = traits_of(format);
  if (side_ > tiny_side) return {format, side_, traits.most_depth};
  // cuBLASLt reads scales in tiles of 128 rows and four blocks.
  return traits.scale_block > 0 ? models::ProductShape{format, 128, 128} : models::ProductShape{format, side_, 64};
}

RoundResult Products::run_round(models::NumberFormat format, models::ValueRange range, std::uint64_t key,
                                const std::function<bool()>& goes_on) {
  const models::ProductShape shape = shape_in(format);
  const models::Factor left{shape, range, key, false};
  const models::Factor right{shape, range, key, true};
  const bool exact = has_exact_answer(format, range);
  stream_.launch({kernels_.fill(left, memory_.left), kernels_.fill(right, memory_.right)});
  if (exact) stream_.launch({kernels_.predict_digest(left, right, totals_)});

  const std::size_t in_batch = products_in_batch(shape);
  std::size_t products = 0;
  for (std::size_t batch = 0; batch == 0 || (products + in_batch <= most_products_in_round && goes_on()); ++batch) {
    std::vector<models::Kernel> work;
    for (std::size_t i = 0; i < in_batch; ++i) {
      work.push_back(multiply_.at(format));
      work.push_back(kernels_.take_digest(shape, range, memory_.result, totals_ + ++products));
    }
    stream_.launch(std::move(work));
    batch_ends_.at(batch % 2)->signal(models::Lane::compute);
    if (batch > 0) wait_for_own(*batch_ends_.at((batch - 1) % 2));
  }
  const std::vector<std::uint64_t> totals = take_totals(1 + products);
  return result_of_round(format, {totals.begin() + 1, totals.end()},
                         exact ? std::optional(totals.front()) : std::nullopt);
}

void Products::launch_unchecked(models::NumberFormat format) const {
  backend_.launch(models::Lane::compute, multiply_.at(format));
}

std::uint64_t Products::digest_of_unchecked(models::NumberFormat format, models::ValueRange range) {
  stream_.launch({kernels_.take_digest(shape_in(format), range, memory_.result, totals_)});
  return take_totals(1).front();
}

std::vector<std::uint64_t> Products::take_totals(std::size_t count) {
  stream_.finish();
  const auto bytes = static_cast<models::Index>(count * sizeof *totals_);
  const std::vector<std::uint64_t> zeros(count);
  std::vector<std::uint64_t> totals(count);
  backend_.download(totals.data(), totals_, bytes);
  backend_.upload(totals_, zeros.data(), bytes);
  return totals;
}

}  // namespace gpuaccept::burn
