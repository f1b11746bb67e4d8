// DLFLOAT16, and where a tensor's cells lie.
#pragma once

#include "kernels/parallel.h"
#include "nnpa/sticks/api.h"
#include "simd/shorts.h"

namespace zgrad::nnpa {
namespace {

using Cells = UnsignedShorts;  // in the CPU's byte order

constexpr int32_t kRebias = (127 - 31) << 23;
constexpr float kLargest = 8573157376.0f;

ZGRAD_INLINE Cells load_cells(const uint16_t* source, int count = kShortLanes) {
  Cells cells{};
  __builtin_memcpy(&cells, source, 2 * count);
  return big_endian(cells);
}

ZGRAD_INLINE void store_cells(uint16_t* target, Cells cells) {
  // Unlike memcpy, a typed store lets the compiler keep pointers and sizes in registers.
  *reinterpret_cast<Cells*>(target) = big_endian(cells);
}

// Any thread may call it.
template <class T>
void raise_to(T& shared, T own) {
  T seen = __atomic_load_n(&shared, __ATOMIC_RELAXED);
  while (own > seen && !__atomic_compare_exchange_n(&shared, &seen, own, true, __ATOMIC_RELAXED,
                                                    __ATOMIC_RELAXED)) {
  }
}

// What the threads have found of a tensor's sizes.
struct Findings {
  uint16_t negated_least = 0, greatest = 0;
  Survey survey() const {
    return {static_cast<uint16_t>(min(kNinf, 0x10000 - negated_least)), greatest};
  }
};

// One thread's running extremes of sizes.
struct Extremes {
  Cells below_least = ~Cells{}, greatest{};

  ZGRAD_INLINE void add(Cells sizes) {
    below_least = lesser(below_least, sizes - 1);  // zero wraps around
    greatest = greater(greatest, sizes);
  }

  void merge_into(Findings& total) const {
    const auto raise = [](uint16_t& shared, Cells own) {
      const uint16_t seen = __atomic_load_n(&shared, __ATOMIC_RELAXED);
      if (any_lane(bit_cast<Ints>(own > seen))) raise_to(shared, greatest_lane(own));
    };
    raise(total.negated_least, ~below_least);
    raise(total.greatest, greatest);
  }
};

// Rounds to nearest, with ties away from zero. Packing saturates, which turns whatever is too large
// into NINF, and keeps a float's sign and whether it is zero. So most steps take 16-bit lanes.
ZGRAD_INLINE Cells encode(Vec a, Vec b, Extremes& extremes) {
  const Ints first = bit_cast<Ints>(abs(a)), second = bit_cast<Ints>(abs(b));
  constexpr int32_t kShift = 0x2000 - kRebias;
  const Shorts rounded = packed((first + kShift) >> 14, (second + kShift) >> 14);
  extremes.add((Cells)greater(rounded, lesser(packed(first, second), Shorts{} + 1)));
  const Shorts signs = packed(bit_cast<Ints>(a), bit_cast<Ints>(b)) & int16_t{-0x8000};
  return (Cells)in_order(greater(rounded, Shorts{}) | signs);
}

// NINF becomes NaN.
ZGRAD_INLINE void decode(Cells cells, Vec& a, Vec& b) {
  const Cells sizes = cells & kNinf;
  const Cells ordinary = sizes == 0 ? sizes : (sizes >> 2) + (kRebias >> 16);
  Bits first, second;
  joined((sizes == kNinf ? sizes : ordinary) | (cells ^ sizes), cells << 14, first, second);
  a = bit_cast<Vec>(first);
  b = bit_cast<Vec>(second);
}

// Up to a page's rows of one matrix, across some of its columns.
struct Band {
  int64_t matrix, row, begin, end;  // the matrix counts through the stack and the height
  int rows;
  int64_t first_cell;    // of its first row, in column 0
  int64_t stick_stride;  // cells from a stick to the next of its row

  ZGRAD_INLINE int64_t cell(int r, int64_t column) const {
    const uint64_t c = column;
    return first_cell + c / kStickCells * stick_stride + r * kStickCells + c % kStickCells;
  }
};

inline Band band_of(const Sticks& x, int64_t matrix, int64_t row, int64_t begin, int64_t end) {
  const auto [stack, height, rows, columns] = x.dims;
  const int64_t slab = round_up(rows, kPageSticks) * kStickCells;
  const int64_t across = x.are_filters ? 1 : divide_up(columns, kStickCells);
  return {matrix,
          row,
          begin,
          min(end, columns),
          static_cast<int>(min(kPageSticks, rows - row)),
          (matrix / height * across * height + matrix % height) * slab + row * kStickCells,
          (x.are_filters ? stack : 1) * height * slab};
}

// Calls body(band) in parallel, on bands of at most `width` columns that cover the tensor.
template <class Body>
void for_each_band(const Sticks& x, Body body, int64_t width = 32 * kStickCells) {
  const int64_t down = divide_up(x.dims[2], kPageSticks), across = divide_up(x.dims[3], width);
  const int64_t elements = min(x.dims[2], kPageSticks) * min(x.dims[3], width);
  parallel_for(x.dims[0] * x.dims[1] * down * across, elements, [&](int64_t i) {
    const int64_t begin = i % across * width, band = i / across;
    body(band_of(x, band / down, band % down * kPageSticks, begin, begin + width));
  });
}

}  // namespace
}  // namespace zgrad::nnpa
