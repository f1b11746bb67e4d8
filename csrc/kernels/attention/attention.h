// What flash attention's forward and backward passes share.
//
// Both take a block of queries against a block of keys at a time, so the whole matrix of scores
// never exists. A block of scores is held transposed, as (keys, kQueryBlock): each query then has a
// lane of its own, and its softmax runs down the rows with no operation across lanes.
//
// Packed rows lie end to end, and each key has the span of queries that see it. A block of queries
// then ends where a row does, and takes only the runs of keys that it sees.
//
// Later keys are seen by later queries, so a block on the diagonal is a staircase. Products and
// exponentials skip the steps that are wholly hidden, whose weights are simply set to zero.
#pragma once

#include "kernels/gemm/stage.h"
#include "kernels/layers/dropout.h"
#include "kernels/transpose.h"

namespace zgrad {
namespace {

constexpr int64_t kQueryBlock = kTileColumns > 48 ? kTileColumns : 48;
constexpr int64_t kKeyBlock = 96;
constexpr int64_t kScoreFloats = kKeyBlock * kQueryBlock;
static_assert(kQueryBlock % kLanes == 0);

// bfloat16 operands become pairs where the ISA has them, and so must the weights that multiply
// them. Elsewhere they are only widened.
inline Staging staging_of(const AttentionArgs& args) {
  return {kHasPairs && args.format == Format::kBFloat16};
}

// One head's (length, width) rows of an array.
class HeadRows {
 public:
  HeadRows(const AttentionArgs& args, const Heads& x, int64_t batch, int64_t head, int64_t row = 0)
      : data_(x.data),
        rows_{x.data,  x.row_stride,
              1,       args.format,
              nullptr, batch * x.batch_stride + head * x.head_stride + row * x.row_stride} {}

  Stored from(int64_t row = 0) const { return corner(rows_, row, 0); }

  void write(const Rows& values, int64_t rows, int64_t width) const {
    for (int64_t r = 0; r < rows; ++r)
      write_row(Items{data_, rows_.format} + from(r).start, values[r], width);
  }

 private:
  void* data_;
  Stored rows_;
};

// Hands out consecutive parts of a thread's scratch area.
class Workspace {
 public:
  explicit Workspace(int64_t floats) : next_(thread_scratch(floats)) {}

  static int64_t size_of(int64_t rows, int64_t width) { return rows * round_up(width, kLanes); }

  // (rows, width), with each row padded to whole vectors.
  Rows take(int64_t rows, int64_t width) {
    const Rows taken{next_, round_up(width, kLanes)};
    next_ += size_of(rows, width);
    return taken;
  }

 private:
  float* next_;
};

// The width of kKeyBlock rows in which any one block can be staged.
inline int64_t room_width(const AttentionArgs& args) {
  static_assert(kQueryBlock <= kKeyBlock);
  return max(kQueryBlock, max(args.width, args.value_width));
}

struct Range {
  int64_t first, end;
  int64_t size() const { return end - first; }
};

// Up to kQueryBlock consecutive queries of one head, which cross no multiple of that.
class QueryBlock {
 public:
  const int64_t first, count;
  const int64_t lanes;    // `count`, rounded up to whole vectors
  const int64_t key_end;  // no later key is attended to
  float* const stats;     // (count, 2)

  QueryBlock(const AttentionArgs& args, int64_t batch, int64_t head, int64_t first_query)
      : first(first_query),
        count(end_of_block(args, first) - first),
        lanes(round_up(count, kLanes)),
        key_end(args.causal ? min(args.keys, first + count) : args.keys),
        stats(args.stats + 2 * ((batch * args.heads + head) * args.queries + first)),
        args_(args),
        batch_(batch),
        head_(head),
        dropout_(args.dropout) {
    for (int64_t q = 0; has_dropout() && q < lanes; ++q) {
      const uint64_t key = dropout_.row_key((batch * args.heads + head) * args.queries + first + q);
      key_low_[q] = static_cast<uint32_t>(key);
      key_high_[q] = static_cast<uint32_t>(key >> 32);
    }
  }

  // The next keys, of `rest`, that some query here may see: at most kKeyBlock, or none at the end.
  Range next_keys(Range rest) const {
    const int64_t end = min(rest.end, key_end);
    if (!args_.spans) return {rest.first, min(end, rest.first + kKeyBlock)};
    const auto is_seen = [&](int64_t key) {
      return args_.spans[key] < first + count && args_.spans[args_.keys + key] > first;
    };
    int64_t key = rest.first;
    while (key < end && !is_seen(key)) ++key;
    if (key >= end) return {end, end};
    const int64_t start = max(rest.first, key & ~int64_t{1});  // since words may be pairs of keys
    while (key < min(end, start + kKeyBlock) && is_seen(key)) ++key;
    return {start, min(end, round_up(key, 2))};
  }

  HeadRows rows_of(const Heads& x) const { return {args_, x, batch_, head_, first}; }

  // out (words of width, kQueryBlock) = this block's rows of x, transposed, with zeros in the spare
  // lanes.
  void transpose_into(const Rows& out, const Heads& x, int64_t width, const Rows& room) const {
    const Staging staging = staging_of(args_);
    const int64_t words = staging.words(width);
    const Rows rows = staging.along(room, rows_of(x).from(), count, width);
    for (int64_t r = 0; count < lanes && r < words; ++r) store(out[r] + lanes - kLanes, Vec{});
    transpose_matrix(out.data, out.stride, rows.data, rows.stride, count, words);
  }

  // The same for the queries, which take the scale unless they are pairs.
  void stage_queries(const Rows& out, const Rows& room) const {
    transpose_into(out, args_.query, args_.width, room);
    for (int64_t r = 0; !staging_of(args_).pairs() && r < args_.width; ++r)
      scale_row(out[r], out[r], lanes, args_.scale);
  }

  // Has the products fetch the rows of x that belong to the next block of queries.
  void foresee_queries(const Heads& x, int64_t width) {
    const bool is_last = first + count == args_.queries;
    const int64_t head = batch_ * args_.heads + head_ + is_last, row = is_last ? 0 : first + count;
    lookahead_.add(HeadRows(args_, x, head / args_.heads, head % args_.heads, row).from(),
                   min(kQueryBlock, args_.queries - row), width);
  }

  // Likewise for the next head of keys and values. Each block that attends to this one takes a
  // part.
  void foresee_keys() {
    const int64_t group = args_.heads / args_.kv_heads,
                  blocks = divide_up(args_.queries, kQueryBlock);
    const int64_t head = batch_ * args_.kv_heads + head_ / group + 1;
    const int64_t each = divide_up(args_.keys, group * blocks);
    const int64_t row = (head_ % group * blocks + first / kQueryBlock) * each;
    const auto add = [&](const Heads& x, int64_t width) {
      lookahead_.add(HeadRows(args_, x, head / args_.kv_heads, head % args_.kv_heads, row).from(),
                     min(each, args_.keys - row), width);
    };
    add(args_.value, args_.value_width);
    add(args_.key, args_.width);
  }

  // scores (keys, kQueryBlock) = the scaled and masked scores of `key_rows`, which are the keys
  // from `first_key` on. `queries` is from stage_queries. What follows is about this run of keys.
  void score(const Rows scores, const Rows& queries, const Rows& key_rows, int64_t first_key,
             int64_t keys) {
    find_staircase(first_key, keys);
    pair_up(scores, key_rows, queries, args_.width);
    for (int64_t k = 0; staging_of(args_).pairs() && k < keys; ++k)
      scale_row(scores[k], scores[k], lanes, args_.scale);
    if (args_.mask.data) apply_mask(scores, first_key, keys);
    if (args_.causal) hide_future(scores, first_key, keys);
    if (args_.spans) hide_outside_spans(scores, first_key, keys);
  }

  // How many of the keys the vector that holds this query has to take.
  int64_t keys_seen(int64_t query) const { return keys_seen_[query / kLanes]; }

  // Zeroes the rest of x (keys, kQueryBlock).
  void clear_unseen(const Rows x) const {
    for (int64_t q = 0; q < lanes; q += kLanes)
      for (int64_t k = keys_seen(q); k < keys_; ++k) store(x[k] + q, Vec{});
  }

  // out (keys, kQueryBlock) = a (keys, width) @ b (width, kQueryBlock), wherever keys are seen.
  void pair_up(const Rows& out, const Rows& a, const Rows& b, int64_t width) {
    for (int64_t k = 0; k < keys_; k += kTileRows) {
      const int64_t q = first_lane_[k];
      multiply({out[k] + q, out.stride}, a.from(k).matrix(), {b.data + q, b.stride},
               min(kTileRows, keys_ - k), {0, width}, lanes - q, false);
    }
  }

  // out (count, width) += weights (count, keys) @ x (keys, width)
  void sum_keys(const Rows& out, const Matrix& weights, const Rows& x, int64_t width) {
    for (int64_t q = 0; q < count; q += kTileRows) {
      const int64_t rows = min(kTileRows, count - q);
      multiply(out.from(q), corner(weights, q, 0), x, rows, {0, keys_seen(q + rows - 1)}, width,
               true);
    }
  }

  // out (keys, width) += weights (keys, count) @ x (count, width). Words may be pairs of queries.
  void sum_queries(const Rows& out, const Matrix& weights, const Rows& x, int64_t width) {
    for (int64_t k = 0; k < keys_; k += kTileRows)
      multiply(out.from(k), corner(weights, k, 0), x, min(kTileRows, keys_ - k),
               {first_lane_[k] & ~1, count}, width, true);
  }

  bool has_dropout() const { return args_.dropout.probability > 0; }

  // Calls body(offset, factors) for each vector of a block of scores (keys, kQueryBlock). The hash
  // has a loop of its own, since beside the exponential it would run out of registers.
  template <class Body>
  ZGRAD_INLINE void for_each_dropout_factor(int64_t first_key, Body body) const {
    const DropoutMask mask = dropout_;
    for (int64_t q = 0; q < lanes; q += kLanes) {
      Bits low, high, key = splat_bits(static_cast<uint32_t>(first_key));
      __builtin_memcpy(&low, key_low_ + q, sizeof low);
      __builtin_memcpy(&high, key_high_ + q, sizeof high);
      for (int64_t k = 0, keys = keys_seen(q); k < keys; ++k, key += 1)
        body(k * kQueryBlock + q, mask.factor(low, high, key));
    }
  }

 private:
  // out (rows, columns) = a @ b over part of their depth, or += if `accumulate`.
  ZGRAD_INLINE void multiply(const Rows& out, const Matrix& a, const Rows& b, int64_t rows,
                             Range depth, int64_t columns, bool accumulate) {
    const Staging staging = staging_of(args_);
    const int64_t skipped = staging.words(depth.first);
    multiply_block({staging.words(depth.size()), corner(a, 0, skipped), b[skipped], b.stride,
                    accumulate ? out.data : nullptr, out.stride, out.data, out.stride,
                    staging.pairs(), &lookahead_},
                   rows, columns);
  }

  void find_staircase(int64_t first_key, int64_t keys) {
    keys_ = keys;
    int64_t vector = lanes / kLanes - 1;
    keys_seen_[vector] = keys;
    for (int64_t k = keys - 1; k >= 0; --k) {
      const int64_t key = first_key + k;
      const int64_t query = max(args_.causal ? key : 0, args_.spans ? args_.spans[key] : 0);
      while (vector > 0 && query - first < vector * kLanes) keys_seen_[--vector] = k + 1;
      first_lane_[k] = vector * kLanes;
    }
    while (vector > 0) keys_seen_[--vector] = 0;
  }

  static int64_t end_of_block(const AttentionArgs& args, int64_t first) {
    int32_t end = static_cast<int32_t>(min(args.queries, round_up(first + 1, kQueryBlock)));
    const int32_t soonest = static_cast<int32_t>(first + kLanes);  // or lanes would go unused
    for (int64_t key = 0; args.spans && key < args.keys; ++key) {
      const int32_t span_end = args.spans[args.keys + key];
      end = span_end >= soonest && span_end < end ? span_end : end;
    }
    return end;
  }

  void hide_outside_spans(const Rows& scores, int64_t first_key, int64_t keys) const {
    for (int64_t k = 0; k < keys; ++k) {
      const int from = static_cast<int>(max(0, args_.spans[first_key + k] - first));
      const int to = static_cast<int>(max(0, args_.spans[args_.keys + first_key + k] - first));
      for (int q = first_lane_[k]; (from > 0 || to < count) && q < lanes; q += kLanes) {
        const auto is_hidden = lane_numbers() < from - q || lane_numbers() >= to - q;
        store(scores[k] + q, is_hidden ? splat(-kInfinity) : load(scores[k] + q));
      }
    }
  }

  void apply_mask(const Rows& scores, int64_t first_key, int64_t keys) const {
    const AttentionMask& mask = args_.mask;
    const auto addend = [&](int64_t at) {
      if (!mask.is_boolean) return static_cast<const float*>(mask.data)[at];
      return static_cast<const uint8_t*>(mask.data)[at] ? 0.0f : -kInfinity;
    };
    for (int64_t k = 0; k < keys; ++k) {
      const int64_t at = batch_ * mask.batch_stride + head_ * mask.head_stride +
                         first * mask.query_stride + (first_key + k) * mask.key_stride;
      if (mask.query_stride == 0) {  // a padding mask: one value for all queries
        const float value = addend(at);
        for (int64_t q = 0; q < lanes; q += kLanes)
          store(scores[k] + q, load(scores[k] + q) + value);
      } else {
        for (int64_t q = 0; q < count; ++q) scores[k][q] += addend(at + q * mask.query_stride);
      }
    }
  }

  void hide_future(const Rows& scores, int64_t first_key, int64_t keys) const {
    for (int64_t k = max(0, first + 1 - first_key); k < keys; ++k) {
      const int hidden = static_cast<int>(first_key + k - first);  // queries before this key
      for (int q = first_lane_[k]; q < hidden; q += kLanes)
        store(scores[k] + q, lane_numbers() < hidden - q ? splat(-kInfinity) : load(scores[k] + q));
    }
  }

  const AttentionArgs& args_;
  const int64_t batch_, head_;
  const DropoutMask dropout_;
  uint32_t key_low_[kQueryBlock], key_high_[kQueryBlock];
  int64_t keys_, keys_seen_[kQueryBlock / kLanes];
  int first_lane_[kKeyBlock];  // of the first vector that takes each key; they never fall
  Lookahead lookahead_;
};

}  // namespace
}  // namespace zgrad
