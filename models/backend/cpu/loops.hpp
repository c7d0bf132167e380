#pragma once

#include <type_traits>

#include "models/graph/tensor.hpp"

// Declared here because each compiler has an <omp.h> that the other cannot read.
extern "C" {
void omp_set_num_threads(int threads);
int omp_get_max_threads();
int omp_in_parallel();
}

// How a kernel's loops get the node's vector instructions and the rank's threads. The program is built for the oldest
// CPU of its architecture; each loop is compiled again for the newer ones, and one version is chosen as it runs.
namespace gpuaccept::models::cpu {

/// The floats in a vector register: 16 with AVX-512, 8 with AVX2, else 4.
int vector_lanes();

template <int Count>
using Lanes = std::integral_constant<int, Count>;

#ifdef __x86_64__
// Flattening draws all that `work` calls into these functions, and so under their instruction set.
template <typename Work>
[[gnu::target("avx512f,avx512vl,avx512bw,avx512dq,avx2,fma"), gnu::flatten]] void with_avx512(const Work& work) {
  work(Lanes<16>{});
}

template <typename Work>
[[gnu::target("avx2,fma"), gnu::flatten]] void with_avx2(const Work& work) {
  work(Lanes<8>{});
}
#endif

/// Calls work(Lanes<vector_lanes()>), compiled for those vectors.
template <typename Work>
void vectorised(const Work& work) {
#ifdef __x86_64__
  if (vector_lanes() == 16) return with_avx512(work);
  if (vector_lanes() == 8) return with_avx2(work);
#endif
  work(Lanes<4>{});
}

/// One thread's part of a loop.
struct Slice {
  Index number, first, end;
};

/// How many slices to cut a loop into. Inside a slice, there are no more threads to be had.
inline Index free_threads() { return omp_in_parallel() != 0 ? 1 : omp_get_max_threads(); }

/// Cuts [0, count) into even slices, which may be empty, and calls work(slice) for each on a thread of its own.
template <typename Work>
void on_threads(Index slices, Index count, const Work& work) {
  if (slices == 1) return work(Slice{0, 0, count});
#pragma omp parallel for schedule(static)
  for (Index number = 0; number < slices; ++number) {
    work(Slice{number, count * number / slices, count * (number + 1) / slices});
  }
}

/// Calls work(i) for each i in [0, count), on all threads and with the widest vectors.
template <typename Work>
void for_each_row(Index count, const Work& work) {
  on_threads(free_threads(), count, [&](const Slice& slice) {
    vectorised([&](auto /*lanes*/) {
      for (Index row = slice.first; row < slice.end; ++row) work(row);
    });
  });
}

}  // namespace gpuaccept::models::cpu
