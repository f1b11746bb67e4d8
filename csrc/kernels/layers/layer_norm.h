// LayerNorm and RMSNorm, which is LayerNorm with its mean taken as zero.
#pragma once

#include "kernels/moments.h"
#include "kernels/reduce.h"

namespace zgrad {
namespace {

// Writes (x - mean) * scale to `out`, which may be `x`.
inline float* standardize_precisely(float* out, const float* x, int64_t width, double mean,
                                    double scale) {
  for (int64_t i = 0; i < width; ++i) out[i] = (x[i] - mean) * scale;
  return out;
}

inline void normalize_row(const NormArgs& args, int64_t row, const float* x) {
  const int64_t width = args.width;
  const float* weight = args.weight + row * args.weight_stride;
  const float* bias = args.bias + row * args.bias_stride;
  float* out = args.out + row * width;
  float mean = args.centered ? reduce_row<Sum>(x, width) / width : 0.0f;
  const float squares = sum_row(width, [&](int64_t i, auto part) {
    const Vec centered = part.load(x + i) - mean;
    return centered * centered;
  });
  float scale = 1 / __builtin_sqrtf(squares / width + args.eps);
  args.stats[2 * row] = mean;
  args.stats[2 * row + 1] = scale;
  if (!floats_suffice(mean, scale)) {
    const Moments moments = precise_moments(args.centered, x, width);
    args.stats[2 * row] = moments.mean;
    args.stats[2 * row + 1] = moments.scale(args.eps);
    x = standardize_precisely(out, x, width, moments.mean, moments.scale(args.eps));
    mean = 0, scale = 1;
  }

  for_each_vector(width, [&](int64_t i, auto part) {
    Vec y = (part.load(x + i) - mean) * scale;
    if (weight) y *= part.load(weight + i);
    if (bias) y += part.load(bias + i);
    part.store(out + i, y);
  });
}

void normalize(const NormArgs& args) {
  parallel_for(args.rows, 2 * args.width,
               [&](int64_t row) { normalize_row(args, row, args.x + row * args.width); });
}

// Writes one row of grads.x, and adds the row's share to `weight_sum` (width); either may be null.
inline void normalize_row_backward(const NormArgs& args, const NormGradients& grads, int64_t row,
                                   float* weight_sum) {
  const int64_t width = args.width;
  const float *x = args.x + row * width, *grad = grads.out + row * width, *weight = args.weight;
  const float scale = args.stats[2 * row + 1];
  float mean = args.stats[2 * row], factor = scale;
  if (!floats_suffice(mean, scale)) {
    const Moments moments = precise_moments(args.centered, x, width);
    x = standardize_precisely(thread_scratch(width), x, width, moments.mean, scale);
    mean = 0, factor = 1;
  }
  const auto normalized = [&](int64_t i, auto part) { return (part.load(x + i) - mean) * factor; };
  const auto weighted = [&](int64_t i, auto part) {
    return weight ? part.load(grad + i) * part.load(weight + i) : part.load(grad + i);
  };

  if (weight_sum) {
    for_each_vector(width, [&](int64_t i, auto part) {
      part.store(weight_sum + i,
                 fma(part.load(grad + i), normalized(i, part), part.load(weight_sum + i)));
    });
  }
  if (!grads.x) return;

  // Normalising hides a row's length, and if centered its mean, so the gradient loses those parts.
  const float shift = args.centered ? sum_row(width, weighted) / width : 0.0f;
  const float stretch =
      sum_row(width,
              [&](int64_t i, auto part) { return weighted(i, part) * normalized(i, part); }) /
      width;
  float* out = grads.x + row * width;
  if (!__builtin_isfinite(shift + stretch)) {  // although `scale` may bring the result into range
    const auto wide = [&](int64_t i) { return grad[i] * (weight ? double{weight[i]} : 1); };
    const auto unit = [&](int64_t i) { return (x[i] - mean) * factor; };
    double sum = 0, along = 0;
    for (int64_t i = 0; i < width; ++i) sum += args.centered * wide(i), along += wide(i) * unit(i);
    for (int64_t i = 0; i < width; ++i)
      out[i] = scale * (wide(i) - (sum + unit(i) * along) / width);
    return;
  }
  for_each_vector(width, [&](int64_t i, auto part) {
    part.store(out + i,
               scale * fma(normalized(i, part), splat(-stretch), weighted(i, part) - shift));
  });
}

void normalize_backward(const NormArgs& args, const NormGradients& grads) {
  constexpr int64_t kChunkRows = 16;
  const int64_t width = args.width, chunks = divide_up(args.rows, kChunkRows);
  const Buffer weight_sums(grads.weight ? chunks * width : 0);  // (chunks, width)

  parallel_for(chunks, 4 * kChunkRows * width, [&](int64_t chunk) {
    float* weight_sum = grads.weight ? weight_sums.data() + chunk * width : nullptr;
    if (weight_sum) fill_row(weight_sum, width, 0);
    for (int64_t row = chunk * kChunkRows; row < min(args.rows, (chunk + 1) * kChunkRows); ++row)
      normalize_row_backward(args, grads, row, weight_sum);
  });
  if (grads.weight) reduce_middle<Sum>(grads.weight, weight_sums.data(), 1, chunks, width);
  if (grads.bias) reduce_middle<Sum>(grads.bias, grads.out, 1, args.rows, width);
}

}  // namespace
}  // namespace zgrad
