// Products with a thin result, such as an adapter's. An ordinary tile would be mostly empty, and
// the large factor is used too few times to repay packing. So these read it once, where it lies.
#pragma once

#include "kernels/gemm/rectangle.h"

namespace zgrad {
namespace {

constexpr int64_t kThin = min(16, kTileColumns - 1);  // rows or columns of the result

// Whether the product is of floats, has no epilogue, and is long enough both ways.
inline bool suits_thin_methods(const GemmArgs& args) {
  return args.a.format == Format::kFloat && args.b.format == Format::kFloat && !args.rounds &&
         !is_narrow(args) && !args.bias && !args.accumulate && !args.activated &&
         min(args.m, args.n) <= kThin && max(args.m, args.n) > kThin && args.k >= 4 * kLanes;
}

inline Matrix matrix_of(const Stored& x) { return {floats_of(x), x.row_stride, x.column_stride}; }

constexpr int kDotRows = 4, kDotColumns = kTileVectors;
static_assert(kDotRows * kDotColumns % kLanes == 0);

// dots (kDotRows, kDotColumns) = those of each row of `a` with each of `b`.
ZGRAD_INLINE void dot_rows_with_rows(float* dots, const float* const (&a)[kDotRows],
                                     const float* const (&b)[kDotColumns], int64_t depth) {
  PartialSums sums[kDotRows * kDotColumns / kLanes] = {};
  for_each_vector(depth, [&](int64_t k, auto part) {
    Vec right[kDotColumns];
    ZGRAD_UNROLL
    for (int c = 0; c < kDotColumns; ++c) right[c] = part.load(b[c] + k);
    ZGRAD_UNROLL
    for (int r = 0; r < kDotRows; ++r) {
      const Vec left = part.load(a[r] + k);
      ZGRAD_UNROLL
      for (int c = 0; c < kDotColumns; ++c) {
        Vec& sum = sums[(r * kDotColumns + c) / kLanes][(r * kDotColumns + c) % kLanes];
        sum = fma(left, right[c], sum);
      }
    }
  });
  ZGRAD_UNROLL
  for (int i = 0; i < kDotRows * kDotColumns / kLanes; ++i)
    store(dots + i * kLanes, sum_each(sums[i]));
}

// A lane sums its whole share of the depth at once, which bounds that.
inline bool has_thin_dots(const GemmArgs& args) {
  return args.n <= kThin && args.a.column_stride == 1 && args.k <= kDepthBlock * kLanes &&
         (args.b.row_stride == 1 || args.b.column_stride == 1);
}

// For a few columns, and an A that is consecutive along the depth. The lanes run along that.
inline void multiply_thin_dots(const GemmArgs& args, const Rectangle& part) {
  const Matrix a = matrix_of(part.a);
  Matrix b = transposed(matrix_of(part.b));
  if (b.column_stride != 1) {
    const int64_t stride = round_up(part.depth, kLineFloats);
    float* const room = thread_scratch(part.columns * stride);
    transpose_matrix(room, stride, b.data, b.column_stride, part.depth, part.columns);
    b = {room, stride, 1};
  }
  const Sums sums(args, part, false, nullptr);
  for (int64_t i = 0; i < part.rows; i += kDotRows) {
    const float *left[kDotRows], *right[kDotColumns];  // the last stands in for any past the end
    for (int r = 0; r < kDotRows; ++r) left[r] = corner(a, min(i + r, part.rows - 1), 0).data;
    for (int64_t j = 0; j < part.columns; j += kDotColumns) {
      for (int c = 0; c < kDotColumns; ++c)
        right[c] = corner(b, min(j + c, part.columns - 1), 0).data;
      float dots[kDotRows * kDotColumns];
      dot_rows_with_rows(dots, left, right, part.depth);
      for (int64_t r = 0; r < min(kDotRows, part.rows - i); ++r)
        copy_row(sums.at(i + r, j).data, dots + r * kDotColumns,
                 min(kDotColumns, part.columns - j));
    }
  }
}

// Whether the large factor is consecutive along the result's long side, for whole vectors.
inline bool has_thin_tiles(const GemmArgs& args) {
  return args.m <= kThin ? args.b.column_stride == 1 && args.n % kLanes == 0
                         : args.a.row_stride == 1 && args.m % kLanes == 0;
}

// By tiles that are higher and narrower than usual. A few columns are found as a few rows.
inline void multiply_thin_tiles(const GemmArgs& args, const Rectangle& part) {
  constexpr int kRows = 8, kVectors = kTileRows * kTileVectors / kRows;
  constexpr int64_t kDepth = 64;  // so few rows of the large factor that each is read as a stream
  const bool is_turned = args.m > kThin;
  const Matrix thin = is_turned ? transposed(matrix_of(part.b)) : matrix_of(part.a);
  const Matrix large = is_turned ? transposed(matrix_of(part.a)) : matrix_of(part.b);
  const int64_t few = is_turned ? part.columns : part.rows;
  const int64_t many = is_turned ? part.rows : part.columns;
  const Rows result = Sums(args, part, false, nullptr).at(0, 0);
  const Rows out = is_turned ? Rows{thread_scratch(few * many), many} : result;

  for (int64_t p = 0; p < part.depth; p += kDepth)
    for (int64_t j = 0; j < many; j += kVectors * kLanes)
      for (int64_t i = 0; i < few; i += kRows)
        multiply_tile<kRows, kVectors>(
            {min(kDepth, part.depth - p), corner(thin, i, p), corner(large, p, j).data,
             large.row_stride, p ? out[i] + j : nullptr, out.stride, out[i] + j, out.stride},
            min(kRows, few - i), min(kVectors * kLanes, many - j));
  if (is_turned) transpose_matrix(result.data, result.stride, out.data, out.stride, few, many);
}

}  // namespace
}  // namespace zgrad
