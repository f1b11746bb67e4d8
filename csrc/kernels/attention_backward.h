// Flash attention, backward. The weights are rebuilt a block at a time from forward's statistics.
// A task owns one key-value head, and takes the query heads that share it in a fixed order.
#pragma once

#include "kernels/attention.h"

namespace zgrad {
namespace {

// One key-value head's operands and sums, and room for a block of queries. Operands are staged:
// `key` and `value` along their width, and `key_across`, `query` and `grad_out` across it.
struct BackwardBuffers {
  Rows key, grad_key;      // (keys, width)
  Rows key_across;         // (keys, width); without pairs, `key` itself
  Rows value, grad_value;  // (keys, value_width)
  Rows query, grad_query;  // (kQueryBlock, width)
  Rows grad_out;           // (kQueryBlock, value_width)
  Rows query_t;            // (width, kQueryBlock)
  Rows grad_out_t;         // (value_width, kQueryBlock)
  Rows weights;            // (kKeyBlock, kQueryBlock): scores, then the weights given to values
  Rows grad_scores;        // (kKeyBlock, kQueryBlock): first the weights' gradient
  Rows room;               // (kKeyBlock, room_width)

  explicit BackwardBuffers(const AttentionArgs& args) {
    const int64_t width = args.width, value_width = args.value_width;
    const Staging staging = staging_of(args);
    const int64_t key_pairs = staging.pairs() ? staging.words(args.keys) : 0;
    Workspace space(Workspace::size_of(2 * args.keys + key_pairs + 2 * kQueryBlock, width) +
                    Workspace::size_of(kKeyBlock, room_width(args)) +
                    Workspace::size_of(2 * args.keys + kQueryBlock, value_width) +
                    (width + value_width) * kQueryBlock + 2 * kScoreFloats);
    key = space.take(args.keys, width);
    key_across = staging.pairs() ? space.take(key_pairs, width) : key;
    grad_key = space.take(args.keys, width);
    value = space.take(args.keys, value_width);
    grad_value = space.take(args.keys, value_width);
    query = space.take(kQueryBlock, width);
    grad_query = space.take(kQueryBlock, width);
    grad_out = space.take(kQueryBlock, value_width);
    query_t = space.take(width, kQueryBlock);
    grad_out_t = space.take(value_width, kQueryBlock);
    weights = space.take(kKeyBlock, kQueryBlock);
    grad_scores = space.take(kKeyBlock, kQueryBlock);
    room = space.take(kKeyBlock, room_width(args));
  }
};

// What softmax's gradient needs of each query. Spare lanes are zero.
struct QueryTerms {
  float shift[kQueryBlock] = {}, inverse_sum[kQueryBlock] = {};
  float expected[kQueryBlock] = {};  // the weighted mean of the weights' gradient: grad_out . out
};

inline void softmax_block_backward(const QueryBlock& block, const QueryTerms& terms, float scale,
                                   const BackwardBuffers& buffers, int64_t first_key,
                                   int64_t keys) {
  const Rows weights = buffers.weights, grad_scores = buffers.grad_scores;
  const bool has_dropout = block.has_dropout();
  for (int64_t q = 0; q < block.lanes; q += kLanes) {
    const Vec shift = load(terms.shift + q), inverse_sum = load(terms.inverse_sum + q);
    const Vec expected = load(terms.expected + q);
    for (int64_t k = 0; k < keys; ++k) {
      const Vec probability = exp_nonpositive(load(weights[k] + q) - shift) * inverse_sum;
      const Vec kept = has_dropout ? block.dropout_factor(q, first_key + k) : splat(1.0f);
      store(weights[k] + q, probability * kept);
      store(grad_scores[k] + q,
            probability * scale * fma(load(grad_scores[k] + q), kept, -expected));
    }
  }
}

inline void attend_backward(const AttentionArgs& args, const AttentionGradients& grads,
                            const QueryBlock& block, const BackwardBuffers& buffers) {
  const int64_t width = args.width, value_width = args.value_width, count = block.count;
  const Staging staging = staging_of(args);
  const Rows room = buffers.room;
  const HeadRows out = block.rows_of(args.out), grad_out = block.rows_of(grads.out);
  staging.copy_across(buffers.query, block.rows_of(args.query).from(), count, width);
  staging.copy_across(buffers.grad_out, grad_out.from(), count, value_width);
  block.transpose_into(buffers.query_t, args.query, width, room);
  block.transpose_into(buffers.grad_out_t, grads.out, value_width, room);
  fill_row(buffers.grad_query.data, count * buffers.grad_query.stride, 0);

  QueryTerms terms;
  const auto as_floats = [&](const HeadRows& x, int64_t q, int64_t place) {
    return Staging{false}.along(room.from(place), x.from(q), 1, value_width).data;
  };
  for (int64_t q = 0; q < count; ++q) {
    terms.shift[q] = block.stats[2 * q];
    terms.inverse_sum[q] = block.stats[2 * q + 1];
    terms.expected[q] = dot_rows(as_floats(grad_out, q, 0), as_floats(out, q, 1), value_width);
  }

  for (int64_t first_key = 0; first_key < block.key_end; first_key += kKeyBlock) {
    const int64_t keys = min(kKeyBlock, block.key_end - first_key);
    block.score(buffers.weights, buffers.query_t, buffers.key.from(first_key), first_key, keys);
    multiply_into(staging, buffers.grad_scores, buffers.value.from(first_key).matrix(),
                  buffers.grad_out_t, keys, value_width, block.lanes, false);
    softmax_block_backward(block, terms, args.scale, buffers, first_key, keys);

    const auto sum_queries = [&](const Rows& sums, const Rows& by, const Rows& x, int64_t columns) {
      const Matrix factor = staging.along(room, by.stored(), keys, count).matrix();
      multiply_into(staging, sums.from(first_key), factor, x, keys, count, columns, true);
    };
    sum_queries(buffers.grad_value, buffers.weights, buffers.grad_out, value_width);
    sum_queries(buffers.grad_key, buffers.grad_scores, buffers.query, width);
    const Rows grad_scores = staging.across(room, buffers.grad_scores.stored(), keys, block.lanes);
    multiply_into(staging, buffers.grad_query, transposed(grad_scores.matrix()),
                  buffers.key_across.from(staging.words(first_key)), count, keys, width, true);
  }
  block.rows_of(grads.query).write(buffers.grad_query, count, width);
}

void attention_backward(const AttentionArgs& args, const AttentionGradients& grads) {
  const int64_t group = args.heads / args.kv_heads, keys = args.keys;
  const int64_t work_each = group * args.queries * keys * args.width / kLanes;
  const Staging staging = staging_of(args);
  parallel_for(args.batch * args.kv_heads, work_each, [&](int64_t task) {
    const int64_t batch = task / args.kv_heads, kv_head = task % args.kv_heads;
    const auto rows_of = [&](const Heads& x) { return HeadRows(args, x, batch, kv_head); };
    const BackwardBuffers buffers(args);
    staging.copy_across(buffers.key_across, rows_of(args.key).from(), keys, args.width);
    if (staging.pairs())
      staging.copy_along(buffers.key, rows_of(args.key).from(), keys, args.width);
    staging.copy_along(buffers.value, rows_of(args.value).from(), keys, args.value_width);
    fill_row(buffers.grad_key.data, keys * buffers.grad_key.stride, 0);
    fill_row(buffers.grad_value.data, keys * buffers.grad_value.stride, 0);

    for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head)
      for (int64_t first = 0; first < args.queries; first += kQueryBlock)
        attend_backward(args, grads, QueryBlock(args, batch, head, first), buffers);

    rows_of(grads.key).write(buffers.grad_key, keys, args.width);
    rows_of(grads.value).write(buffers.grad_value, keys, args.value_width);
  });
}

}  // namespace
}  // namespace zgrad
