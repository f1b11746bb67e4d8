// Threaded loops over strided arrays.
#pragma once

#include "kernels/api.h"
#include "kernels/parallel.h"

namespace zgrad {
namespace {

// Elements of the innermost two dimensions: `rows` runs of `length`. Each operand's first element
// is at its offset, and the walk's strides 0 and 1 lead to the others.
struct Block {
  int64_t rows, length;
  int64_t offsets[kMaxOperands];
};

// Calls body(block) on blocks that cover the walk.
template <int Operands, class Body>
void for_each_block(const Walk& walk, const Body& body) {
  constexpr int64_t kStep = 256;  // tasks split at multiples of this, to keep vectors whole
  const int64_t width = walk.shape[0], height = walk.shape[1];
  int64_t total = 1;
  for (int d = 0; d < walk.dims; ++d) total *= walk.shape[d];

  parallel_ranges(divide_up(total, kStep), kStep, [&](int64_t first_step, int64_t last_step) {
    const int64_t end = min(total, last_step * kStep);
    for (int64_t position = first_step * kStep; position < end;) {
      Block block{};
      int64_t rest = position;
      for (int d = 0; d < walk.dims; rest /= walk.shape[d++])
        for (int i = 0; i < Operands; ++i)
          block.offsets[i] += rest % walk.shape[d] * walk.strides[d][i];

      block.length = min(width - position % width, end - position);
      const int64_t rows_left = height - position / width % height;
      block.rows = block.length == width ? min(rows_left, (end - position) / width) : 1;
      body(block);
      position += block.rows * block.length;
    }
  });
}

// Like Whole and Tail, for elements that lie `stride` apart.
ZGRAD_INLINE Vec load_strided(const float* source, int64_t stride, int count) {
  float lanes[kLanes] = {};
  for (int i = 0; i < count; ++i) lanes[i] = source[i * stride];
  return load(lanes);
}

ZGRAD_INLINE void store_strided(float* target, int64_t stride, Vec x, int count) {
  float lanes[kLanes];
  store(lanes, x);
  for (int i = 0; i < count; ++i) target[i * stride] = lanes[i];
}

// Applies function(in, out) to float operands, a vector at a time. An output may be an input too.
template <int Inputs, int Outputs, class Function>
void map_vectors(const Walk& walk, const Function& function) {
  constexpr int kOperands = Inputs + Outputs;
  const int64_t* const strides = walk.strides[0];
  bool dense = true;  // along a run, each operand is consecutive, or is an input that repeats
  for (int i = 0; i < kOperands; ++i) dense &= strides[i] == 1 || (strides[i] == 0 && i < Inputs);

  for_each_block<kOperands>(walk, [&](const Block& block) __attribute__((flatten)) {
    const Function apply = function;  // a local copy's constants can stay in registers
    for (int64_t row = 0; row < block.rows; ++row) {
      float* at[kOperands];
      ZGRAD_UNROLL
      for (int i = 0; i < kOperands; ++i)
        at[i] = static_cast<float*>(walk.data[i]) + block.offsets[i] + row * walk.strides[1][i];

      Vec in[Inputs], out[Outputs];
      if (dense) {
        float repeated[Inputs][kLanes];
        ZGRAD_UNROLL
        for (int i = 0; i < Inputs; ++i) {
          if (strides[i] != 0) continue;
          store(repeated[i], splat(*at[i]));
          at[i] = repeated[i];
        }
        for_each_vector(block.length, [&](int64_t j, auto part) {
          ZGRAD_UNROLL
          for (int i = 0; i < Inputs; ++i) in[i] = part.load(at[i] + j * strides[i]);
          apply(in, out);
          ZGRAD_UNROLL
          for (int i = 0; i < Outputs; ++i) part.store(at[Inputs + i] + j, out[i]);
        });
      } else {
        for (int64_t j = 0; j < block.length; j += kLanes) {
          const int count = static_cast<int>(min(kLanes, block.length - j));
          for (int i = 0; i < Inputs; ++i)
            in[i] = load_strided(at[i] + j * strides[i], strides[i], count);
          apply(in, out);
          for (int i = Inputs; i < kOperands; ++i)
            store_strided(at[i] + j * strides[i], strides[i], out[i - Inputs], count);
        }
      }
    }
  });
}

}  // namespace
}  // namespace zgrad
