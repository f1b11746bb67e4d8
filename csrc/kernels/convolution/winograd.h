// What the passes of a 3 x 3 convolution by Winograd's F(2 x 2, 3 x 3) share.
//
// A square of 2 x 2 results takes 16 products instead of 36, once its window and the weights are
// transformed to 4 x 4 points. Each point then makes a matrix product over the channels. Vectors
// run along the channels. A result still depends on its own 3 x 3 window alone, and the transforms
// only add and halve: larger squares would save more, but lose digits.
#pragma once

#include "kernels/convolution/slabs.h"
#include "kernels/gemm/stage.h"

namespace zgrad {
namespace {

constexpr int kPoints = 16;

inline int64_t squares_along(const Axis& axis) { return divide_up(axis.output, 2); }

// With fewer channels, the images' transforms cost more than they save; with fewer squares, the
// weights' do.
inline bool suits_winograd(int64_t batch, const Axis* axes, int64_t inputs, int64_t outputs) {
  const auto is_plain = [](const Axis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && axis.output >= 4;
  };
  const Axis& depth = axes[0];
  const bool is_flat = depth.input == 1 && depth.output == 1 && depth.taps == 1 && !depth.before;
  return is_flat && is_plain(axes[1]) && is_plain(axes[2]) && min(inputs, outputs) >= 16 &&
         batch * squares_along(axes[1]) * squares_along(axes[2]) >= 96;
}

template <int Length>
struct Line {
  Vec at[Length];
};

// The transforms along one axis. The last two are the transposes of the two before.
ZGRAD_INLINE Line<4> window_to_points(const Vec (&x)[4]) {
  return {{x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]}};
}
ZGRAD_INLINE Line<4> taps_to_points(const Vec (&w)[3]) {
  return {{w[0], (w[0] + w[2] + w[1]) * 0.5f, (w[0] + w[2] - w[1]) * 0.5f, w[2]}};
}
ZGRAD_INLINE Line<2> points_to_square(const Vec (&p)[4]) {
  return {{p[0] + p[1] + p[2], p[1] - p[2] - p[3]}};
}
ZGRAD_INLINE Line<3> points_to_taps(const Vec (&p)[4]) {
  const Vec mean = (p[1] + p[2]) * 0.5f;
  return {{p[0] + mean, (p[1] - p[2]) * 0.5f, mean + p[3]}};
}
ZGRAD_INLINE Line<4> square_to_points(const Vec (&y)[2]) {
  return {{y[0], y[0] + y[1], y[0] - y[1], -y[1]}};
}

// Vectors at (row, column), in floats from `data`.
struct Lattice {
  float* data;
  int64_t row_stride, column_stride;
  float* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  Lattice from(int64_t row, int64_t column) const {
    return {at(row, column), row_stride, column_stride};
  }
};

// out (Out, Out) = in (In, In), transformed along both axes.
template <int In, int Out>
ZGRAD_INLINE void transform(Line<Out> (&along)(const Vec (&)[In]), Lattice out, Lattice in) {
  Vec half[Out][In];
  ZGRAD_UNROLL
  for (int j = 0; j < In; ++j) {
    Vec column[In];
    ZGRAD_UNROLL
    for (int i = 0; i < In; ++i) column[i] = load(in.at(i, j));
    const Line<Out> line = along(column);
    ZGRAD_UNROLL
    for (int i = 0; i < Out; ++i) half[i][j] = line.at[i];
  }
  ZGRAD_UNROLL
  for (int i = 0; i < Out; ++i) {
    const Line<Out> line = along(half[i]);
    ZGRAD_UNROLL
    for (int j = 0; j < Out; ++j) store(out.at(i, j), line.at[j]);
  }
}

// A matrix (rows, width) for each point.
class Points {
 public:
  static int64_t floats(int64_t rows, int64_t width) { return kPoints * pitch(rows, width); }

  Points(float* data, int64_t rows, int64_t width)
      : first_{data, round_up(width, kLanes)}, pitch_(pitch(rows, width)) {}

  Rows operator[](int point) const { return {first_.data + point * pitch_, first_.stride}; }

  // The vector at (row, column) of each.
  Lattice at(int64_t row, int64_t column) const {
    return {first_[row] + column, 4 * pitch_, pitch_};
  }

 private:
  static int64_t pitch(int64_t rows, int64_t width) {
    return odd_lines(rows * round_up(width, kLanes));
  }

  Rows first_;
  int64_t pitch_;
};

// The transforms subtract, so they can turn an infinity into NaN or overflow early. A pass that has
// any result that is not finite therefore gives way to the direct one.
class FiniteCheck {
 public:
  // `zeros` sums x - x over some results.
  void note(Vec zeros) {
    if (sum_lanes(zeros) != 0) __atomic_store_n(&holds_, false, __ATOMIC_RELAXED);
  }
  bool holds() const { return holds_; }

 private:
  bool holds_ = true;
};

}  // namespace
}  // namespace zgrad
