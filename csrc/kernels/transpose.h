#pragma once

#include "kernels/items.h"
#include "kernels/parallel.h"

namespace zgrad {
namespace {

// out[j][i] = in[i][j] for a (rows, columns) input. Between floats it only moves bits, so it serves
// any 4-byte type. Each argument's stride is that between its own rows.
template <class OutItem, class Item>
void transpose_matrix(OutItem* out, int64_t out_stride, const Item* in, int64_t in_stride,
                      int64_t rows, int64_t columns) {
  for_each_vector(rows, [&](int64_t i, auto down) {
    for_each_vector(columns, [&](int64_t j, auto across) {
      Vec square[kLanes];
      ZGRAD_UNROLL
      for (int r = 0; r < kLanes; ++r)
        square[r] = r < down.count ? across.load(in + (i + r) * in_stride + j) : Vec{};
      transpose(square);
      ZGRAD_UNROLL
      for (int c = 0; c < kLanes; ++c)
        if (c < across.count) down.store(out + (j + c) * out_stride + i, square[c]);
    });
  });
}

inline void transpose_matrix(const Items& out, int64_t out_stride, const float* in,
                             int64_t in_stride, int64_t rows, int64_t columns) {
  with_items(
      [&](auto* items) { transpose_matrix(items, out_stride, in, in_stride, rows, columns); }, out);
}

inline void transpose_matrix(float* out, int64_t out_stride, const Items& in, int64_t in_stride,
                             int64_t rows, int64_t columns) {
  with_items(
      [&](auto* items) { transpose_matrix(out, out_stride, items, in_stride, rows, columns); }, in);
}

// Gives each of `rows` rows, at most kLanes, a lane of `length` vectors. Spare lanes are zero.
inline void spread_lanes(float* vectors, const Items& in, int64_t in_stride, int64_t rows,
                         int64_t length) {
  if (rows == kLanes) return transpose_matrix(vectors, kLanes, in, in_stride, kLanes, length);
  for (int64_t i = 0; i < length; ++i) store(vectors + i * kLanes, Vec{});
  const auto spread = [=](const auto* items) {
    for (int64_t r = 0; r < rows; ++r)
      for (int64_t i = 0; i < length; ++i)
        vectors[i * kLanes + r] = value_of(items[r * in_stride + i]);
  };
  with_items(spread, in);
}

}  // namespace
}  // namespace zgrad
