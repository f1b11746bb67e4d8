// IBM z14 and later: 32 registers of 4 floats.
#pragma once

#include <vecintrin.h>

#include <cstdint>

#include "simd/zip_transpose.h"

namespace zgrad {
namespace {

// 24 sums, 4 vectors of B, and 4 registers through which A's elements pass.
constexpr int kLanes = 4;
constexpr int kTileRows = 6;
constexpr int kTileVectors = 4;

using Vec = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
using Bits = uint32_t __attribute__((vector_size(16)));

inline Vec fma(Vec a, Vec b, Vec c) { return vec_madd(a, b, c); }
inline Vec sqrt(Vec x) { return vec_sqrt(x); }

// These instructions take the offset of the last byte, so `count` must be at least 1.
inline Vec load_first(const float* source, int count) {
  return vec_load_len(source, count * sizeof(float) - 1);
}
inline void store_first(float* target, Vec x, int count) {
  vec_store_len(x, target, count * sizeof(float) - 1);
}

inline Bits load_shorts(const void* source, int count) {
  using Shorts = uint16_t __attribute__((vector_size(16)));
  unsigned long long shorts = 0;
  __builtin_memcpy(&shorts, source, 2 * count);
  return vec_unpackh((Shorts)vec_splats(shorts));
}
inline void store_shorts(void* target, Bits x, int count) {
  const auto shorts = vec_pack(x, x);
  __builtin_memcpy(target, &shorts, 2 * count);
}
inline Ints load_bytes(const void* source) {
  using Bytes = signed char __attribute__((vector_size(16)));
  uint32_t bytes;
  __builtin_memcpy(&bytes, source, kLanes);
  return vec_unpackh(vec_unpackh((Bytes)vec_splats(bytes)));
}

inline void transpose(Vec (&rows)[kLanes]) {
  zip_transpose(
      rows, [](Vec a, Vec b) { return vec_mergeh(a, b); },
      [](Vec a, Vec b) { return vec_mergel(a, b); });
}

}  // namespace
}  // namespace zgrad
