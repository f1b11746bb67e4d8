// DLFLOAT16: a sign, 6 bits of exponent with a bias of 31, and 9 bits of fraction. It has no
// subnormals, and one code, NINF, for both NaN and infinity.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace zdnn {

constexpr int32_t kNinf = 0x7fff;
constexpr int32_t kRebias = (127 - 31) << 9;

// Rounds to nearest, with ties away from zero. Saturating clamps what is finite but too large.
inline uint16_t encode(float value, bool saturate = false) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  const uint32_t size = bits & 0x7fffffff;
  const int32_t rounded = static_cast<int32_t>((size + 0x2000) >> 14) - kRebias;
  const int32_t largest = saturate && size < 0x7f800000 ? kNinf - 1 : kNinf;
  return static_cast<uint16_t>(std::min(std::max(rounded, 0), largest) | (bits >> 31 << 15));
}

inline bool is_ninf(uint16_t code) { return (code & kNinf) == kNinf; }

inline float decode(uint16_t code) {
  const uint32_t size = code & kNinf;
  const uint32_t ordinary = size == 0 ? 0 : (size + kRebias) << 14;
  const uint32_t bits = ordinary | (is_ninf(code) ? 0x7fc00000 : 0) | uint32_t{code} >> 15 << 31;
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline float rounded(float value) { return decode(encode(value)); }

// Cells are big-endian in memory, whatever the host. This converts either way.
inline uint16_t big_endian(uint16_t code) {
  return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? code
                                                : static_cast<uint16_t>(code << 8 | code >> 8);
}

}  // namespace zdnn
