// Cross-entropy of logits against class numbers. The probabilities are never stored: backward
// rebuilds them from two numbers a row.
#pragma once

#include "kernels/api.h"
#include "kernels/parallel.h"
#include "kernels/rows.h"

namespace zgrad {
namespace {

inline float class_weight(const CrossEntropyArgs& args, int64_t target) {
  return args.weight ? args.weight[target] : 1.0f;
}

// losses and shares are (rows); a share is the row's weight in the mean. Ignored rows are all zero.
void cross_entropy(const CrossEntropyArgs& args, float* losses, float* shares) {
  parallel_for(args.rows, 4 * args.classes, [&](int64_t row) {
    const float* logits = args.logits + row * args.classes;
    const int64_t target = args.targets[row];
    float &largest = args.stats[2 * row], &log_sum = args.stats[2 * row + 1];
    if (target == args.ignored) {
      losses[row] = shares[row] = largest = log_sum = 0;
      return;
    }
    largest = largest_in_row(logits, args.classes);
    log_sum = log_sum_exp(logits, args.classes, largest);
    shares[row] = class_weight(args, target);
    losses[row] = shares[row] * (log_sum - (logits[target] - largest));
  });
}

// grad_losses is (rows); grad is (rows, classes).
void cross_entropy_backward(const CrossEntropyArgs& args, const float* grad_losses, float* grad) {
  parallel_for(args.rows, 4 * args.classes, [&](int64_t row) {
    const float* logits = args.logits + row * args.classes;
    const int64_t target = args.targets[row];
    float* out = grad + row * args.classes;
    if (target == args.ignored) return fill_row(out, args.classes, 0);

    const float largest = args.stats[2 * row], log_sum = args.stats[2 * row + 1];
    const float factor = grad_losses[row] * class_weight(args, target);
    for_each_vector(args.classes, [&](int64_t i, auto part) {
      part.store(out + i, factor * exp_nonpositive(part.load(logits + i) - largest - log_sum));
    });
    out[target] -= factor;
  });
}

// Forward and backward at once, in place, with one exponential for each logit.
void cross_entropy_to_gradient(const LossGradientArgs& args) {
  parallel_for(args.rows, 4 * args.classes, [&](int64_t row) {
    float* x = args.logits + row * args.classes;
    const int64_t target = args.targets[row];
    if (target == args.ignored) {
      args.losses[row] = 0;
      return fill_row(x, args.classes, 0);
    }
    const float largest = largest_in_row(x, args.classes), shortfall = largest - x[target];
    const float sum = sum_row(args.classes, [&](int64_t i, auto part) {
      const Vec power = exp_nonpositive(part.load(x + i) - largest);
      part.store(x + i, power);
      return power;
    });
    args.losses[row] = first_lane(log(splat(sum))) + shortfall;
    scale_row(x, x, args.classes, args.factor / sum);
    x[target] -= args.factor;
  });
}

}  // namespace
}  // namespace zgrad
