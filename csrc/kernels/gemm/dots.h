// Dot products of a few rows with many, which are read once and where they lie.
//
// The many come kLanes at a time. Each leaves a vector of partial sums, and one transpose turns
// those into a vector of results.
#pragma once

#include "kernels/formats.h"
#include "kernels/parallel.h"

namespace zgrad {
namespace {

using PartialSums = Vec[kLanes];

// How far ahead a stream is fetched. Hardware prefetchers stop at the end of each page.
constexpr int64_t kStreamAheadBytes = 8192;

ZGRAD_INLINE void fetch_ahead(const void* stream, int64_t bytes = kStreamAheadBytes) {
  __builtin_prefetch(static_cast<const char*>(stream) + bytes, 0, 2);
}

// sum_lanes of each vector, to the bit.
ZGRAD_INLINE Vec sum_each(const PartialSums& sums) {
  Vec rows[kLanes];
  ZGRAD_UNROLL
  for (int i = 0; i < kLanes; ++i) rows[i] = sums[i];
  transpose(rows);
  ZGRAD_UNROLL
  for (int half = kLanes / 2; half > 0; half /= 2) {
    ZGRAD_UNROLL
    for (int i = 0; i < half; ++i) rows[i] += rows[i + half];
  }
  return rows[0];
}

// The partial sums of dot_rows(kept, passing, depth).
ZGRAD_INLINE Vec dot_lanes(const float* kept, const float* passing, int64_t depth) {
  const auto product = [&](int64_t i, auto part) {
    fetch_ahead(passing + i);
    return part.load(kept + i) * part.load(passing + i);
  };
  return fold_row(depth, 0.0f, product, [](Vec a, Vec b) { return a + b; });
}

// sums[r] = the partial sums of `kept` with row r of `many`, for `count` rows.
inline void dot_floats(PartialSums& sums, const float* kept, const Matrix& many, int count,
                       int64_t depth) {
  if (depth > 0 && depth < kLanes) {  // as in an adapter, where a loop would cost the most
    const Tail part{static_cast<int>(depth)};
    const Vec x = part.load(kept);
    for (int r = 0; r < count; ++r) {
      const float* const row = many.data + r * many.row_stride;
      fetch_ahead(row);
      sums[r] = Vec{} + x * part.load(row);
    }
    return;
  }
  for (int r = 0; r < count; ++r) sums[r] = dot_lanes(kept, many.data + r * many.row_stride, depth);
}

// Compressed rows are expanded in registers, this many at once, for up to kKeptAtOnce others.
constexpr int kPassingAtOnce = min(kLanes, 4), kKeptAtOnce = kTileVectors;

// sums[f][first + r] = the partial sums of row f of `kept` with row `first + r` of `many`, whose
// last row stands in for those past `count`. `kept` has zeros up to a whole block.
template <Format Stores, int Kept>
void dot_tile(PartialSums* sums, const Matrix& kept, const Stored& many, int64_t first,
              int64_t count, int64_t depth) {
  constexpr int kBits = Stores == Format::kBFloat16 ? 16 : Stores == Format::kInt8 ? 8 : 4;
  constexpr int kBlockBytes = kCodeBlock * kBits / 8;
  const uint8_t* rows[kPassingAtOnce];
  const float* scales[kPassingAtOnce] = {};
  ZGRAD_UNROLL
  for (int r = 0; r < kPassingAtOnce; ++r) {
    const int64_t start = many.start + min(first + r, count - 1) * many.row_stride;
    rows[r] = static_cast<const uint8_t*>(many.data) + start * kBits / 8;
    if (Stores != Format::kBFloat16) scales[r] = many.scales + start / kCodeBlock;
  }

  Vec running[Kept][kPassingAtOnce] = {};
  const auto add = [&](int64_t block, int offset, auto part) {
    ZGRAD_UNROLL
    for (int r = 0; r < kPassingAtOnce; ++r) {
      const uint8_t* const bytes = rows[r] + block * kBlockBytes;
      Vec values;
      if constexpr (Stores == Format::kBFloat16) {
        values = part.load(reinterpret_cast<const Short*>(bytes) + offset);
      } else {
        values = codes_of_block<Stores>(bytes, offset) * scales[r][block];
      }
      ZGRAD_UNROLL
      for (int f = 0; f < Kept; ++f) {
        const Vec x = load(kept.data + f * kept.row_stride + block * kCodeBlock + offset);
        running[f][r] = fma(x, values, running[f][r]);
      }
    }
  };
  const int64_t blocks =
      Stores == Format::kBFloat16 ? depth / kCodeBlock : divide_up(depth, kCodeBlock);
  for (int64_t block = 0; block < blocks; ++block) {
    // In the order of memory, and as fast as all the rows together are read.
    ZGRAD_UNROLL
    for (int i = 0; i < kPassingAtOnce * kBlockBytes; i += kLineBytes)
      fetch_ahead(rows[kPassingAtOnce - 1] + block * kPassingAtOnce * kBlockBytes + i);
    if (Stores != Format::kBFloat16)
      fetch_ahead(scales[0] + block * kPassingAtOnce, kStreamAheadBytes / 4);
    ZGRAD_UNROLL
    for (int offset = 0; offset < kCodeBlock; offset += kLanes) add(block, offset, Whole{});
  }
  if constexpr (Stores == Format::kBFloat16)
    for_each_vector(depth % kCodeBlock, [&](int64_t i, auto part) { add(blocks, i, part); });

  ZGRAD_UNROLL
  for (int f = 0; f < Kept; ++f) {
    ZGRAD_UNROLL
    for (int r = 0; r < kPassingAtOnce; ++r) sums[f][first + r] = running[f][r];
  }
}

// The same for all `count` rows of `many`, up to kLanes, and for `few` rows of `kept`.
template <Format Stores, int Kept = kKeptAtOnce>
void dot_compressed(PartialSums* sums, Matrix kept, int64_t few, const Stored& many, int64_t count,
                    int64_t depth) {
  for (; few >= Kept; few -= Kept, sums += Kept, kept.data += Kept * kept.row_stride)
    for (int64_t first = 0; first < count; first += kPassingAtOnce)
      dot_tile<Stores, Kept>(sums, kept, many, first, count, depth);
  if constexpr (Kept > 1) dot_compressed<Stores, Kept / 2>(sums, kept, few, many, count, depth);
}

}  // namespace
}  // namespace zgrad
