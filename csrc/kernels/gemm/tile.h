// The innermost product: a tile of the result, held in registers while the depth is summed.
//
// Each step of the depth loads one row of B's tile as vectors, and multiplies it by one broadcast
// element of each of A's rows. So A may have any strides, while B's rows must be consecutive and
// readable up to a whole number of vectors. Every element of the result gets the same sequence of
// operations wherever it lies in whatever tile, so no way of tiling changes a bit of it.
#pragma once

#include "kernels/api.h"
#include "kernels/lookahead.h"
#include "kernels/parallel.h"

namespace zgrad {
namespace {

constexpr int kTileColumns = kTileVectors * kLanes;
// A tile of so many columns has cycles to spare, in which it can fetch. A narrower one has none.
constexpr int kWideTile = 48;

inline Matrix transposed(const Matrix& x) { return {x.data, x.column_stride, x.row_stride}; }

// The part of `x` from (row, column) on.
inline Matrix corner(const Matrix& x, int64_t row, int64_t column) {
  return {x.data + row * x.row_stride + column * x.column_stride, x.row_stride, x.column_stride};
}

// out = addend + a @ b. The addend is null for none, `out` itself to accumulate, or a bias with a
// stride of zero. Each stride is that between rows.
struct Product {
  int64_t depth;
  Matrix a;
  const float* b;
  int64_t b_stride;
  const float* addend;
  int64_t addend_stride;
  float* out;
  int64_t out_stride;
  bool pairs = false;  // whether the words of `a` and `b` are pairs; see gemm/stage.h
  Lookahead* lookahead = nullptr;
};

// sum + a * b, for the word of A at `a` and a vector of B's.
template <bool Pairs>
ZGRAD_INLINE Vec multiply_add(const float* a, Vec b, Vec sum) {
  if constexpr (Pairs) {
    uint32_t pair;
    __builtin_memcpy(&pair, a, sizeof pair);
    return dot_pairs(splat_bits(pair), bit_cast<Bits>(b), sum);
  } else {
    return fma(splat(*a), b, sum);
  }
}

// `columns` ends somewhere in the last of the vectors.
template <bool Pairs, int Rows, int Vectors>
void multiply_tile_of(const Product& product, int columns) {
  Vec sums[Rows][Vectors];
  ZGRAD_UNROLL
  for (int r = 0; r < Rows; ++r) {
    __builtin_prefetch(product.out + r * product.out_stride, 1);
    __builtin_prefetch(product.out + r * product.out_stride + columns - 1, 1);
    ZGRAD_UNROLL
    for (int v = 0; v < Vectors; ++v) sums[r][v] = Vec{};
  }

  const float *a = product.a.data, *b = product.b;
  const int64_t a_row = product.a.row_stride, a_step = product.a.column_stride;
  const int64_t b_step = product.b_stride;
  const auto take_steps = [&](int64_t steps) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (; steps > 0; --steps, a += a_step, b += b_step) {
      Vec b_row[Vectors];
      ZGRAD_UNROLL
      for (int v = 0; v < Vectors; ++v) b_row[v] = load(b + v * kLanes);
      ZGRAD_UNROLL
      for (int r = 0; r < Rows; ++r) {
        ZGRAD_UNROLL
        for (int v = 0; v < Vectors; ++v)
          sums[r][v] = multiply_add<Pairs>(a + r * a_row, b_row[v], sums[r][v]);
      }
    }
  };
  constexpr int kStride = 8;
  constexpr bool kIsWide = Rows == kTileRows && Vectors * kLanes >= kWideTile;
  int64_t left = product.depth;
  if (Lookahead* const lookahead = product.lookahead) {
    for (; kIsWide && left > kStride; left -= kStride) {
      lookahead->fetch(kStride);
      take_steps(kStride);
    }
    lookahead->fetch(left);
  }
  take_steps(left);

  const auto finish = [&](int v, auto part) __attribute__((always_inline)) {
    ZGRAD_UNROLL
    for (int r = 0; r < Rows; ++r) {
      if (product.addend)
        sums[r][v] += part.load(product.addend + r * product.addend_stride + v * kLanes);
      part.store(product.out + r * product.out_stride + v * kLanes, sums[r][v]);
    }
  };
  ZGRAD_UNROLL
  for (int v = 0; v < Vectors - 1; ++v) finish(v, Whole{});
  if (columns == Vectors * kLanes) {
    finish(Vectors - 1, Whole{});
  } else {
    finish(Vectors - 1, Tail{columns % kLanes});
  }
}

// Picks the smallest tile that holds (rows, columns).
template <int Rows = kTileRows, int Vectors = kTileVectors>
ZGRAD_INLINE void multiply_tile(const Product& product, int rows, int columns) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_tile<Rows - 1, Vectors>(product, rows, columns);
  }
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * kLanes)
      return multiply_tile<Rows, Vectors - 1>(product, rows, columns);
  }
  if constexpr (kHasPairs) {
    if (product.pairs) return multiply_tile_of<true, Rows, Vectors>(product, columns);
  }
  multiply_tile_of<false, Rows, Vectors>(product, columns);
}

// A (rows, columns) product on this thread, for operands that are already in the cache.
inline void multiply_block(const Product& product, int64_t rows, int64_t columns) {
  Product tile = product;
  for (int64_t i = 0; i < rows; i += kTileRows) {
    tile.a = corner(product.a, i, 0);
    for (int64_t j = 0; j < columns; j += kTileColumns) {
      tile.b = product.b + j;
      if (product.addend) tile.addend = product.addend + i * product.addend_stride + j;
      tile.out = product.out + i * product.out_stride + j;
      multiply_tile(tile, min(kTileRows, rows - i), min(kTileColumns, columns - j));
    }
  }
}

}  // namespace
}  // namespace zgrad
