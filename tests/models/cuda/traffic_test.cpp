// Budgets for our kernels' accesses to memory, which are counted as the emulator runs them.
#include "tests/support/cuda/traffic.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <unordered_map>

#include "models/backend/cuda/cuda_backend.hpp"
#include "models/backend/transfer.hpp"
#include "models/verify/case_run.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/scoped_variable.hpp"

using namespace gpuaccept::models;
using gpuaccept::fake::Access;

namespace {

constexpr Index sector_bytes = 32;

/// A GPU of 132 SMs, on which each tensor is an allocation of its own.
class WatchedGpu {
 public:
  WatchedGpu() { addresses_.workspace = tensor(DType::u8, case_workspace_bytes); }

  Tensor tensor(DType type, Index count) {
    memory_.push_back(gpu_->allocate(count * size_of(type)));
    addresses_.buffers.push_back(memory_.back().get());
    return {static_cast<int>(memory_.size()) - 1, type, count};
  }

  template <typename Element>
  Tensor tensor_of(DType type, const std::vector<Element>& elements) {
    const Tensor made = tensor(type, std::ssize(elements) * static_cast<Index>(sizeof(Element)) / size_of(type));
    gpu_->upload(addresses_.of(made), elements.data(), made.bytes());
    return made;
  }

  Tensor random_tensor(DType type, Index count) {
    const Tensor made = tensor(type, count);
    write_tensor(*gpu_, addresses_, made, exact_values({made}, made.buffer));
    return made;
  }

  std::vector<float> read(const Tensor& tensor) { return read_tensor(*gpu_, addresses_, tensor); }

  std::vector<std::uint8_t> bytes_of(const Tensor& tensor) {
    std::vector<std::uint8_t> bytes(tensor.bytes());
    gpu_->download(bytes.data(), addresses_.of(tensor), tensor.bytes());
    return bytes;
  }

  /// The byte of `tensor` at which an access starts, or -1.
  Index place_in(const Tensor& tensor, const Access& access) const {
    const auto* first = addresses_.of<std::byte>(tensor);
    return access.address >= first && access.address < first + tensor.bytes() ? access.address - first : -1;
  }

  void watch(const std::function<void()>& launch, const std::function<void(const Access&)>& see) {
    gpuaccept::fake::watch_accesses(
        [&] {
          launch();
          bytes_of(addresses_.workspace.slice(0, 1));  // which waits for the kernels
        },
        see);
  }

  void watch(const Op& op, const std::function<void(const Access&)>& see) {
    watch([&] { gpu_->launch(Lane::compute, gpu_->prepare(op, addresses_)); }, see);
  }

  /// The fewest bytes of `input` that any thread reads before it first writes, of the threads that read it at all.
  Index least_read_before_writing(const std::vector<Access>& accesses, const Tensor& input) const {
    std::map<Index, Index> bytes_by_thread;
    std::set<Index> writing_threads;
    for (const Access& access : accesses) {
      if (access.is_write) writing_threads.insert(access.thread);
      if (place_in(input, access) >= 0 && !writing_threads.contains(access.thread))
        bytes_by_thread[access.thread] += access.bytes;
    }
    if (bytes_by_thread.empty()) return 0;
    return std::ranges::min_element(bytes_by_thread, {}, [](const auto& entry) { return entry.second; })->second;
  }

  /// How many of a tensor's sectors are written whole by one warp.
  Index whole_sectors(const std::vector<Access>& accesses, const Tensor& output) const {
    std::map<std::pair<Index, Index>, Index> bytes_by_sector_and_warp;
    for (const Access& access : accesses) {
      const Index place = place_in(output, access);
      if (access.is_write && place >= 0)
        bytes_by_sector_and_warp[{place / sector_bytes, access.warp()}] += access.bytes;
    }
    return std::ranges::count(bytes_by_sector_and_warp, sector_bytes, [](const auto& entry) { return entry.second; });
  }

 protected:
  gpuaccept::testing::ScopedVariable multiprocessors_{"FAKE_GPU_SMS", "132"};
  std::unique_ptr<Backend> gpu_ = make_cuda_backend(find_gpus().gpus.at(0), {});
  std::vector<Memory> memory_;
  Addresses addresses_;
};

}  // namespace

TEST_CASE_METHOD(WatchedGpu, "the embedding's gradient works in proportion to its tokens and its table") {
  constexpr Index rows = 1100;
  constexpr Index words = 2000;
  constexpr Index width = 128;
  // Of every ten tokens, this many are one word.
  const int repeats = GENERATE(0, 5, 10);
  CAPTURE(repeats);
  std::vector<std::int32_t> tokens(rows);
  for (Index row = 0; row < rows; ++row) tokens[row] = row % 10 < repeats ? 777 : random_below(1, row, words);
  const EmbeddingBackward op{width, tensor_of(DType::i32, tokens), random_tensor(DType::bf16, rows * width),
                             random_tensor(DType::f32, words * width)};

  Index accesses = 0;
  Index table_bytes = 0;
  std::unordered_map<Index, Index> accesses_by_thread;
  watch(op, [&](const Access& access) {
    ++accesses;
    ++accesses_by_thread[access.thread];
    if (place_in(op.dtable, access) >= 0) table_bytes += access.bytes;
  });

  // A search of the tokens for each word would alone take 2.2 million.
  constexpr Index accesses_to_sort_a_token = 400;
  CHECK(accesses < accesses_to_sort_a_token * rows + op.dy.count + op.dtable.count);
  CHECK(table_bytes == op.dtable.bytes());
  // No thread is left to add all of a common word's rows.
  Index most_by_one_thread = 0;
  for (const auto& [thread, count] : accesses_by_thread) most_by_one_thread = std::max(most_by_one_thread, count);
  CHECK(static_cast<double>(most_by_one_thread) < 6 * std::sqrt(rows));

  const std::vector<float> dy = read(op.dy);
  std::vector<float> sums(op.dtable.count);
  for (Index i = 0; i < op.dy.count; ++i) sums[tokens[i / width] * width + i % width] += dy[i];
  CHECK((read(op.dtable) == sums));  // eighths add up exactly
}

TEST_CASE_METHOD(WatchedGpu, "cross-entropy reads its logits twice") {
  constexpr Index rows = 3;
  constexpr Index classes = 5000;
  const CrossEntropy op{.rows = rows,
                        .classes = classes,
                        .row_stride = classes,
                        .logits = random_tensor(DType::bf16, rows * classes),
                        .labels = tensor_of(DType::i32, std::vector<std::int32_t>{0, 1234, classes - 1}),
                        .row_losses = tensor(DType::f32, rows),
                        .loss = tensor(DType::f32, 1),
                        .dlogits = tensor(DType::bf16, rows * classes)};
  Index bytes_read = 0;
  watch(op, [&](const Access& access) { bytes_read += place_in(op.logits, access) >= 0 ? access.bytes : 0; });
  CHECK(bytes_read == 2 * op.logits.bytes());
}

TEST_CASE_METHOD(WatchedGpu, "a pass that casts to FP8 loads several rows at once, and transposes in whole sectors") {
  // Neither side is a whole number of a block's patches.
  constexpr Index rows = 96;
  constexpr Index width = 160;
  const auto input = [&](Index columns) { return random_tensor(DType::bf16, rows * columns); };
  const auto floats = [&](Index count) { return random_tensor(DType::f32, count); };
  const auto cast_to = [&](DType type) {
    return Fp8Cast{tensor(type, rows * width), tensor(type, rows * width),
                   tensor_of(DType::f32, std::vector<Fp8Scale>(1))};
  };
  const auto check_pass = [&](const auto& op, const Tensor& read_first, Index bytes_in_flight) {
    std::vector<Access> accesses;
    watch(op, [&](const Access& access) { accesses.push_back(access); });
    CHECK(least_read_before_writing(accesses, read_first) >= bytes_in_flight);
    CHECK(whole_sectors(accesses, op.cast.transposed) == rows * width / sector_bytes);

    const std::vector<std::uint8_t> plain = bytes_of(op.cast.plain);
    std::vector<std::uint8_t> transposed(plain.size());
    for (Index i = 0; i < rows * width; ++i) transposed[i % width * rows + i / width] = plain[i];
    CHECK(std::ranges::count(plain, 0) < rows * width / 2);
    CHECK((bytes_of(op.cast.transposed) == transposed));
  };

  SECTION("a cast alone") {
    const Quantise op{rows, width, input(width), cast_to(DType::e4m3)};
    check_pass(op, op.x, 64);
  }
  SECTION("SwiGLU") {
    const SwiGlu op{.rows = rows, .width = width, .x = input(2 * width), .cast = cast_to(DType::e4m3)};
    check_pass(op, op.x, 128);
  }
  SECTION("SwiGLU's gradient") {
    const SwiGluBackward op{
        .rows = rows, .width = width / 2, .x = input(width), .dy = input(width / 2), .cast = cast_to(DType::e5m2)};
    check_pass(op, op.x, 128);
  }
  SECTION("RoPE's gradient") {
    const Rotary op{.backward = true,
                    .shape = {.positions = rows / 3, .batch = 3, .heads = 6, .head_width = 16, .kv_heads = 2},
                    .turns = floats(rows / 3 * 16),
                    .qkv = input(width),
                    .cast = cast_to(DType::e5m2)};
    check_pass(op, op.qkv, 64);
  }
  SECTION("a norm") {
    const LayerNorm op{.rows = rows,
                       .width = width,
                       .x = input(width),
                       .scale = floats(width),
                       .statistics = floats(2 * rows),
                       .cast = cast_to(DType::e4m3)};
    check_pass(op, op.x, 32);
  }
  SECTION("a norm's gradient, which loads one row of each of three tensors") {
    const LayerNormBackward op{.rows = rows,
                               .width = width,
                               .x = input(width),
                               .scale = floats(width),
                               .statistics = floats(2 * rows),
                               .dy = input(width),
                               .dscale = floats(width),
                               .residual_dx = input(width),
                               .cast = cast_to(DType::e5m2)};
    check_pass(op, op.residual_dx, 16);
  }
}

TEST_CASE_METHOD(WatchedGpu, "the copy that measures memory is a kernel, which moves each byte once") {
  const Index bytes = GENERATE(16, 16'384, 40'016);
  const Tensor from = random_tensor(DType::f32, bytes / 4);
  const Tensor to = tensor(DType::f32, bytes / 4);
  Index bytes_moved = 0;
  watch([&] { gpu_->instruments().copy_by_kernel_later(addresses_.of(to), addresses_.of(from), bytes); },
        [&](const Access& access) { bytes_moved += access.bytes; });
  CHECK(bytes_moved == 2 * bytes);
  CHECK((read(to) == read(from)));
}

TEST_CASE_METHOD(WatchedGpu, "permuting and combining write each byte once, and read a row once for each choice") {
  const Index experts = GENERATE(8, 64);
  constexpr Index tokens = 128;
  constexpr Index width = 256;
  constexpr Index top_k = 4;
  const RoutingShape shape{tokens, experts, top_k, 2 * tokens * top_k / experts, 4};
  const Routes routes{shape, tensor(DType::i32, shape.choices()), tensor(DType::f32, shape.choices()),
                      tensor(DType::i32, shape.choices()), tensor(DType::i32, shape.rows())};
  watch(Route{random_tensor(DType::bf16, tokens * experts), routes}, [](const Access& /*access*/) {});
  const Index kept_bytes = (shape.choices() - std::ranges::count(read(routes.rows), unrouted)) * width * 2;
  const Tensor of_tokens = random_tensor(DType::bf16, tokens * width);
  const Tensor of_rows = random_tensor(DType::bf16, shape.rows() * width);
  const Tensor dx = tensor(DType::bf16, of_rows.count);

  const auto check_one_pass = [&](const Op& op, const Tensor& input, const Tensor& output) {
    Index read_bytes = 0;
    Index output_bytes = 0;  // an atomic sum would read it too
    Index accesses = 0;
    watch(op, [&](const Access& access) {
      ++accesses;
      if (place_in(input, access) >= 0) read_bytes += access.bytes;
      if (place_in(output, access) >= 0) output_bytes += access.bytes;
    });
    CAPTURE(experts, op.index());
    CHECK(read_bytes == kept_bytes);
    CHECK(output_bytes == output.bytes());
    CHECK(accesses < 16 * of_rows.count / pack_width);
  };
  check_one_pass(Permute{routes, width, of_tokens, of_rows}, of_tokens, of_rows);
  check_one_pass(Combine{routes, width, true, of_rows, {}, of_tokens}, of_rows, of_tokens);
  check_one_pass(CombineBackward{routes, width, of_rows, of_tokens, dx, tensor(DType::f32, shape.rows())}, of_rows, dx);
}
