// Steps that make several calls, with work of the cores' own between them. Each waits for its
// calls, so its tensors may be local. The planners in backends/nnpa/plans check the shapes.
#pragma once

#include <array>
#include <cstring>

#include "nnpa/run.h"
#include "nnpa/sticks/routines_api.h"

namespace zgrad::nnpa {

struct AttentionProblem {
  enum MaskKind { kNone, kBooleans, kFloats, kSpans };

  Function matmul, softmax, add;
  int64_t heads, block_queries, block_stack;  // a block has at most so many, and so many key heads
  bool causal;
  float scale;
  double probability;
  int seed, mask;  // arguments
  int mask_kind;
  std::array<int64_t, 4> mask_strides;  // those of spans are the first two
  int query,
      scaled_key;  // slots: (batch * heads, queries, width), (batch * key heads, width, keys)
};

// Slots, but for the argument `stats`. `value` is (batch * key heads, keys, value width).
Step attention(AttentionProblem problem, int value, int out, int stats);

// Here `value` and the last two gradients are transposed, as `scaled_key` is, and `key` is not.
Step attention_backward(AttentionProblem problem, int key, int value, int grad,
                        std::array<int, 3> gradients);

// Arguments, or -1 for none. All but `x` are dense. `addend` is a bias, or `out` itself.
struct Int8Problem {
  Function matmul;
  int64_t rows, depth, columns;
  std::array<int64_t, 2> x_strides;
  int x, codes, scales, addend, gains, out;
};
Step int8_linear(Int8Problem problem);

// Sets tensors side by side, each from the start of a stick, with zeros between them.
Step join_columns(std::vector<int> parts, int whole);

// These decline unless the largest magnitude, or that of each row, is zero or within the bounds.
Step check_largest(int slot, float least, float most, std::string reason);
Step check_rows(int slot, float least, bool may_be_zero, std::string reason);

inline void fill_with_zeros(Tensor& tensor) {
  std::memset(tensor.handle.buffer, 0, tensor.handle.buffer_size);
  tensor.handle.is_transformed = true;
}

}  // namespace zgrad::nnpa
