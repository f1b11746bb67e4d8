// Reductions. Fixed chunks are reduced apart and their results reduced in turn, which bounds the
// rounding error and makes it independent of the thread count.
#pragma once

#include "kernels/api.h"
#include "kernels/items.h"
#include "kernels/parallel.h"
#include "kernels/rows.h"

namespace zgrad {
namespace {

struct Sum {
  using Next = Sum;  // what reduces the chunks' results
  static constexpr float kIdentity = 0.0f;
  static ZGRAD_INLINE Vec term(Vec x) { return x; }
  static ZGRAD_INLINE Vec combine(Vec a, Vec b) { return a + b; }
};

struct SumOfSquares : Sum {
  static ZGRAD_INLINE Vec term(Vec x) { return x * x; }
};

struct Max : Sum {
  using Next = Max;
  static constexpr float kIdentity = -kInfinity;
  static ZGRAD_INLINE Vec combine(Vec a, Vec b) { return maximum(a, b); }
};

struct Min : Sum {
  using Next = Min;
  static constexpr float kIdentity = kInfinity;
  static ZGRAD_INLINE Vec combine(Vec a, Vec b) { return minimum(a, b); }
};

template <class Op, class Item>
float reduce_row(const Item* row, int64_t length) {
  const Vec lanes = fold_row(
      length, Op::kIdentity, [&](int64_t i, auto part) { return Op::term(part.load(row + i)); },
      [](Vec a, Vec b) { return Op::combine(a, b); });
  return fold_lanes(lanes,
                    [](float a, float b) { return first_lane(Op::combine(splat(a), splat(b))); });
}

// x is (rows, width) with rows `stride` apart; out is (width).
template <class Op, class Item>
void reduce_columns(float* out, const Item* x, int64_t rows, int64_t width, int64_t stride) {
  fill_row(out, width, Op::kIdentity);
  for (const Item* row = x; row < x + rows * stride; row += stride) {
    for_each_vector(width, [&](int64_t i, auto part) {
      part.store(out + i, Op::combine(part.load(out + i), Op::term(part.load(row + i))));
    });
  }
}

// x is (outer, length, inner); out is (outer, inner).
template <class Op, class Item>
void reduce_middle(float* out, const Item* x, int64_t outer, int64_t length, int64_t inner) {
  constexpr int64_t kStrip = 1024;  // columns whose running values stay in the nearest cache
  // Either way a running value takes 128 terms, so every ISA is as accurate.
  const int64_t chunk = inner == 1 ? 128 * 4 * kLanes : 128;
  const int64_t chunks = max(1, divide_up(length, chunk)), strips = divide_up(inner, kStrip);
  const Buffer partial(chunks > 1 ? outer * chunks * inner : 0);
  float* const results = chunks > 1 ? partial.data() : out;  // (outer, chunks, inner)

  const int64_t elements_each = min(length, chunk) * min(inner, kStrip);
  parallel_for(outer * chunks * strips, elements_each, [&](int64_t item) {
    const int64_t piece = item / strips, column = item % strips * kStrip;
    const int64_t start = piece % chunks * chunk, rows = min(chunk, length - start);
    const Item* source = x + (piece / chunks * length + start) * inner + column;
    float* target = results + piece * inner + column;
    if (inner == 1) {
      *target = reduce_row<Op>(source, rows);
    } else {
      reduce_columns<Op>(target, source, rows, min(kStrip, inner - column), inner);
    }
  });
  if (chunks > 1) reduce_middle<typename Op::Next>(out, results, outer, chunks, inner);
}

void reduce(const ReduceArgs& args) {
  const auto run = [&](auto op) {
    with_items(
        [&](const auto* x) {
          reduce_middle<decltype(op)>(args.out, x, args.outer, args.length, args.inner);
        },
        args.x);
  };
  switch (args.reduction) {
    case Reduction::kSum: return run(Sum{});
    case Reduction::kSumOfSquares: return run(SumOfSquares{});
    case Reduction::kMax: return run(Max{});
    case Reduction::kMin: return run(Min{});
  }
}

}  // namespace
}  // namespace zgrad
