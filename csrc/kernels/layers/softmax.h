// Softmax and log-softmax along rows.
#pragma once

#include "kernels/api.h"
#include "kernels/parallel.h"
#include "kernels/rows.h"

namespace zgrad {
namespace {

void softmax(const SoftmaxArgs& args) {
  const int64_t width = args.width;
  parallel_for(args.rows, 4 * width, [&](int64_t row) {
    const float* x = args.x + row * width;
    float* out = args.out + row * width;
    const float largest = largest_in_row(x, width);
    if (args.log) {
      const float log_sum = log_sum_exp(x, width, largest);
      for_each_vector(width, [&](int64_t i, auto part) {
        part.store(out + i, part.load(x + i) - largest - log_sum);
      });
    } else {
      const float sum = sum_row(width, [&](int64_t i, auto part) {
        const Vec e = exp_nonpositive(part.load(x + i) - largest);
        part.store(out + i, e);
        return e;
      });
      scale_row(out, out, width, 1 / sum);
    }
  });
}

void softmax_backward(const SoftmaxArgs& args) {
  const int64_t width = args.width;
  parallel_for(args.rows, 2 * width, [&](int64_t row) {
    const float *y = args.x + row * width, *grad = args.grad + row * width;
    float* out = args.out + row * width;
    if (args.log) {
      const float sum = sum_row(width, [&](int64_t i, auto part) { return part.load(grad + i); });
      for_each_vector(width, [&](int64_t i, auto part) {
        part.store(out + i, fma(exp(part.load(y + i)), splat(-sum), part.load(grad + i)));
      });
    } else {
      const float expected = dot_rows(grad, y, width);
      for_each_vector(width, [&](int64_t i, auto part) {
        part.store(out + i, part.load(y + i) * (part.load(grad + i) - expected));
      });
    }
  });
}

}  // namespace
}  // namespace zgrad
