// Moving cells and 8-bit codes, which changes no value, and scaling the sums of codes.
#pragma once

#include "nnpa/sticks/convert.h"
#include "nnpa/sticks/routines_api.h"

namespace zgrad::nnpa {
namespace {

void copy_cells(const Corner& to, const Corner& from, int64_t stack, int64_t rows,
                int64_t columns) {
  const int64_t across = divide_up(columns, kStickCells);
  parallel_for(stack * across, rows * kStickCells / 8, [&](int64_t i) {
    const int64_t column = i % across * kStickCells, count = min(kStickCells, columns - column);
    const auto start = [&](const Corner& x) {
      const Band band = band_of(x.sticks, x.matrix + i / across * x.step, x.row, 0, 0);
      return x.sticks.cells + band.cell(0, x.column + column);
    };
    uint16_t* const target = start(to);
    const uint16_t* const source = start(from);
    if (count == kStickCells) return void(__builtin_memcpy(target, source, 2 * rows * count));
    for (int64_t r = 0; r < rows; ++r)
      __builtin_memcpy(target + r * kStickCells, source + r * kStickCells, 2 * count);
  });
}

// A sum may take its terms in any order, so both factors keep a word's four codes together, as they
// lie in memory. On the device, the left factor's stick is 128 codes of one row. The right one's is
// two codes of each of 64 columns.
ZGRAD_INLINE uint32_t signed_word(const RoundedRows& x, int64_t row, int64_t word) {
  return x.codes[(row / kPanelRows * x.words + word) * kPanelRows + row % kPanelRows] ^ 0x80808080;
}

void pack_left(const RoundedRows& x, int64_t first, const Sticks& target) {
  for_each_band(target, [&, x](const Band band) {
    for (int r = 0; r < band.rows; ++r) {
      for (int64_t column = band.begin; column < band.end; column += 2) {
        const uint32_t word = signed_word(x, band.row + r, first + column / 2);
        __builtin_memcpy(target.cells + band.cell(r, column), &word, sizeof word);
      }
    }
  });
}

void pack_right(const RoundedRows& x, int64_t first, const Sticks& target) {
  for_each_band(target, [&, x](const Band band) {
    for (int64_t column = band.begin; column < band.end; ++column) {
      for (int r = 0; r < band.rows; r += 2) {
        const uint32_t word = signed_word(x, column, first + (band.row + r) / 2);
        uint16_t pairs[2];
        __builtin_memcpy(pairs, &word, sizeof word);
        for (int i = 0; i < 2; ++i) target.cells[band.cell(r + i, column)] = pairs[i];
      }
    }
  });
}

void add_scaled(const ScaledSums& args) {
  constexpr float kUnit = kRotated / (127.0f * 127.0f);  // as kernels/int8_products.py defines it
  for_each_band(args.sums, [args](const Band band) {
    for (int r = 0; r < band.rows; ++r) {
      const int64_t row = band.row + r;
      const float row_scale = args.row_scales[row] * kUnit;
      for (int64_t column = band.begin; column < band.end; column += kShortLanes) {
        Vec sums[2];
        decode(load_cells(args.sums.cells + band.cell(r, column)), sums[0], sums[1]);
        for (int i = 0; i < 2; ++i) {
          const int64_t at = column + i * kLanes;
          with_part(band.end - at, [&](auto part) {
            const Vec old =
                args.addend ? part.load(args.addend + row * args.addend_stride + at) : Vec{};
            part.store(args.out + row * args.sums.dims[3] + at,
                       old + sums[i] * (part.load(args.column_scales + at) * row_scale));
          });
        }
      }
    }
  });
}

}  // namespace
}  // namespace zgrad::nnpa
