// What the cores do between the device's calls in attention and in 8-bit products. See api.h.
#pragma once

#include "kernels/int8_api.h"
#include "nnpa/sticks/api.h"

#pragma GCC visibility push(default)
namespace zgrad::nnpa {

// Every `step`-th matrix of a stack, from a corner on. The column is the first of a stick.
struct Corner {
  Sticks sticks;
  int64_t matrix, step, row, column;
};

// A block of attention's scores or weights: (key heads, 1, group * queries, keys). A matrix has the
// same queries of each head that shares its keys.
struct Scores {
  Sticks sticks;
  int64_t first_head;  // counted through the batch
  int64_t first_query, queries;
  int64_t all_heads, all_queries;
  const int32_t* first_keys;  // of each stick
  // For each column of whole sticks: the first of these queries that sees it, and one past the
  // last.
  const int16_t *first_seer, *last_seer;
  AttentionMask mask;
  Dropout dropout;
  float* largest;  // of each row's scores; minus infinity if it sees no key
};

// out = addend + sums * row_scales * column_scales
struct ScaledSums {
  Sticks sums;
  const float *row_scales, *column_scales;
  const float* addend;  // a bias with a stride of zero, `out` itself, or null
  int64_t addend_stride;
  float* out;
};

struct RoutineKernels {
  void (*copy_cells)(const Corner& to, const Corner& from, int64_t stack, int64_t rows,
                     int64_t columns);

  // Applies the mask, makes hidden scores very negative, and fills in `largest`.
  void (*mask_scores)(const Scores&);
  // Applies dropout, and empties the rows that see no key.
  void (*drop_weights)(const Scores&);
  // Does that too, and turns the weights' gradient into `scale` times the scores'.
  void (*softmax_backward)(const Scores& weights, const Sticks& gradient, float scale);

  // Lay out one span of rounded rows, from word `first` on, as a product's left or right factor.
  // A cell holds two codes, so those are (rows, codes / 2) and (codes / 2, rows).
  void (*pack_left)(const RoundedRows&, int64_t first, const Sticks&);
  void (*pack_right)(const RoundedRows&, int64_t first, const Sticks&);
  void (*add_scaled)(const ScaledSums&);
};

}  // namespace zgrad::nnpa
#pragma GCC visibility pop
