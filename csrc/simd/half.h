// float16 and bfloat16 to and from float, rounding to nearest even. Their bits are the low half
// of a lane, and only shifts move them, so nothing depends on byte order.
#pragma once

#include "simd/vector.h"

namespace zgrad {
namespace {

// Drops the low `Count` bits, rounding to nearest even.
template <int Count, class Unsigned>
ZGRAD_INLINE Unsigned round_off(Unsigned bits) {
  return (bits + ((1u << (Count - 1)) - 1) + ((bits >> Count) & 1u)) >> Count;
}

struct BFloat16 {
  static constexpr uint32_t kNaNBits = 0x7fc0;

  static ZGRAD_INLINE Vec widen(Bits bits) { return bit_cast<Vec>(bits << 16); }

  static ZGRAD_INLINE Bits narrow(Vec x) {
    return x != x ? splat_bits(kNaNBits) : round_off<16>(bit_cast<Bits>(x));
  }

  static ZGRAD_INLINE Vec rounded(Vec x) { return widen(narrow(x)); }

  // Each lane holds one of `first` and one of `second` in the order of memory. Both are rounded.
  static ZGRAD_INLINE Vec paired(Vec first, Vec second) {
    constexpr bool kIsLittleEndian = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
    return bit_cast<Vec>(bit_cast<Bits>(kIsLittleEndian ? first : second) >> 16 |
                         bit_cast<Bits>(kIsLittleEndian ? second : first));
  }
};

struct Float16 {
  static constexpr uint32_t kInfinityBits = 0x7c00, kSmallestNormalBits = 0x0400;
  static constexpr uint32_t kRebias = (127 - 15) << 23;

  // A float in [0.5, 1) moves in steps of 2^-24, as float16's subnormals do. So adding or
  // subtracting 0.5 converts between a subnormal's value and its bits.
  static constexpr uint32_t kOneHalfBits = 0x3f000000;

  static ZGRAD_INLINE Vec widen(Bits bits) {
    const Bits size = bits & 0x7fffu;
    const Bits normal = (size << 13) + kRebias;
    const Bits subnormal = bit_cast<Bits>(bit_cast<Vec>(size | kOneHalfBits) - 0.5f);
    const Bits finite = size < kSmallestNormalBits ? subnormal : normal;
    return bit_cast<Vec>((size >= kInfinityBits ? normal + kRebias : finite) | (bits ^ size) << 16);
  }

  static ZGRAD_INLINE Bits narrow(Vec x) {
    const Vec size = abs(x);
    const Bits normal = round_off<13>(bit_cast<Bits>(size) - kRebias);
    const Bits subnormal = bit_cast<Bits>(size + 0.5f) - kOneHalfBits;
    const Bits finite = size < 0x1p-14f ? subnormal : normal;
    const Bits special = x != x ? splat_bits(0x7e00) : splat_bits(kInfinityBits);
    const Bits sign = (bit_cast<Bits>(x) & kSignBit) >> 16;
    return (size < 65536.0f ? finite : special) | sign;
  }
};

}  // namespace
}  // namespace zgrad
