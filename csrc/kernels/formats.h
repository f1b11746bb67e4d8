// Reading and writing rows whose elements are not stored as floats.
#pragma once

#include "kernels/api.h"
#include "kernels/rows.h"
#include "simd/half.h"

namespace zgrad {
namespace {

// A bfloat16's bits. They may lie in a work area of floats.
typedef uint16_t __attribute__((may_alias)) Short;

template <class Part>
ZGRAD_INLINE HalfBits load_shorts(const Short* source, Part part) {
  HalfBits bits{};
  __builtin_memcpy(&bits, source, part.count * sizeof(Short));
  return bits;
}

template <class Part>
ZGRAD_INLINE void store_shorts(Short* target, HalfBits bits, Part part) {
  __builtin_memcpy(target, &bits, part.count * sizeof(Short));
}

ZGRAD_INLINE Bits load_bytes(const uint8_t* source) {
  uint32_t lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = source[i];
  Bits bits;
  __builtin_memcpy(&bits, lanes, sizeof bits);
  return bits;
}

// code - zero. Floats from 2^23 up count in ones, which spares a conversion that z14 lacks.
ZGRAD_INLINE Vec code_value(Bits code, float zero) {
  return bit_cast<Vec>(code | 0x4b000000u) - (0x1p23f + zero);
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

// Calls put(offset, values, part) across `count` elements of x's first row. Spare lanes are zero.
// Codes can be read only along their blocks, and from a multiple of kLanes.
template <class Put>
ZGRAD_INLINE void read_row(const Stored& stored, int64_t count, Put put) {
  const Stored x = stored;  // a local copy can stay in registers
  const auto each = [&](auto get) {
    for_each_vector(count, [&](int64_t i, auto part) { put(i, get(i, part), part); });
  };
  const auto each_scaled = [&](auto code) {
    each([&](int64_t i, auto part) {
      const uint64_t at = x.start + i;
      return part.pad(code(static_cast<const uint8_t*>(x.data), at) * x.scales[at / kCodeBlock], 0);
    });
  };
  if (x.column_stride != 1) {
    return each([&](int64_t i, auto part) {
      float lanes[kLanes] = {};
      for (int j = 0; j < part.count; ++j) {
        const int64_t at = (i + j) * x.column_stride;
        lanes[j] = x.format == Format::kFloat ? floats_of(x)[at]
                                              : bit_cast<float>(uint32_t{shorts_of(x)[at]} << 16);
      }
      return load(lanes);
    });
  }
  constexpr int kHalfBlock = kCodeBlock / 2;
  static_assert(kHalfBlock % kLanes == 0);
  switch (x.format) {
    case Format::kFloat:
      return each([&](int64_t i, auto part) { return part.load(floats_of(x) + i); });
    case Format::kBFloat16:
      return each([&](int64_t i, auto part) {
        return BFloat16::widen(load_shorts(shorts_of(x) + i, part));
      });
    case Format::kInt8:
      return each_scaled([](const uint8_t* codes, uint64_t at) {
        return code_value(load_bytes(codes + at) ^ 128u, 128);
      });
    case Format::kInt4:
      return each_scaled([](const uint8_t* codes, uint64_t at) {
        const Bits bytes = load_bytes(codes + at / kCodeBlock * kHalfBlock + at % kHalfBlock);
        return code_value(bytes >> static_cast<uint32_t>(at / kHalfBlock % 2 * 4) & 15u, 8);
      });
  }
}

// out (count) = x's first row.
inline void expand_row(float* out, const Stored& x, int64_t count) {
  read_row(x, count, [out](int64_t i, Vec values, auto part) { part.store(out + i, values); });
}

// Likewise, with each value rounded to bfloat16.
inline void expand_rounded_row(float* out, const Stored& x, int64_t count) {
  if (x.format == Format::kBFloat16) return expand_row(out, x, count);
  read_row(x, count, [out](int64_t i, Vec values, auto part) {
    part.store(out + i, BFloat16::rounded(values));
  });
}

// Likewise, as bfloat16.
inline void narrow_row(Short* out, const Stored& x, int64_t count) {
  if (x.format == Format::kBFloat16 && x.column_stride == 1) {
    __builtin_memcpy(out, shorts_of(x), count * sizeof(Short));
    return;
  }
  read_row(x, count, [out](int64_t i, Vec values, auto part) {
    store_shorts(out + i, BFloat16::narrow(values), part);
  });
}

// Writes `row` (count) from element `start` on of an array of floats or of bfloat16.
inline void write_row(void* array, Format format, int64_t start, const float* row, int64_t count) {
  if (format == Format::kFloat) return copy_row(static_cast<float*>(array) + start, row, count);
  narrow_row(static_cast<Short*>(array) + start, {row, 0, 1}, count);
}

}  // namespace
}  // namespace zgrad
