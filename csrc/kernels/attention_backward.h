// Flash attention, backward. The weights are rebuilt a block at a time from forward's statistics.
// A task owns one key-value head, and takes the query heads that share it in a fixed order.
#pragma once

#include "kernels/attention.h"

namespace zgrad {
namespace {

// One key-value head's operands and sums, and room for a block of queries.
struct BackwardBuffers {
  Rows key, grad_key;      // (keys, width)
  Rows value, grad_value;  // (keys, value_width)
  Rows query, grad_query;  // (kQueryBlock, width)
  Rows grad_out;           // (kQueryBlock, value_width)
  Rows query_t;            // (width, kQueryBlock)
  Rows grad_out_t;         // (value_width, kQueryBlock)
  Rows weights;            // (kKeyBlock, kQueryBlock): scores, then the weights given to values
  Rows grad_scores;        // (kKeyBlock, kQueryBlock): first the weights' gradient

  explicit BackwardBuffers(const AttentionArgs& args) {
    const int64_t width = args.width, value_width = args.value_width;
    Workspace space(Workspace::size_of(2 * args.keys + 2 * kQueryBlock, width) +
                    Workspace::size_of(2 * args.keys + kQueryBlock, value_width) +
                    (width + value_width) * kQueryBlock + 2 * kScoreFloats);
    key = space.take(args.keys, width);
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
  copy_padded(buffers.query, block.rows_of(args.query), count, width);
  copy_padded(buffers.grad_out, block.rows_of(grads.out), count, value_width);
  block.transpose_into(buffers.query_t, args.query, width);
  block.transpose_into(buffers.grad_out_t, grads.out, value_width);
  fill_row(buffers.grad_query.data, count * buffers.grad_query.stride, 0);

  QueryTerms terms;
  for (int64_t q = 0; q < count; ++q) {
    terms.shift[q] = block.stats[2 * q];
    terms.inverse_sum[q] = block.stats[2 * q + 1];
    terms.expected[q] = dot_rows(buffers.grad_out[q], block.rows_of(args.out)[q], value_width);
  }

  for (int64_t first_key = 0; first_key < block.key_end; first_key += kKeyBlock) {
    const int64_t keys = min(kKeyBlock, block.key_end - first_key);
    const auto from_key = [&](const Rows& x) { return Rows{x[first_key], x.stride}; };
    block.score(buffers.weights, buffers.query_t, buffers.key, first_key, keys);
    multiply_into(buffers.grad_scores, buffers.value.matrix(first_key), buffers.grad_out_t, keys,
                  value_width, block.lanes, false);
    softmax_block_backward(block, terms, args.scale, buffers, first_key, keys);

    const Matrix grad_scores = buffers.grad_scores.matrix();
    multiply_into(from_key(buffers.grad_value), buffers.weights.matrix(), buffers.grad_out, keys,
                  count, value_width, true);
    multiply_into(from_key(buffers.grad_key), grad_scores, buffers.query, keys, count, width, true);
    multiply_into(buffers.grad_query, transposed(grad_scores), from_key(buffers.key), count, keys,
                  width, true);
  }
  for (int64_t q = 0; q < count; ++q)
    copy_row(block.rows_of(grads.query)[q], buffers.grad_query[q], width);
}

void attention_backward(const AttentionArgs& args, const AttentionGradients& grads) {
  const int64_t group = args.heads / args.kv_heads, keys = args.keys;
  const int64_t work_each = group * args.queries * keys * args.width / kLanes;
  parallel_for(args.batch * args.kv_heads, work_each, [&](int64_t task) {
    const int64_t batch = task / args.kv_heads, kv_head = task % args.kv_heads;
    const BackwardBuffers buffers(args);
    copy_padded(buffers.key, head_rows(args.key, batch, kv_head), keys, args.width);
    copy_padded(buffers.value, head_rows(args.value, batch, kv_head), keys, args.value_width);
    fill_row(buffers.grad_key.data, keys * buffers.grad_key.stride, 0);
    fill_row(buffers.grad_value.data, keys * buffers.grad_value.stride, 0);

    for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head)
      for (int64_t first = 0; first < args.queries; first += kQueryBlock)
        attend_backward(args, grads, QueryBlock(args, batch, head, first), buffers);

    for (int64_t k = 0; k < keys; ++k) {
      copy_row(head_rows(grads.key, batch, kv_head)[k], buffers.grad_key[k], args.width);
      copy_row(head_rows(grads.value, batch, kv_head)[k], buffers.grad_value[k], args.value_width);
    }
  });
}

}  // namespace
}  // namespace zgrad
