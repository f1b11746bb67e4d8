// The most that the cores can do, for benchmarks: multiply-adds with nothing to load.
#pragma once

#include "kernels/parallel.h"

namespace zgrad {
namespace {

// Each thread takes `rounds` over a GEMM tile's registers. Returns the FLOPs of them all.
double multiply_adds(int64_t rounds) {
  constexpr int kSums = kTileRows * kTileVectors;
  const int64_t threads = thread_count();
  parallel_tasks(threads, [=](int64_t) {
    volatile float opaque = 0.5f;  // or the compiler would work the loop out, or drop it
    const Vec factor = splat(opaque);
    Vec sums[kSums];
#pragma GCC unroll 32
    for (Vec& sum : sums) sum = splat(opaque);
    for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 32
      for (Vec& sum : sums) sum = fma(factor, factor, sum);
    }
#pragma GCC unroll 32
    for (const Vec& sum : sums) opaque = sum_lanes(sum);
  });
  return 2.0 * kLanes * kSums * rounds * threads;
}

}  // namespace
}  // namespace zgrad
