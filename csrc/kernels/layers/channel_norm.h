// Batch norm and group norm, which differ only in the rows that share their statistics.
//
// Each direction makes two passes over memory. The first takes two sums of every piece of every
// row while it is in the nearest cache; those are combined in double; the second applies them.
#pragma once

#include "kernels/elementwise/activations.h"
#include "kernels/moments.h"
#include "kernels/reduce.h"

namespace zgrad {
namespace {

// Standardises one set. As a rule `shrink` is 1 and `residue` 0. Otherwise the first brings huge
// values into range, and the second is what rounding the mean to a float lost.
struct Standard {
  float shrink, mean, residue, scale;
  ZGRAD_INLINE Vec centered(Vec x) const { return fma(x, splat(shrink), splat(-mean)) - residue; }
};

// A row is one channel of one item. Long rows are cut into pieces.
class ChannelRows {
 public:
  explicit ChannelRows(const ChannelNormArgs& args)
      : members(args.groups ? args.channels / args.groups : args.batch),
        sets(args.batch * args.channels / members),
        pieces(divide_up(args.length, kPiece)),
        args_(args),
        sums_(2 * sets * members * pieces),
        standards_(sets * sizeof(Standard) / sizeof(float)) {}

  int64_t set_of(int64_t row) const { return args_.groups ? row / members : row % sets; }
  int64_t row_of(int64_t set, int64_t member) const {
    return args_.groups ? set * members + member : member * sets + set;
  }
  int64_t length_of(int64_t piece) const { return min(kPiece, args_.length - piece * kPiece); }
  float* sums(int64_t row, int64_t piece) const {
    return sums_.data() + 2 * (row * pieces + piece);
  }

  Standard& standard(int64_t set) const {
    return reinterpret_cast<Standard*>(standards_.data())[set];
  }
  float weight(int64_t row) const { return args_.weight ? args_.weight[row % args_.channels] : 1; }

  // Calls body(row, offset, length, sums) on every piece, in parallel.
  template <class Body>
  void for_each_piece(const Body& body) const {
    parallel_for(sets * members * pieces, length_of(0) + kOverhead, [&](int64_t i) {
      const int64_t row = i / pieces, piece = i % pieces;
      body(row, row * args_.length + piece * kPiece, length_of(piece), sums(row, piece));
    });
  }

  // Calls body(row, length, sums) on the pieces of one set, in order.
  template <class Body>
  void for_each_piece_of(int64_t set, const Body& body) const {
    for (int64_t member = 0; member < members; ++member)
      for (int64_t piece = 0, row = row_of(set, member); piece < pieces; ++piece)
        body(row, length_of(piece), sums(row, piece));
  }

  const int64_t members, sets, pieces;      // rows in a set, sets, and pieces in a row
  static constexpr int64_t kOverhead = 32;  // what a piece costs beside its elements, in elements

 private:
  static constexpr int64_t kPiece = 2048;
  const ChannelNormArgs& args_;
  const Buffer sums_, standards_;
};

template <class Item>
void measure_sets(const ChannelNormArgs& args, const ChannelRows& rows, const Item* input) {
  rows.for_each_piece([&](int64_t, int64_t offset, int64_t length, float* sums) {
    const Item* x = input + offset;
    const float mean = sums[0] = reduce_row<Sum>(x, length) / length;
    sums[1] = sum_row(length, [&](int64_t i, auto part) {
      const Vec centered = part.load(x + i) - mean;
      return centered * centered;
    });
  });
  const double count = static_cast<double>(rows.members) * args.length;
  parallel_for(rows.sets, rows.members * rows.pieces * rows.kOverhead, [&](int64_t set) {
    double mean = 0, squares = 0;
    rows.for_each_piece_of(set,
                           [&](int64_t, double length, float* sums) { mean += length * sums[0]; });
    mean /= count;
    rows.for_each_piece_of(set, [&](int64_t, double length, float* sums) {
      squares += sums[1] + length * (sums[0] - mean) * (sums[0] - mean);
    });
    args.stats[2 * set] = mean;
    args.stats[2 * set + 1] = squares / count;
  });
}

// Takes each set's standard from the statistics or, where floats did not suffice, from the input.
// With `corrects`, it stores the better statistics.
template <class Item>
void find_standards(const ChannelNormArgs& args, const ChannelRows& rows, const Item* input,
                    bool corrects) {
  for (int64_t set = 0; set < rows.sets; ++set) {
    float* const stats = args.stats + 2 * set;
    const float scale = 1 / __builtin_sqrtf(stats[1] + args.eps);
    rows.standard(set) = {1, stats[0], 0, scale};
    if (!args.measured || floats_suffice(stats[0], scale)) continue;

    const int64_t first = rows.row_of(set, 0), step = rows.row_of(set, 1) - first;
    const Moments moments = precise_moments(true, input + first * args.length, args.length,
                                            rows.members, step * args.length);
    if (corrects) stats[0] = moments.mean, stats[1] = moments.variance;
    const float shrink = moments.variance > 0x1p80 ? 0x1p-84f : 1;
    const float mean = moments.mean * shrink;
    rows.standard(set) = {shrink, mean, static_cast<float>(moments.mean * shrink - mean),
                          static_cast<float>(moments.scale(args.eps) / shrink)};
  }
}

template <class Item>
void normalize_sets(const ChannelNormArgs& args, const float* bias, bool rectify, const Item* input,
                    Item* out) {
  const ChannelRows rows(args);
  if (args.measured) measure_sets(args, rows, input);
  find_standards(args, rows, input, true);
  rows.for_each_piece([&](int64_t row, int64_t offset, int64_t length, float*) {
    const Standard standard = rows.standard(rows.set_of(row));
    const Vec scale = splat(standard.scale * rows.weight(row));
    const Vec shift = splat(bias ? bias[row % args.channels] : 0);
    const Vec floor = splat(rectify ? 0 : -kInfinity);
    for_each_vector(length, [=, x = input + offset, y = out + offset](int64_t i, auto part) {
      part.store(y + i, at_least(fma(standard.centered(part.load(x + i)), scale, shift), floor));
    });
  });
}

void channel_norm(const ChannelNormArgs& args, const float* bias, bool rectify, Items out) {
  with_items([&](const auto* x, auto* y) { normalize_sets(args, bias, rectify, x, y); }, args.x,
             out);
}

// grad(offset, part) loads the gradient of the norm's result.
template <class Item, class Grad>
void differentiate_sets(const ChannelNormArgs& args, const ChannelNormGradients& grads,
                        const Item* input, Item* grad_x, const Grad& grad) {
  const ChannelRows rows(args);
  find_standards(args, rows, input, false);
  if (args.measured || grads.weight || grads.bias) {
    rows.for_each_piece([&](int64_t row, int64_t offset, int64_t length, float* sums) {
      const Item* x = input + offset;
      const Standard standard = rows.standard(rows.set_of(row));
      Vec plain{};
      sums[1] = sum_row(length, [&](int64_t i, auto part) {
        const Vec g = grad(offset + i, part);
        plain += g;
        return g * standard.centered(part.load(x + i));
      });
      sums[0] = sum_lanes(plain);
    });
  }

  const int64_t channels = grads.weight || grads.bias ? args.channels : 0;
  parallel_for(channels, args.batch * rows.pieces * rows.kOverhead, [&](int64_t channel) {
    double weight = 0, bias = 0;
    for (int64_t row = channel; row < args.batch * channels; row += channels) {
      const double scale = rows.standard(rows.set_of(row)).scale;
      for (int64_t piece = 0; piece < rows.pieces; ++piece) {
        bias += rows.sums(row, piece)[0];
        weight += rows.sums(row, piece)[1] * scale;
      }
    }
    if (grads.weight) grads.weight[channel] = weight;
    if (grads.bias) grads.bias[channel] = bias;
  });
  if (!grad_x) return;

  // Normalising hides a set's mean and its spread, so the gradient loses those two parts.
  const Buffer hidden(3 * rows.sets);
  const double count = static_cast<double>(rows.members) * args.length;
  const int64_t sets = args.measured ? rows.sets : 0;
  parallel_for(sets, rows.members * rows.pieces * rows.kOverhead, [&](int64_t set) {
    double shift = 0, stretch = 0;
    bool is_heavy = false;
    rows.for_each_piece_of(set, [&](int64_t row, int64_t, float* sums) {
      shift += static_cast<double>(rows.weight(row)) * sums[0];
      stretch += static_cast<double>(rows.weight(row)) * sums[1];
      is_heavy |= __builtin_fabsf(rows.weight(row)) > 0x1p16f;
    });
    // A gradient times a huge weight may fit only once it is scaled, so that then comes first.
    const double scale = rows.standard(set).scale, whole = scale * rows.standard(set).shrink;
    const float early = hidden.data()[3 * set + 2] = is_heavy && whole < 1 ? whole : 1;
    hidden.data()[3 * set] = -shift / count * early;
    hidden.data()[3 * set + 1] = -stretch * scale * scale / count * early;
  });

  rows.for_each_piece([&](int64_t row, int64_t offset, int64_t length, float*) {
    const int64_t set = rows.set_of(row);
    const Standard standard = rows.standard(set);
    const float early = args.measured ? hidden.data()[3 * set + 2] : 1;
    const Vec weight = splat(rows.weight(row) * early);
    const Vec scale = splat(standard.scale * standard.shrink / early);
    Item* const out = grad_x + offset;
    if (!args.measured) {
      return for_each_vector(length, [=](int64_t i, auto part) {
        part.store(out + i, grad(offset + i, part) * (weight * scale));
      });
    }
    const Vec shift = splat(hidden.data()[3 * set]), stretch = splat(hidden.data()[3 * set + 1]);
    for_each_vector(length, [=, x = input + offset](int64_t i, auto part) {
      const Vec lost = fma(standard.centered(part.load(x + i)), stretch, shift);
      part.store(out + i, fma(grad(offset + i, part), weight, lost) * scale);
    });
  });
}

void channel_norm_backward(const ChannelNormArgs& args, const ChannelNormGradients& grads) {
  const auto run = [&](const auto* x, auto* grad_x, const auto* grad, const auto* rectified) {
    if (!rectified)
      return differentiate_sets(args, grads, x, grad_x,
                                [=](int64_t i, auto part) { return part.load(grad + i); });
    differentiate_sets(args, grads, x, grad_x, [=](int64_t i, auto part) {
      return relu_backward(part.load(grad + i), part.load(rectified + i));
    });
  };
  with_items(run, args.x, grads.x, grads.out, grads.rectified);
}

}  // namespace
}  // namespace zgrad
