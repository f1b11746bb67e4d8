// Rotating rows, and rounding them to 8-bit codes.
//
// Every step is exact or rounds once, in the order of the reference, so all ISAs give its bits.
#pragma once

#include <utility>

#include "kernels/int8_api.h"
#include "kernels/transpose.h"
#include "simd/integer_dot.h"

namespace zgrad {
namespace {

constexpr int kBlockVectors = kRotated / kLanes, kBlockWords = kRotated / kWordCodes;
constexpr int kSpanWords = kSpan / kWordCodes;
constexpr float kLargestCode = 127;

// What a block is multiplied by before its sums, which therefore cannot overflow.
struct Gains {
  float of[kRotated] = {};
  constexpr Gains() {
    for (int i = 0; i < kRotated; ++i)
      of[i] = (__builtin_parity(i & i >> 3) ? -1.f : 1.f) / kRotated;
  }
};
constexpr Gains kGains;

// The butterflies between lanes that are `Distance` or more apart.
template <int Distance = 1, class V, int... Lane>
ZGRAD_INLINE V mix_lanes(V x, [[maybe_unused]] std::integer_sequence<int, Lane...> lanes) {
  if constexpr (Distance < kLanes) {
    const V signs{(Lane & Distance ? -1.f : 1.f)...}, partners{x[Lane ^ Distance]...};
    return mix_lanes<2 * Distance>(fma(x, signs, partners), lanes);
  } else {
    return x;
  }
}

// Returns `peaks`, raised to the results' magnitudes. As integers, NaN is above infinity.
ZGRAD_INLINE Ints rotate_block(float* out, const float* in, Ints peaks) {
  Vec x[kBlockVectors];
  ZGRAD_UNROLL
  for (int v = 0; v < kBlockVectors; ++v)
    x[v] = mix_lanes(load(in + v * kLanes) * load(kGains.of + v * kLanes),
                     std::make_integer_sequence<int, kLanes>{});
  ZGRAD_UNROLL
  for (int level = 0; level < __builtin_ctz(kBlockVectors); ++level) {
    ZGRAD_UNROLL
    for (int v = 0; v < kBlockVectors; ++v) {
      if (v >> level & 1) continue;
      const Vec low = x[v], high = x[v | 1 << level];
      x[v] = low + high;
      x[v | 1 << level] = low - high;
    }
  }
  ZGRAD_UNROLL
  for (int v = 0; v < kBlockVectors; ++v) {
    store(out + v * kLanes, x[v]);
    const Ints magnitude = bit_cast<Ints>(abs(x[v]));
    peaks = magnitude > peaks ? magnitude : peaks;
  }
  return peaks;
}

// Fills `out` up to a whole number of blocks. Returns its largest magnitude, or NaN if not finite.
inline float rotate_row(float* out, const float* in, int64_t depth) {
  Ints peaks{};
  for (int64_t i = 0; i < depth; i += kRotated) {
    const float* block = in + i;
    if (depth - i < kRotated) {
      __builtin_memset(out + i, 0, kRotated * sizeof(float));
      __builtin_memcpy(out + i, block, (depth - i) * sizeof(float));
      block = out + i;
    }
    peaks = rotate_block(out + i, block, peaks);
  }
  if (any_lane(peaks >= bit_cast<int32_t>(kInfinity))) return kNaN;
  return fold_lanes(bit_cast<Vec>(peaks), [](float a, float b) { return a > b ? a : b; });
}

// Calls take(first word, words) along at most a span of a row, and returns its scale.
template <class Take>
ZGRAD_INLINE float round_row(const float* row, int64_t depth, Take take) {
  alignas(kLineBytes) float rotated[kSpan];
  const int64_t padded = round_up(depth, kRotated);
  const float peak = rotate_row(rotated, row, depth);
  float gain = kLargestCode / peak;
  if (!(peak >= 0x1p-64f)) {  // the gain could overflow; and without a finite scale, codes are 0
    for (int64_t i = 0; i < padded; ++i) rotated[i] = peak > 0 ? rotated[i] * 0x1p64f : 0;
    gain = peak > 0 ? kLargestCode / (peak * 0x1p64f) : 0;
  }
  // Floats from 2^23 up count in ones, so adding this rounds, and leaves code + 128 in the low
  // byte.
  constexpr float kRounder = 0x1p23f + 128;
  constexpr uint32_t kExponent = 0x4b000000u;  // which the shifts drop from all but the first code
  for (int64_t i = 0; i < padded; i += kRotated) {
    ZGRAD_UNROLL
    for (int word = 0; word < kBlockWords; word += kLanes) {
      Bits words = splat_bits(-kExponent);
      ZGRAD_UNROLL
      for (int code = 0; code < kWordCodes; ++code) {
        const Vec steps = load(rotated + i + code * kBlockWords + word) * gain;
        words += bit_cast<Bits>(steps + kRounder) << 8 * code;
      }
      take(i / kWordCodes + word, words);
    }
  }
  return peak;
}

// Rows whose elements are not consecutive are gathered so many at a time, to use whole cache lines.
constexpr int64_t kGatheredRows = 32, kGatheredFloats = kGatheredRows * (kSpan + kLineFloats);

// Calls body(i, its consecutive elements) for each row of x (rows, depth), at most a span deep.
template <class Body>
ZGRAD_INLINE void for_each_row(const Matrix& x, int64_t rows, int64_t depth, float* gathered,
                               Body body) {
  const bool is_dense = x.column_stride == 1;
  const int64_t stride = round_up(depth, kRotated) + kLineFloats;  // so rows share no cache set
  for (int64_t first = 0; first < rows; first += kGatheredRows) {
    const int64_t count = min(kGatheredRows, rows - first);
    const float* const source = x.data + first * x.row_stride;
    if (!is_dense && x.row_stride == 1) {
      for (int64_t k = 0; k < depth; k += kLineFloats)
        transpose_matrix(gathered + k, stride, source + k * x.column_stride, x.column_stride,
                         min(kLineFloats, depth - k), count);
    } else if (!is_dense) {
      for (int64_t i = 0; i < count; ++i)
        for (int64_t k = 0; k < depth; ++k)
          gathered[i * stride + k] = source[i * x.row_stride + k * x.column_stride];
    }
    for (int64_t i = 0; i < count; ++i)
      body(first + i, is_dense ? source + i * x.row_stride : gathered + i * stride);
  }
}

inline Matrix part_from(const Matrix& x, int64_t row, int64_t column) {
  return {x.data + row * x.row_stride + column * x.column_stride, x.row_stride, x.column_stride};
}

// Rows `first` to `first + count` of one span. `staged` has room for their words, row by row.
inline void round_band(const Matrix& x, const RoundedRows& out, int64_t first, int64_t count,
                       int64_t span, float* staged, float* gathered) {
  const int64_t depth = min(kSpan, out.depth - span * kSpan);
  const int64_t words = min(kSpanWords, out.words - span * kSpanWords);
  for_each_row(
      part_from(x, first, span * kSpan), count, depth, gathered, [&](int64_t i, const float* row) {
        float* const target = staged + i * words;
        out.scales[span * out.rows + first + i] =
            round_row(row, depth, [=](int64_t at, Bits codes) { store_words(target + at, codes); });
      });
  for (int64_t at = count * words; at < round_up(count, kPanelRows) * words; at += kLanes)
    store_words(staged + at, splat_bits(kZeroCodes));

  for (int64_t i = 0; i < round_up(count, kPanelRows); i += kLanes) {
    const int64_t panel = (first + i) / kPanelRows;
    uint32_t* const target =
        out.codes + (panel * out.words + span * kSpanWords) * kPanelRows + i % kPanelRows;
    for (int64_t word = 0; word < words; word += kLanes) {
      Vec square[kLanes];
      ZGRAD_UNROLL
      for (int r = 0; r < kLanes; ++r) square[r] = load(staged + (i + r) * words + word);
      transpose(square);
      ZGRAD_UNROLL
      for (int r = 0; r < kLanes; ++r)
        store_words(target + (word + r) * kPanelRows, bit_cast<Bits>(square[r]));
    }
  }
}

void round_rows(const Matrix& x, const RoundedRows& out) {
  const int64_t bands = divide_up(out.rows, kGatheredRows), spans = divide_up(out.depth, kSpan);
  parallel_for(bands * spans, kGatheredRows * min(out.depth, kSpan), [&](int64_t task) {
    float* const gathered = thread_scratch(kGatheredFloats + kGatheredRows * kSpanWords);
    const int64_t first = task % bands * kGatheredRows;
    round_band(x, out, first, min(kGatheredRows, out.rows - first), task / bands,
               gathered + kGatheredFloats, gathered);
  });
}

}  // namespace
}  // namespace zgrad
