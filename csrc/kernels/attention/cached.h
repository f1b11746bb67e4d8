// Attention for generation: one new token of each row attends to that row's cache.
//
// Flash attention gives each query a lane. Here there is one query, so the lanes go to the keys.
#pragma once

#include "kernels/gemm/dots.h"

namespace zgrad {
namespace {

inline float* row_of(const Heads& x, int64_t batch, int64_t head, int64_t row = 0) {
  return static_cast<float*>(x.data) + batch * x.batch_stride + head * x.head_stride +
         row * x.row_stride;
}

// out (Vectors of `part`) = the sum of `count` rows of `values`, each times its weight.
template <int Vectors, class Part>
ZGRAD_INLINE void mix_rows(float* out, const float* weights, const float* values, int64_t stride,
                           int64_t count, Part part) {
  Vec sums[Vectors] = {};
  for (int64_t k = 0; k < count; ++k, values += stride) {
    ZGRAD_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      fetch_ahead(values + j * kLanes);
      sums[j] = fma(splat(weights[k]), part.load(values + j * kLanes), sums[j]);
    }
  }
  ZGRAD_UNROLL
  for (int j = 0; j < Vectors; ++j) part.store(out + j * kLanes, sums[j]);
}

inline void attend_to_cache(const CachedAttentionArgs& args, int64_t batch, int64_t head) {
  const int64_t width = args.width, position = args.positions[batch];
  float* const out = args.out + (batch * args.heads + head) * width;
  if (position < 0 || position >= args.room) return fill_row(out, width, kNaN);
  const int64_t count = min(position + 1, args.window), first = position + 1 - count;
  const int64_t kv_head = head / (args.heads / args.kv_heads);
  const float* const query = row_of(args.query, batch, head);
  const float* const keys = row_of(args.keys, batch, kv_head, first);
  const float* const values = row_of(args.values, batch, kv_head, first);

  float* const weights = thread_scratch(count);
  for_each_vector(count, [&](int64_t k, auto part) {
    PartialSums sums = {};
    const int64_t stride = args.keys.row_stride;
    dot_floats(sums, query, {keys + k * stride, stride, 1}, part.count, width);
    part.store(weights + k, sum_each(sums) * args.scale);
  });
  const float largest = largest_in_row(weights, count);
  const float total = sum_row(count, [&](int64_t k, auto part) {
    const Vec powers = exp_nonpositive(part.load(weights + k) - largest);
    part.store(weights + k, powers);
    return powers;
  });

  constexpr int kVectors = 4;
  const int64_t stride = args.values.row_stride;
  int64_t done = 0;
  for (; done + kVectors * kLanes <= width; done += kVectors * kLanes)
    mix_rows<kVectors>(out + done, weights, values + done, stride, count, Whole{});
  for_each_vector(width - done, [&](int64_t i, auto part) {
    mix_rows<1>(out + done + i, weights, values + done + i, stride, count, part);
  });
  scale_row(out, out, width, 1 / total);
}

void cached_attention(const CachedAttentionArgs& args) {
  int64_t longest = 0;
  for (int64_t batch = 0; batch < args.batch; ++batch) {
    const int64_t at = args.positions[batch];
    if (at < 0 || at >= args.room) continue;
    longest = max(longest, min(at + 1, args.window));
    for (int64_t head = 0; head < args.kv_heads; ++head) {
      copy_row(row_of(args.keys, batch, head, at), row_of(args.key, batch, head), args.width);
      copy_row(row_of(args.values, batch, head, at), row_of(args.value, batch, head), args.width);
    }
  }
  parallel_for(args.batch * args.heads, 2 * longest * args.width,
               [&](int64_t i) { attend_to_cache(args, i / args.heads, i % args.heads); });
}

}  // namespace
}  // namespace zgrad
