// A matrix that sums up a sequence, as in linear attention, Mamba and RWKV. Its rows do not mix.
// backends/kernels/recurrent.py has the formula.
#pragma once

#include "kernels/api.h"
#include "kernels/parallel.h"
#include "kernels/rows.h"

namespace zgrad {
namespace {

// Backward keeps the state at every so many steps, and computes those between again.
constexpr int64_t kScanChunk = 32;

// One head of one sequence.
struct ScannedHead {
  const ScanArgs args;
  const int64_t number;

  int64_t state_size() const { return args.value_width * args.width; }
  int64_t position(int64_t t) const {
    return (number / args.heads * args.length + t) * args.heads + number % args.heads;
  }

  // Takes one row of the state through a position. `next` may be `old`.
  ZGRAD_INLINE void advance(int64_t position, int64_t row, const float* old, float* next) const {
    const int64_t width = args.width, at = position * width;
    const Vec value = splat(args.value[position * args.value_width + row]);
    const Vec read = splat(args.a ? dot_rows(old, args.a + at, width) : 0);
    for_each_vector(width, [&](int64_t i, auto part) {
      const Vec kept = part.load(old + i) * part.load(args.decay + at + i);
      const Vec sum = fma(value, part.load(args.key + at + i), kept);
      part.store(next + i, args.a ? fma(read, part.load(args.b + at + i), sum) : sum);
    });
  }

  // `grad` is that of the row after the position, and becomes that of the `old` row before it.
  ZGRAD_INLINE void retrace(const ScanGradients& grads, int64_t position, int64_t row,
                            const float* old, const float* next, float* grad) const {
    const int64_t width = args.width, at = position * width;
    const int64_t own = position * args.value_width + row;
    const Vec value = splat(args.value[own]), grad_out = splat(grads.out[own]);
    const auto add = [&](float* target, int64_t i, auto part, Vec a, Vec b) {
      part.store(target + at + i, fma(a, b, part.load(target + at + i)));
    };
    grads.value[own] = sum_row(width, [&](int64_t i, auto part) {
      const Vec whole = fma(grad_out, part.load(args.query + at + i), part.load(grad + i));
      add(grads.query, i, part, grad_out, part.load(next + i));
      add(grads.key, i, part, whole, value);
      add(grads.decay, i, part, whole, part.load(old + i));
      part.store(grad + i, args.a ? whole : whole * part.load(args.decay + at + i));
      return whole * part.load(args.key + at + i);
    });
    if (!args.a) return;
    const Vec read = splat(dot_rows(old, args.a + at, width));
    const Vec grad_read = splat(dot_rows(grad, args.b + at, width));
    for_each_vector(width, [&](int64_t i, auto part) {
      const Vec whole = part.load(grad + i), kept = whole * part.load(args.decay + at + i);
      add(grads.a, i, part, grad_read, part.load(old + i));
      add(grads.b, i, part, whole, read);
      part.store(grad + i, fma(grad_read, part.load(args.a + at + i), kept));
    });
  }
};

template <class Body>
void for_each_head(const ScanArgs& args, const Body& body) {
  parallel_for(args.batch * args.heads, args.length * args.value_width * args.width,
               [&](int64_t number) { body(ScannedHead{args, number}); });
}

void linear_scan(const ScanArgs& args, float* out, float* last_state) {
  for_each_head(args, [&](const ScannedHead head) {
    const int64_t rows = args.value_width, width = args.width, size = head.state_size();
    float* const state = last_state + head.number * size;
    copy_row(state, args.state + head.number * size, size);
    for (int64_t t = 0; t < args.length; ++t) {
      const int64_t position = head.position(t);
      for (int64_t row = 0; row < rows; ++row) {
        float* const items = state + row * width;
        head.advance(position, row, items, items);
        out[position * rows + row] = dot_rows(items, head.args.query + position * width, width);
      }
    }
  });
}

void linear_scan_backward(const ScanArgs& args, const ScanGradients& grads) {
  for_each_head(args, [&](const ScannedHead head) {
    const int64_t rows = args.value_width, width = args.width, size = head.state_size();
    const int64_t chunks = divide_up(args.length, kScanChunk);
    float* const trail = thread_scratch((kScanChunk + 1) * width + max(chunks, 1) * size);
    float* const kept = trail + (kScanChunk + 1) * width;  // (chunks, rows, width)
    copy_row(kept, args.state + head.number * size, size);
    for (int64_t t = 0; t < (chunks - 1) * kScanChunk; ++t) {
      float* const next = kept + (t / kScanChunk + 1) * size;
      const float* const old = t % kScanChunk ? next : next - size;
      const int64_t position = head.position(t);
      for (int64_t row = 0; row < rows; ++row) {
        head.advance(position, row, old + row * width, next + row * width);
      }
    }

    float* const grad_state = grads.state + head.number * size;
    copy_row(grad_state, grads.last_state + head.number * size, size);
    for (int64_t chunk = chunks - 1; chunk >= 0; --chunk) {
      const int64_t steps = min(kScanChunk, args.length - chunk * kScanChunk);
      const int64_t first = head.position(chunk * kScanChunk), heads = args.heads;
      for (int64_t row = 0; row < rows; ++row) {
        copy_row(trail, kept + chunk * size + row * width, width);
        for (int64_t t = 0; t < steps; ++t) {
          head.advance(first + t * heads, row, trail + t * width, trail + (t + 1) * width);
        }
        for (int64_t t = steps - 1; t >= 0; --t) {
          head.retrace(grads, first + t * heads, row, trail + t * width, trail + (t + 1) * width,
                       grad_state + row * width);
        }
      }
    }
  });
}

}  // namespace
}  // namespace zgrad
