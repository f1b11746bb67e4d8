// Rotating rows, and rounding them to 8-bit codes.
//
// Every step is exact or rounds once, in the order of the reference, so all ISAs give its bits.
#pragma once

#include <utility>

#include "kernels/int8_api.h"
#include "kernels/parallel.h"
#include "simd/integer_dot.h"

namespace zgrad {
namespace {

constexpr int kBlockVectors = kRotated / kLanes, kBlockWords = kRotated / kWordCodes;
constexpr int kSpanWords = kSpan / kWordCodes;
constexpr float kLargestCode = 127;

// What a span is multiplied by before its blocks' sums, which therefore cannot overflow.
struct Gains {
  alignas(kLineBytes) float of[kSpan] = {};
  constexpr Gains() {
    for (int i = 0; i < kSpan; ++i)
      of[i] = (__builtin_parity(i & i >> 3 & 7) ? -1.f : 1.f) / kRotated;
  }
};
constexpr Gains kGains;

constexpr std::make_integer_sequence<int, kLanes> kEachLane{};

template <int Distance = 1, class V, int... Lane>
ZGRAD_INLINE V largest_everywhere(V x, [[maybe_unused]] std::integer_sequence<int, Lane...> lanes) {
  if constexpr (Distance < kLanes) {
    const V partners{x[Lane ^ Distance]...};
    return largest_everywhere<2 * Distance>(x > partners ? x : partners, lanes);
  } else {
    return x;
  }
}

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

// The butterflies between whole vectors.
template <int Count>
ZGRAD_INLINE void mix_vectors(Vec (&x)[Count]) {
  ZGRAD_UNROLL
  for (int level = 0; level < __builtin_ctz(Count); ++level) {
    ZGRAD_UNROLL
    for (int v = 0; v < Count; ++v) {
      if (v >> level & 1) continue;
      const Vec low = x[v], high = x[v | 1 << level];
      x[v] = low + high;
      x[v | 1 << level] = low - high;
    }
  }
}

// Stores x, and raises `peaks` to its magnitudes. As integers, NaN is above infinity.
template <int Count>
ZGRAD_INLINE void store_rotated(float* out, int64_t stride, const Vec (&x)[Count], Ints& peaks) {
  ZGRAD_UNROLL
  for (int v = 0; v < Count; ++v) {
    store(out + v * stride, x[v]);
    const Ints magnitude = bit_cast<Ints>(abs(x[v]));
    peaks = magnitude > peaks ? magnitude : peaks;
  }
}

// Rounds the rotated values of a row, or of a row in each lane.
class Rounder {
 public:
  ZGRAD_INLINE explicit Rounder(Ints peaks)
      : scales(peaks < bit_cast<int32_t>(kInfinity) ? bit_cast<Vec>(peaks) : splat(kNaN)),
        boost_(scales < 0x1p-64f ? splat(0x1p64f) : splat(1)),  // or the gain could overflow
        gain_(kLargestCode / (scales * boost_)) {}

  // The words of the values at `first`, and of those that follow them by multiples of `stride`.
  ZGRAD_INLINE Bits words(const float* first, int64_t stride) const {
    // Floats from 2^23 up count in ones, so adding this leaves code + 128 in the low byte.
    constexpr float kShift = 0x1p23f + 128;
    constexpr uint32_t kExponent = 0x4b000000u;  // which falls off all but the first code
    Bits words = splat_bits(-kExponent);
    ZGRAD_UNROLL
    for (int code = 0; code < kWordCodes; ++code)
      words += bit_cast<Bits>(load(first + code * stride) * boost_ * gain_ + kShift) << 8 * code;
    return scales > 0 ? words : splat_bits(kZeroCodes);
  }

  const Vec scales;

 private:
  const Vec boost_, gain_;
};

// Rotates a row of consecutive elements, and returns its peak in every lane.
ZGRAD_INLINE Ints rotate_along(float* rotated, const float* row, const float* gains,
                               int64_t depth) {
  Ints peaks{};
  for (int64_t k = 0; k < depth; k += kRotated) {
    const float* block = row + k;
    if (depth - k < kRotated) {
      __builtin_memset(rotated + k, 0, kRotated * sizeof(float));
      __builtin_memcpy(rotated + k, block, (depth - k) * sizeof(float));
      block = rotated + k;
    }
    Vec x[kBlockVectors];
    ZGRAD_UNROLL
    for (int v = 0; v < kBlockVectors; ++v)
      x[v] = mix_lanes(load(block + v * kLanes) * load(gains + k + v * kLanes), kEachLane);
    mix_vectors(x);
    store_rotated(rotated + k, kLanes, x, peaks);
  }
  return largest_everywhere(peaks, kEachLane);
}

// Other rows get a lane each, so many at a time that they use whole cache lines.
constexpr int64_t kGroupRows = 32, kRotatedFloats = kGroupRows * kSpan;

// Rotates the block from `k` on of up to kLanes rows, as two rounds of 8 x 8, into kRotated
// vectors.
ZGRAD_INLINE void rotate_across(float* out, const Matrix& x, const float* gains, int64_t rows,
                                int64_t k, int64_t depth, Ints& peaks) {
  constexpr int kSide = 8;
  const bool is_whole = x.row_stride == 1 && rows >= kLanes && depth - k >= kRotated;
  for (int64_t at = 0; !is_whole && at < kRotated; ++at)
    for (int64_t i = 0; i < kLanes; ++i)
      out[at * kLanes + i] =
          i < rows && k + at < depth ? x.data[i * x.row_stride + (k + at) * x.column_stride] : 0;
  const float* const in = is_whole ? x.data + k * x.column_stride : out;
  const int64_t stride = is_whole ? x.column_stride : kLanes;
  const int64_t ahead = is_whole && depth - k >= 2 * kRotated ? kRotated : 0;

  Vec side[kSide];
  for (int first = 0; first < kRotated; first += kSide) {
    ZGRAD_UNROLL
    for (int v = 0; v < kSide; ++v) {
      // The hardware does not foresee short runs that lie far apart.
      __builtin_prefetch(in + (first + v + ahead) * stride, 0, 2);
      side[v] = load(in + (first + v) * stride) * gains[k + first + v];
    }
    mix_vectors(side);
    ZGRAD_UNROLL
    for (int v = 0; v < kSide; ++v) store(out + (first + v) * kLanes, side[v]);
  }
  for (int first = 0; first < kSide; ++first) {
    ZGRAD_UNROLL
    for (int v = 0; v < kSide; ++v) side[v] = load(out + (first + v * kSide) * kLanes);
    mix_vectors(side);
    store_rotated(out + first * kLanes, kSide * kLanes, side, peaks);
  }
}

inline Matrix part_from(const Matrix& x, int64_t row, int64_t column) {
  return {x.data + row * x.row_stride + column * x.column_stride, x.row_stride, x.column_stride};
}

// Rounds x (rows, depth), which is at most a span deep, with calls of take(row, first word, words).
// kGains times `own` (depth), unless that is null. `room` holds a span.
ZGRAD_INLINE const float* all_gains(const float* own, int64_t depth, float* room) {
  for (int64_t k = 0; own && k < round_up(depth, kRotated); k += kLanes) {
    const Tail part{static_cast<int>(min(kLanes, depth - k))};
    store(room + k, k < depth ? part.load(own + k) * load(kGains.of + k) : Vec{});
  }
  return own ? room : kGains.of;
}

// `gains` is kGains, or a multiple of it. `rotated` has room for kRotatedFloats.
template <class Take>
void round_span(const Matrix& x, const float* gains, int64_t rows, int64_t depth, float* scales,
                float* rotated, Take take) {
  const int64_t padded = round_up(depth, kRotated);
  if (x.column_stride == 1) {
    // Each row is rotated a turn ahead, which hides the wait for its peak and its gain.
    Ints peaks = rotate_along(rotated, x.data, gains, depth);
    for (int64_t i = 0; i < rows; ++i) {
      const Rounder rounder(peaks);
      if (i + 1 < rows)
        peaks = rotate_along(rotated + (i + 1) % 2 * padded, x.data + (i + 1) * x.row_stride, gains,
                             depth);
      scales[i] = first_lane(rounder.scales);
      for (int64_t k = 0; k < depth; k += kRotated) {
        ZGRAD_UNROLL
        for (int word = 0; word < kBlockWords; word += kLanes)
          take(i, k / kWordCodes + word,
               rounder.words(rotated + i % 2 * padded + k + word, kBlockWords));
      }
    }
    return;
  }
  for (int64_t first = 0; first < rows; first += kGroupRows) {
    const int64_t count = min(kGroupRows, rows - first);
    Ints peaks[kGroupRows / kLanes] = {};
    for (int64_t k = 0; k < depth; k += kRotated)
      for (int64_t i = 0; i < count; i += kLanes)
        rotate_across(rotated + i * padded + k * kLanes, part_from(x, first + i, 0), gains,
                      count - i, k, depth, peaks[i / kLanes]);

    for (int64_t i = 0; i < count; i += kLanes) {
      const Rounder rounder(peaks[i / kLanes]);
      const Tail lanes{static_cast<int>(min(kLanes, count - i))};
      lanes.store(scales + first + i, rounder.scales);
      for (int64_t word = 0; word < padded / kWordCodes; word += kLanes) {
        const int64_t k = word / kBlockWords * kRotated + word % kBlockWords;
        const float* const values = rotated + i * padded + k * kLanes;
        Vec square[kLanes];
        ZGRAD_UNROLL
        for (int w = 0; w < kLanes; ++w)
          square[w] = bit_cast<Vec>(rounder.words(values + w * kLanes, kBlockWords * kLanes));
        transpose(square);
        ZGRAD_UNROLL
        for (int r = 0; r < kLanes; ++r)
          if (r < lanes.count) take(first + i + r, word, bit_cast<Bits>(square[r]));
      }
    }
  }
}

// Rows `first` to `first + count` of one span. `staged` has room for their words, row by row.
inline void round_group(const Matrix& x, const float* gains, const RoundedRows& out, int64_t first,
                        int64_t count, int64_t span, float* staged, float* rotated) {
  const int64_t depth = min(kSpan, out.depth - span * kSpan);
  const int64_t words = min(kSpanWords, out.words - span * kSpanWords);
  alignas(kLineBytes) float room[kSpan];
  round_span(part_from(x, first, span * kSpan),
             all_gains(gains ? gains + span * kSpan : nullptr, depth, room), count, depth,
             out.scales + span * out.rows + first, rotated, [=](int64_t i, int64_t at, Bits codes) {
               store_words(staged + i * words + at, codes);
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

void round_rows(const Matrix& x, const float* gains, const RoundedRows& out) {
  const int64_t groups = divide_up(out.rows, kGroupRows), spans = divide_up(out.depth, kSpan);
  parallel_for(groups * spans, kGroupRows * min(out.depth, kSpan), [&](int64_t task) {
    float* const rotated = thread_scratch(kRotatedFloats + kGroupRows * kSpanWords);
    const int64_t first = task % groups * kGroupRows;
    round_group(x, gains, out, first, min(kGroupRows, out.rows - first), task / groups,
                rotated + kRotatedFloats, rotated);
  });
}

}  // namespace
}  // namespace zgrad
