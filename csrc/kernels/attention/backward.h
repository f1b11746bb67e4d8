// Flash attention, backward. The weights are rebuilt a block at a time from forward's statistics.
//
// A task owns one key-value head, and takes the query heads that share it in a fixed order. For the
// heads that would leave cores idle, some tasks take a few keys each and others a block of queries.
// Those rebuild the weights twice, but every sum keeps its order, so not a bit of the result
// changes.
#pragma once

#include "kernels/attention/attention.h"

namespace zgrad {
namespace {

// A task's part of one key-value head, and the gradients that it is to write.
struct Share {
  int64_t batch, kv_head;
  Range heads, queries, keys;
  bool for_keys, for_queries;  // the first needs all the queries, and the second all the keys
};

// A share's operands and sums, and room for a block of queries. Operands are staged:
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

  BackwardBuffers(const AttentionArgs& args, int64_t keys) {
    const int64_t width = args.width, value_width = args.value_width;
    const Staging staging = staging_of(args);
    const int64_t key_pairs = staging.pairs() ? staging.words(keys) : 0;
    Workspace space(Workspace::size_of(2 * keys + key_pairs + 2 * kQueryBlock, width) +
                    Workspace::size_of(kKeyBlock, room_width(args)) +
                    Workspace::size_of(2 * keys + kQueryBlock, value_width) +
                    (width + value_width) * kQueryBlock + 2 * kScoreFloats);
    key = space.take(keys, width);
    key_across = staging.pairs() ? space.take(key_pairs, width) : key;
    grad_key = space.take(keys, width);
    value = space.take(keys, value_width);
    grad_value = space.take(keys, value_width);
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
                                   const BackwardBuffers& buffers, int64_t first_key) {
  float *const weights = buffers.weights.data, *const grad_scores = buffers.grad_scores.data;
  const auto run = [&](auto kept_at) {
    for (int64_t q = 0; q < block.lanes; q += kLanes) {
      const Vec shift = load(terms.shift + q), inverse_sum = load(terms.inverse_sum + q);
      const Vec expected = load(terms.expected + q);
      for (int64_t at = q, end = block.keys_seen(q) * kQueryBlock; at < end; at += kQueryBlock) {
        const Vec probability = exp_nonpositive(load(weights + at) - shift) * inverse_sum;
        const Vec kept = kept_at(at);
        store(weights + at, probability * kept);
        store(grad_scores + at, probability * scale * fma(load(grad_scores + at), kept, -expected));
      }
    }
    block.clear_unseen(buffers.weights);
    block.clear_unseen(buffers.grad_scores);
  };
  if (!block.has_dropout()) return run([](int64_t) { return splat(1.0f); });
  float* const factors = buffers.room.data;
  block.for_each_dropout_factor(first_key,
                                [factors](int64_t at, Vec kept) { store(factors + at, kept); });
  run([factors](int64_t at) { return load(factors + at); });
}

inline void attend_backward(const AttentionArgs& args, const AttentionGradients& grads,
                            const Share& share, QueryBlock& block, const BackwardBuffers& buffers) {
  const int64_t width = args.width, value_width = args.value_width, count = block.count;
  const Staging staging = staging_of(args);
  const Rows room = buffers.room;
  const HeadRows out = block.rows_of(args.out), grad_out = block.rows_of(grads.out);
  if (share.for_keys && share.for_queries) block.foresee_keys();
  block.foresee_queries(args.out, value_width);
  block.foresee_queries(grads.out, value_width);
  block.foresee_queries(args.query, width);
  if (share.for_keys) {
    staging.copy_across(buffers.query, block.rows_of(args.query).from(), count, width);
    staging.copy_across(buffers.grad_out, grad_out.from(), count, value_width);
  }
  block.stage_queries(buffers.query_t, room);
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

  for (Range run{0, share.keys.first};
       (run = block.next_keys({run.end, share.keys.end})).size() > 0;) {
    const int64_t first_key = run.first, keys = run.size(), row = first_key - share.keys.first;
    block.score(buffers.weights, buffers.query_t, buffers.key.from(row), first_key, keys);
    block.pair_up(buffers.grad_scores, buffers.value.from(row), buffers.grad_out_t, value_width);
    softmax_block_backward(block, terms, args.scale, buffers, first_key);

    const auto sum_queries = [&](const Rows& sums, const Rows& by, const Rows& x, int64_t columns) {
      const Matrix factor = staging.along(room, by.stored(), keys, count).matrix();
      block.sum_queries(sums.from(row), factor, x, columns);
    };
    if (share.for_keys) {
      sum_queries(buffers.grad_value, buffers.weights, buffers.grad_out, value_width);
      sum_queries(buffers.grad_key, buffers.grad_scores, buffers.query, width);
    }
    if (!share.for_queries) continue;
    const Rows grad_scores = staging.across(room, buffers.grad_scores.stored(), keys, block.lanes);
    block.sum_keys(buffers.grad_query, transposed(grad_scores.matrix()),
                   buffers.key_across.from(staging.words(row)), width);
  }
  if (share.for_queries) block.rows_of(grads.query).write(buffers.grad_query, count, width);
}

inline void take_share(const AttentionArgs& args, const AttentionGradients& grads,
                       const Share& share) {
  const int64_t keys = share.keys.size();
  const Staging staging = staging_of(args);
  const auto rows_of = [&](const Heads& x) {
    return HeadRows(args, x, share.batch, share.kv_head, share.keys.first);
  };
  const BackwardBuffers buffers(args, keys);
  staging.copy_across(buffers.key_across, rows_of(args.key).from(), keys, args.width);
  if (staging.pairs()) staging.copy_along(buffers.key, rows_of(args.key).from(), keys, args.width);
  staging.copy_along(buffers.value, rows_of(args.value).from(), keys, args.value_width);
  if (share.for_keys) {
    fill_row(buffers.grad_key.data, keys * buffers.grad_key.stride, 0);
    fill_row(buffers.grad_value.data, keys * buffers.grad_value.stride, 0);
  }

  for (int64_t head = share.heads.first; head < share.heads.end; ++head) {
    for (int64_t first = share.queries.first; first < share.queries.end;) {
      QueryBlock block(args, share.batch, head, first);
      if (share.for_queries || block.next_keys(share.keys).size() > 0)
        attend_backward(args, grads, share, block, buffers);
      first += block.count;
    }
  }
  if (!share.for_keys) return;
  rows_of(grads.key).write(buffers.grad_key, keys, args.width);
  rows_of(grads.value).write(buffers.grad_value, keys, args.value_width);
}

void attention_backward(const AttentionArgs& args, const AttentionGradients& grads) {
  const int64_t group = args.heads / args.kv_heads, wholes = args.batch * args.kv_heads;
  const int64_t work_each = group * args.queries * args.keys * args.width / kLanes;
  const auto whole = [&](int64_t number) {
    const int64_t kv_head = number % args.kv_heads;
    return Share{number / args.kv_heads,
                 kv_head,
                 {kv_head * group, (kv_head + 1) * group},
                 {0, args.queries},
                 {0, args.keys},
                 true,
                 true};
  };
  // Smaller shares do seven products for five, and stage more.
  const int64_t threads = thread_count(), left_over = wholes % threads;
  const int64_t split =
      work_each < 8 * kTaskElements || 3 * threads <= 5 * left_over ? 0 : left_over;
  parallel_for(wholes - split, work_each,
               [&](int64_t task) { take_share(args, grads, whole(split + task)); });
  if (split == 0) return;

  constexpr int64_t kFewestKeys = 4 * kTileRows;
  const int64_t span =
      max(kFewestKeys, round_up(divide_up(args.keys * split, 2 * threads), kTileRows));
  const int64_t spans = divide_up(args.keys, span), blocks = divide_up(args.queries, kQueryBlock);
  const int64_t parts = spans + group * blocks;
  parallel_tasks(split * parts, [&](int64_t task) {
    Share share = whole(task / parts);
    if (const int64_t part = task % parts; part < spans) {
      share.keys = {part * span, min(args.keys, (part + 1) * span)};
      share.for_queries = false;
    } else {
      const int64_t head = share.heads.first + (part - spans) / blocks;
      const int64_t first = (part - spans) % blocks * kQueryBlock;
      share.heads = {head, head + 1};
      share.queries = {first, min(args.queries, first + kQueryBlock)};
      if (args.causal) share.keys.end = min(args.keys, share.queries.end);
      share.for_keys = false;
    }
    take_share(args, grads, share);
  });
}

}  // namespace
}  // namespace zgrad
