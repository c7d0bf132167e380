#pragma once

#include <array>

#include "bench/burn/stream.hpp"
#include "bench/burn/tally.hpp"
#include "models/backend/burn_kernels.hpp"

namespace gpuaccept::burn {

using Formats = std::vector<models::NumberFormat>;

/// Those that a rank's GPU or CPU has.
Formats formats_of(const Rank& rank);

/// The side of the results. With a depth of 16,384, the full size makes the digests a small part of the work.
inline constexpr models::Index full_side = 4096;
inline constexpr models::Index tiny_side = 32;

/// One rank's checked products, on a back end's compute lane. It waits for no other rank.
class Products {
 public:
  /// Runs each format once, to see whether the library takes it, and to load its code.
  Products(models::Backend& backend, models::BurnKernels& kernels, const Formats& formats, models::Index side);

  /// Those that the library took.
  Formats formats() const;
  const Refusals& refusals() const { return refusals_; }
  models::ProductShape shape_in(models::NumberFormat format) const;

  /// Makes new factors, and multiplies them twice, and then for as long as `goes_on` says. Each result is checked.
  RoundResult run_round(models::NumberFormat format, models::ValueRange range, std::uint64_t key,
                        const std::function<bool()>& goes_on);
  /// For timing: queues the last round's product again, and does not check it.
  void launch_unchecked(models::NumberFormat format) const;
  /// Of the result that such a product has left.
  std::uint64_t digest_of_unchecked(models::NumberFormat format, models::ValueRange range);

 private:
  std::byte* allocate(models::Index bytes);
  /// Waits for the stream, and returns the first totals. It sets them back to zero.
  std::vector<std::uint64_t> take_totals(std::size_t count);

  models::Backend& backend_;
  models::BurnKernels& kernels_;
  models::Index side_;
  std::vector<models::Memory> buffers_;
  models::ProductMemory memory_;
  std::uint64_t* totals_ = nullptr;  ///< on the device: the exact answer's digest, and then each product's
  std::map<models::NumberFormat, models::Kernel> multiply_;
  Refusals refusals_;
  Stream stream_;
  std::array<std::unique_ptr<models::Event>, 2> batch_ends_;
};

}  // namespace gpuaccept::burn
