// Questions about a tensor's sizes, answered from its cells as they lie.
#pragma once

#include "nnpa/sticks/cells.h"

namespace zgrad::nnpa {
namespace {

// Calls body(r, column, cell, inside) on each vector of a band. `inside` is zero in the padding.
template <class Body>
ZGRAD_INLINE void for_each_cells(const Band band, Body body) {
  for (int64_t stick = band.begin; stick < band.end; stick += kStickCells) {
    const int64_t count = min(kStickCells, band.end - stick);
    for (int j = 0; j < count; j += kShortLanes) {
      Cells inside = ~Cells{};
      for (int lane = count - j; lane < kShortLanes; ++lane) inside[lane] = 0;
      const int64_t cell = band.cell(0, stick + j);
      for (int r = 0; r < band.rows; ++r) body(r, stick + j, cell + r * kStickCells, inside);
    }
  }
}

ZGRAD_INLINE Cells sizes_at(const Sticks& x, int64_t cell) {
  return load_cells(x.cells + cell) & kNinf;
}

Survey survey(const Sticks& sticks) {
  Findings total;
  for_each_band(sticks, [&](const Band& band) {
    Extremes extremes;
    for_each_cells(band, [&, x = sticks](int, int64_t, int64_t cell, Cells inside) {
      extremes.add(sizes_at(x, cell) & inside);
    });
    extremes.merge_into(total);
  });
  return total.survey();
}

void row_peaks(const Sticks& sticks, uint16_t* peaks) {
  const auto whole_rows = [&](const Band& band) {
    Cells most[kPageSticks] = {};
    for_each_cells(band, [&, x = sticks](int r, int64_t, int64_t cell, Cells inside) {
      most[r] = greater(most[r], sizes_at(x, cell) & inside);
    });
    for (int r = 0; r < band.rows; ++r)
      peaks[band.matrix * sticks.dims[2] + band.row + r] = greatest_lane(most[r]);
  };
  for_each_band(sticks, whole_rows, round_up(sticks.dims[3], kStickCells));
}

void column_peaks(const Sticks& x, uint16_t* peaks) {
  const int64_t rows = x.dims[2], across = divide_up(x.dims[3], kStickCells);
  parallel_for(x.dims[0] * x.dims[1] * across, rows * kStickCells, [&](int64_t i) {
    const int64_t begin = i % across * kStickCells;
    Cells most[kStickCells / kShortLanes] = {};
    for (int64_t row = 0; row < rows; row += kPageSticks) {
      const Band band = band_of(x, i / across, row, begin, begin + kStickCells);
      for_each_cells(band, [&](int, int64_t column, int64_t cell, Cells inside) {
        Cells& own = most[(column - begin) / kShortLanes];
        own = greater(own, sizes_at(x, cell) & inside);
      });
    }
    __builtin_memcpy(peaks + i * kStickCells, most, sizeof most);
  });
}

// Whether a zero lies in a lane that suspect(band, r, column, cell) sets.
template <class Suspect>
bool has_zero_where(const Sticks& result, Suspect suspect) {
  uint16_t found = 0;
  for_each_band(result, [&](const Band& band) {
    Cells any{};
    for_each_cells(band, [&, x = result](int r, int64_t column, int64_t cell, Cells inside) {
      any |= (Cells)(sizes_at(x, cell) == 0) & inside & (Cells)suspect(band, r, column, cell);
    });
    raise_to(found, greatest_lane(any));
  });
  return found;
}

bool has_wrong_zero(const Sticks& result, Zeros zeros, const Sticks& a, const Sticks& b) {
  const auto anywhere = [](const Band&, int, int64_t, int64_t) { return ~Cells{}; };
  if (!has_zero_where(result, anywhere)) return false;
  if (zeros == Zeros::kNever) return true;
  return has_zero_where(result, [=](const Band&, int, int64_t, int64_t cell) {
    const Cells first = sizes_at(a, cell), second = sizes_at(b, cell);
    return zeros == Zeros::kByCancelling ? first ^ second : lesser(first, second);
  });
}

int64_t find_small(const Sticks& result, uint16_t size, Peaks rows, Peaks columns, Position* found,
                   int64_t room) {
  int64_t count = 0;
  for_each_band(result, [&](const Band& band) {
    for_each_cells(band, [&, x = result](int r, int64_t column, int64_t cell, Cells inside) {
      Cells small = (Cells)(sizes_at(x, cell) <= size) & inside;
      if (!any_lane(bit_cast<Ints>(small))) return;
      if (rows.sizes) {
        Cells peaks{};  // a transposed factor's are not padded to whole sticks
        const int64_t lanes = min(int64_t{kShortLanes}, band.end - column);
        __builtin_memcpy(&peaks, columns.sizes + band.matrix * columns.stride + column,
                         lanes * sizeof(uint16_t));
        small &= lesser(peaks, Cells{} + rows.sizes[band.matrix * rows.stride + band.row + r]);
      }
      if (!any_lane(bit_cast<Ints>(small)) || __atomic_load_n(&count, __ATOMIC_RELAXED) > room)
        return;
      for (int lane = 0; lane < kShortLanes; ++lane) {
        const int64_t place = small[lane] ? __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED) : room;
        if (place < room) found[place] = {band.matrix, band.row + r, column + lane};
      }
    });
  });
  return count;
}

}  // namespace
}  // namespace zgrad::nnpa
