// AVX-512 with its BF16 extension, whose dot product does two multiply-adds in each lane.
#pragma once

#include "simd/avx512.h"

#define ZGRAD_HAS_PAIRS

namespace zgrad {
namespace {

inline Vec dot_pairs(Bits a, Bits b, Vec c) {
  return _mm512_dpbf16_ps(c, (__m512bh)a, (__m512bh)b);
}

}  // namespace
}  // namespace zgrad
