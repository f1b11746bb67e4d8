// Adam and AdamW in one pass over a parameter.
#pragma once

#include "kernels/walk.h"

namespace zgrad {
namespace {

// The walk reads (parameter, average, square average, gradient) and writes the first three.
void adamw_step(const Walk& walk, const AdamWArgs& args) {
  const float direction = args.maximize ? -1.0f : 1.0f;
  const float l2_penalty = args.l2_penalty, shrink = 1 - args.lr * args.weight_decay;
  const float rest1 = 1 - args.beta1, beta2 = args.beta2, rest2 = 1 - args.beta2, eps = args.eps;
  const float step_size = args.lr / (1 - __builtin_pow(args.beta1, args.step));
  const float unbias = 1 / __builtin_sqrt(1 - __builtin_pow(args.beta2, args.step));

  map_vectors<4, 3>(walk, [=](const Vec* in, Vec* out) {
    const Vec parameter = in[0];
    Vec grad = in[3] * direction;
    if (l2_penalty != 0) grad = fma(parameter, splat(l2_penalty), grad);
    const Vec average = fma(grad - in[1], splat(rest1), in[1]);
    const Vec square_average = fma(grad * rest2, grad, in[2] * beta2);
    const Vec update = average / fma(sqrt(square_average), splat(unbias), splat(eps));
    out[0] = fma(update, splat(-step_size), parameter * shrink);
    out[1] = average;
    out[2] = square_average;
  });
}

}  // namespace
}  // namespace zgrad
