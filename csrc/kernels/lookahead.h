// Fetching what a thread will read next, while it multiplies.
//
// The hardware does not foresee short rows that lie far apart, such as those of an attention head,
// nor the jump to a product's next block. To ask for them all at once would stall as long as
// reading them does, so a tile asks for a few lines at intervals of its depth.
#pragma once

#include "kernels/formats.h"
#include "kernels/parallel.h"

namespace zgrad {
namespace {

// Nothing is dereferenced, so a wrong guess, even one outside any array, costs only time.
class Lookahead {
 public:
  // For x (rows, columns), if it is consecutive either way. The last added is fetched first.
  void add(const Stored& x, int64_t rows, int64_t columns) {
    const bool by_rows = x.column_stride == 1;
    if (rows <= 0 || columns <= 0 || count_ == kMostMatrices || !(by_rows || x.row_stride == 1))
      return;
    const auto bytes = [bits = bits_of(x.format)](uintptr_t elements) {
      return elements * bits / 8;
    };
    const Unfetched& added =
        matrices_[count_++] = {reinterpret_cast<uintptr_t>(x.data) + bytes(x.start),
                               bytes(by_rows ? x.row_stride : x.column_stride),
                               bytes(by_rows ? columns : rows), by_rows ? rows : columns};
    lines_ += added.rows * (added.width / kLineBytes + 1);
  }

  // Part `number` of `parts` that cover x (rows, columns).
  void add_part(const Stored& x, int64_t rows, int64_t columns, int64_t number, int64_t parts) {
    if (x.column_stride != 1 && x.row_stride == 1)
      return add_part(transposed(x), columns, rows, number, parts);
    const int64_t first = rows * number / parts;
    add(corner(x, first, 0), rows * (number + 1) / parts - first, columns);
  }

  // Sets the pace at which this many steps of tiles' depth fetch all that was added.
  void spread_over(int64_t steps) { pace_ = divide_up(lines_ * kPaceSteps, steps); }

  // What is due for so many steps.
  ZGRAD_INLINE void fetch(int64_t steps) {
    for (int64_t due = steps * pace_; due > 0 && (line_ < row_end_ || begin_row());
         due -= kPaceSteps) {
      __builtin_prefetch(reinterpret_cast<const void*>(line_));
      line_ += kLineBytes;
    }
  }

 private:
  static constexpr int kMostMatrices = 48, kPaceSteps = 64;

  struct Unfetched {
    uintptr_t row, stride, width;  // in bytes
    int64_t rows;
  };

  static constexpr int bits_of(Format format) {
    return format == Format::kFloat      ? 32
           : format == Format::kBFloat16 ? 16
           : format == Format::kInt8     ? 8
                                         : 4;
  }

  ZGRAD_INLINE bool begin_row() {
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
  int64_t lines_ = 0;
  int64_t pace_ =
      8;  // lines in kPaceSteps: at first so few that the tiles' own loads need not queue
  uintptr_t line_ = 0, row_end_ = 0;
};

}  // namespace
}  // namespace zgrad
