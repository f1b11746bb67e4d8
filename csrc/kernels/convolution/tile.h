// The product at the heart of a convolution, whose matrix of patches is never formed.
//
// In a zero-padded copy of the input, what a tap reads at an output position lies at the position's
// offset plus the tap's. So this is gemm/tile.h's register tile, with A's elements found through
// two tables of offsets. Either table may serve as the rows, and the other as the depth.
#pragma once

#include "kernels/gemm/tile.h"

namespace zgrad {
namespace {

// out = a @ b, where a[r][p] lies row_offsets[r] + depth_offsets[p] bytes into `a`. The rows of `b`
// and `out` are kTileColumns apart, and are read and written in whole vectors.
struct GatheredProduct {
  const float* a;
  const int64_t *row_offsets, *depth_offsets;
  int64_t depth;
  const float* b;
  float* out;
  bool accumulate;
};

// If `Lanewise`, an element of A is a vector, which gives each column a value of its own.
template <bool Lanewise, int Rows, int Vectors>
__attribute__((noinline)) void multiply_gathered_tile(const GatheredProduct& product, int64_t row) {
  Vec sums[Rows][Vectors];
  const char* rows[Rows];
  float* const out = product.out + row * kTileColumns;
  ZGRAD_UNROLL
  for (int r = 0; r < Rows; ++r) {
    rows[r] = reinterpret_cast<const char*>(product.a) + product.row_offsets[row + r];
    __builtin_prefetch(out + r * kTileColumns, 1);
    ZGRAD_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[r][v] = Vec{};
  }

  const float* b = product.b;
  const int64_t *offset = product.depth_offsets, *const end = offset + product.depth;
#pragma GCC unroll 2
  for (; offset != end; ++offset, b += kTileColumns) {
    Vec b_row[Vectors];
    ZGRAD_UNROLL
    for (int v = 0; v < Vectors; ++v) b_row[v] = load(b + v * kLanes);
    ZGRAD_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const float* a = reinterpret_cast<const float*>(rows[r] + *offset);
      const Vec a_element = Lanewise ? load(a) : splat(*a);
      ZGRAD_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[r][v] = fma(a_element, b_row[v], sums[r][v]);
    }
  }

  const bool accumulate = product.accumulate;
  ZGRAD_UNROLL
  for (int r = 0; r < Rows; ++r) {
    ZGRAD_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      float* target = out + r * kTileColumns + v * kLanes;
      store(target, accumulate ? sums[r][v] + load(target) : sums[r][v]);
    }
  }
}

// Takes the rows from `row` up to `rows`, and at most kTileColumns columns.
template <bool Lanewise, int Rows = kTileRows, int Vectors = Lanewise ? 1 : kTileVectors>
void multiply_gathered(const GatheredProduct& product, int64_t rows, int64_t columns,
                       int64_t row = 0) {
  if constexpr (Vectors > 1 && Rows == kTileRows) {
    if (columns <= (Vectors - 1) * kLanes)
      return multiply_gathered<Lanewise, Rows, Vectors - 1>(product, rows, columns, row);
  }
  for (; row + Rows <= rows; row += Rows)
    multiply_gathered_tile<Lanewise, Rows, Vectors>(product, row);
  if constexpr (Rows > 1) {
    if (row < rows) multiply_gathered<Lanewise, Rows - 1, Vectors>(product, rows, columns, row);
  }
}

}  // namespace
}  // namespace zgrad
