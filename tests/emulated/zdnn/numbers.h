// The 16-bit formats, from their definitions. This shares no code with zgrad or its simulator.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

// As they lie in the floating-point control register.
enum Flag : uint32_t { kInvalid = 0x800000, kOverflow = 0x200000, kUnderflow = 0x100000 };

// Converts, and remembers what went wrong on the way.
struct Converter {
  static constexpr uint16_t kSign = 0x8000, kNinf = 0x7fff;
  uint32_t flags = 0;

  // DLFLOAT16 is 2^(e - 31) * (1 + m / 512), for 6 bits of e and 9 of m.
  float from_dlfloat(uint16_t code) {
    const int size = code & kNinf;
    if (size == kNinf) flags |= kInvalid;
    const float value = size == kNinf ? NAN
                        : size        ? std::ldexp(512.0f + size % 512, size / 512 - 40)
                                      : 0;
    return code & kSign ? -value : value;
  }

  uint16_t to_dlfloat(float value) {
    const uint16_t sign = std::signbit(value) ? kSign : 0;
    if (!std::isfinite(value)) return flags |= kInvalid, sign | kNinf;
    if (value == 0) return sign;
    int exponent;
    const int steps = std::lround(std::frexp(std::fabs(value), &exponent) * 1024);  // ties go up
    const int size = (exponent + 30) * 512 + steps - 512;
    if (size >= kNinf) return flags |= kOverflow, sign | kNinf;
    if (size <= 0) return flags |= kUnderflow, sign;
    return sign | size;
  }

  static float from_half(uint16_t code) {
    const int exponent = code >> 10 & 31, fraction = code & 1023;
    const float value = exponent == 31 ? (fraction ? NAN : INFINITY)
                        : exponent     ? std::ldexp(1024.0f + fraction, exponent - 25)
                                       : std::ldexp(float(fraction), -24);
    return code & kSign ? -value : value;
  }

  uint16_t to_half(float value) {
    const uint16_t sign = std::signbit(value) ? kSign : 0;
    if (std::isnan(value)) return sign | 0x7e00;
    const int exponent = std::max(std::ilogb(value), -14);
    const int size =
        (exponent + 14) * 1024 + std::lround(std::ldexp(std::fabs(value), 10 - exponent));
    if (size >= 0x7c00) flags |= kOverflow;
    return sign | std::min(size, 0x7c00);
  }
};
