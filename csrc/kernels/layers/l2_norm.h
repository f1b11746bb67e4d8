// Scaling rows to unit length. A row shorter than `eps` is divided by that instead.
#pragma once

#include "kernels/moments.h"
#include "kernels/reduce.h"

namespace zgrad {
namespace {

// `grad` is null in the forward direction.
inline void l2_norm_precisely(float* out, const float* x, const float* grad, int64_t width,
                              float eps) {
  const double length = __builtin_sqrt(precise_moments(false, x, width).variance * width);
  const double scale = 1 / (length < eps ? eps : length);
  double along = 0;
  for (int64_t i = 0; grad && !(length < eps) && i < width; ++i) along += x[i] * scale * grad[i];
  for (int64_t i = 0; i < width; ++i)
    out[i] = (grad ? grad[i] - x[i] * scale * along : x[i]) * scale;
}

void l2_norm(const L2NormArgs& args) {
  const int64_t width = args.width;
  parallel_for(args.rows, 2 * width, [&](int64_t row) {
    const float* x = args.x + row * width;
    float* out = args.out + row * width;
    const float length = __builtin_sqrtf(reduce_row<SumOfSquares>(x, width));
    const float divisor = length < args.eps ? args.eps : length;
    const float* grad = args.grad ? args.grad + row * width : nullptr;
    if (!floats_suffice(0, 1 / divisor)) return l2_norm_precisely(out, x, grad, width, args.eps);

    const auto unit = [=](int64_t i, auto part) { return part.load(x + i) / divisor; };
    if (!grad)
      return for_each_vector(width,
                             [=](int64_t i, auto part) { part.store(out + i, unit(i, part)); });

    // A change along the row is hidden, unless the divisor is a constant.
    const float along = length < args.eps ? 0 : dot_rows(grad, x, width) / divisor;
    for_each_vector(width, [=](int64_t i, auto part) {
      part.store(out + i, fma(unit(i, part), splat(-along), part.load(grad + i)) / divisor);
    });
  });
}

}  // namespace
}  // namespace zgrad
