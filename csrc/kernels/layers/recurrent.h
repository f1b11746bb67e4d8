// All that a recurrent step does between its matrix products, in one pass.
// backends/kernels/recurrent.py names each kernel's arrays.
#pragma once

#include "kernels/api.h"
#include "kernels/elementwise/activations.h"
#include "kernels/parallel.h"

namespace zgrad {
namespace {

// Calls body(in, out) on each vector of units. in(array, gate) loads from an input, and
// out(array, gate, value) stores to an output; `Gates` says how many each output has.
template <int... Gates, class Body>
ZGRAD_INLINE void for_each_unit(const StepArgs& step, Body body) {
  parallel_for(step.rows, 16 * step.width, [&](int64_t row) {
    const StepArgs args = step;  // a local copy, which no store can be thought to change
    for_each_vector(args.width, [&](int64_t i, auto part) {
      body(
          [&](int array, int gate = 0) {
            const auto& in = args.in[array];
            return part.load(in.data + row * in.row_stride + gate * args.width + i);
          },
          [&](int array, int gate, Vec value) {
            constexpr int kGates[] = {Gates...};
            part.store(args.out[array] + (row * kGates[array] + gate) * args.width + i, value);
          });
    });
  });
}

void lstm_step(const StepArgs& args) {
  enum { kProjected, kRecurrent, kOldCell };
  enum { kHidden, kCell, kSaved };
  for_each_unit<1, 1, 5>(args, [](auto in, auto out) {
    const auto gate = [&](int number) { return in(kProjected, number) + in(kRecurrent, number); };
    const Vec input = sigmoid(gate(0)), forget = sigmoid(gate(1));
    const Vec candidate = tanh(gate(2)), output = sigmoid(gate(3));
    const Vec cell = fma(forget, in(kOldCell), input * candidate), squashed = tanh(cell);
    out(kHidden, 0, output * squashed);
    out(kCell, 0, cell);
    out(kSaved, 0, input);
    out(kSaved, 1, forget);
    out(kSaved, 2, candidate);
    out(kSaved, 3, output);
    out(kSaved, 4, squashed);
  });
}

void lstm_step_backward(const StepArgs& args) {
  enum { kGradHidden, kGradCell, kSaved, kOldCell };
  enum { kGradGates, kGradOldCell };
  for_each_unit<4, 1>(args, [](auto in, auto out) {
    const Vec input = in(kSaved, 0), forget = in(kSaved, 1), candidate = in(kSaved, 2);
    const Vec output = in(kSaved, 3), squashed = in(kSaved, 4), grad = in(kGradHidden);
    const Vec grad_cell = in(kGradCell) + tanh_backward(grad * output, squashed);
    out(kGradGates, 0, sigmoid_backward(grad_cell * candidate, input));
    out(kGradGates, 1, sigmoid_backward(grad_cell * in(kOldCell), forget));
    out(kGradGates, 2, tanh_backward(grad_cell * input, candidate));
    out(kGradGates, 3, sigmoid_backward(grad * squashed, output));
    out(kGradOldCell, 0, grad_cell * forget);
  });
}

void gru_step(const StepArgs& args) {
  enum { kProjected, kRecurrent, kOldHidden };
  enum { kHidden, kSaved };
  for_each_unit<1, 4>(args, [](auto in, auto out) {
    const Vec reset = sigmoid(in(kProjected, 0) + in(kRecurrent, 0));
    const Vec update = sigmoid(in(kProjected, 1) + in(kRecurrent, 1));
    const Vec recalled = in(kRecurrent, 2);
    const Vec candidate = tanh(fma(reset, recalled, in(kProjected, 2)));
    out(kHidden, 0, fma(update, in(kOldHidden) - candidate, candidate));
    out(kSaved, 0, reset);
    out(kSaved, 1, update);
    out(kSaved, 2, candidate);
    out(kSaved, 3, recalled);
  });
}

void gru_step_backward(const StepArgs& args) {
  enum { kGradHidden, kSaved, kOldHidden };
  enum { kGradProjected, kGradRecurrent, kGradOldHidden };
  for_each_unit<3, 3, 1>(args, [](auto in, auto out) {
    const Vec reset = in(kSaved, 0), update = in(kSaved, 1), candidate = in(kSaved, 2);
    const Vec grad = in(kGradHidden);
    const Vec grad_candidate = tanh_backward(grad * (1.0f - update), candidate);
    const Vec grad_reset = sigmoid_backward(grad_candidate * in(kSaved, 3), reset);
    const Vec grad_update = sigmoid_backward(grad * (in(kOldHidden) - candidate), update);
    out(kGradProjected, 0, grad_reset);
    out(kGradProjected, 1, grad_update);
    out(kGradProjected, 2, grad_candidate);
    out(kGradRecurrent, 0, grad_reset);
    out(kGradRecurrent, 1, grad_update);
    out(kGradRecurrent, 2, grad_candidate * reset);
    out(kGradOldHidden, 0, grad * update);
  });
}

}  // namespace
}  // namespace zgrad
