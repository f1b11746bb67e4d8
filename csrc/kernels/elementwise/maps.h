// Broadcasting elementwise kernels. A row of kMapKernels is all that a new one needs: the bindings
// publish each under its name.
#pragma once

#include "kernels/elementwise/activations.h"
#include "kernels/elementwise/smooth_rectifiers.h"
#include "kernels/walk.h"

namespace zgrad {
namespace {

ZGRAD_INLINE Vec same(Vec x) { return x; }
ZGRAD_INLINE Vec neg(Vec x) { return -x; }
ZGRAD_INLINE Vec rsqrt(Vec x) { return 1.0f / sqrt(x); }
ZGRAD_INLINE Vec add(Vec a, Vec b) { return a + b; }
ZGRAD_INLINE Vec sub(Vec a, Vec b) { return a - b; }
ZGRAD_INLINE Vec mul(Vec a, Vec b) { return a * b; }
ZGRAD_INLINE Vec div(Vec a, Vec b) { return a / b; }
ZGRAD_INLINE Vec swiglu(Vec gate, Vec up) { return silu(gate) * up; }

ZGRAD_INLINE Vec sign(Vec x) { return x > 0.0f ? splat(1.0f) : x < 0.0f ? splat(-1.0f) : Vec{}; }

// Floats from 2^23 up are whole, so adding that rounds off a fraction, to even in a tie. There is
// no conversion to integers, which would overflow and which z14's vectors lack.
ZGRAD_INLINE Vec round(Vec x) {
  const Vec whole = splat(8388608.0f), size = abs(x);
  return size < whole ? copy_sign((size + whole) - whole, x) : x;
}

ZGRAD_INLINE Vec floor(Vec x) {
  const Vec nearest = round(x);
  return nearest > x ? nearest - 1.0f : nearest;
}

ZGRAD_INLINE Vec ceil(Vec x) { return -floor(-x); }
ZGRAD_INLINE Vec trunc(Vec x) { return copy_sign(floor(abs(x)), x); }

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

template <class Function>
constexpr int kArity = 0;
template <class... Operands>
constexpr int kArity<Vec (*)(Operands...)> = sizeof...(Operands);

template <auto Function>
ZGRAD_INLINE void one_result(const Vec* in, Vec* out) {
  constexpr int kInputs = kArity<decltype(Function)>;
  if constexpr (kInputs == 1) *out = Function(in[0]);
  if constexpr (kInputs == 2) *out = Function(in[0], in[1]);
  if constexpr (kInputs == 3) *out = Function(in[0], in[1], in[2]);
}

template <auto Function>
constexpr MapKernel single(const char* name) {
  return many<kArity<decltype(Function)>, 1, one_result<Function>>(name);
}

constexpr MapKernel kMapKernels[] = {
    single<same>("same"),  // a copy, as a link of a chain
    single<neg>("neg"),
    single<abs>("abs"),
    single<sign>("sign"),
    single<round>("round"),
    single<floor>("floor"),
    single<ceil>("ceil"),
    single<trunc>("trunc"),
    single<exp>("exp"),
    single<log>("log"),
    single<sqrt>("sqrt"),
    single<rsqrt>("rsqrt"),
    single<add>("add"),
    single<sub>("sub"),
    single<mul>("mul"),
    single<div>("div"),
    single<maximum>("maximum"),
    single<minimum>("minimum"),
    single<relu>("relu"),
    single<relu_backward>("relu_backward"),
    single<leaky_relu>("leaky_relu"),
    single<leaky_relu_backward>("leaky_relu_backward"),
    single<elu>("elu"),
    single<elu_backward>("elu_backward"),
    single<softplus>("softplus"),
    single<softplus_backward>("softplus_backward"),
    single<sigmoid>("sigmoid"),
    single<sigmoid_backward>("sigmoid_backward"),
    single<tanh>("tanh"),
    single<tanh_backward>("tanh_backward"),
    single<silu>("silu"),
    single<silu_backward>("silu_backward"),
    single<gelu>("gelu"),
    single<gelu_backward>("gelu_backward"),
    single<gelu_tanh>("gelu_tanh"),
    single<gelu_tanh_backward>("gelu_tanh_backward"),
    single<swiglu>("swiglu"),
    many<3, 2, swiglu_backward>("swiglu_backward"),
    many<4, 2, rotate<false>>("rotate"),
    many<4, 2, rotate<true>>("rotate_back"),
};

}  // namespace
}  // namespace zgrad
