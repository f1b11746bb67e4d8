// Products of a few rows of A, as in generation. Packing B would take longer than multiplying by
// it, so these read it once, where it lies, and fetch ahead.
#pragma once

#include "kernels/gemm/rectangle.h"

namespace zgrad {
namespace {

inline bool fits_in_lanes(const GemmArgs& args) {
  return args.m <= kLanes && args.n >= 8 * kLanes && args.b.row_stride == 1 && !args.rounds &&
         args.b.format == Format::kFloat && !is_narrow(args);
}

// For floats of B that are consecutive along the depth. Each row of A has a lane, and B's elements
// are broadcast. Every sum is that of multiply_by_tiles, to the bit.
inline void multiply_by_lanes(const GemmArgs& args, const Rectangle& part) {
  constexpr int kAtOnce = min(kLanes, 8);  // enough sums to hide the latency
  const int64_t depth_block = depth_block_of(args), stride = part.b.column_stride;
  float* const a = thread_scratch(part.depth * kLanes);
  fill_row(a, part.depth * kLanes, 0);
  for (int64_t i = 0; i < part.rows; ++i) {
    const float* const row = floats_of(corner(part.a, i, 0));
    for (int64_t p = 0; p < part.depth; ++p) a[p * kLanes + i] = row[p * part.a.column_stride];
  }

  const Sums sums(args, part, false, nullptr);
  for (int64_t j = 0; j < part.columns; j += kLanes) {
    const Tail columns{static_cast<int>(min(kLanes, part.columns - j))};
    const float* next = floats_of(corner(part.b, 0, j)) + kLanes * stride;
    for (int64_t p = 0; p < part.depth; p += depth_block) {
      Vec products[kLanes];
      for (int first = 0; first < kLanes; first += kAtOnce) {
        const float* b[kAtOnce];
        Vec running[kAtOnce] = {};
        ZGRAD_UNROLL
        for (int r = 0; r < kAtOnce; ++r)
          b[r] = floats_of(corner(part.b, 0, j + min(first + r, columns.count - 1)));
        for (int64_t k = p, end = min(part.depth, p + depth_block); k < end; ++k, next += kAtOnce) {
          __builtin_prefetch(next, 0, 2);
          const Vec lanes = load(a + k * kLanes);
          ZGRAD_UNROLL
          for (int r = 0; r < kAtOnce; ++r) running[r] = fma(lanes, splat(b[r][k]), running[r]);
        }
        ZGRAD_UNROLL
        for (int r = 0; r < kAtOnce; ++r) products[first + r] = running[r];
      }
      transpose(products);
      for (int64_t i = 0; i < part.rows; ++i) {
        float* const out = sums.at(i, j).data;
        const float* const bias = part.bias ? part.bias + i * args.bias_stride + j : nullptr;
        const float* const addend = p > 0 || args.accumulate ? out : bias;
        columns.store(out, addend ? products[i] + columns.load(addend) : products[i]);
      }
    }
  }
  sums.finish(0, 0, part.rows, part.columns);
}

inline bool mixes_rows(const GemmArgs& args) {
  return streams_compressed(args) && args.m <= kSkinny && args.b.column_stride == 1 &&
         !is_narrow(args);
}

// For a compressed B whose rows are consecutive, as GPT-2's are: a sum of those rows.
inline void multiply_by_mixing(const GemmArgs& args, const Rectangle& part) {
  constexpr int kAtOnce = 8;
  const Sums sums(args, part, false, nullptr);
  const Rows out = sums.at(0, 0);
  for (int64_t i = 0; !args.accumulate && i < part.rows; ++i) {
    if (part.bias) copy_row(out[i], part.bias + i * args.bias_stride, part.columns);
    if (!part.bias) fill_row(out[i], part.columns, 0);
  }
  with_reader(part.b, [&](auto get) {
    for (int64_t p = 0; p < part.depth; p += kAtOnce) {
      const int count = static_cast<int>(min(kAtOnce, part.depth - p));
      Lookahead lookahead;
      lookahead.add(corner(part.b, p + count, 0), min(kAtOnce, part.depth - p - count),
                    part.columns);
      lookahead.spread_over(part.columns);
      float weights[kSkinny][kAtOnce];
      for (int64_t i = 0; i < part.rows; ++i)
        for (int r = 0; r < count; ++r) weights[i][r] = *floats_of(corner(part.a, i, p + r));
      for_each_vector(part.columns, [&](int64_t j, auto columns) {
        lookahead.fetch(kLanes);
        for (int64_t i = 0; i < part.rows; ++i) {
          Vec sum{};
          for (int r = 0; r < count; ++r)
            sum = fma(splat(weights[i][r]), get(p + r, j, columns), sum);
          columns.store(out[i] + j, columns.load(out[i] + j) + sum);
        }
      });
    }
  });
  sums.finish(0, 0, part.rows, part.columns);
}

}  // namespace
}  // namespace zgrad
