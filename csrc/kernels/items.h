// One kernel for arrays of floats and of bfloat16: it computes in floats either way.
#pragma once

#include "kernels/rows.h"
#include "kernels/stored_api.h"

namespace zgrad {
namespace {

inline Items operator+(const Items& x, int64_t count) {
  const int64_t size = x.format == Format::kFloat ? sizeof(float) : sizeof(Short);
  return {static_cast<char*>(x.data) + count * size, x.format};
}

// Calls `body` with a pointer of the right type to each array. They have the format of the first.
template <class Body, class... Rest>
ZGRAD_INLINE void with_items(Body body, const Items& first, const Rest&... rest) {
  if (first.format == Format::kFloat) {
    body(static_cast<float*>(first.data), static_cast<float*>(rest.data)...);
  } else {
    body(static_cast<Short*>(first.data), static_cast<Short*>(rest.data)...);
  }
}

// out (width) = row
inline void write_row(const Items& out, const float* row, int64_t width) {
  with_items([=](auto* items) { copy_row(items, row, width); }, out);
}

}  // namespace
}  // namespace zgrad
