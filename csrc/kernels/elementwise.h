// Broadcasting elementwise kernels. A row of kMapKernels is all that a new one needs: the bindings
// publish each under its name.
#pragma once

#include "kernels/activations.h"
#include "kernels/walk.h"

namespace zgrad {
namespace {

ZGRAD_INLINE Vec neg(Vec x) { return -x; }
ZGRAD_INLINE Vec rsqrt(Vec x) { return 1.0f / sqrt(x); }
ZGRAD_INLINE Vec add(Vec a, Vec b) { return a + b; }
ZGRAD_INLINE Vec sub(Vec a, Vec b) { return a - b; }
ZGRAD_INLINE Vec mul(Vec a, Vec b) { return a * b; }
ZGRAD_INLINE Vec div(Vec a, Vec b) { return a / b; }
ZGRAD_INLINE Vec swiglu(Vec gate, Vec up) { return silu(gate) * up; }

// (grad, gate, up) -> the gradients of gate and up
ZGRAD_INLINE void swiglu_backward(const Vec* in, Vec* out) {
  const Vec grad = in[0], gate = in[1], up = in[2];
  out[0] = silu_backward(grad * up, gate);
  out[1] = grad * silu(gate);
}

// (x, y, cos, sin) -> the point (x, y), turned by the angle or turned back
template <bool Back>
ZGRAD_INLINE void rotate(const Vec* in, Vec* out) {
  const Vec x = in[0], y = in[1], cos = in[2], sin = Back ? -in[3] : in[3];
  out[0] = fma(x, cos, -(y * sin));
  out[1] = fma(y, cos, x * sin);
}

template <int Inputs, int Outputs, void (*Function)(const Vec*, Vec*)>
constexpr MapKernel many(const char* name) {
  return {name, Inputs, Outputs, [](const Walk& walk) {
            map_vectors<Inputs, Outputs>(walk, [](const Vec* in, Vec* out) { Function(in, out); });
          }};
}

template <Vec (*Function)(Vec)>
constexpr MapKernel unary(const char* name) {
  return {name, 1, 1, [](const Walk& walk) {
            map_vectors<1, 1>(walk, [](const Vec* in, Vec* out) { *out = Function(in[0]); });
          }};
}

template <Vec (*Function)(Vec, Vec)>
constexpr MapKernel binary(const char* name) {
  return {name, 2, 1, [](const Walk& walk) {
            map_vectors<2, 1>(walk, [](const Vec* in, Vec* out) { *out = Function(in[0], in[1]); });
          }};
}

constexpr MapKernel kMapKernels[] = {
    unary<neg>("neg"),
    unary<abs>("abs"),
    unary<exp>("exp"),
    unary<log>("log"),
    unary<sqrt>("sqrt"),
    unary<rsqrt>("rsqrt"),
    binary<add>("add"),
    binary<sub>("sub"),
    binary<mul>("mul"),
    binary<div>("div"),
    binary<maximum>("maximum"),
    binary<minimum>("minimum"),
    unary<relu>("relu"),
    binary<relu_backward>("relu_backward"),
    unary<sigmoid>("sigmoid"),
    binary<sigmoid_backward>("sigmoid_backward"),
    unary<tanh>("tanh"),
    binary<tanh_backward>("tanh_backward"),
    unary<silu>("silu"),
    binary<silu_backward>("silu_backward"),
    unary<gelu>("gelu"),
    binary<gelu_backward>("gelu_backward"),
    unary<gelu_tanh>("gelu_tanh"),
    binary<gelu_tanh_backward>("gelu_tanh_backward"),
    binary<swiglu>("swiglu"),
    many<3, 2, swiglu_backward>("swiglu_backward"),
    many<4, 2, rotate<false>>("rotate"),
    many<4, 2, rotate<true>>("rotate_back"),
};

}  // namespace
}  // namespace zgrad
