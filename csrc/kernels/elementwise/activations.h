// Activations, each beside its gradient. A gradient takes the forward input `x` or result `y`.
#pragma once

#include "simd/math.h"

namespace zgrad {
namespace {

ZGRAD_INLINE Vec relu(Vec x) { return at_least(x, Vec{}); }
ZGRAD_INLINE Vec relu_backward(Vec grad, Vec y) { return y <= 0.0f ? Vec{} : grad; }

ZGRAD_INLINE Vec leaky_relu(Vec x, Vec slope) { return x > 0.0f ? x : x * slope; }
ZGRAD_INLINE Vec leaky_relu_backward(Vec grad, Vec x, Vec slope) {
  return x > 0.0f ? grad : grad * slope;
}

ZGRAD_INLINE Vec sigmoid_backward(Vec grad, Vec y) { return grad * (1.0f - y) * y; }

ZGRAD_INLINE Vec tanh_backward(Vec grad, Vec y) { return grad * fma(-y, y, splat(1.0f)); }

ZGRAD_INLINE Vec silu(Vec x) { return x * sigmoid(x); }
ZGRAD_INLINE Vec silu_backward(Vec grad, Vec x) {
  const Vec s = sigmoid(x);
  return grad * s * fma(x, 1.0f - s, splat(1.0f));
}

ZGRAD_INLINE Vec gelu(Vec x) { return x * gaussian(x).cumulative; }
ZGRAD_INLINE Vec gelu_backward(Vec grad, Vec x) {
  const Gaussian normal = gaussian(x);
  return grad * fma(x, normal.density, normal.cumulative);
}

// (1 + tanh u) / 2 is sigmoid(2u), and here 2u = kGeluLinear x + kGeluCubic x^3.
constexpr float kGeluLinear = 1.59576912f, kGeluCubic = kGeluLinear * 0.044715f;

ZGRAD_INLINE Vec gelu_tanh_gate(Vec x) {
  return sigmoid(x * polynomial(x * x, kGeluCubic, kGeluLinear));
}
ZGRAD_INLINE Vec gelu_tanh(Vec x) { return x * gelu_tanh_gate(x); }
ZGRAD_INLINE Vec gelu_tanh_backward(Vec grad, Vec x) {
  const Vec s = gelu_tanh_gate(x);
  const Vec square = at_most(x * x, splat(1e4f));  // by then its factor is zero
  return grad * fma(x * s * (1.0f - s), polynomial(square, 3 * kGeluCubic, kGeluLinear), s);
}

}  // namespace
}  // namespace zgrad
