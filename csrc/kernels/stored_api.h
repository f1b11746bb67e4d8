// How kernels are told of arrays that need not hold floats. See api.h.
#pragma once

#include <cstdint>

namespace zgrad {

// How elements are stored. kInt8 and kInt4 are codes, in blocks of kCodeBlock along a row that
// share a scale. A block of kInt4 holds code + 8: its first half in the low four bits of each byte,
// and its second half in the high four.
enum class Format { kFloat, kBFloat16, kInt8, kInt4 };
constexpr int kCodeBlock = 32;

// A matrix of any format. Its first element is element `start` of `data`.
struct Stored {
  const void* data;
  int64_t row_stride, column_stride;
  Format format = Format::kFloat;
  const float* scales = nullptr;  // one for each block of `data`, if that holds codes
  int64_t start = 0;
};

// A dense array of floats or of bfloat16. Those that one kernel takes have the same format, unless
// it says otherwise.
struct Items {
  void* data;
  Format format;
};

}  // namespace zgrad
