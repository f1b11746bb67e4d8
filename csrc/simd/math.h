// Transcendental functions. Each reduces its argument to a short interval and evaluates a
// polynomial there; unless it is a Taylor series, the polynomial is a minimax fit of relative
// error.
#pragma once

#include "simd/vector.h"

namespace zgrad {
namespace {

// ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
constexpr float kLn2High = 0.693145751953125f;
constexpr float kLn2Low = 1.42860682e-6f;

// Horner's rule, highest power first.
template <class... Rest>
ZGRAD_INLINE Vec polynomial(Vec x, float leading, Rest... rest) {
  Vec sum = splat(leading);
  ((sum = fma(sum, x, splat(rest))), ...);
  return sum;
}

ZGRAD_INLINE Vec power_of_two(Ints exponent) {
  return bit_cast<Vec>((bit_cast<Bits>(exponent) + 127u) << 23);
}

// e^x = mantissa * 2^exponent, for |x| < 2^21.
struct ExpParts {
  Vec mantissa;
  Ints exponent;
};

ZGRAD_INLINE ExpParts exp_parts(Vec x) {
  // Adding 1.5 * 2^23 rounds to a whole number, and leaves that number in the low bits.
  const Vec rounder = splat(12582912.0f);
  const Vec shifted = fma(x, splat(1.44269504f), rounder);
  const Vec n = shifted - rounder;
  const Vec r = fma(n, splat(-kLn2Low), fma(n, splat(-kLn2High), x));
  return {polynomial(r, 0.00138146128f, 0.00836871006f, 0.041668389f, 0.166665211f, 0.49999994f,
                     1.0f, 1.0f),
          bit_cast<Ints>(bit_cast<Bits>(shifted) - bit_cast<Bits>(rounder))};
}

// Within 2 ULP.
ZGRAD_INLINE Vec exp(Vec x) {
  const ExpParts parts = exp_parts(at_most(at_least(x, splat(-105.0f)), splat(89.0f)));
  // Scaling in two steps reaches both the subnormals and infinity.
  const Ints half = parts.exponent >> 1;
  return parts.mantissa * power_of_two(half) * power_of_two(parts.exponent - half);
}

// exp for x <= 0. Results below 2e-38 are zero, since subnormals are slow in the products to come.
ZGRAD_INLINE Vec exp_nonpositive(Vec x) {
  const ExpParts parts = exp_parts(x);
  return x < -87.0f ? Vec{} : parts.mantissa * power_of_two(parts.exponent);
}

// Within 2 ULP. With x = m * 2^e and m near 1, log m = 2 atanh(s) for s = (m - 1) / (m + 1).
ZGRAD_INLINE Vec log(Vec x) {
  constexpr uint32_t kSqrtHalf = 0x3f3504f3u;
  const auto subnormal = x < 0x1p-126f;
  const Bits bits = bit_cast<Bits>(subnormal ? x * 0x1p23f : x) - kSqrtHalf;
  const Vec e = convert<Vec>(bit_cast<Ints>(bits) >> 23) - (subnormal ? splat(23.0f) : Vec{});
  const Vec f = bit_cast<Vec>((bits & 0x007fffffu) + kSqrtHalf) - 1.0f;
  const Vec s = f / (f + 2.0f);
  const Vec series = s * s * polynomial(s * s, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3);
  const Vec log_m = fma(s, series - f, f);  // 2s = f - s * f, and f is exact
  const Vec finite = fma(e, splat(kLn2High), fma(e, splat(kLn2Low), log_m));
  const Vec special = x == 0.0f ? splat(-kInfinity) : (x < 0.0f ? splat(kNaN) : x);
  return x > 0.0f ? (x < kInfinity ? finite : x) : special;
}

// Within 3 ULP.
ZGRAD_INLINE Vec sigmoid(Vec x) {
  const Vec e = exp_nonpositive(-abs(x));
  return (x < 0.0f ? e : splat(1.0f)) / (1.0f + e);
}

// Within 3 ULP. Near zero the exponential form cancels, so an odd polynomial takes over.
ZGRAD_INLINE Vec tanh(Vec x) {
  const Vec size = abs(x), square = x * x;
  const Vec near = fma(size * square,
                       polynomial(square, -0.00590586802f, 0.020805385f, -0.0537866838f,
                                  0.133319587f, -0.333332986f),
                       size);
  const Vec e = exp_nonpositive(-2.0f * size);
  return copy_sign(size < 0.6f ? near : (1.0f - e) / (1.0f + e), x);
}

struct Gaussian {
  Vec density;
  Vec cumulative;
};

// The standard normal distribution, within 3e-7. Its tail beyond |x| is exp(-x^2 / 2) times a
// polynomial in 1 / (1 + 0.3 |x|), which keeps small values accurate too.
ZGRAD_INLINE Gaussian gaussian(Vec x) {
  const Vec bell = exp_nonpositive(-0.5f * x * x);
  const Vec t = 1.0f / fma(abs(x), splat(0.3f), splat(1.0f));
  const Vec tail = bell * t *
                   polynomial(t, 0.0360362269f, -0.158713326f, 0.208964124f, -0.0560954846f,
                              0.12984322f, 0.0995231196f, 0.120816886f, 0.119625166f);
  return {bell * 0.39894228f, x < 0.0f ? tail : 1.0f - tail};
}

}  // namespace
}  // namespace zgrad
