// Scaling rows to unit length. A row shorter than `eps` is divided by that instead.
#pragma once

#include "kernels/reduce.h"

namespace zgrad {
namespace {

void l2_norm(const L2NormArgs& args) {
  const int64_t width = args.width;
  parallel_for(args.rows, 2 * width, [&](int64_t row) {
    const float* x = args.x + row * width;
    float* out = args.out + row * width;
    const float length = __builtin_sqrtf(reduce_row<SumOfSquares>(x, width));
    const float divisor = length < args.eps ? args.eps : length;
    const auto unit = [=](int64_t i, auto part) { return part.load(x + i) / divisor; };
    if (!args.grad)
      return for_each_vector(width,
                             [=](int64_t i, auto part) { part.store(out + i, unit(i, part)); });

    // A change along the row is hidden, unless the divisor is a constant.
    const float* grad = args.grad + row * width;
    const float along = length < args.eps ? 0 : dot_rows(grad, x, width) / divisor;
    for_each_vector(width, [=](int64_t i, auto part) {
      part.store(out + i, fma(unit(i, part), splat(-along), part.load(grad + i)) / divisor);
    });
  });
}

}  // namespace
}  // namespace zgrad
