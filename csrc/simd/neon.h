// 64-bit Arm: 32 registers of 4 floats.
#pragma once

#include <arm_neon.h>

#include <cstdint>

#include "simd/zip_transpose.h"

namespace zgrad {
namespace {

constexpr int kLanes = 4;
constexpr int kTileRows = 6;
constexpr int kTileVectors = 4;

using Vec = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
using Bits = uint32_t __attribute__((vector_size(16)));

inline Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
inline Vec sqrt(Vec x) { return vsqrtq_f32(x); }

inline Vec load_first(const float* source, int count) {
  Vec x{};
  for (int i = 0; i < kLanes; ++i)
    if (i < count) x[i] = source[i];
  return x;
}
inline void store_first(float* target, Vec x, int count) {
  for (int i = 0; i < kLanes; ++i)
    if (i < count) target[i] = x[i];
}

inline Bits load_shorts(const void* source, int count) {
  uint16x4_t shorts{};
  __builtin_memcpy(&shorts, source, 2 * count);
  return (Bits)vmovl_u16(shorts);
}
inline void store_shorts(void* target, Bits x, int count) {
  const uint16x4_t shorts = vmovn_u32((uint32x4_t)x);
  __builtin_memcpy(target, &shorts, 2 * count);
}
inline Ints load_bytes(const void* source) {
  int8x8_t bytes{};
  __builtin_memcpy(&bytes, source, kLanes);
  return (Ints)vmovl_s16(vget_low_s16(vmovl_s8(bytes)));
}

inline void transpose(Vec (&rows)[kLanes]) {
  zip_transpose(
      rows, [](Vec a, Vec b) { return vzip1q_f32(a, b); },
      [](Vec a, Vec b) { return vzip2q_f32(a, b); });
}

}  // namespace
}  // namespace zgrad
