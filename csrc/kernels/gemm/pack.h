// Packing copies an operand into the order in which tiles read it. It absorbs transposes,
// strides and formats, so that one tile serves them all.
#pragma once

#include "kernels/gemm/stage.h"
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
      for (int64_t j = 0; j < whole; j += Panel) {
        for (int64_t p = first; p < last; ++p) {
          const float* const source = x.data + p * x.row_stride + j;
          __builtin_prefetch(source + kRows * x.row_stride);  // the hardware sees only short runs
          __builtin_memcpy(panels + j * depth + p * Panel, source, Panel * sizeof(float));
        }
      }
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

// The most words of depth that `pack` takes. A deeper block passes over the result less often, but
// leaves B's block room for fewer tiles.
constexpr int64_t kDepthBlock = kTileColumns <= 16 ? 640 : 384;

// For an `x` that is consecutive along its depth: a vector's worth of columns at a time.
template <int Panel>
void stage_columns(float* panels, const Staging& staging, const Stored& x, int64_t depth,
                   int64_t width) {
  alignas(64) float room[kLanes * kDepthBlock];
  const int64_t words = staging.words(depth);
  for (int64_t j = 0; j < width; j += Panel) {
    for (int64_t c = 0; c < min(Panel, width - j); c += kLanes) {
      const int64_t count = min(kLanes, min(Panel, width - j) - c);
      const Rows staged =
          staging.along({room, kDepthBlock}, transposed(corner(x, 0, j + c)), count, depth);
      transpose_matrix(panels + j * words + c, Panel, staged.data, staged.stride, count, words);
    }
  }
}

// For any other, if a panel is whole vectors wide: a few rows at a time.
template <int Panel>
void stage_rows(float* panels, const Staging& staging, const Stored& x, int64_t depth,
                int64_t width) {
  constexpr int64_t kRows = 4;
  const int64_t words = staging.words(depth);
  staging.with_words(x, depth, [=](auto get) {
    for (int64_t first = 0; first < words; first += kRows)
      for (int64_t j = 0; j < width; j += Panel)
        for (int64_t p = first; p < min(words, first + kRows); ++p)
          for_each_vector(min(Panel, width - j), [=](int64_t c, auto part) {
            store(panels + j * words + p * Panel + c, get(p, j + c, part));
          });
  });
}

// And if it is not: likewise, by way of a strip.
template <int Panel>
void stage_strips(float* panels, const Staging& staging, const Stored& x, int64_t depth,
                  int64_t width) {
  constexpr int64_t kRows = 8, kColumns = Panel * 16 * divide_up(256, Panel * 16);
  alignas(64) float room[kRows * kColumns];
  const Rows strip{room, kColumns};
  const int64_t words = staging.words(depth);
  for (int64_t p = 0; p < depth; p += kRows) {
    const int64_t rows = min(kRows, depth - p), height = staging.words(rows);
    float* const first = panels + staging.words(p) * Panel;
    for (int64_t j = 0; j < width; j += kColumns) {
      const int64_t columns = min(kColumns, width - j), whole = columns / Panel * Panel;
      staging.copy_across(strip, corner(x, p, j), rows, columns);
      for (int64_t c = 0; c < whole; c += Panel)
        for (int64_t r = 0; r < height; ++r)
          __builtin_memcpy(first + (j + c) * words + r * Panel, strip[r] + c,
                           Panel * sizeof(float));
      for (int64_t r = 0; whole < columns && r < height; ++r)
        copy_row(first + (j + whole) * words + r * Panel, strip[r] + whole, columns - whole);
    }
  }
}

// pack_panels for any format: the panels are (ceil(width / Panel), staging.words(depth), Panel).
template <int Panel>
void pack(float* panels, const Staging& staging, const Stored& x, int64_t depth, int64_t width) {
  if (staging.is_plain(x))
    return pack_panels<Panel>(panels, {floats_of(x), x.row_stride, x.column_stride}, depth, width);
  const int64_t words = staging.words(depth), whole = width / Panel * Panel;
  if (whole < width) fill_row(panels + whole * words, words * Panel, 0);
  const bool along_depth = x.row_stride == 1 && x.column_stride != 1;
  if (along_depth) {
    stage_columns<Panel>(panels, staging, x, depth, width);
  } else if constexpr (Panel % kLanes == 0) {
    stage_rows<Panel>(panels, staging, x, depth, width);
  } else {
    stage_strips<Panel>(panels, staging, x, depth, width);
  }
}

}  // namespace
}  // namespace zgrad
