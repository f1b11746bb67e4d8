// Matrix products.
//
// Threads take rectangles of the result and never divide the depth, so they share nothing and the
// result does not depend on their number. Within a rectangle, a block of B is packed to stay in the
// second-level cache, and a sliver of A, a tile high, stays in the first as it sweeps that block.
#pragma once

#include "kernels/activations.h"
#include "kernels/gemm_pack.h"

namespace zgrad {
namespace {

// A deeper block passes over the result less often, but leaves B's block room for fewer tiles.
constexpr int64_t kDepthBlock = kTileColumns <= 16 ? 640 : 384;
constexpr int64_t kPackedFloats = 64 * 1024;   // B's block: half of a 512 KB cache
constexpr int64_t kMaxTaskRows = 1536;         // bounds the packed copy of A
constexpr int64_t kTaskProducts = 128 * 1024;  // multiply-adds that make a task worth sharing
constexpr int64_t kSkinny = 3;                 // rows or columns too few to repay packing

// A rectangle of one product of the batch.
struct Rectangle {
  int64_t rows, columns, depth;
  Matrix a, b;
  const float* bias;
  float* out;
  int64_t out_stride;
};

inline Rectangle rectangle(const GemmArgs& args, int64_t item, int64_t row, int64_t column,
                           int64_t rows, int64_t columns) {
  Matrix a = corner(args.a, row, 0), b = corner(args.b, 0, column);
  a.data += args.a_offsets[item];
  b.data += args.b_offsets[item];
  return {min(rows, args.m - row),
          min(columns, args.n - column),
          args.k,
          a,
          b,
          args.bias ? args.bias + column : nullptr,
          args.out + (item * args.m + row) * args.n + column,
          args.n};
}

// The epilogue, on `width` finished elements of args.out while they are still in the cache.
inline void activate(const GemmArgs& args, const float* row, int64_t width) {
  const auto apply = [&](auto function) {
    float* out = args.activated + (row - args.out);
    for_each_vector(
        width, [&](int64_t i, auto part) { part.store(out + i, function(part.load(row + i))); });
  };
  switch (args.activation) {
    case Activation::kNone: return;
    case Activation::kRelu: return apply([](Vec x) { return relu(x); });
    case Activation::kGelu: return apply([](Vec x) { return gelu(x); });
    case Activation::kGeluTanh: return apply([](Vec x) { return gelu_tanh(x); });
    case Activation::kSilu: return apply([](Vec x) { return silu(x); });
    case Activation::kSigmoid: return apply([](Vec x) { return sigmoid(x); });
    case Activation::kTanh: return apply([](Vec x) { return tanh(x); });
  }
}

// For operands that are both consecutive along the depth.
inline void multiply_by_dots(const GemmArgs& args, const Rectangle& part) {
  for (int64_t j = 0; j < part.columns; ++j) {
    for (int64_t i = 0; i < part.rows; ++i) {
      const float dot = dot_rows(corner(part.a, i, 0).data, corner(part.b, 0, j).data, part.depth);
      float& out = part.out[i * part.out_stride + j];
      out = args.accumulate ? out + dot : (part.bias ? dot + part.bias[j] : dot);
    }
  }
  for (int64_t i = 0; i < part.rows; ++i)
    activate(args, part.out + i * part.out_stride, part.columns);
}

// The largest block, up to `limit`, that cuts `size` into nearly equal multiples of `unit`.
inline int64_t even_block(int64_t size, int64_t limit, int64_t unit) {
  return round_up(divide_up(size, divide_up(size, limit / unit * unit)), unit);
}

inline int64_t depth_block_of(int64_t depth) { return even_block(max(depth, 1), kDepthBlock, 16); }

inline int64_t column_block_of(int64_t columns, int64_t depth) {
  return even_block(columns, kPackedFloats / depth_block_of(depth), kTileColumns);
}

// A is read where it lies if its rows are consecutive.
inline bool packs_a(const GemmArgs& args) { return args.a.column_stride != 1; }

inline void multiply_by_tiles(const GemmArgs& args, const Rectangle& part) {
  const int64_t depth_block = depth_block_of(part.depth);
  const int64_t column_block = column_block_of(part.columns, part.depth);
  const bool pack_a = packs_a(args);
  // B is read where it lies only if it would be read just once.
  const bool pack_b = part.b.column_stride != 1 || part.rows > kTileRows || part.columns % kLanes;
  const int64_t a_floats = pack_a ? round_up(part.rows, kTileRows) * depth_block : 0;
  float* const packed_b = thread_scratch(column_block * depth_block + a_floats);
  float* const packed_a = packed_b + column_block * depth_block;

  for (int64_t p = 0; p < part.depth; p += depth_block) {
    const int64_t depth = min(depth_block, part.depth - p);
    const bool adds = p > 0 || args.accumulate;
    if (pack_a)
      pack_panels<kTileRows>(packed_a, transposed(corner(part.a, 0, p)), depth, part.rows);

    for (int64_t j = 0; j < part.columns; j += column_block) {
      const int64_t columns = min(column_block, part.columns - j);
      const Matrix b = corner(part.b, p, j);
      if (pack_b) pack_panels<kTileColumns>(packed_b, b, depth, columns);

      for (int64_t i = 0; i < part.rows; i += kTileRows) {
        const int64_t rows = min(kTileRows, part.rows - i);
        float* out = part.out + i * part.out_stride + j;
        const Product sliver{
            depth,
            pack_a ? Matrix{packed_a + i * depth, 1, kTileRows} : corner(part.a, i, p),
            pack_b ? packed_b : b.data,
            pack_b ? kTileColumns : b.row_stride,
            adds ? out : (part.bias ? part.bias + j : nullptr),
            adds ? part.out_stride : 0,
            out,
            part.out_stride};
        multiply_block(sliver, rows, columns, pack_b ? depth * kTileColumns : kTileColumns);
        if (args.activation == Activation::kNone || p + depth < part.depth) continue;
        for (int64_t r = 0; r < rows; ++r) activate(args, out + r * part.out_stride, columns);
      }
    }
  }
}

struct Grid {
  int64_t rows, columns;  // of a task's rectangle
};

// Each rectangle reads, and may pack, all of its rows of A and its columns of B. So of the grids
// that give every thread a task, take the one whose busiest thread has least to multiply and copy.
inline Grid choose_grid(const GemmArgs& args) {
  const int64_t products = args.batch * args.m * args.n * max(args.k, 1);
  const int64_t threads = max(1, min(thread_count(), products / kTaskProducts));
  const int64_t wanted = divide_up(threads, args.batch);
  // In multiply-adds for each element copied.
  const int64_t a_cost = packs_a(args) ? 3 * kLanes : kLanes, b_cost = 3 * kLanes;

  Grid best{};
  int64_t least = INT64_MAX;
  const int64_t fewest_down = divide_up(args.m, kMaxTaskRows);
  for (int64_t down = fewest_down; down < fewest_down + wanted; ++down) {
    const Grid grid{round_up(divide_up(args.m, down), kTileRows),
                    round_up(divide_up(args.n, divide_up(wanted, down)), kTileColumns)};
    const int64_t rows = min(grid.rows, args.m), columns = min(grid.columns, args.n);
    const int64_t tasks = args.batch * divide_up(args.m, rows) * divide_up(args.n, columns);
    const int64_t cost =
        divide_up(tasks, threads) * (rows * columns + rows * a_cost + columns * b_cost);
    if (cost < least) {
      least = cost;
      best = grid;
    }
  }
  // Unless A is packed, a task for each block of B costs nothing, and lets a fast core take more.
  if (!packs_a(args)) best.columns = column_block_of(best.columns, args.k);
  return best;
}

// Needs a result that is not empty; the depth may be zero.
void gemm(const GemmArgs& args) {
  const bool along_depth = args.a.column_stride == 1 && args.b.row_stride == 1;
  const bool by_dots = args.k == 0 || (along_depth && min(args.m, args.n) <= kSkinny);
  const Grid grid = choose_grid(args);
  const int64_t down = divide_up(args.m, grid.rows), across = divide_up(args.n, grid.columns);
  const int64_t products_each = min(grid.rows, args.m) * min(grid.columns, args.n) * args.k;

  parallel_for(args.batch * down * across, products_each / kLanes, [&](int64_t task) {
    const Rectangle part = rectangle(args, task / across / down, task / across % down * grid.rows,
                                     task % across * grid.columns, grid.rows, grid.columns);
    if (by_dots) {
      multiply_by_dots(args, part);
    } else {
      multiply_by_tiles(args, part);
    }
  });
}

}  // namespace
}  // namespace zgrad
