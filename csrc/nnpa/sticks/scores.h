// Masks, dropout and softmax's gradient, on attention's cells as they lie.
#pragma once

#include "kernels/layers/dropout.h"
#include "nnpa/sticks/cells.h"
#include "nnpa/sticks/routines_api.h"

namespace zgrad {
namespace {
[[maybe_unused]] void dropout(const DropoutArgs&);  // only its mask is wanted here
}
}  // namespace zgrad

namespace zgrad::nnpa {
namespace {

// The device has no infinity, so a hidden score is -2^24. No visible one is below half of that.
constexpr uint16_t kHiddenCell = 0x8000 | (31 + 24) << 9;
constexpr float kHidden = -0x1p24f;

struct ScoreRow {
  const Scores& block;
  int64_t head, query;  // the head counts through the batch, and the query within the block
  int64_t first_cell, stick_stride;
  float& largest;

  // Calls body(cell, key, seen) on each vector. `seen` is zero in the padding too.
  template <class Body>
  ZGRAD_INLINE void for_each(Body body) const {
    const Shorts own = Shorts{} + static_cast<int16_t>(query);
    for (int64_t stick = 0; stick < divide_up(block.sticks.dims[3], kStickCells); ++stick) {
      for (int j = 0; j < kStickCells; j += kShortLanes) {
        Shorts first, last;
        __builtin_memcpy(&first, block.first_seer + stick * kStickCells + j, sizeof first);
        __builtin_memcpy(&last, block.last_seer + stick * kStickCells + j, sizeof last);
        body(first_cell + stick * stick_stride + j, block.first_keys[stick] + j,
             (Cells)((first <= own) & (own < last)));
      }
    }
  }
};

template <class Body>
void for_each_row(const Scores& block, Body body) {
  const int64_t rows = block.sticks.dims[2], group = rows / block.queries;
  parallel_for(block.sticks.dims[0] * rows, block.sticks.dims[3], [&](int64_t i) {
    const Band band = band_of(block.sticks, i / rows, i % rows, 0, 0);
    body(ScoreRow{block, block.first_head + i / rows * group + i % rows / block.queries,
                  i % block.queries, band.first_cell, band.stick_stride, block.largest[i]});
  });
}

ZGRAD_INLINE Cells encode(Vec a, Vec b) {
  Extremes unused;
  return encode(a, b, unused);
}

// Maps cells to integers in the order of their values, and back.
ZGRAD_INLINE Shorts ordered(Shorts x) { return x ^ (x >> 15 & int16_t{kNinf}); }

inline Cells with_mask(const ScoreRow& row, Cells scores, int64_t key, Cells seen) {
  const AttentionMask& mask = row.block.mask;
  const int64_t start = row.head / row.block.all_heads * mask.batch_stride +
                        row.head % row.block.all_heads * mask.head_stride +
                        (row.block.first_query + row.query) * mask.query_stride;
  float terms[kShortLanes] = {};
  for (int lane = 0; lane < kShortLanes; ++lane) {
    const int64_t at = start + (key + lane) * mask.key_stride;
    if (!seen[lane]) continue;
    terms[lane] = !mask.is_boolean ? static_cast<const float*>(mask.data)[at]
                  : static_cast<const uint8_t*>(mask.data)[at] ? 0
                                                               : -kInfinity;
  }
  const auto add = [](Vec x, Vec term) {
    return term == -kInfinity ? splat(kHidden) : at_least(x + term, splat(kHidden / 2));
  };
  Vec a, b;
  decode(scores, a, b);
  return encode(add(a, load(terms)), add(b, load(terms + kLanes)));
}

void mask_scores(const Scores& block) {
  for_each_row(block, [&](const ScoreRow& row) {
    const Cells hidden = Cells{} + kHiddenCell;
    Shorts most = ordered((Shorts)hidden);
    row.for_each([&, cells = block.sticks.cells](int64_t cell, int64_t key, Cells seen) {
      Cells scores = load_cells(cells + cell);
      if (block.mask.data) scores = with_mask(row, scores, key, seen);
      scores = (scores & seen) | (hidden & ~seen);
      store_cells(cells + cell, scores);
      most = greater(most, ordered((Shorts)scores));
    });
    const uint16_t top = greatest_lane((Cells)most ^ 0x8000) ^ 0x8000;
    Vec a, b;
    decode((Cells)ordered((Shorts)(Cells{} + top)), a, b);
    row.largest = first_lane(a) == kHidden ? -kInfinity : first_lane(a);
  });
}

// A row's weights before dropout, and dropout's factors for them.
class Weights {
 public:
  explicit Weights(const ScoreRow& row)
      : cells_(row.block.sticks.cells),
        drops_(row.block.dropout.probability > 0),
        is_blind_(row.largest == -kInfinity),
        mask_(row.block.dropout),
        key_(mask_.row_key(row.head * row.block.all_queries + row.block.first_query + row.query)) {}

  ZGRAD_INLINE void read(int64_t cell, Cells seen, Vec (&weights)[2]) const {
    decode(is_blind_ ? Cells{} : load_cells(cells_ + cell) & seen, weights[0], weights[1]);
  }

  ZGRAD_INLINE Vec dropped(Vec x, int64_t key) const {
    if (!drops_) return x;
    const Bits keys = bit_cast<Bits>(lane_numbers()) + static_cast<uint32_t>(key);
    return x * mask_.factor(splat_bits(static_cast<uint32_t>(key_)), splat_bits(key_ >> 32), keys);
  }

  ZGRAD_INLINE void drop(int64_t cell, int64_t key, const Vec (&weights)[2]) const {
    if (!drops_ && !is_blind_) return;
    store_cells(cells_ + cell, encode(dropped(weights[0], key), dropped(weights[1], key + kLanes)));
  }

 private:
  uint16_t* const cells_;
  const bool drops_, is_blind_;
  const DropoutMask mask_;
  const uint64_t key_;
};

void drop_weights(const Scores& block) {
  for_each_row(block, [&](const ScoreRow& row) {
    if (block.dropout.probability == 0 && row.largest != -kInfinity) return;
    const Weights weights(row);
    row.for_each([&](int64_t cell, int64_t key, Cells seen) {
      Vec p[2];
      weights.read(cell, seen, p);
      weights.drop(cell, key, p);
    });
  });
}

// The mean comes from the rounded weights themselves, so that a row's gradient sums to zero.
void softmax_backward(const Scores& block, const Sticks& gradient, float scale) {
  for_each_row(block, [&](const ScoreRow& row) {
    const Weights weights(row);
    Vec p[2], g[2], total{}, weighted{};
    const auto read = [&](int64_t cell, int64_t key, Cells seen) {
      weights.read(cell, seen, p);
      decode(load_cells(gradient.cells + cell) & seen, g[0], g[1]);
      for (int i = 0; i < 2; ++i) g[i] = weights.dropped(g[i], key + i * kLanes);
    };
    row.for_each([&](int64_t cell, int64_t key, Cells seen) {
      read(cell, key, seen);
      total += p[0] + p[1];
      weighted += p[0] * g[0] + p[1] * g[1];
    });
    const float mean = sum_lanes(total) > 0 ? sum_lanes(weighted) / sum_lanes(total) : 0;
    row.for_each([&](int64_t cell, int64_t key, Cells seen) {
      read(cell, key, seen);
      store_cells(gradient.cells + cell,
                  encode(p[0] * (g[0] - mean) * scale, p[1] * (g[1] - mean) * scale));
      weights.drop(cell, key, p);
    });
  });
}

}  // namespace
}  // namespace zgrad::nnpa
