// Vectors of 16-bit lanes, each of which pairs with two vectors of floats.
#pragma once

#include "simd/vector.h"

namespace zgrad {
namespace {

constexpr int kShortLanes = 2 * kLanes;
using Shorts = int16_t __attribute__((vector_size(2 * kShortLanes)));
using UnsignedShorts = uint16_t __attribute__((vector_size(2 * kShortLanes)));

// packed(a, b)            a's lanes and b's, each clamped to 16 bits, in an order of the ISA's own
// in_order(x)             from that order to a's and then b's
// joined(high, low, a, b) from lanes in plain order: the 32-bit lanes that have these halves
#if defined(ZGRAD_IS_SCALAR)

ZGRAD_INLINE Shorts packed(Ints a, Ints b) {
  const auto clamped = [](Ints x) { return int16_t(x < -32768 ? -32768 : x > 32767 ? 32767 : x); };
  return Shorts{clamped(a), clamped(b)};
}
ZGRAD_INLINE Shorts in_order(Shorts x) { return x; }
ZGRAD_INLINE void joined(UnsignedShorts high, UnsignedShorts low, Bits& a, Bits& b) {
  a = Bits{high[0]} << 16 | low[0];
  b = Bits{high[1]} << 16 | low[1];
}

#elif defined(__AVX512F__)

ZGRAD_INLINE Shorts packed(Ints a, Ints b) {
  return (Shorts)_mm512_packs_epi32((__m512i)a, (__m512i)b);
}
ZGRAD_INLINE Shorts in_order(Shorts x) {
  return (Shorts)_mm512_maskz_permutexvar_epi64(0xff, __m512i{0, 2, 4, 6, 1, 3, 5, 7}, (__m512i)x);
}
ZGRAD_INLINE void joined(UnsignedShorts high, UnsignedShorts low, Bits& a, Bits& b) {
  constexpr Ints kPairs = Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001;
  a = (Bits)_mm512_permutex2var_epi16((__m512i)low, (__m512i)(kPairs + 0x200000), (__m512i)high);
  b = (Bits)_mm512_permutex2var_epi16((__m512i)low, (__m512i)(kPairs + 0x300010), (__m512i)high);
}

#elif defined(__AVX2__)

ZGRAD_INLINE Shorts packed(Ints a, Ints b) {
  return (Shorts)_mm256_packs_epi32((__m256i)a, (__m256i)b);
}
ZGRAD_INLINE Shorts in_order(Shorts x) {
  return (Shorts)_mm256_permute4x64_epi64((__m256i)x, 0xd8);
}
ZGRAD_INLINE void joined(UnsignedShorts high, UnsignedShorts low, Bits& a, Bits& b) {
  const __m256i first = _mm256_unpacklo_epi16((__m256i)low, (__m256i)high);
  const __m256i second = _mm256_unpackhi_epi16((__m256i)low, (__m256i)high);
  a = (Bits)_mm256_permute2x128_si256(first, second, 0x20);
  b = (Bits)_mm256_permute2x128_si256(first, second, 0x31);
}

#elif defined(__aarch64__)

ZGRAD_INLINE Shorts packed(Ints a, Ints b) {
  return (Shorts)vqmovn_high_s32(vqmovn_s32((int32x4_t)a), (int32x4_t)b);
}
ZGRAD_INLINE Shorts in_order(Shorts x) { return x; }
ZGRAD_INLINE void joined(UnsignedShorts high, UnsignedShorts low, Bits& a, Bits& b) {
  a = (Bits)vzip1q_u16((uint16x8_t)low, (uint16x8_t)high);
  b = (Bits)vzip2q_u16((uint16x8_t)low, (uint16x8_t)high);
}

#else

ZGRAD_INLINE Shorts packed(Ints a, Ints b) { return vec_packs(a, b); }
ZGRAD_INLINE Shorts in_order(Shorts x) { return x; }
ZGRAD_INLINE void joined(UnsignedShorts high, UnsignedShorts low, Bits& a, Bits& b) {
  a = (Bits)vec_mergeh(high, low);
  b = (Bits)vec_mergel(high, low);
}

#endif

// To big-endian lanes, or from them.
ZGRAD_INLINE UnsignedShorts big_endian(UnsignedShorts x) {
#if defined(__AVX512F__) && !defined(ZGRAD_IS_SCALAR)
  return (UnsignedShorts)_mm512_shuffle_epi8(
      (__m512i)x, _mm512_set4_epi32(0x0e0f0c0d, 0x0a0b0809, 0x06070405, 0x02030001));
#elif defined(__AVX2__) && !defined(ZGRAD_IS_SCALAR)
  constexpr long long kLow = 0x0607040502030001, kHigh = 0x0e0f0c0d0a0b0809;
  return (UnsignedShorts)_mm256_shuffle_epi8((__m256i)x, __m256i{kLow, kHigh, kLow, kHigh});
#else
  return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? x : x << 8 | x >> 8;
#endif
}

template <class Lanes>
ZGRAD_INLINE Lanes lesser(Lanes a, Lanes b) {
  return a < b ? a : b;
}
template <class Lanes>
ZGRAD_INLINE Lanes greater(Lanes a, Lanes b) {
  return a > b ? a : b;
}

ZGRAD_INLINE uint16_t greatest_lane(UnsignedShorts x) {
  uint16_t most = 0;
  for (int i = 0; i < kShortLanes; ++i) most = greater<uint16_t>(most, x[i]);
  return most;
}

}  // namespace
}  // namespace zgrad
