// A square transpose, for ISAs that can interleave the low or the high halves of two vectors.
#pragma once

namespace zgrad {
namespace {

// Each round rotates the bits of an element's (row, lane) index by one, so log2(Lanes) rounds swap
// row and lane.
template <class V, int Lanes, class ZipLow, class ZipHigh>
inline void zip_transpose(V (&rows)[Lanes], ZipLow zip_low, ZipHigh zip_high) {
#pragma GCC unroll 4
  for (int round = 0; round < __builtin_ctz(Lanes); ++round) {
    V zipped[Lanes];
#pragma GCC unroll 8
    for (int i = 0; i < Lanes / 2; ++i) {
      zipped[2 * i] = zip_low(rows[i], rows[i + Lanes / 2]);
      zipped[2 * i + 1] = zip_high(rows[i], rows[i + Lanes / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < Lanes; ++i) rows[i] = zipped[i];
  }
}

}  // namespace
}  // namespace zgrad
