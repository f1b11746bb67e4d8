// Matrix products, and how threads share one.
//
// A task is a rectangle of the result. It takes the whole depth or, if the result is small, one
// block of that. The blocks and the order of their sum depend on the shapes alone, so no way of
// sharing changes a bit.
#pragma once

#include "kernels/gemm/few_rows.h"
#include "kernels/gemm/thin.h"

namespace zgrad {
namespace {

constexpr int64_t kMaxTaskRows = 1536;        // bounds the packed copy of A
constexpr int64_t kMaxNarrowColumns = 1024;   // bounds the float sums of a bfloat16 result
constexpr int64_t kTaskProducts = 64 * 1024;  // multiply-adds that make a task worth sharing

// What moving an element costs, in multiply-adds.
constexpr int64_t kReadCost = kLanes, kPackCost = 3 * kLanes, kGatherCost = 4 * kLanes;
constexpr int64_t kSliverCost = 2 * kPackCost;  // packing A, whose slivers are narrow

struct Grid {
  int64_t rows, columns;  // of a task's rectangle
  int64_t cost;           // of the busiest thread, for each step of the depth
};

inline int64_t threads_for(const GemmArgs& args) {
  const int64_t products = args.batch * args.m * args.n * max(args.k, 1);
  return max(1, min(thread_count(), products / kTaskProducts));
}

// Each rectangle reads, and may pack, all of its rows of A and its columns of B. So of the grids
// that give every thread a task, take the one whose busiest thread has least to multiply and copy.
inline Grid choose_grid(const GemmArgs& args) {
  const int64_t threads = threads_for(args), wanted = divide_up(threads, args.batch);
  // A shallow product is bound by writing its result, which goes fastest in whole rows.
  const int64_t a_cost = (packs_a(args) ? kSliverCost : kReadCost) + 512 * kLanes / max(args.k, 1);

  Grid best{0, 0, INT64_MAX};
  const int64_t fewest_down = divide_up(args.m, kMaxTaskRows);
  for (int64_t down = fewest_down; down < fewest_down + wanted; ++down) {
    Grid grid{round_up(divide_up(args.m, down), kTileRows),
              round_up(divide_up(args.n, divide_up(wanted, down)), kTileColumns), 0};
    const int64_t rows = min(grid.rows, args.m), columns = min(grid.columns, args.n);
    const int64_t tasks = args.batch * divide_up(args.m, rows) * divide_up(args.n, columns);
    grid.cost = divide_up(tasks, threads) * (rows * columns + rows * a_cost + columns * kPackCost);
    if (grid.cost < best.cost) best = grid;
  }
  // Unless A is packed, a task for each block of B costs nothing, and lets a fast core take more.
  if (!packs_a(args)) best.columns = column_block_of(args, best.columns);
  if (is_narrow(args)) best.columns = even_block(best.columns, kMaxNarrowColumns, kTileColumns);
  return best;
}

// Calls body(item of the batch, rectangle, the next one) across the grid. It does `pace`
// multiply-adds in the time that an elementwise kernel takes for an element.
template <class Body>
void for_each_rectangle(const GemmArgs& args, const Grid& grid, int64_t pace, const Body& body) {
  const int64_t down = divide_up(args.m, grid.rows), across = divide_up(args.n, grid.columns);
  const int64_t tasks = args.batch * down * across;
  const auto part = [&](int64_t task) {
    if (task == tasks) return Rectangle{};
    return rectangle(args, task / across / down, task / across % down * grid.rows,
                     task % across * grid.columns, grid.rows, grid.columns);
  };
  const int64_t products_each = min(grid.rows, args.m) * min(grid.columns, args.n) * args.k;
  parallel_for(tasks, products_each / pace,
               [&](int64_t task) { body(task / across / down, part(task), part(task + 1)); });
}

// One product as a batch of plain ones, an item for each block of its depth. The last may be short.
inline GemmArgs blocks_of(const GemmArgs& args) {
  const int64_t depth = depth_block_of(args), count = divide_up(args.k, depth);
  GemmArgs blocks{count, args.m, args.n, depth, args.a, args.b, nullptr, nullptr};
  blocks.rounds = args.rounds;
  blocks.batch_dims[0] = {count, depth * args.a.column_stride, depth * args.b.row_stride};
  return blocks;
}

// Sums `products` (count, m, n) into the result, as a rectangle would have.
inline void gather_blocks(const GemmArgs& args, const float* products, int64_t count) {
  parallel_for(args.m, count * args.n, [&](int64_t row) {
    const Rectangle whole_row = rectangle(args, 0, row, 0, 1, args.n);
    const Sums sums(args, whole_row, false, thread_scratch(Sums::floats(args, whole_row, false)));
    if (args.accumulate) sums.begin(0, 0, 1, args.n);
    float* const out = sums.at(0, 0).data;
    const float* const addend = args.accumulate ? out : whole_row.bias;
    const int64_t area = args.m * args.n;
    for_each_vector(args.n, [&](int64_t j, auto part) {
      const float* const first = products + row * args.n + j;
      Vec sum = addend ? part.load(first) + part.load(addend + j) : part.load(first);
      for (int64_t block = 1; block < count; ++block) sum += part.load(first + block * area);
      part.store(out + j, sum);
    });
    sums.finish(0, 0, 1, args.n);
  });
}

// A small, deep product, such as a weight's gradient, would make small rectangles that each pack
// much. Returns false, having done nothing, unless it costs less to share out the depth too.
inline bool multiply_by_blocks(const GemmArgs& args, const Grid& whole_grid) {
  if (args.batch > 1 || args.k <= depth_block_of(args)) return false;
  GemmArgs blocks = blocks_of(args);
  const int64_t floats = blocks.batch * args.m * args.n;
  if (floats > (args.m + args.n) * args.k) return false;  // more memory than the factors have
  const Grid grid = choose_grid(blocks);
  if (grid.cost * blocks.k + floats * kGatherCost / threads_for(args) >= whole_grid.cost * args.k)
    return false;

  const Buffer products(floats);
  blocks.out = products.data();
  for_each_rectangle(blocks, grid, kLanes,
                     [&](int64_t block, Rectangle part, const Rectangle& next) {
                       part.depth = min(blocks.k, args.k - block * blocks.k);
                       multiply_by_tiles(blocks, part, next);
                     });
  gather_blocks(args, products.data(), blocks.batch);
  return true;
}

using Multiply = void (*)(const GemmArgs&, const Rectangle&);

// How to multiply if one side is so skinny that packing would not repay itself, or else null.
inline Multiply skinny_method(const GemmArgs& args) {
  const bool along_depth = args.a.column_stride == 1 && args.b.row_stride == 1;
  const bool is_skinny = min(args.m, args.n) <= kSkinny || streams_compressed(args);
  if (args.k == 0 || (along_depth && is_skinny)) return multiply_by_dots;
  if (suits_thin_methods(args) && has_thin_dots(args)) return multiply_thin_dots;
  if (suits_thin_methods(args) && has_thin_tiles(args)) return multiply_thin_tiles;
  return fits_in_lanes(args) ? multiply_by_lanes : mixes_rows(args) ? multiply_by_mixing : nullptr;
}

// Tasks are runs along the longer side. Reading takes their time, so even short ones are shared.
inline void multiply_skinny(const GemmArgs& args, Multiply multiply) {
  const bool few_rows = has_few_rows(args);
  const int64_t many = few_rows ? args.n : args.m, few = few_rows ? args.m : args.n;
  const int64_t each = multiply == multiply_by_dots ? kTasksPerThread / 2 : 1;
  const int64_t elements = args.batch * many * args.k;
  const int64_t tasks = max(1, min(thread_count() * each, elements / (2 * kTaskElements)));
  const int64_t even = round_up(divide_up(many, divide_up(tasks, args.batch)), kLanes);
  const int64_t run = is_narrow(args) ? min(even, kMaxNarrowColumns) : even;
  const int64_t across = min(few, kSkinnyForCompressed);  // less than all only at a depth of zero
  const Grid grid = few_rows ? Grid{across, run, 0} : Grid{run, across, 0};
  for_each_rectangle(args, grid, 1, [&](int64_t, const Rectangle& part, const Rectangle&) {
    multiply(args, part);
  });
}

// Needs a result that is not empty; the depth may be zero.
void gemm(const GemmArgs& args) {
  if (const Multiply multiply = skinny_method(args)) return multiply_skinny(args, multiply);
  const Grid grid = choose_grid(args);
  if (multiply_by_blocks(args, grid)) return;
  for_each_rectangle(args, grid, kLanes,
                     [&](int64_t, const Rectangle& part, const Rectangle& next) {
                       multiply_by_tiles(args, part, next);
                     });
}

}  // namespace
}  // namespace zgrad
