// Adam and AdamW in one pass over a parameter.
#pragma once

#include "kernels/walk.h"

namespace zgrad {
namespace {

// Below this, an average of squares has lost digits to underflow.
constexpr float kLeastSquare = 0x1p-100f;

struct Averages {
  Vec plain, squares, update;  // the last is the first over the root of the second, plus eps
};

// For gradients whose squares a float cannot hold. Such an average is stored as minus its root.
__attribute__((noinline, cold)) Averages advance_precisely(Vec plain, Vec squares, Vec grad,
                                                           const AdamWArgs& args, float unbias,
                                                           float least) {
  float m[kLanes], v[kLanes], g[kLanes], update[kLanes];
  store(m, plain), store(v, squares), store(g, grad);
  for (int i = 0; i < kLanes; ++i) {
    const double average = args.beta1 * m[i] + (1 - args.beta1) * g[i];
    const double square =
        args.beta2 * v[i] * (v[i] < 0 ? v[i] : 1) + (1 - args.beta2) * g[i] * g[i];
    const double root = __builtin_sqrt(square);
    m[i] = average;
    v[i] = square >= least && square < 0x1p127 ? square : -root;
    update[i] = average / (root * unbias + args.eps);
  }
  return {load(m), load(v), load(update)};
}

// The walk reads (parameter, average, square average, gradient) and writes the first three.
void adamw_step(const Walk& walk, const AdamWArgs& args) {
  const float direction = args.maximize ? -1.0f : 1.0f;
  const float l2_penalty = args.l2_penalty, shrink = 1 - args.lr * args.weight_decay;
  const float rest1 = 1 - args.beta1, beta2 = args.beta2, rest2 = 1 - args.beta2, eps = args.eps;
  const float step_size = args.lr / (1 - __builtin_pow(args.beta1, args.step));
  const float unbias = 1 / __builtin_sqrt(1 - __builtin_pow(args.beta2, args.step));
  const float least = eps < 1e-16f ? kLeastSquare : 0;  // a larger eps hides what underflows
  const uint32_t lowest = bit_cast<uint32_t>(least), span = bit_cast<uint32_t>(kInfinity) - lowest;

  map_vectors<4, 3>(walk, [=, &args](const Vec* in, Vec* out) {
    const Vec parameter = in[0];
    Vec grad = in[3] * direction;
    if (l2_penalty != 0) grad = fma(parameter, splat(l2_penalty), grad);
    Vec average = fma(grad - in[1], splat(rest1), in[1]);
    Vec square_average = fma(grad * rest2, grad, in[2] * beta2);
    Vec update = average / fma(sqrt(square_average), splat(unbias), splat(eps));
    // One comparison finds an average that was negative, and one that leaves [least, infinity).
    const Bits place = bit_cast<Bits>(square_average) | (bit_cast<Bits>(in[2]) & kSignBit);
    const auto beyond = place - lowest >= span;
    if (any_lane(beyond)) {  // only those lanes change, so no element depends on its neighbours
      const Averages precise = advance_precisely(in[1], in[2], grad, args, unbias, least);
      average = beyond ? precise.plain : average;
      square_average = beyond ? precise.squares : square_average;
      update = beyond ? precise.update : update;
    }
    out[0] = fma(update, splat(-step_size), parameter * shrink);
    out[1] = average;
    out[2] = square_average;
  });
}

}  // namespace
}  // namespace zgrad
