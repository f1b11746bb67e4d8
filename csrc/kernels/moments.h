// The norms' rare slow path: statistics in double, whose range holds the square of any float.
#pragma once

#include "simd/parts.h"

namespace zgrad {
namespace {

// Whether floats were enough to find this mean and 1 / deviation. They are not if the squares left
// their range, or if the mean is so far out that its rounding error shows beside the deviation.
ZGRAD_INLINE bool floats_suffice(float mean, float scale) {
  return scale > 0x1p-40f && scale < 0x1p50f && __builtin_fabsf(mean) * scale < 256;
}

struct Moments {
  double mean, variance;
  double scale(float eps) const { return 1 / __builtin_sqrt(variance + eps); }
};

// Of `rows` runs of `length` items, which start `stride` apart. Unless centered, the mean is zero.
template <class Item>
Moments precise_moments(bool centered, const Item* x, int64_t length, int64_t rows = 1,
                        int64_t stride = 0) {
  const auto average = [=](auto term) {
    double sum = 0;
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t i = 0; i < length; ++i) sum += term(value_of(x[row * stride + i]));
    return sum / (rows * length);
  };
  const double mean = centered ? average([](double value) { return value; }) : 0;
  return {mean, average([=](double value) { return (value - mean) * (value - mean); })};
}

}  // namespace
}  // namespace zgrad
