// Flash attention, forward. Each query keeps its largest score and its sum of exponentials so far,
// and what it has gathered is rescaled whenever the largest grows.
#pragma once

#include "kernels/attention/attention.h"
#include "kernels/layers/layer_norm.h"

namespace zgrad {
namespace {

// A query whose keys are all masked has no largest score. Subtracting zero keeps its weights zero.
ZGRAD_INLINE Vec finite_shift(Vec largest) { return largest == -kInfinity ? Vec{} : largest; }

struct RunningSoftmax {
  float largest[kQueryBlock], sum[kQueryBlock];
  float decay[kQueryBlock];  // how much the last block shrank all before it

  RunningSoftmax() {
    fill_row(largest, kQueryBlock, -kInfinity);
    fill_row(sum, kQueryBlock, 0);
  }

  // Turns scores (keys, kQueryBlock) into weights that lack only the division by `sum`.
  void absorb(const QueryBlock& block, const Rows scores) {
    for (int64_t q = 0; q < block.lanes; q += kLanes) {
      const int64_t keys = block.keys_seen(q);
      const Vec before = load(largest + q);
      Vec now = before, odd = before, added{};  // two maxima hide the latency
      for (int64_t k = 0; k < keys; k += 2) {
        now = at_least(now, load(scores[k] + q));
        odd = at_least(odd, load(scores[min(k + 1, keys - 1)] + q));
      }
      now = at_least(now, odd);
      const Vec shift = finite_shift(now), shrink = exp_nonpositive(before - shift);
      for (int64_t k = 0; k < keys; ++k) {
        const Vec weight = exp_nonpositive(load(scores[k] + q) - shift);
        added += weight;
        store(scores[k] + q, weight);
      }
      store(largest + q, now);
      store(sum + q, fma(load(sum + q), shrink, added));
      store(decay + q, shrink);
    }
    block.clear_unseen(scores);
  }
};

// Returns the number of queries in the block.
inline int64_t attend(const AttentionArgs& args, int64_t batch, int64_t head, int64_t first_query) {
  QueryBlock block(args, batch, head, first_query);
  block.foresee_keys();
  block.foresee_queries(args.query, args.width);
  const int64_t kv_head = head / (args.heads / args.kv_heads), value_width = args.value_width;
  const HeadRows all_keys(args, args.key, batch, kv_head);
  const HeadRows all_values(args, args.value, batch, kv_head);
  const Staging staging = staging_of(args);

  Workspace space(args.width * kQueryBlock + kScoreFloats +
                  Workspace::size_of(kQueryBlock + kKeyBlock, value_width) +
                  Workspace::size_of(kKeyBlock, room_width(args)));
  const Rows queries = space.take(args.width, kQueryBlock);
  const Rows scores = space.take(kKeyBlock, kQueryBlock);
  const Rows gathered = space.take(kQueryBlock, value_width);
  const Rows value_room = space.take(kKeyBlock, value_width);
  const Rows room = space.take(kKeyBlock, room_width(args));
  block.stage_queries(queries, room);
  fill_row(gathered.data, block.count * gathered.stride, 0);

  RunningSoftmax softmax;
  bool is_first = true;
  for (Range run{0, 0}; (run = block.next_keys({run.end, args.keys})).size() > 0;) {
    const int64_t first_key = run.first, keys = run.size();
    const Rows key_rows = staging.along(room, all_keys.from(first_key), keys, args.width);
    block.score(scores, queries, key_rows, first_key, keys);
    softmax.absorb(block, scores);
    if (block.has_dropout()) {
      block.for_each_dropout_factor(first_key, [scores](int64_t at, Vec factors) {
        store(scores.data + at, load(scores.data + at) * factors);
      });
    }
    for (int64_t q = 0; !is_first && q < block.count; ++q)
      scale_row(gathered[q], gathered[q], value_width, softmax.decay[q]);
    is_first = false;

    const Rows weights = staging.across(room, scores.stored(), keys, block.lanes);
    const Rows values = staging.across(value_room, all_values.from(first_key), keys, value_width);
    block.sum_keys(gathered, transposed(weights.matrix()), values, value_width);
  }

  const int64_t first_row = (batch * args.heads + head) * args.queries + first_query;
  for (int64_t q = 0; q < block.count; ++q) {
    const float inverse_sum = softmax.sum[q] == 0 ? 0.0f : 1 / softmax.sum[q];
    block.stats[2 * q] = first_lane(finite_shift(splat(softmax.largest[q])));
    block.stats[2 * q + 1] = inverse_sum;
    scale_row(gathered[q], gathered[q], value_width, inverse_sum);
    if (args.norm.out) normalize_row(args.norm, first_row + q, gathered[q]);
  }
  block.rows_of(args.out).write(gathered, block.count, value_width);
  return block.count;
}

void attention(const AttentionArgs& args) {
  const int64_t blocks = divide_up(args.queries, kQueryBlock);
  const int64_t work_each = min(args.queries, kQueryBlock) * args.keys * args.width / kLanes;
  parallel_for(args.batch * args.heads * blocks, work_each, [&](int64_t task) {
    const int64_t start = task % blocks * kQueryBlock;
    for (int64_t first = start; first < min(args.queries, start + kQueryBlock);)
      first += attend(args, task / blocks / args.heads, task / blocks % args.heads, first);
  });
}

}  // namespace
}  // namespace zgrad
