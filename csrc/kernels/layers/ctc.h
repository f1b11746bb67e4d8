// Connectionist temporal classification. backends/kernels/losses.py has the recurrence.
#pragma once

#include "kernels/api.h"
#include "kernels/parallel.h"
#include "kernels/rows.h"

namespace zgrad {
namespace {

constexpr float kNever = -1e30f;  // the logarithm of 0, but finite

// The probabilities of reaching some states by staying, by moving on and by skipping a blank, each
// over exp(largest). `paths` has two entries before its first.
struct Ways {
  Vec largest, stay, move, skip;

  template <class Part>
  ZGRAD_INLINE Ways(const float* paths, const float* skips, Part part)
      : stay(part.load(paths)),
        move(part.load(paths - 1)),
        skip(part.load(paths - 2) + part.load(skips)) {
    largest = at_least(at_least(stay, move), skip);
    stay = exp_nonpositive(stay - largest);
    move = exp_nonpositive(move - largest);
    skip = exp_nonpositive(skip - largest);
  }
  ZGRAD_INLINE Vec sum() const { return stay + move + skip; }
};

void ctc_of_one(const CtcArgs& args, int64_t item) {
  const int64_t time = min(max(args.durations[item], 0), args.time);
  const int64_t states = 2 * min(max(args.lengths[item], 0), args.states / 2) + 1;
  const int64_t stride = states + 2, frame = args.batch * args.states;
  const float* const skips = args.skips + item * args.states;
  float* const shares = thread_scratch((time + 4) * stride);  // (3, stride)
  float* const paths = shares + 3 * stride + 2;               // (time + 1, stride)
  fill_row(paths - 2, (time + 1) * stride, kNever);
  paths[0] = 0;

  // Each step's paths are kept relative to its likeliest, so long inputs lose no precision.
  double offset = 0;
  for (int64_t t = 0; t < time; ++t) {
    const float* const emitted = args.emitted + t * frame + item * args.states;
    float *const old = paths + t * stride, *const next = old + stride;
    const float likeliest = largest_in_row(old, states);
    for_each_vector(states, [&](int64_t i, auto part) {
      const Ways ways(old + i, skips + i, part);
      part.store(next + i, ways.largest - likeliest + log(ways.sum()) + part.load(emitted + i));
    });
    offset += likeliest;
  }
  const float* const ends = paths + time * stride + states - 2;
  const float likeliest = largest_in_row(ends, 2), rest = log_sum_exp(ends, 2, likeliest);
  const double loss = -(offset + likeliest + rest);
  const bool is_impossible = loss > -kNever / 2;
  args.losses[item] = is_impossible ? kInfinity : static_cast<float>(loss);
  if (!args.visits || is_impossible || time == 0) return;

  // A state hands its share of the alignments back to the states from which it was reached.
  float* visits = args.visits + (time - 1) * frame + item * args.states;
  for (int64_t end = states == 1; end < 2; ++end) {
    visits[states - 2 + end] = first_lane(exp_nonpositive(splat(ends[end] - likeliest - rest)));
  }
  float *const stayed = shares, *const moved = stayed + stride, *const skipped = moved + stride;
  fill_row(shares, 3 * stride, 0);
  for (int64_t t = time - 1; t > 0; --t) {
    for_each_vector(states, [&](int64_t i, auto part) {
      const Ways ways(paths + t * stride + i, skips + i, part);
      const Vec share = part.load(visits + i) / ways.sum();
      part.store(stayed + i, share * ways.stay);
      part.store(moved + i, share * ways.move);
      part.store(skipped + i, share * ways.skip);
    });
    visits -= frame;
    for_each_vector(states, [&](int64_t i, auto part) {
      const Vec onward = part.load(moved + i + 1) + part.load(skipped + i + 2);
      part.store(visits + i, part.load(stayed + i) + onward);
    });
  }
}

void ctc(const CtcArgs& args) {
  parallel_for(args.batch, 16 * args.time * args.states,
               [&](int64_t item) { ctc_of_one(args, item); });
}

}  // namespace
}  // namespace zgrad
