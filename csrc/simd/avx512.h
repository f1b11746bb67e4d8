// x86-64 with AVX-512 (F, BW, DQ and VL): 32 registers of 16 floats.
#pragma once

#include <immintrin.h>

#include <cstdint>

#include "simd/zip_transpose.h"

namespace zgrad {
namespace {

constexpr int kLanes = 16;
constexpr int kTileRows = 6;
constexpr int kTileVectors = 4;

using Vec = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));
using Bits = uint32_t __attribute__((vector_size(64)));

inline Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
inline bool any_lane(Ints mask) { return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask); }
// Here and below, the unmasked intrinsic sets off a false "uninitialized" warning in GCC 12.
inline Vec sqrt(Vec x) { return _mm512_mask_sqrt_ps(x, 0xffff, x); }

inline __mmask16 first_lanes(int count) { return static_cast<__mmask16>((1u << count) - 1); }
inline Vec load_first(const float* source, int count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), source);
}
inline void store_first(float* target, Vec x, int count) {
  _mm512_mask_storeu_ps(target, first_lanes(count), x);
}

inline Bits load_shorts(const void* source, int count) {
  return (Bits)_mm512_maskz_cvtepu16_epi32(0xffff,
                                           _mm256_maskz_loadu_epi16(first_lanes(count), source));
}
inline void store_shorts(void* target, Bits x, int count) {
  _mm256_mask_storeu_epi16(target, first_lanes(count),
                           _mm512_maskz_cvtepi32_epi16(0xffff, (__m512i)x));
}
inline Ints load_bytes(const void* source) {
  return (Ints)_mm512_maskz_cvtepi8_epi32(0xffff,
                                          _mm_loadu_si128(static_cast<const __m128i*>(source)));
}

inline void transpose(Vec (&rows)[kLanes]) {
  constexpr Ints kLow = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
  zip_transpose(
      rows, [&](Vec a, Vec b) { return _mm512_permutex2var_ps(a, (__m512i)kLow, b); },
      [&](Vec a, Vec b) { return _mm512_permutex2var_ps(a, (__m512i)(kLow + 8), b); });
}

}  // namespace
}  // namespace zgrad
