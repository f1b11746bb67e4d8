// Cross-entropy of logits against class numbers. The probabilities are never stored: backward
// rebuilds them from two numbers a row.
#pragma once

#include "kernels/api.h"
#include "kernels/items.h"
#include "kernels/parallel.h"
#include "kernels/rows.h"

namespace zgrad {
namespace {

inline float class_weight(const CrossEntropyArgs& args, int64_t target) {
  return args.weight ? args.weight[target] : 1.0f;
}

// Calls body(row, that row of each array), in parallel. The arrays are (rows, classes).
template <class Body, class... Arrays>
void for_each_class_row(int64_t rows, int64_t classes, Body body, const Arrays&... arrays) {
  parallel_for(rows, 4 * classes, [&](int64_t row) {
    with_items([&](auto*... items) { body(row, items...); }, arrays + row * classes...);
  });
}

// losses and shares are (rows); a share is the row's weight in the mean. Ignored rows are all zero.
void cross_entropy(const CrossEntropyArgs& args, float* losses, float* shares) {
  const auto measure = [&](int64_t row, const auto* logits) {
    const int64_t target = args.targets[row];
    float &largest = args.stats[2 * row], &log_sum = args.stats[2 * row + 1];
    if (target == args.ignored) {
      losses[row] = shares[row] = largest = log_sum = 0;
      return;
    }
    largest = largest_in_row(logits, args.classes);
    log_sum = log_sum_exp(logits, args.classes, largest);
    shares[row] = class_weight(args, target);
    losses[row] = shares[row] * (log_sum - (value_of(logits[target]) - largest));
  };
  for_each_class_row(args.rows, args.classes, measure, args.logits);
}

// grad_losses is (rows); grad is (rows, classes).
void cross_entropy_backward(const CrossEntropyArgs& args, const float* grad_losses, Items grad) {
  const auto differentiate = [&](int64_t row, const auto* logits, auto* out) {
    const int64_t target = args.targets[row];
    if (target == args.ignored) return fill_row(out, args.classes, 0);

    const float largest = args.stats[2 * row], log_sum = args.stats[2 * row + 1];
    const float factor = grad_losses[row] * class_weight(args, target);
    const auto share = [=](Vec logit) {
      return factor * exp_nonpositive(logit - largest - log_sum);
    };
    for_each_vector(args.classes, [=](int64_t i, auto part) {
      part.store(out + i, share(part.load(logits + i)));
    });
    const float own = value_of(logits[target]);
    const bool is_sure = own == largest && log_sum < kSlightExcess;  // so the difference cancels
    assign(out[target], is_sure ? -factor * log_sum * (1 - log_sum / 2)
                                : first_lane(share(splat(own))) - factor);
  };
  for_each_class_row(args.rows, args.classes, differentiate, args.logits, grad);
}

// Where a row's exponentials wait, unrounded, for their sum.
inline float* room_for_powers(float* row, int64_t) { return row; }
inline float* room_for_powers(Short*, int64_t classes) { return thread_scratch(classes); }

// Forward and backward at once, in place, with one exponential for each logit.
void cross_entropy_to_gradient(const LossGradientArgs& args) {
  const auto turn = [&](int64_t row, auto* x) {
    const int64_t target = args.targets[row];
    if (target == args.ignored) {
      args.losses[row] = 0;
      return fill_row(x, args.classes, 0);
    }
    const float largest = largest_in_row(x, args.classes),
                shortfall = largest - value_of(x[target]);
    float* const powers = room_for_powers(x, args.classes);
    const float sum = sum_row(args.classes, [=](int64_t i, auto part) {
      const Vec power = exp_nonpositive(part.load(x + i) - largest);
      part.store(powers + i, power);
      return power;
    });
    args.losses[row] = first_lane(log(splat(sum))) + shortfall;
    const float scale = args.factor / sum;
    float own = powers[target] * scale - args.factor;
    if (shortfall == 0 && sum < 1 + kSlightExcess) {
      powers[target] = 0;
      const float excess =
          sum_row(args.classes, [=](int64_t i, auto part) { return part.load(powers + i); });
      args.losses[row] = log_of_excess(excess);
      own = -excess * scale;
    }
    scale_row(x, powers, args.classes, scale);
    assign(x[target], own);
  };
  for_each_class_row(args.rows, args.classes, turn, args.logits);
}

}  // namespace
}  // namespace zgrad
