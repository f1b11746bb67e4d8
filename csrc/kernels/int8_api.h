// What the bindings and the 8-bit products share. See api.h.
//
// src/zgrad/backends/kernels/int8_products.py defines the arithmetic and the layout of the codes.
#pragma once

#include <cstdint>

#include "kernels/api.h"

namespace zgrad {

constexpr int kRotated = 64;    // elements of a row that are rotated together
constexpr int kSpan = 2048;     // elements of a row that share a scale
constexpr int kPanelRows = 16;  // rows whose words lie side by side
constexpr int kWordCodes = 4;

struct RoundedRows {
  int64_t rows, depth;
  int64_t words;    // in a row, which is padded to a multiple of kRotated
  uint32_t* codes;  // (panels, words, kPanelRows)
  float* scales;    // (spans, rows)
};

struct Int8LinearArgs {
  int64_t rows;
  Matrix x;            // (rows, weight.depth)
  const float* gains;  // (weight.depth), by which x's columns are multiplied first; or null
  RoundedRows weight;
  const float* addend;    // a bias with a stride of zero, `out` itself, or null
  int64_t addend_stride;  // between rows
  float* out;             // (rows, weight.rows): addend + x @ weight.T
};

// These have builds of their own, so that an extension of an ISA adds only one small unit.
struct Int8Kernels {
  const char* name;
  bool is_fast;  // whether it multiplies integers faster than its ISA does floats
  void (*round_rows)(const Matrix&, const float* gains, const RoundedRows&);  // as in `linear`
  void (*linear)(const Int8LinearArgs&);
};

}  // namespace zgrad
