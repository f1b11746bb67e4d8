// Reading and writing rows whose elements are not stored as floats.
#pragma once

#include "kernels/api.h"
#include "kernels/rows.h"

namespace zgrad {
namespace {

constexpr int kHalfBlock = kCodeBlock / 2;
static_assert(kHalfBlock % kLanes == 0);

// The codes of a block from `offset` on, which is a multiple of kLanes.
template <Format Codes>
ZGRAD_INLINE Vec codes_of_block(const uint8_t* block, int offset) {
  if constexpr (Codes == Format::kInt8) return small_to_float(load_bytes(block + offset));
  const Ints bytes = load_bytes(block + offset % kHalfBlock);
  // Floats from 2^23 up count in ones.
  return bit_cast<Vec>((bytes >> offset / kHalfBlock * 4 & 15) | 0x4b000000) - (0x1p23f + 8);
}

inline Stored transposed(const Stored& x) {
  return {x.data, x.column_stride, x.row_stride, x.format, x.scales, x.start};
}

// The part of `x` from (row, column) on.
inline Stored corner(Stored x, int64_t row, int64_t column) {
  x.start += row * x.row_stride + column * x.column_stride;
  return x;
}

inline const float* floats_of(const Stored& x) {
  return static_cast<const float*>(x.data) + x.start;
}

inline const Short* shorts_of(const Stored& x) {
  return static_cast<const Short*>(x.data) + x.start;
}

// Calls body(get), where get(row, column, part) reads on along a row of `x` and, if it `Rounds`,
// rounds to bfloat16. Spare lanes are zero. Codes can be read only along their blocks, and from a
// multiple of kLanes.
template <bool Rounds = false, class Body>
ZGRAD_INLINE __attribute__((flatten)) void with_reader(const Stored& stored, Body body) {
  const Stored x = stored;  // a local copy can stay in registers
  const auto rounding = [&](auto get) {
    body([=](int64_t row, int64_t column, auto part) {
      const Vec values = get(row * x.row_stride, column, part);
      return Rounds ? BFloat16::rounded(values) : values;
    });
  };
  const auto scaling = [&](auto code) {
    rounding([=](int64_t row_start, int64_t column, auto part) {
      const uint64_t at = x.start + row_start + column;
      return part.pad(code(static_cast<const uint8_t*>(x.data), at) * x.scales[at / kCodeBlock], 0);
    });
  };
  if (x.column_stride != 1) {
    return rounding([=](int64_t row_start, int64_t column, auto part) {
      float lanes[kLanes] = {};
      for (int j = 0; j < part.count; ++j) {
        const int64_t at = row_start + (column + j) * x.column_stride;
        lanes[j] = x.format == Format::kFloat ? floats_of(x)[at] : value_of(shorts_of(x)[at]);
      }
      return load(lanes);
    });
  }
  switch (x.format) {
    case Format::kFloat:
      return rounding([=](int64_t row_start, int64_t column, auto part) {
        return part.load(floats_of(x) + row_start + column);
      });
    case Format::kBFloat16:
      return body([=](int64_t row, int64_t column, auto part) {
        return part.load(shorts_of(x) + row * x.row_stride + column);
      });
    case Format::kInt8:
      return scaling([](const uint8_t* codes, uint64_t at) {
        return codes_of_block<Format::kInt8>(codes + at, 0);
      });
    case Format::kInt4:
      return scaling([](const uint8_t* codes, uint64_t at) {
        return codes_of_block<Format::kInt4>(codes + at / kCodeBlock * kHalfBlock, at % kCodeBlock);
      });
  }
}

// out (rows, width) = x, with the rows of `out` a `stride` apart.
template <bool Rounds = false, class Item>
void read_rows(Item* out, int64_t stride, const Stored& x, int64_t rows, int64_t width) {
  with_reader<Rounds>(x, [=](auto get) {
    for (int64_t r = 0; r < rows; ++r)
      for_each_vector(
          width, [=](int64_t i, auto part) { part.store(out + r * stride + i, get(r, i, part)); });
  });
}

}  // namespace
}  // namespace zgrad
