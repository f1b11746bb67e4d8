// Products of floats with a rounded weight, on integer dot products.
//
// A task rounds its own band of the input's rows, a span at a time, and multiplies that while it
// is in the cache. A span's sums are exact, and spans are added in order, so no way of sharing or
// tiling changes a bit.
#pragma once

#include "kernels/int8/rounding.h"

namespace zgrad {
namespace {

static_assert(kSpan * kLargestCode * kLargestCode < 0x1p31f, "a span's sum must fit in 32 bits");

constexpr int kStripColumns = kTileVectors * kLanes;
constexpr int64_t kMostBandRows = 144, kFewestBandRows = 24;
static_assert(kMostBandRows % kLineFloats == 0 && kMostBandRows % kTileRows == 0);
constexpr int64_t kTaskProducts = 256 * 1024;  // multiply-adds that make a task worth sharing
constexpr int64_t kPartStride = kSpanWords + kLineFloats, kBandStride = kParts * kPartStride;

// One span of a band of the input.
struct Band {
  float* parts;  // (rows, kParts, kPartStride): the bits of each word's left parts
  float scales[kMostBandRows];
  uint32_t starts[kMostBandRows];  // of a row's sums, which cancel kRightExcess
};

// That span of up to kStripColumns of the weight's rows, and those columns of the band's result.
struct Strip {
  int64_t words, panel_stride;
  const uint32_t* codes;
  const float* scales;
  const float* addend;
  int64_t addend_stride;
  float* out;
  int64_t out_stride;
};

// `own_gains` (depth) may be null.
inline void round_input(Band& band, const Matrix& x, const float* own_gains, int64_t rows,
                        int64_t depth, float* rotated) {
  constexpr float kUnit = kRotated / (kLargestCode * kLargestCode);
  float* const parts = band.parts;
  alignas(kLineBytes) float room[kSpan];
  round_span(x, all_gains(own_gains, depth, room), rows, depth, band.scales, rotated,
             [=](int64_t i, int64_t at, Bits words) {
               ZGRAD_UNROLL
               for (int part = 0; part < kParts; ++part)
                 store_words(parts + i * kBandStride + part * kPartStride + at,
                             left_part(words, part));
             });
  const int64_t words = kRightExcess ? round_up(depth, kRotated) / kWordCodes : 0;
  for (int64_t i = 0; i < rows; ++i) {
    Bits totals{};
    for (int64_t at = 0; at < words; at += kLanes)
      for (int part = 0; part < kParts; ++part)
        totals = dot(load_words(parts + i * kBandStride + part * kPartStride + at),
                     right_part(splat_bits(kZeroCodes), part), totals);
    uint32_t lanes[kLanes], total = 0;
    store_words(lanes, totals);
    for (const uint32_t lane : lanes) total += lane;
    band.starts[i] = -total;
    band.scales[i] *= kUnit;
  }
}

// The band's rows from `first` on. `columns` ends somewhere in the last of the vectors.
template <int Rows, int Vectors>
__attribute__((noinline)) void multiply_tile_of(const Band& band, const Strip& strip, int64_t first,
                                                int columns) {
  float* const out = strip.out + first * strip.out_stride;
  Bits sums[Rows][Vectors];
  ZGRAD_UNROLL
  for (int r = 0; r < Rows; ++r) {
    ZGRAD_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      if (v * kLanes % kLineFloats == 0)
        __builtin_prefetch(out + r * strip.out_stride + v * kLanes, 1);
      sums[r][v] = splat_bits(band.starts[first + r]);
    }
  }

  const float* a = band.parts + first * kBandStride;
  const uint32_t* b = strip.codes;
  const int64_t panel_stride = strip.panel_stride;
  for (const float* const end = a + strip.words; a < end; ++a, b += kPanelRows) {
    ZGRAD_UNROLL
    for (int part = 0; part < kParts; ++part) {
      Bits right[Vectors];
      ZGRAD_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const int64_t at = v * kLanes / kPanelRows * panel_stride + v * kLanes % kPanelRows;
        right[v] = right_part(load_words(b + at), part);
      }
      ZGRAD_UNROLL
      for (int r = 0; r < Rows; ++r) {
        uint32_t left;
        __builtin_memcpy(&left, a + r * kBandStride + part * kPartStride, sizeof left);
        ZGRAD_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[r][v] = dot(splat_bits(left), right[v], sums[r][v]);
      }
      // Loading the weight again for the next part costs less than the registers to keep it.
      if (kParts == 2) asm("" : "+r"(b));
    }
  }

  const auto finish = [&](int v, auto part) __attribute__((always_inline)) {
    const Vec scales = part.load(strip.scales + v * kLanes);
    ZGRAD_UNROLL
    for (int r = 0; r < Rows; ++r) {
      Vec result = convert<Vec>(bit_cast<Ints>(sums[r][v])) * (band.scales[first + r] * scales);
      if (strip.addend)
        result += part.load(strip.addend + (first + r) * strip.addend_stride + v * kLanes);
      part.store(out + r * strip.out_stride + v * kLanes, result);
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
ZGRAD_INLINE void multiply_tile(const Band& band, const Strip& strip, int64_t first, int rows,
                                int columns) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_tile<Rows - 1, Vectors>(band, strip, first, rows, columns);
  }
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * kLanes)
      return multiply_tile<Rows, Vectors - 1>(band, strip, first, rows, columns);
  }
  multiply_tile_of<Rows, Vectors>(band, strip, first, columns);
}

// A weight mostly comes from memory, so each tile fetches its share of the next strip.
inline void multiply_strip(const Band& band, const Strip& strip, int64_t rows, int64_t columns) {
  constexpr int kPanels = divide_up(kStripColumns, kPanelRows);
  const int64_t share = divide_up(strip.words, divide_up(rows, kTileRows));
  const int64_t next_panels = min(kPanels, (columns - kStripColumns) / kPanelRows);
  for (int64_t i = 0, word = 0; i < rows; i += kTileRows) {
    for (const int64_t end = min(word + share, strip.words); word < end; ++word)
      for (int64_t panel = kPanels; panel < kPanels + next_panels; ++panel)
        __builtin_prefetch(strip.codes + panel * strip.panel_stride + word * kPanelRows, 0, 2);
    multiply_tile(band, strip, i, min(kTileRows, rows - i), min(kStripColumns, columns));
  }
}

inline void multiply_band(const Int8LinearArgs& args, int64_t first, int64_t rows, int64_t begin,
                          int64_t end) {
  const RoundedRows& weight = args.weight;
  float* const rotated = thread_scratch(kRotatedFloats + rows * kBandStride);
  Band band;
  band.parts = rotated + kRotatedFloats;
  for (int64_t span = 0; span * kSpan < weight.depth; ++span) {
    round_input(band, part_from(args.x, first, span * kSpan),
                args.gains ? args.gains + span * kSpan : nullptr, rows,
                min(kSpan, weight.depth - span * kSpan), rotated);
    const float* const addend = span ? args.out : args.addend;
    Strip strip;
    strip.words = min(kSpanWords, weight.words - span * kSpanWords);
    strip.panel_stride = weight.words * kPanelRows;
    strip.addend_stride = span ? weight.rows : args.addend_stride;
    strip.out_stride = weight.rows;
    for (int64_t j = begin; j < end; j += kStripColumns) {
      strip.codes = weight.codes + j / kPanelRows * strip.panel_stride +
                    span * kSpanWords * kPanelRows + j % kPanelRows;
      strip.scales = weight.scales + span * weight.rows + j;
      strip.addend = addend ? addend + first * strip.addend_stride + j : nullptr;
      strip.out = args.out + first * weight.rows + j;
      multiply_strip(band, strip, rows, end - j);
    }
  }
}

// Needs a result that is not empty. Tasks that share a band each round it, so bands are shared out
// first.
void int8_linear(const Int8LinearArgs& args) {
  const int64_t m = args.rows, n = args.weight.rows;
  if (args.weight.depth == 0) {
    for (int64_t i = 0; i < m * n; ++i)
      args.out[i] = args.addend ? args.addend[i / n * args.addend_stride + i % n] : 0;
    return;
  }
  const int64_t threads = max(1, min(thread_count(), m * n * args.weight.depth / kTaskProducts));
  const int64_t bands =
      min(round_up(divide_up(m, kMostBandRows), threads), divide_up(m, kFewestBandRows));
  // Rows that are rounded a lane each go fastest in whole cache lines.
  const int64_t unit = args.x.column_stride == 1 ? kTileRows : kLineFloats;
  const int64_t rows = round_up(divide_up(m, bands), unit), down = divide_up(m, rows);
  const int64_t columns = round_up(divide_up(n, divide_up(threads, down)), kStripColumns);
  const int64_t across = divide_up(n, columns);
  parallel_tasks(down * across, [&](int64_t task) {
    const int64_t first = task / across * rows, begin = task % across * columns;
    multiply_band(args, first, min(rows, m - first), begin, min(n, begin + columns));
  });
}

}  // namespace
}  // namespace zgrad
