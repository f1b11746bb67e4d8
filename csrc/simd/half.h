// float16 and bfloat16 to and from float, rounding to nearest even. Only shifts move bits, so
// nothing depends on byte order.
#pragma once

#include "simd/vector.h"

namespace zgrad {
namespace {

// Drops the low `Count` bits, rounding to nearest even.
template <int Count>
ZGRAD_INLINE Bits round_off(Bits bits) {
  return (bits + ((1u << (Count - 1)) - 1) + ((bits >> Count) & 1u)) >> Count;
}

struct BFloat16 {
  static ZGRAD_INLINE Vec widen(HalfBits half) { return bit_cast<Vec>(convert<Bits>(half) << 16); }

  static ZGRAD_INLINE HalfBits narrow(Vec x) {
    return convert<HalfBits>(x != x ? splat_bits(0x7fc0) : round_off<16>(bit_cast<Bits>(x)));
  }

  // widen(narrow(x)), without leaving the lanes.
  static ZGRAD_INLINE Vec rounded(Vec x) {
    return x != x ? x : bit_cast<Vec>(round_off<16>(bit_cast<Bits>(x)) << 16);
  }
};

struct Float16 {
  static constexpr uint32_t kInfinityBits = 0x7c00, kSmallestNormalBits = 0x0400;
  static constexpr uint32_t kRebias = (127 - 15) << 23;

  // A float in [0.5, 1) moves in steps of 2^-24, as float16's subnormals do. So adding or
  // subtracting 0.5 converts between a subnormal's value and its bits.
  static constexpr uint32_t kOneHalfBits = 0x3f000000;

  static ZGRAD_INLINE Vec widen(HalfBits half) {
    const Bits bits = convert<Bits>(half), size = bits & 0x7fffu;
    const Bits normal = (size << 13) + kRebias;
    const Bits subnormal = bit_cast<Bits>(bit_cast<Vec>(size | kOneHalfBits) - 0.5f);
    const Bits finite = size < kSmallestNormalBits ? subnormal : normal;
    return bit_cast<Vec>((size >= kInfinityBits ? normal + kRebias : finite) | (bits ^ size) << 16);
  }

  static ZGRAD_INLINE HalfBits narrow(Vec x) {
    const Vec size = abs(x);
    const Bits normal = round_off<13>(bit_cast<Bits>(size) - kRebias);
    const Bits subnormal = bit_cast<Bits>(size + 0.5f) - kOneHalfBits;
    const Bits finite = size < 0x1p-14f ? subnormal : normal;
    const Bits special = x != x ? splat_bits(0x7e00) : splat_bits(kInfinityBits);
    const Bits sign = (bit_cast<Bits>(x) & kSignBit) >> 16;
    return convert<HalfBits>((size < 65536.0f ? finite : special) | sign);
  }
};

}  // namespace
}  // namespace zgrad
