// Small operations on one dense row. A row of `Item`s may be of floats or of bfloat16.
#pragma once

#include "simd/math.h"
#include "simd/parts.h"

namespace zgrad {
namespace {

template <class Item>
ZGRAD_INLINE void fill_row(Item* row, int64_t width, float value) {
  for_each_vector(width, [&](int64_t i, auto part) { part.store(row + i, splat(value)); });
}

template <class OutItem, class Item>
ZGRAD_INLINE void copy_row(OutItem* out, const Item* row, int64_t width) {
  for_each_vector(width, [&](int64_t i, auto part) { part.store(out + i, part.load(row + i)); });
}

template <class Item>
ZGRAD_INLINE void scale_row(Item* out, const float* row, int64_t width, float factor) {
  for_each_vector(width,
                  [&](int64_t i, auto part) { part.store(out + i, part.load(row + i) * factor); });
}

// Combines term(offset, part) across a row, lane by lane. Four running values hide the latency.
template <class Term, class Combine>
ZGRAD_INLINE __attribute__((flatten)) Vec fold_row(int64_t width, float identity, Term term,
                                                   Combine combine) {
  Vec running[4] = {splat(identity), splat(identity), splat(identity), splat(identity)};
  int64_t done = 0;
  for (; done + 4 * kLanes <= width; done += 4 * kLanes) {
    ZGRAD_UNROLL
    for (int j = 0; j < 4; ++j) running[j] = combine(running[j], term(done + j * kLanes, Whole{}));
  }
  Vec result = combine(combine(running[0], running[1]), combine(running[2], running[3]));
  for_each_vector(width - done, [&](int64_t i, auto part) {
    result = combine(result, part.pad(term(done + i, part), identity));
  });
  return result;
}

template <class Term>
ZGRAD_INLINE float sum_row(int64_t width, Term term) {
  return sum_lanes(fold_row(width, 0.0f, term, [](Vec a, Vec b) { return a + b; }));
}

ZGRAD_INLINE float dot_rows(const float* a, const float* b, int64_t width) {
  return sum_row(width, [&](int64_t i, auto part) { return part.load(a + i) * part.load(b + i); });
}

// Skips NaNs. Softmax and its kin meet them again when they exponentiate.
template <class Item>
ZGRAD_INLINE float largest_in_row(const Item* row, int64_t width) {
  const Vec largest = fold_row(
      width, -kInfinity, [&](int64_t i, auto part) { return part.load(row + i); },
      [](Vec a, Vec b) { return at_least(a, b); });
  return fold_lanes(largest, [](float a, float b) { return b > a ? b : a; });
}

// If a row's exponentials add less than this to the largest, which is 1, their sum has lost most
// of their digits. They are then summed without it.
constexpr float kSlightExcess = 0x1p-12f;

// log(1 + excess), for a slight one.
ZGRAD_INLINE float log_of_excess(float excess) { return excess * (1 - excess / 2); }

// log(sum(exp(row - largest)))
template <class Item>
ZGRAD_INLINE float log_sum_exp(const Item* row, int64_t width, float largest) {
  const auto power = [&](int64_t i, auto part) {
    return exp_nonpositive(part.load(row + i) - largest);
  };
  const float sum = sum_row(width, power);
  if (!(sum >= 1 && sum < 1 + kSlightExcess)) return first_lane(log(splat(sum)));
  return log_of_excess(sum_row(width, [&](int64_t i, auto part) {
    return part.load(row + i) == largest ? Vec{} : power(i, part);
  }));
}

}  // namespace
}  // namespace zgrad
