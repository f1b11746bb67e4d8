// The vector layer: all that kernels know of the CPU.
//
// Vectors are the compiler's own vector types (plain numbers in the scalar build), so arithmetic,
// comparisons and `?:` need no wrapper. The header named by ZGRAD_ISA_HEADER adds the rest:
//
//   kLanes                      floats in a vector
//   kTileRows, kTileVectors     the GEMM tile, which must fit in the registers with its operands
//   Vec, Ints, Bits             kLanes of float, int32_t and uint32_t
//   fma, sqrt
//   load_first, store_first     touch only the first `count` floats (1 or more); others load as 0
//   load_shorts, store_shorts   likewise for `count` of uint16_t, each the value of a lane of Bits
//   load_bytes                  kLanes of int8_t, each the value of a lane of Ints
//   transpose                   kLanes vectors, in place
//
// It may also define ZGRAD_HAS_PAIRS and dot_pairs(a, b, c). Each lane of `a` and `b` holds two
// bfloat16 in the order of memory, and the result is `c` plus their two products.
//
// Everything here and in kernels/ has internal linkage and uses no inline code from the standard
// library. Otherwise the linker could pick a copy built for a wide ISA to serve the baseline.
#pragma once

#include <cstdint>
#include <type_traits>

#include ZGRAD_ISA_HEADER

#define ZGRAD_INLINE inline __attribute__((always_inline))
#define ZGRAD_UNROLL _Pragma("GCC unroll 16")

namespace zgrad {
namespace {

constexpr float kInfinity = __builtin_inff();
constexpr float kNaN = __builtin_nanf("");
constexpr uint32_t kSignBit = 0x80000000u;

#ifdef ZGRAD_HAS_PAIRS
constexpr bool kHasPairs = true;
#else
constexpr bool kHasPairs = false;
inline Vec dot_pairs(Bits, Bits, Vec) { __builtin_trap(); }
#endif

template <class To, class From>
ZGRAD_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

// Converts each lane's value, as static_cast does for a number.
template <class To, class From>
ZGRAD_INLINE To convert(From from) {
  if constexpr (std::is_arithmetic_v<From>) {
    return static_cast<To>(from);
  } else {
    return __builtin_convertvector(from, To);
  }
}

// For whole numbers below 2^22 in size.
ZGRAD_INLINE Vec small_to_float(Ints x) {
#if defined(__s390x__) && __ARCH__ < 13  // z14 cannot convert vectors
  return bit_cast<Vec>(x + 0x4b400000) - 0x1.8p23f;
#else
  return convert<Vec>(x);
#endif
}

// x - 0 is x for every float; x + 0 is not, for -0.
ZGRAD_INLINE Vec splat(float x) { return x - Vec{}; }
ZGRAD_INLINE Bits splat_bits(uint32_t x) { return x - Bits{}; }

ZGRAD_INLINE Vec load(const float* source) {
  Vec x;
  __builtin_memcpy(&x, source, sizeof x);
  return x;
}

ZGRAD_INLINE void store(float* target, Vec x) {
  // Unlike memcpy, a typed store lets the compiler keep pointers and sizes in registers.
  typedef Vec Unaligned __attribute__((aligned(alignof(float))));
  *reinterpret_cast<Unaligned*>(target) = x;
}

ZGRAD_INLINE Ints lane_numbers() {
  int32_t numbers[kLanes];
  ZGRAD_UNROLL
  for (int i = 0; i < kLanes; ++i) numbers[i] = i;
  Ints result;
  __builtin_memcpy(&result, numbers, sizeof result);
  return result;
}

ZGRAD_INLINE Vec abs(Vec x) { return bit_cast<Vec>(bit_cast<Bits>(x) & ~kSignBit); }
ZGRAD_INLINE Vec copy_sign(Vec magnitude, Vec sign) {
  return bit_cast<Vec>(bit_cast<Bits>(abs(magnitude)) | (bit_cast<Bits>(sign) & kSignBit));
}

// A NaN in `x` passes through; a NaN bound is ignored.
ZGRAD_INLINE Vec at_least(Vec x, Vec bound) { return bound > x ? bound : x; }
ZGRAD_INLINE Vec at_most(Vec x, Vec bound) { return bound < x ? bound : x; }

// A NaN on either side wins, as in PyTorch.
ZGRAD_INLINE Vec maximum(Vec a, Vec b) { return b != b ? b : at_least(a, b); }
ZGRAD_INLINE Vec minimum(Vec a, Vec b) { return b != b ? b : at_most(a, b); }

ZGRAD_INLINE float first_lane(Vec x) {
  float lanes[kLanes];
  store(lanes, x);
  return lanes[0];
}

// Of a comparison's result. An ISA's header may have a faster overload.
template <class Mask>
ZGRAD_INLINE bool any_lane(Mask mask) {
  uint64_t words[(sizeof mask + 7) / 8] = {}, all = 0;
  __builtin_memcpy(words, &mask, sizeof mask);
  for (const uint64_t word : words) all |= word;
  return all;
}

// Combines the lanes pairwise, in a fixed order.
template <class Combine>
ZGRAD_INLINE float fold_lanes(Vec x, Combine combine) {
  float lanes[kLanes];
  store(lanes, x);
  ZGRAD_UNROLL
  for (int half = kLanes / 2; half > 0; half /= 2) {
    ZGRAD_UNROLL
    for (int i = 0; i < half; ++i) lanes[i] = combine(lanes[i], lanes[i + half]);
  }
  return lanes[0];
}

ZGRAD_INLINE float sum_lanes(Vec x) {
  return fold_lanes(x, [](float a, float b) { return a + b; });
}

}  // namespace
}  // namespace zgrad
