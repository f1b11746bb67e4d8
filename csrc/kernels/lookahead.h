// Fetching what a thread will read next, while it multiplies.
//
// The hardware does not foresee short rows that lie far apart, such as those of an attention head.
// To ask for them all at once would stall as long as reading them does, so each tile asks for a
// few.
#pragma once

#include "kernels/api.h"
#include "kernels/parallel.h"

namespace zgrad {
namespace {

// Nothing is dereferenced, so a wrong guess, even one outside any array, costs only time.
class Lookahead {
 public:
  // x (rows, width) has consecutive rows of floats or bfloat16. The last added is fetched first.
  void add(const Stored& x, int64_t rows, int64_t width) {
    if (rows <= 0 || count_ == kMostMatrices) return;
    const uintptr_t size = x.format == Format::kFloat ? 4 : 2;
    matrices_[count_++] = {reinterpret_cast<uintptr_t>(x.data) + x.start * size,
                           x.row_stride * size, width * size, rows};
  }

  ZGRAD_INLINE void fetch(int64_t lines) {
    for (; lines > 0 && (line_ < row_end_ || begin_row()); --lines, line_ += kLineBytes)
      __builtin_prefetch(reinterpret_cast<const void*>(line_));
  }

 private:
  static constexpr int kMostMatrices = 5;

  struct Unfetched {
    uintptr_t row, stride, width;  // in bytes
    int64_t rows;
  };

  bool begin_row() {
    if (count_ == 0) return false;
    Unfetched& x = matrices_[count_ - 1];
    line_ = x.row / kLineBytes * kLineBytes;
    row_end_ = x.row + x.width;
    x.row += x.stride;
    if (--x.rows == 0) --count_;
    return true;
  }

  Unfetched matrices_[kMostMatrices];
  int count_ = 0;
  uintptr_t line_ = 0, row_end_ = 0;
};

}  // namespace
}  // namespace zgrad
