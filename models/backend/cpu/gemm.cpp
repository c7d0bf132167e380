// A matrix product in the manner of Goto's. A block of `b` is copied to where it stays in the L2 cache, six rows of `a`
// stay in L1, and a tile of the result stays in registers.
#include "models/backend/cpu/gemm.hpp"

#include <cstring>

#include "models/backend/cpu/host_memory.hpp"
#include "models/backend/cpu/loops.hpp"

namespace gpuaccept::models::cpu {
namespace {

constexpr Index tile_rows = 6;
constexpr Index block_depth = 512;
constexpr Index block_columns = 128;
constexpr Index block_rows = 768;
constexpr Index most_few_rows = 64;
constexpr Index line = 16;  ///< the floats of a cache line

struct PackedBlocks {
  float b[block_depth * block_columns];
  float a[block_rows * block_depth];
};
// One huge page is contiguous in the caches too, so no part of a block evicts another.
static_assert(sizeof(PackedBlocks) <= huge_page_bytes);

PackedBlocks& packed_blocks() {
  thread_local const Memory memory = allocate_on_host(huge_page_bytes);
  return *static_cast<PackedBlocks*>(static_cast<void*>(memory.get()));
}

template <int Count>
struct Floats {
  using Vector [[gnu::vector_size(Count * sizeof(float)), gnu::aligned(alignof(float)), gnu::may_alias]] = float;
  static const Vector& at(const float* first) { return *reinterpret_cast<const Vector*>(first); }
  static Vector& at(float* first) { return *reinterpret_cast<Vector*>(first); }
};

void transpose_four_by_four(const float* from, Index from_stride, float* to, Index to_stride) {
  using Four = Floats<4>::Vector;
  Four pairs[4];
  for (Index half = 0; half < 2; ++half) {
    const Four upper = Floats<4>::at(from + 2 * half * from_stride);
    const Four lower = Floats<4>::at(from + (2 * half + 1) * from_stride);
    pairs[half] = Four{upper[0], lower[0], upper[1], lower[1]};
    pairs[2 + half] = Four{upper[2], lower[2], upper[3], lower[3]};
  }
  for (Index half = 0; half < 2; ++half) {
    const Four left = pairs[2 * half];
    const Four right = pairs[2 * half + 1];
    Floats<4>::at(to + 2 * half * to_stride) = Four{left[0], left[1], right[0], right[1]};
    Floats<4>::at(to + (2 * half + 1) * to_stride) = Four{left[2], left[3], right[2], right[3]};
  }
}

/// Copies [depth, columns] into strips of [depth, Width], and fills the last strip up with zeros.
template <Index Width>
void pack_strips(Operand from, Index depth, Index columns, float* strips) {
  const Index whole = columns / Width * Width;
  const auto copy_singly = [&](Index first_row, Index first_column, Index end_column) {
    for (Index row = first_row; row < depth; ++row) {
      for (Index column = first_column; column < end_column; ++column) {
        strips[column / Width * Width * depth + row * Width + column % Width] =
            column < columns ? *from.from(row, column).data : 0;
      }
    }
  };
  if (from.transposed) {
    if constexpr (Width % 4 == 0) {
      for (Index column = 0; column < whole; column += 4) {
        float* to = strips + column / Width * Width * depth + column % Width;
        for (Index row = 0; row + 4 <= depth; row += 4) {
          __builtin_prefetch(from.from(row / 16 * 16, column + 8 + row / 4 % 4).data);
          transpose_four_by_four(from.from(row, column).data, from.row_stride, to + row * Width, Width);
        }
      }
    }
    copy_singly(Width % 4 == 0 ? depth / 4 * 4 : 0, 0, whole);
  } else {
    // Several rows at a time, so that each line of a strip is written at once.
    constexpr Index rows_at_once = 8;
    for (Index first_row = 0; first_row < depth; first_row += rows_at_once) {
      for (Index column = 0; column < whole; column += Width) {
        for (Index row = first_row; row < std::min(depth, first_row + rows_at_once); ++row) {
          const float* source = from.data + row * from.row_stride + column;
          __builtin_prefetch(source + rows_at_once * from.row_stride);
          std::memcpy(strips + column * depth + row * Width, source, Width * sizeof(float));
        }
      }
    }
  }
  if (whole < columns) copy_singly(0, whole, whole + Width);
}

/// Where a product goes.
struct Target {
  float alpha;
  const float* addend;
  float* out;
  Index stride;

  Target from(Index row, Index column) const {
    const Index offset = row * stride + column;
    return {alpha, addend == nullptr ? nullptr : addend + offset, out + offset, stride};
  }
};

/// A tile's rows of `a`, whose values lie `step` apart.
struct TileRows {
  const float* first[tile_rows];
  Index step;
};

/// A tile's columns of `b`, whose rows lie `step` apart.
struct Strip {
  const float* first;
  Index step;
  Index ahead = 0;  ///< from each row to a line that a later tile needs, if `b` is not in the cache
};

/// By default as large as the registers allow, of which AVX-512 has twice as many.
template <int LaneCount, Index Vectors = LaneCount == 16 ? 4 : 2, Index Rows = tile_rows>
struct Tile {
  using Register = Floats<LaneCount>;
  static constexpr Index height = Rows;
  static constexpr Index width = Vectors * LaneCount;

  static void multiply(const TileRows& a, Strip b, Index depth, const Target& target) {
    typename Register::Vector sums[Rows][Vectors];
#pragma GCC unroll 6
    for (Index row = 0; row < Rows; ++row) {
      __builtin_prefetch(target.out + row * target.stride + width - 1, 1);
#pragma GCC unroll 4
      for (Index v = 0; v < Vectors; ++v) sums[row][v] = typename Register::Vector{};
    }
#pragma GCC unroll 4
    for (Index i = 0; i < depth; ++i) {
      const float* values = b.first + i * b.step;
      if (b.ahead != 0) __builtin_prefetch(values + b.ahead, 0, 2);
#pragma GCC unroll 6
      for (Index row = 0; row < Rows; ++row) {
        const float factor = a.first[row][i * a.step];
#pragma GCC unroll 4
        for (Index v = 0; v < Vectors; ++v) sums[row][v] += factor * Register::at(values + v * LaneCount);
      }
    }
#pragma GCC unroll 6
    for (Index row = 0; row < Rows; ++row) {
#pragma GCC unroll 4
      for (Index v = 0; v < Vectors; ++v) {
        const Target place = target.from(row, v * LaneCount);
        Register::at(place.out) = place.addend == nullptr ? target.alpha * sums[row][v]
                                                          : target.alpha * sums[row][v] + Register::at(place.addend);
      }
    }
  }

  /// A tile that overhangs the result is computed whole, on a copy.
  static void multiply_part(const TileRows& a, Strip b, Index depth, Index rows, Index columns, const Target& target) {
    float whole[Rows * width] = {};
    for (Index row = 0; row < rows && target.addend != nullptr; ++row) {
      std::copy_n(target.from(row, 0).addend, columns, whole + row * width);
    }
    multiply(a, b, depth, {target.alpha, whole, whole, width});
    for (Index row = 0; row < rows; ++row) std::copy_n(whole + row * width, columns, target.from(row, 0).out);
  }

  /// `rows_at(row)` gives the rows of `a` from that one on.
  template <typename RowsAt>
  static void multiply_block(Index rows, Index columns, Index depth, const RowsAt& rows_at, const float* strips,
                             const Target& target) {
    for (Index row = 0; row < rows; row += Rows) {
      const TileRows a = rows_at(row);
      for (Index column = 0; column < columns; column += width) {
        const Strip b{strips + column * depth, width};
        if (row + Rows <= rows && column + width <= columns) {
          multiply(a, b, depth, target.from(row, column));
        } else {
          multiply_part(a, b, depth, std::min(Rows, rows - row), std::min(width, columns - column),
                        target.from(row, column));
        }
      }
    }
  }
};

template <int LaneCount>
void multiply_blocks(Index rows, Index n, Index depth, Operand a, Operand b, const Target& target,
                     PackedBlocks& packed) {
  // Plain rows are read where they lie. Transposed ones would give six values for each cache line, and are packed.
  if (a.transposed) pack_strips<tile_rows>({a.data, a.row_stride}, depth, rows, packed.a);
  const auto packed_rows = [&](Index first) {
    TileRows tile{.step = tile_rows};
    for (Index row = 0; row < tile_rows; ++row) tile.first[row] = packed.a + first * depth + row;
    return tile;
  };
  const auto plain_rows = [&](Index first) {
    TileRows tile{.step = 1};
    for (Index row = 0; row < tile_rows; ++row) tile.first[row] = a.from(std::min(first + row, rows - 1), 0).data;
    return tile;
  };
  for (Index column = 0; column < n; column += block_columns) {
    const Index columns = std::min(block_columns, n - column);
    pack_strips<Tile<LaneCount>::width>(b.from(0, column), depth, columns, packed.b);
    if (a.transposed) {
      Tile<LaneCount>::multiply_block(rows, columns, depth, packed_rows, packed.b, target.from(0, column));
    } else {
      Tile<LaneCount>::multiply_block(rows, columns, depth, plain_rows, packed.b, target.from(0, column));
    }
  }
}

void multiply_on_this_thread(Index m, Index n, Index k, Operand a, Operand b, const Target& target) {
  PackedBlocks& packed = packed_blocks();
  for (Index row = 0; row < m && n > 0; row += block_rows) {
    Target sum = target.from(row, 0);
    for (Index done = 0; done < k; done += block_depth, sum.addend = sum.out) {
      vectorised([&](auto lanes) {
        multiply_blocks<lanes()>(std::min(block_rows, m - row), n, std::min(block_depth, k - done), a.from(row, done),
                                 b.from(done, 0), sum, packed);
      });
    }
  }
}

/// For an `a` of few rows, as an LSTM's recurrent product has. Packing `b` would take as long as multiplying by it. So
/// this works out the transpose, b' a', in which `b` is read where it lies.
template <int LaneCount>
void multiply_few_rows(Index m, Index n, Index k, Operand a, Operand b, const Target& target, PackedBlocks& packed) {
  using Narrow = Tile<LaneCount, LaneCount == 16 ? 1 : 2>;
  const Index stride = round_up(m, Narrow::width);
  // A plain `b`'s rows are so far apart that they would evict each other, so a few tiles' worth at a time are copied.
  constexpr Index near_rows = 32;
  constexpr Index near_columns = 8 * tile_rows;
  alignas(64) float near[near_rows * near_columns] = {};
  const Index most_depth = b.transposed ? std::ssize(packed.b) / most_few_rows : near_rows;
  for (Index done = 0; done < k; done += most_depth) {
    const Index depth = std::min(most_depth, k - done);
    pack_strips<Narrow::width>({a.from(0, done).data, a.row_stride, !a.transposed}, depth, m, packed.b);
    const auto columns_at = [&](Index first) {
      TileRows tile{.step = b.transposed ? 1 : near_columns};
      if (b.transposed) {
        for (Index row = 0; row < tile_rows; ++row) {
          tile.first[row] = b.from(done, std::min(first + row, n - 1)).data;
          for (Index at = 0; at < 4 * line; at += line)
            __builtin_prefetch(b.from(done + at, first + row + tile_rows).data);
        }
        return tile;
      }
      for (Index row = 0; row < depth && first % near_columns == 0; ++row) {
        const float* source = b.from(done + row, first).data;
        if (first + near_columns <= n) {
          std::memcpy(near + row * near_columns, source, sizeof(float) * near_columns);  // of a known size, so inlined
        } else {
          std::copy_n(source, n - first, near + row * near_columns);
        }
      }
      for (Index row = 0; row < tile_rows; ++row) tile.first[row] = near + first % near_columns + row;
      // Each tile asks for its share of the next rows, in the order of memory.
      for (Index at = 0; at < tile_rows * depth; at += line)
        __builtin_prefetch(b.from(done + depth, first * depth + at).data, 0, 2);
      return tile;
    };
    Narrow::multiply_block(round_up(n, tile_rows), stride, depth, columns_at, packed.b,
                           {1, done == 0 ? nullptr : packed.a, packed.a, stride});
  }
  for (Index row = 0; row < m; ++row) {
    const Target place = target.from(row, 0);
    for (Index column = 0; column < n; ++column)
      place.out[column] =
          target.alpha * packed.a[column * stride + row] + (place.addend == nullptr ? 0 : place.addend[column]);
  }
}

/// With AVX-512 a tile is four cache lines wide. That is enough to read a plain `b` where it lies, and with no
/// transposing. `m` and `n` must be whole numbers of such tiles.
using WideTile = Tile<16, 4, 4>;

void multiply_few_rows_in_place(Index m, Index n, Index k, Operand a, Operand b, Target sum) {
  constexpr Index band_depth = 128;
  for (Index done = 0; done < k; done += band_depth, sum.addend = sum.out) {
    for (Index column = 0; column < n; column += WideTile::width) {
      for (Index row = 0; row < m; row += WideTile::height) {
        TileRows rows{.step = a.transposed ? a.row_stride : 1};
        for (Index each = 0; each < WideTile::height; ++each) rows.first[each] = a.from(row + each, done).data;
        // The tiles of a strip take turns in asking for the lines of the next.
        const Index ahead = WideTile::width + row / WideTile::height * line % WideTile::width;
        WideTile::multiply(rows, {b.from(done, column).data, b.row_stride, ahead}, std::min(band_depth, k - done),
                           sum.from(row, column));
      }
    }
  }
}

}  // namespace

void gemm(Index m, Index n, Index k, float alpha, Operand a, Operand b, const float* addend, float* out,
          Index out_stride) {
  const Target target{alpha, addend, out, out_stride};
  // Threads share the longer side in whole tiles, so that they all pack the smaller operand and never wait.
  const bool by_rows = m > n;
  const bool few_rows = m <= most_few_rows && k >= block_depth && n >= 4 * block_columns &&
                        (n + tile_rows) * most_few_rows <= block_rows * block_depth;
  const bool fits_wide_tiles = !b.transposed && m % WideTile::height == 0 && n % WideTile::width == 0;
  const Index unit = by_rows ? tile_rows : Tile<16>::width;
  const Index side = std::max(m, n);
  on_threads(free_threads(), divide_up(side, unit), [&](const Slice& slice) {
    const Index first = slice.first * unit;
    const Index count = std::min(side, slice.end * unit) - first;
    if (few_rows && count > 0) {
      return vectorised([&](auto lanes) {
        if constexpr (lanes() == 16) {
          if (fits_wide_tiles)
            return multiply_few_rows_in_place(m, count, k, a, b.from(0, first), target.from(0, first));
        }
        multiply_few_rows<lanes()>(m, count, k, a, b.from(0, first), target.from(0, first), packed_blocks());
      });
    }
    if (by_rows) return multiply_on_this_thread(count, n, k, a.from(first, 0), b, target.from(first, 0));
    multiply_on_this_thread(m, count, k, a, b.from(0, first), target.from(0, first));
  });
}

void reserve_gemm_memory() {
  on_threads(free_threads(), 0, [](const Slice& /*slice*/) { packed_blocks(); });
}

}  // namespace gpuaccept::models::cpu
