// One task of a matrix product: a rectangle of its result.
//
// A block of B is packed to stay in the second-level cache, and a sliver of A, a tile high, sweeps
// it. Each block of the depth is summed from zero, and then added to those before it. Meanwhile
// each sliver fetches the next. If tiles are wide, it also fetches the place of that one's results,
// and a part of what is to be packed next.
#pragma once

#include "kernels/elementwise/activations.h"
#include "kernels/gemm/dots.h"
#include "kernels/gemm/pack.h"
#include "kernels/walk.h"

namespace zgrad {
namespace {

constexpr int64_t kPackedFloats = 64 * 1024;   // B's block: half of a 512 KB cache
constexpr int64_t kSkinny = 3;                 // rows or columns too few to repay packing
constexpr int64_t kSkinnyForCompressed = 16;   // rows, when packing would also expand B
constexpr int64_t kFewestForeseeing = 16;      // slivers, among which a block's fetching is shared
constexpr int64_t kShallowestForeseeing = 32;  // any less, and fetching outweighs multiplying

// A rectangle of one product of the batch.
struct Rectangle {
  int64_t rows, columns, depth;
  Stored a, b;
  const float* bias;
  int64_t start;  // of its elements in the result

  // The factors that are left once the block that ends at these has been multiplied.
  Rectangle after(int64_t first_depth, int64_t depth_end, int64_t column_end) const {
    if (column_end == columns)
      return {rows,    columns, depth - depth_end, corner(a, 0, depth_end), corner(b, depth_end, 0),
              nullptr, 0};
    return {0,
            columns - column_end,
            depth - first_depth,
            a,
            corner(b, first_depth, column_end),
            nullptr,
            0};
  }
};

inline Rectangle rectangle(const GemmArgs& args, int64_t item, int64_t row, int64_t column,
                           int64_t rows, int64_t columns) {
  Stored a = corner(args.a, row, 0), b = corner(args.b, 0, column);
  for (int64_t d = 0, rest = item; rest > 0; rest /= args.batch_dims[d++].size) {
    const BatchDim& dim = args.batch_dims[d];
    a.start += rest % dim.size * dim.a_stride;
    b.start += rest % dim.size * dim.b_stride;
  }
  return {min(rows, args.m - row),
          min(columns, args.n - column),
          args.k,
          a,
          b,
          args.bias ? args.bias + row * args.bias_stride + column : nullptr,
          (item * args.m + row) * args.n + column};
}

inline void activate(Activation activation, float* out, const float* row, int64_t width) {
  const auto apply = [&](auto function) {
    for_each_vector(
        width, [&](int64_t i, auto part) { part.store(out + i, function(part.load(row + i))); });
  };
  switch (activation) {
    case Activation::kNone: return;
    case Activation::kRelu: return apply([](Vec x) { return relu(x); });
    case Activation::kGelu: return apply([](Vec x) { return gelu(x); });
    case Activation::kGeluTanh: return apply([](Vec x) { return gelu_tanh(x); });
    case Activation::kSilu: return apply([](Vec x) { return silu(x); });
    case Activation::kSigmoid: return apply([](Vec x) { return sigmoid(x); });
    case Activation::kTanh: return apply([](Vec x) { return tanh(x); });
  }
}

inline bool is_narrow(const GemmArgs& args) { return args.out_format != Format::kFloat; }

// Where a rectangle's sums gather: in a result of floats itself, or else in a work area.
class Sums {
 public:
  // With `one_pass`, each sliver is finished before the next begins, so they share their rows.
  static int64_t floats(const GemmArgs& args, const Rectangle& part, bool one_pass) {
    return is_narrow(args) ? (one_pass ? kTileRows : part.rows) * part.columns : 0;
  }

  Sums(const GemmArgs& args, const Rectangle& part, bool one_pass, float* room)
      : args_(args),
        start_(part.start),
        shares_rows_(is_narrow(args) && one_pass),
        rows_(is_narrow(args) ? Rows{room, part.columns}
                              : Rows{static_cast<float*>(args.out) + part.start, args.n}) {}

  Rows at(int64_t row, int64_t column) const {
    return {rows_[shares_rows_ ? row % kTileRows : row] + column, rows_.stride};
  }

  // Has `lookahead` fetch a sliver's sums and, if it `meets_result`, its part of that.
  void foresee(Lookahead& lookahead, int64_t row, int64_t column, int64_t rows, int64_t columns,
               bool meets_result) const {
    if (!shares_rows_) lookahead.add(at(row, column).stored(), rows, columns);
    if (is_narrow(args_) && meets_result)
      lookahead.add(result(args_.out, row, column), rows, columns);
    if (args_.activated && meets_result)
      lookahead.add(result(args_.activated, row, column), rows, columns);
  }

  // Before a block's first product, if that is to be added to the result.
  void begin(int64_t row, int64_t column, int64_t rows, int64_t columns) const {
    if (is_narrow(args_))
      read_rows(at(row, column).data, rows_.stride, result(args_.out, row, column), rows, columns);
  }

  // The epilogue, on a finished block while it is still in the cache.
  void finish(int64_t row, int64_t column, int64_t rows, int64_t columns) const {
    const bool activates = args_.activation != Activation::kNone;
    for (int64_t r = row; (activates || is_narrow(args_)) && r < row + rows; ++r) {
      float* const sums = at(r, column).data;
      const int64_t start = start_ + r * args_.n + column;
      if (!is_narrow(args_)) {
        activate(args_.activation, static_cast<float*>(args_.activated) + start, sums, columns);
        continue;
      }
      copy_row(static_cast<Short*>(args_.out) + start, sums, columns);
      if (!activates) continue;
      copy_row(sums, static_cast<Short*>(args_.out) + start, columns);  // as backward will see them
      activate(args_.activation, sums, sums, columns);
      copy_row(static_cast<Short*>(args_.activated) + start, sums, columns);
    }
  }

 private:
  Stored result(const void* array, int64_t row, int64_t column) const {
    return {array, args_.n, 1, args_.out_format, nullptr, start_ + row * args_.n + column};
  }

  const GemmArgs& args_;
  const int64_t start_;
  const bool shares_rows_;
  const Rows rows_;
};

// Whether B is compressed, and A has so few rows that B is best expanded in registers.
inline bool streams_compressed(const GemmArgs& args) {
  return args.b.format != Format::kFloat && !args.rounds && args.m <= kSkinnyForCompressed;
}

inline bool has_few_rows(const GemmArgs& args) {
  return args.m <= args.n || streams_compressed(args);
}

// For operands that are both consecutive along the depth, and of which one is skinny.
inline void multiply_by_dots(const GemmArgs& args, const Rectangle& part) {
  const Staging staging{args.rounds};
  const bool few_rows = has_few_rows(args), streams = streams_compressed(args);
  const Stored few = few_rows ? part.a : transposed(part.b);
  const Stored many = few_rows ? transposed(part.b) : part.a;
  const int64_t few_count = few_rows ? part.rows : part.columns;
  const int64_t many_count = few_rows ? part.columns : part.rows;
  const int64_t depth = part.depth, padded = round_up(depth, kCodeBlock);
  const int64_t staged = (few_count + 1) * padded;
  const Rows room{thread_scratch(staged + Sums::floats(args, part, false)), padded};
  const Sums sums(args, part, false, room.data + staged);

  const bool copies = !staging.is_plain(few) || (streams && depth < padded);
  const Rows kept = copies ? room.from(1) : staging.in_place(few);
  if (copies) staging.expand(kept, few, few_count, depth);
  for (int64_t f = 0; copies && f < few_count; ++f) fill_row(kept[f] + depth, padded - depth, 0);

  if (args.accumulate) sums.begin(0, 0, part.rows, part.columns);
  PartialSums partial[kSkinnyForCompressed];
  for (int64_t first = 0; first < many_count; first += kLanes) {
    const int count = static_cast<int>(min(kLanes, many_count - first));
    const Stored group = corner(many, first, 0);
    for (int64_t f = 0; count < kLanes && f < few_count; ++f)
      for (Vec& lanes : partial[f]) lanes = Vec{};
    if (streams) {
      const auto dot = many.format == Format::kInt8   ? dot_compressed<Format::kInt8>
                       : many.format == Format::kInt4 ? dot_compressed<Format::kInt4>
                                                      : dot_compressed<Format::kBFloat16>;
      dot(partial, kept.matrix(), few_count, group, count, depth);
    } else if (staging.is_plain(many)) {
      for (int64_t f = 0; f < few_count; ++f)
        dot_floats(partial[f], kept[f], {floats_of(group), many.row_stride, 1}, count, depth);
    } else {
      for (int r = 0; r < count; ++r) {
        staging.expand(room, corner(group, r, 0), 1, depth);
        for (int64_t f = 0; f < few_count; ++f) partial[f][r] = dot_lanes(kept[f], room[0], depth);
      }
    }

    for (int64_t f = 0; f < few_count; ++f) {
      const int64_t i = few_rows ? f : first, j = few_rows ? first : f;
      const Rows out = sums.at(i, j);
      const auto addend = [&](const float* at, int64_t row_stride) {
        return few_rows ? Tail{count}.load(at) : load_strided(at, row_stride, count);
      };
      Vec dots = sum_each(partial[f]);
      if (args.accumulate) dots += addend(out.data, out.stride);
      if (part.bias) dots += addend(part.bias + i * args.bias_stride + j, args.bias_stride);
      few_rows ? Tail{count}.store(out.data, dots)
               : store_strided(out.data, out.stride, dots, count);
    }
  }
  sums.finish(0, 0, part.rows, part.columns);
}

// The largest block, up to `limit`, that cuts `size` into nearly equal multiples of `unit`.
inline int64_t even_block(int64_t size, int64_t limit, int64_t unit) {
  return round_up(divide_up(size, divide_up(size, limit / unit * unit)), unit);
}

// In elements, not words.
inline int64_t depth_block_of(const GemmArgs& args) {
  const int64_t each = Staging{args.rounds}.pairs() ? 2 : 1;
  return even_block(max(args.k, 1), kDepthBlock * each, 16 * each);
}

inline int64_t column_block_of(const GemmArgs& args, int64_t columns) {
  const int64_t words = Staging{args.rounds}.words(depth_block_of(args));
  return even_block(columns, kPackedFloats / words, kTileColumns);
}

// A is read where it lies if its rows are consecutive words.
inline bool packs_a(const GemmArgs& args) {
  return !Staging{args.rounds}.lies_along(args.a, args.k);
}

// One block of A's depth, (rows, depth), as slivers that tiles can read.
class Slivers {
 public:
  Slivers(float* room, const Staging& staging, const Stored& a, int64_t rows, int64_t depth) {
    const int64_t words = staging.words(depth);
    if (a.column_stride == 1) {
      first_ = staging.along({room, words}, a, rows, depth).matrix();
      stride_ = first_.row_stride;
    } else {
      pack<kTileRows>(room, staging, transposed(a), depth, rows);
      first_ = {room, 1, kTileRows};
      stride_ = words;
    }
  }

  // `row` is a multiple of kTileRows.
  Matrix from(int64_t row) const {
    return {first_.data + row * stride_, first_.row_stride, first_.column_stride};
  }

  void foresee(Lookahead& lookahead, int64_t row, int64_t rows, int64_t words) const {
    const bool is_packed = first_.column_stride != 1;
    lookahead.add({from(row).data, stride_, 1}, is_packed ? 1 : rows,
                  is_packed ? kTileRows * words : words);
  }

 private:
  Matrix first_;
  int64_t stride_;
};

// Takes one sliver across B's block. Without a lookahead it fetches just the `next`, a little with
// each tile.
inline void sweep_block(Product tile, int64_t rows, int64_t columns, int64_t b_tile_stride,
                        const Matrix& next) {
  const int64_t tiles = divide_up(columns, kTileColumns);
  const int64_t share = round_up(divide_up(tile.depth, tiles), kLineFloats);
  if (tile.lookahead) tile.lookahead->spread_over(tiles * tile.depth);
  const int64_t to_fetch = !tile.lookahead && next.column_stride == 1 ? tile.depth : 0;
  for (int64_t j = 0, fetched = 0; j < columns; j += kTileColumns) {
    for (const int64_t end = min(to_fetch, fetched + share); fetched < end; fetched += kLineFloats)
      for (int r = 0; r < kTileRows; ++r) __builtin_prefetch(corner(next, r, fetched).data);
    multiply_tile(tile, rows, min(kTileColumns, columns - j));
    tile.b += b_tile_stride;
    tile.out += kTileColumns;
    if (tile.addend) tile.addend += kTileColumns;
  }
}

// `following` is what this thread will probably take next.
inline void multiply_by_tiles(const GemmArgs& args, const Rectangle& part,
                              const Rectangle& following) {
  const Staging staging{args.rounds};
  const int64_t depth_block = depth_block_of(args), block_words = staging.words(depth_block);
  const int64_t column_block = column_block_of(args, part.columns);
  const int64_t slivers = divide_up(part.rows, kTileRows);
  const bool foresees = min(kTileColumns, part.columns) >= kWideTile &&
                        slivers >= kFewestForeseeing && part.depth >= kShallowestForeseeing;
  const bool one_pass = part.depth <= depth_block;
  // B is read where it lies only if it would be read just once.
  const bool pack_b = !staging.is_plain(part.b) || part.b.column_stride != 1 ||
                      part.rows > kTileRows || part.columns % kLanes;
  const int64_t b_floats = column_block * block_words;
  const int64_t a_floats =
      staging.lies_along(part.a, part.depth) ? 0 : slivers * kTileRows * block_words;
  float* const packed_b = thread_scratch(b_floats + a_floats + Sums::floats(args, part, one_pass));
  const Sums sums(args, part, one_pass, packed_b + b_floats + a_floats);

  for (int64_t p = 0; p < part.depth; p += depth_block) {
    const int64_t depth = min(depth_block, part.depth - p), words = staging.words(depth);
    const bool adds = p > 0 || args.accumulate, is_last = p + depth == part.depth;
    const Slivers a(packed_b + b_floats, staging, corner(part.a, 0, p), part.rows, depth);

    for (int64_t j = 0; j < part.columns; j += column_block) {
      const int64_t columns = min(column_block, part.columns - j);
      const Stored b = corner(part.b, p, j);
      if (pack_b) pack<kTileColumns>(packed_b, staging, b, depth, columns);

      const Rectangle rest = part.after(p, p + depth, j + columns);
      const Rectangle& ahead = rest.depth > 0 ? rest : following;
      const int64_t ahead_depth = min(depth_block, ahead.depth);
      for (int64_t i = 0; i < part.rows; i += kTileRows) {
        const int64_t rows = min(kTileRows, part.rows - i);
        if (args.accumulate && p == 0) sums.begin(i, j, rows, columns);
        const Rows out = sums.at(i, j);
        const int64_t next = i + rows < part.rows ? i + rows : 0,
                      next_rows = min(kTileRows, part.rows - next);
        Lookahead lookahead;
        if (foresees) {
          lookahead.add_part(ahead.b, ahead_depth, min(column_block, ahead.columns), i / kTileRows,
                             slivers);
          if (a_floats)
            lookahead.add_part(ahead.a, ahead.rows, ahead_depth, i / kTileRows, slivers);
          sums.foresee(lookahead, next, j, next_rows, columns, is_last || args.accumulate);
          a.foresee(lookahead, next, next_rows, words);
        }
        const Product sliver{
            words,
            a.from(i),
            pack_b ? packed_b : floats_of(b),
            pack_b ? kTileColumns : b.row_stride,
            adds ? out.data : (part.bias ? part.bias + i * args.bias_stride + j : nullptr),
            adds ? out.stride : args.bias_stride,
            out.data,
            out.stride,
            staging.pairs(),
            foresees ? &lookahead : nullptr};
        const int64_t b_tile_stride = pack_b ? words * kTileColumns : kTileColumns;
        sweep_block(sliver, rows, columns, b_tile_stride, a.from(next));
        if (is_last) sums.finish(i, j, rows, columns);
      }
    }
  }
}

}  // namespace
}  // namespace zgrad
