// The width-one fallback, for any CPU. vector.h lists what an ISA header provides.
#pragma once

#include <cstdint>

#define ZGRAD_IS_SCALAR
#define ZGRAD_HAS_PAIRS

namespace zgrad {
namespace {

constexpr int kLanes = 1;
constexpr int kTileRows = 4;
constexpr int kTileVectors = 4;

using Vec = float;
using Ints = int32_t;
using Bits = uint32_t;

// Two roundings: a true FMA is a slow library call on CPUs that lack the instruction.
inline Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
inline Vec sqrt(Vec x) { return __builtin_sqrtf(x); }
inline Vec load_first(const float* source, int) { return *source; }
inline void store_first(float* target, Vec x, int) { *target = x; }
inline Bits load_shorts(const void* source, int) {
  uint16_t bits;
  __builtin_memcpy(&bits, source, sizeof bits);
  return bits;
}
inline void store_shorts(void* target, Bits x, int) {
  const auto bits = static_cast<uint16_t>(x);
  __builtin_memcpy(target, &bits, sizeof bits);
}
inline Ints load_bytes(const void* source) { return *static_cast<const int8_t*>(source); }
inline void transpose(Vec (&)[kLanes]) {}

// As AVX-512's vdpbf16ps is documented, so that any CPU can test the kernels that use it: the
// second product is added first, each sum is rounded, and subnormal numbers count as zero.
inline Vec dot_pairs(Bits a, Bits b, Vec c) {
  const auto flushed = [](float x) { return __builtin_fabsf(x) < 0x1p-126f ? 0.0f * x : x; };
  const auto element = [&](Bits pair, int index) {
    uint16_t halves[2];
    __builtin_memcpy(halves, &pair, sizeof pair);
    const uint32_t bits = uint32_t{halves[index]} << 16;
    float value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return double{flushed(value)};  // in which a product is exact, as in a fused multiply-add
  };
  c = flushed(static_cast<float>(element(a, 1) * element(b, 1) + flushed(c)));
  return flushed(static_cast<float>(element(a, 0) * element(b, 0) + c));
}

}  // namespace
}  // namespace zgrad
