// x86-64 with AVX2 and FMA: 16 registers of 8 floats.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace zgrad {
namespace {

constexpr int kLanes = 8;
constexpr int kTileRows = 6;
constexpr int kTileVectors = 2;

using Vec = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
using Bits = uint32_t __attribute__((vector_size(32)));

inline Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
inline Vec sqrt(Vec x) { return _mm256_sqrt_ps(x); }
inline bool any_lane(Ints mask) { return _mm256_movemask_ps((__m256)mask); }

inline __m256i first_lanes(int count) { return (__m256i)(Ints{0, 1, 2, 3, 4, 5, 6, 7} < count); }
inline Vec load_first(const float* source, int count) {
  return _mm256_maskload_ps(source, first_lanes(count));
}
inline void store_first(float* target, Vec x, int count) {
  _mm256_maskstore_ps(target, first_lanes(count), x);
}

inline Bits load_shorts(const void* source, int count) {
  __m128i shorts{};
  __builtin_memcpy(&shorts, source, 2 * count);
  return (Bits)_mm256_cvtepu16_epi32(shorts);
}
inline void store_shorts(void* target, Bits x, int count) {
  const __m128i shorts =
      _mm_packus_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
  __builtin_memcpy(target, &shorts, 2 * count);
}
inline Ints load_bytes(const void* source) {
  return (Ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64(static_cast<const __m128i*>(source)));
}

// AVX2 shuffles stay within a register's halves: transpose the 4x4 quarters, then swap two of them.
inline void transpose(Vec (&rows)[kLanes]) {
  Vec quarters[kLanes];
  for (int i = 0; i < kLanes; i += 4) {
    const Vec low02 = _mm256_unpacklo_ps(rows[i], rows[i + 2]);
    const Vec low13 = _mm256_unpacklo_ps(rows[i + 1], rows[i + 3]);
    const Vec high02 = _mm256_unpackhi_ps(rows[i], rows[i + 2]);
    const Vec high13 = _mm256_unpackhi_ps(rows[i + 1], rows[i + 3]);
    quarters[i] = _mm256_unpacklo_ps(low02, low13);
    quarters[i + 1] = _mm256_unpackhi_ps(low02, low13);
    quarters[i + 2] = _mm256_unpacklo_ps(high02, high13);
    quarters[i + 3] = _mm256_unpackhi_ps(high02, high13);
  }
  for (int i = 0; i < 4; ++i) {
    rows[i] = _mm256_permute2f128_ps(quarters[i], quarters[i + 4], 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(quarters[i], quarters[i + 4], 0x31);
  }
}

}  // namespace
}  // namespace zgrad
