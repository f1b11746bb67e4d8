// ELU and softplus, each beside its gradient, which takes the forward input.
#pragma once

#include "simd/math.h"

namespace zgrad {
namespace {

// e^x - 1 = 2t / (1 - t) for t = tanh(x / 2), which does not cancel near zero.
ZGRAD_INLINE Vec elu(Vec x, Vec alpha) {
  const Vec t = tanh(x * 0.5f);
  return x > 0.0f ? x : alpha * ((t + t) / (1.0f - t));
}
ZGRAD_INLINE Vec elu_backward(Vec grad, Vec x, Vec alpha) {
  return x > 0.0f ? grad : grad * alpha * exp(x);
}

ZGRAD_INLINE Vec softplus(Vec x, Vec threshold) {
  const Vec small = exp(-abs(x)), sum = 1.0f + small;
  // The second term restores what rounding `sum` lost.
  const Vec excess = log(sum) + (small - (sum - 1.0f)) / sum;
  return x > threshold ? x : at_least(x, Vec{}) + excess;
}
ZGRAD_INLINE Vec softplus_backward(Vec grad, Vec x, Vec threshold) {
  return x > threshold ? grad : grad * sigmoid(x);
}

}  // namespace
}  // namespace zgrad
