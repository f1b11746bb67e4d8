// Packing copies an operand into the order in which tiles read it. It absorbs transposes and
// strides, so that one tile serves them all.
#pragma once

#include "kernels/gemm_tile.h"
#include "kernels/rows.h"
#include "kernels/transpose.h"

namespace zgrad {
namespace {

// Packs x (depth, width) into panels (ceil(width / Panel), depth, Panel), padded with zeros.
template <int Panel>
void pack_panels(float* panels, const Matrix& x, int64_t depth, int64_t width) {
  const int64_t whole = width / Panel * Panel;
  if (whole < width) fill_row(panels + whole * depth, depth * Panel, 0);

  if (x.column_stride == 1) {
    // A few rows at a time: reads stay sequential, and writes fill whole cache lines.
    constexpr int64_t kRows = 8;
    for (int64_t first = 0; first < depth; first += kRows) {
      const int64_t last = min(depth, first + kRows);
      for (int64_t j = 0; j < whole; j += Panel)
        for (int64_t p = first; p < last; ++p)
          __builtin_memcpy(panels + j * depth + p * Panel, x.data + p * x.row_stride + j,
                           Panel * sizeof(float));
    }
    for (int64_t p = 0; whole < width && p < depth; ++p)
      copy_row(panels + whole * depth + p * Panel, x.data + p * x.row_stride + whole,
               width - whole);
    return;
  }

  for (int64_t j = 0; j < width; j += Panel) {
    float* panel = panels + j * depth;
    const float* source = x.data + j * x.column_stride;
    const int64_t columns = min(Panel, width - j);
    if (x.row_stride == 1) {
      transpose_matrix(panel, Panel, source, x.column_stride, columns, depth);
      continue;
    }
    for (int64_t p = 0; p < depth; ++p)
      for (int64_t c = 0; c < columns; ++c)
        panel[p * Panel + c] = source[p * x.row_stride + c * x.column_stride];
  }
}

}  // namespace
}  // namespace zgrad
