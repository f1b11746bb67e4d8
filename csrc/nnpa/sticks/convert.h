// Between strided host arrays and sticks, in one pass.
#pragma once

#include "kernels/formats.h"
#include "nnpa/sticks/cells.h"

namespace zgrad::nnpa {
namespace {

constexpr int64_t kOutside = INT64_MIN;

// Two vectors' first column. Their stick's address is worked out once for all its lanes.
struct Column {
  int64_t base;
  int lane = 0;
  ZGRAD_INLINE int64_t index() const { return base + lane; }
};

// Where each of a band's rows has its column 0 in the host's array.
struct RowStarts {
  int64_t at[kPageSticks];

  RowStarts(const Transfer& t, const Band& band) {
    const HostView& host = t.host;
    const int64_t s = t.origin[0] + band.matrix / t.sticks.dims[1];
    const int64_t h = t.origin[1] + band.matrix % t.sticks.dims[1];
    const int64_t first = t.origin[2] + band.row, step = host.row_strides[0];
    if (host.row_dims == 1 && h >= 0 && h < host.dims[1] && first >= 0 &&
        first + band.rows <= host.dims[2]) {
      const int64_t start =
          ((s * host.dims[1] + h) * host.pitch + first) * step + t.origin[3] * host.column_stride;
      for (int r = 0; r < kPageSticks; ++r) at[r] = start + r * step;
      return;
    }
    for (int r = 0; r < band.rows; ++r) {
      const int64_t row = first + r;
      int64_t number = (s * host.dims[1] + h) * host.pitch + row;
      at[r] = t.origin[3] * host.column_stride;
      for (int d = host.row_dims - 1; d > 0; number /= host.row_sizes[d--])
        at[r] += number % host.row_sizes[d] * host.row_strides[d];
      at[r] += number * host.row_strides[0];
      if (h < 0 || h >= host.dims[1] || row < 0 || row >= host.dims[2]) at[r] = kOutside;
    }
  }

  // How many rows from `r` on lie side by side.
  int run_from(int r, int rows) const {
    int count = 1;
    while (r + count < rows && at[r + count] == at[r] + count) ++count;
    return count;
  }
};

// Calls body(part) for the first `count` lanes, if there are any.
template <class Body>
ZGRAD_INLINE void with_part(int64_t count, Body body) {
  if (count >= kLanes) return body(Whole{});
  if (kLanes > 1 && count > 0) body(Tail{static_cast<int>(count)});
}

// Calls take(r, column, a, b) across a band, for two vectors of a row at a time. Spare lanes are
// zero. read(at, part) gives elements that lie side by side.
template <class Read, class Take>
ZGRAD_INLINE void read_band(const Transfer& t, const Band band, Read read, Take take) {
  const RowStarts starts(t, band);
  const int64_t stride = t.host.column_stride;
  const auto first = [&](int64_t at, int64_t count) {
    Vec x{};
    with_part(count, [&](auto part) { x = read(at, part); });
    return x;
  };
  for (int r = 0, run; r < band.rows; r += run) {
    const int64_t at = starts.at[r];
    int64_t c = band.begin;
    run = 1;
    if (at == kOutside) {
      for (; c < band.end; c += kShortLanes) take(r, Column{c}, Vec{}, Vec{});
    } else if (stride == 1) {
      for (; c + kStickCells <= band.end; c += kStickCells) {
        ZGRAD_UNROLL
        for (int j = 0; j < kStickCells; j += kShortLanes)
          take(r, Column{c, j}, read(at + c + j, Whole{}), read(at + c + j + kLanes, Whole{}));
      }
      for (; c < band.end; c += kShortLanes)
        take(r, Column{c}, first(at + c, band.end - c),
             first(at + c + kLanes, band.end - c - kLanes));
    } else {
      // Each few columns go down the whole run, while their cache lines are at hand.
      run = starts.run_from(r, band.rows);
      for (; c < band.end; c += kShortLanes) {
        for (int top = 0; top < run; top += kLanes) {
          const int rows = min(kLanes, run - top);
          Vec squares[2][kLanes];
          for (int half = 0; half < 2; ++half) {
            const int64_t column = c + half * kLanes, corner = at + top + column * stride;
            Vec x[kLanes];
            if (rows == kLanes && column + kLanes <= band.end) {
              ZGRAD_UNROLL
              for (int j = 0; j < kLanes; ++j) x[j] = read(corner + j * stride, Whole{});
            } else {
              Vec some[kLanes] = {};
              for (int j = 0; j < min(kLanes, band.end - column); ++j)
                some[j] = first(corner + j * stride, rows);
              ZGRAD_UNROLL
              for (int j = 0; j < kLanes; ++j) x[j] = some[j];
            }
            transpose(x);
            ZGRAD_UNROLL
            for (int j = 0; j < kLanes; ++j) squares[half][j] = x[j];
          }
#pragma GCC unroll 2
          for (int i = 0; i < rows; ++i) take(r + top + i, Column{c}, squares[0][i], squares[1][i]);
        }
      }
    }
  }
}

// The inverse: give(r, column, a, b) sets two vectors, and write(at, part, x) stores one.
template <class Give, class Write>
ZGRAD_INLINE void write_band(const Transfer& t, const Band band, Give give, Write write) {
  const RowStarts starts(t, band);
  const int64_t stride = t.host.column_stride;
  const auto first = [&](int64_t at, int64_t count, Vec x) {
    with_part(count, [&](auto part) { write(at, part, x); });
  };
  for (int r = 0, run; r < band.rows; r += run) {
    const int64_t at = starts.at[r];
    int64_t c = band.begin;
    run = 1;
    if (at == kOutside) continue;
    if (stride == 1) {
      Vec a, b;
      for (; c + kStickCells <= band.end; c += kStickCells) {
        ZGRAD_UNROLL
        for (int j = 0; j < kStickCells; j += kShortLanes) {
          give(r, Column{c, j}, a, b);
          write(at + c + j, Whole{}, a);
          write(at + c + j + kLanes, Whole{}, b);
        }
      }
      for (; c < band.end; c += kShortLanes) {
        give(r, Column{c}, a, b);
        first(at + c, band.end - c, a);
        first(at + c + kLanes, band.end - c - kLanes, b);
      }
      continue;
    }
    run = starts.run_from(r, min(band.rows, r + kLanes));
    for (; c < band.end; c += kShortLanes) {
      Vec squares[2][kLanes] = {};
      for (int i = 0; i < run; ++i) give(r + i, Column{c}, squares[0][i], squares[1][i]);
      for (int half = 0; half < 2; ++half) {
        const int64_t column = c + half * kLanes;
        transpose(squares[half]);
        for (int j = 0; j < min(kLanes, band.end - column); ++j)
          first(at + (column + j) * stride, run, squares[half][j]);
      }
    }
  }
}

// Calls body(read), for `read_band`. Codes can be read only from a multiple of kLanes.
template <class Body>
void with_elements(const Transfer& t, Body body) {
  const void* const data = t.host.data;
  const float* const scales = t.host.scales;
  const auto adjusted = [&](auto read) {
    body([read, factor = t.factor, saturates = t.saturates](int64_t at, auto part) {
      const Vec x = read(at, part) * factor;
      if (!saturates) return x;
      return abs(x) < kInfinity ? at_most(at_least(x, splat(-kLargest)), splat(kLargest)) : x;
    });
  };
  const auto floats = [=](int64_t at, auto part) {
    return part.load(static_cast<const float*>(data) + at);
  };
  const auto* shorts = static_cast<const uint16_t*>(data);
  const auto* bytes = static_cast<const uint8_t*>(data);
  switch (t.host.element) {
    case Element::kFloat: return t.factor == 1 && !t.saturates ? body(floats) : adjusted(floats);
    case Element::kBFloat16:
      return adjusted(
          [=](int64_t at, auto part) { return part.load(static_cast<const Short*>(data) + at); });
    case Element::kFloat16:
      return adjusted([=](int64_t at, auto part) {
        return Float16::widen(load_shorts(shorts + at, part.count));
      });
    case Element::kInt8:
      return adjusted([=](uint64_t at, auto part) {
        return part.pad(codes_of_block<Format::kInt8>(bytes + at, 0) * scales[at / kCodeBlock], 0);
      });
    case Element::kInt4:
      return adjusted([=](uint64_t at, auto part) {
        const uint64_t block = at / kCodeBlock;
        const Vec codes =
            codes_of_block<Format::kInt4>(bytes + block * kHalfBlock, at % kCodeBlock);
        return part.pad(codes * scales[block], 0);
      });
    case Element::kCell:
      return body([=](int64_t at, auto part) {
        Vec x, unused;
        decode(load_cells(shorts + at, kLanes), x, unused);
        return part.pad(x, 0);
      });
  }
}

// Calls body(write), for `write_band`.
template <class Body>
void with_targets(const Transfer& t, Body body) {
  const auto adjusted = [&](auto* items) {
    body([items, factor = t.factor, adds = t.adds](int64_t at, auto part, Vec x) {
      part.store(items + at, adds ? part.load(items + at) + x * factor : x * factor);
    });
  };
  auto* const floats = static_cast<float*>(t.host.data);
  auto* const shorts = static_cast<Short*>(t.host.data);
  if (t.host.element == Element::kBFloat16) return adjusted(shorts);
  if (t.host.element == Element::kFloat16) {
    return body([shorts, factor = t.factor, adds = t.adds](int64_t at, auto part, Vec x) {
      x *= factor;
      if (adds) x += Float16::widen(load_shorts(shorts + at, part.count));
      store_shorts(shorts + at, Float16::narrow(x), part.count);
    });
  }
  if (t.factor != 1 || t.adds) return adjusted(floats);
  body([=](int64_t at, auto part, Vec x) { part.store(floats + at, x); });
}

template <class Read>
__attribute__((flatten, noinline)) void stick_band(const Transfer& t, const Band band, Read read,
                                                   Findings& total) {
  Extremes extremes;
  uint16_t* const cells = t.sticks.cells;
  read_band(t, band, read, [&](int r, Column column, Vec a, Vec b) {
    store_cells(cells + band.cell(r, column.base) + column.lane, encode(a, b, extremes));
  });
  extremes.merge_into(total);
}

template <class Write>
__attribute__((flatten, noinline)) void unstick_band(const Transfer& t, const Band band,
                                                     Write write) {
  const uint16_t* const cells = t.sticks.cells;
  const auto give = [&](int r, Column column, Vec& a, Vec& b) {
    decode(load_cells(cells + band.cell(r, column.base) + column.lane), a, b);
  };
  write_band(t, band, give, write);
}

Survey stick(const Transfer& t) {
  Findings total;
  with_elements(t, [&](auto read) {
    for_each_band(t.sticks, [&](const Band& band) { stick_band(t, band, read, total); });
  });
  return total.survey();
}

void unstick(const Transfer& t) {
  with_targets(t, [&](auto write) {
    for_each_band(t.sticks, [&](const Band& band) { unstick_band(t, band, write); });
  });
}

inline int64_t dense_offset(const Sticks& x, const Band& band, int r, int64_t column) {
  return (band.matrix * x.dims[2] + band.row + r) * x.dims[3] + column;
}

// These two are seldom used, so they choose the elements' type anew for each vector.
void gather(const Transfer& t, float* dense) {
  const auto read = [&](int64_t at, auto part) __attribute__((noinline)) {
    Vec x{};
    with_elements(t, [&](auto typed) { x = typed(at, part); });
    return x;
  };
  for_each_band(t.sticks, [&](const Band& band) {
    read_band(t, band, read, [&](int r, Column column, Vec a, Vec b) {
      float* const out = dense + dense_offset(t.sticks, band, r, column.index());
      with_part(band.end - column.index(), [&](auto part) { part.store(out, a); });
      with_part(band.end - column.index() - kLanes,
                [&](auto part) { part.store(out + kLanes, b); });
    });
  });
}

void scatter(const Transfer& t, const float* dense) {
  const auto write = [&](int64_t at, auto part, Vec x) __attribute__((noinline)) {
    with_targets(t, [&](auto typed) { typed(at, part, x); });
  };
  for_each_band(t.sticks, [&](const Band& band) {
    const auto give = [&](int r, Column column, Vec& a, Vec& b) {
      const float* const in = dense + dense_offset(t.sticks, band, r, column.index());
      a = b = Vec{};
      with_part(band.end - column.index(), [&](auto part) { a = part.load(in); });
      with_part(band.end - column.index() - kLanes, [&](auto part) { b = part.load(in + kLanes); });
    };
    write_band(t, band, give, write);
  });
}

float largest_magnitude(const HostView& host) {
  const Transfer t{
      {nullptr, {host.dims[0], host.dims[1], host.dims[2], host.dims[3]}, false}, host, {}};
  uint32_t total = 0;  // as bits, which put NaN above infinity
  with_elements(t, [&](auto read) {
    for_each_band(t.sticks, [&](const Band& band) {
      Bits most{};
      read_band(t, band, read, [&](int, Column, Vec a, Vec b) {
        most = greater(most, greater(bit_cast<Bits>(abs(a)), bit_cast<Bits>(abs(b))));
      });
      const auto own = bit_cast<uint32_t>(fold_lanes(bit_cast<Vec>(most), [](float a, float b) {
        return bit_cast<uint32_t>(a) > bit_cast<uint32_t>(b) ? a : b;
      }));
      raise_to(total, own);
    });
  });
  return bit_cast<float>(total);
}

}  // namespace
}  // namespace zgrad::nnpa
