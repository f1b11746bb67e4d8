// How a convolution is cut into pieces that fit the cache, and each piece's copy of its input.
#pragma once

#include "kernels/api.h"
#include "kernels/rows.h"
#include "kernels/transpose.h"

namespace zgrad {
namespace {

// The largest piece, up to `limit`, that cuts `size` into nearly equal ones.
constexpr int64_t even_piece(int64_t size, int64_t limit) {
  return divide_up(size, divide_up(size, max(limit, 1)));
}

inline int64_t volume(const Axis* axes, int64_t Axis::* length) {
  return axes[0].*length * axes[1].*length * axes[2].*length;
}

// Room for offsets at the start of some floats, and how many floats they take.
inline int64_t* as_offsets(float* memory) { return reinterpret_cast<int64_t*>(memory); }
constexpr int64_t offset_floats(int64_t count) { return round_up(2 * count, kLineFloats); }

// An odd number of cache lines spreads arrays of one size over all of the cache's sets.
constexpr int64_t odd_lines(int64_t floats) {
  return (divide_up(floats, kLineFloats) | 1) * kLineFloats;
}

// How many chunks sum a weight's gradient apart, into `floats` each, from `pieces` of the batch.
inline int64_t chunks_for(int64_t pieces, int64_t floats) {
  constexpr int64_t kMostChunks = 64, kMostFloats = 600 * 1024;
  int64_t chunks = 1;
  while (2 * chunks <= min(min(pieces, kMostChunks), kMostFloats / floats)) chunks *= 2;
  return chunks;
}

// Fewer than kTasksPerThread each, since cutting a product finer repeats some copying.
inline int64_t tasks_wanted() { return thread_count() == 1 ? 1 : 4 * thread_count(); }

// One pass of a window over x (batch, channels, input...). Its results need not be neighbours.
struct Sweep {
  int64_t batch;
  const Axis* axes;
  Items x;
  const float* bias;
  bool relu;
  Items out;
  int64_t out_area, out_steps[kAxes];  // between channels, and between results along each axis
};

// The channels that are multiplied together. A depthwise convolution has one of each to a group,
// which would leave vectors empty. It runs `Lanewise`: kLanes groups make one, a lane each.
template <bool Lanewise>
struct Groups {
  Groups(int64_t groups, int64_t inputs_each, int64_t outputs_each)
      : count(Lanewise ? divide_up(groups, kLanes) : groups),
        inputs(Lanewise ? kLanes : inputs_each),
        outputs(Lanewise ? kLanes : outputs_each),
        all_inputs(groups * inputs_each),
        all_outputs(groups * outputs_each),
        planes(inputs_each) {}

  int64_t outputs_of(int64_t group) const { return min(outputs, all_outputs - group * outputs); }

  const int64_t count, inputs, outputs, all_inputs, all_outputs;
  const int64_t planes;  // of floats, or of vectors, that a group's product sums over
};

// A box of output positions: a range of the batch, and then one of each axis. Within an item, its
// positions are consecutive.
struct Slab {
  int64_t first[1 + kAxes], count[1 + kAxes];
  int64_t start, length;  // of its positions within an item

  int64_t positions() const { return count[0] * length; }
};

// Cuts the output into slabs. A slab's input is copied, with its padding, as (planes, items, axes).
template <bool Lanewise>
class Slabs {
 public:
  Slabs(int64_t batch, const Axis* axes, int64_t most_positions) : axes_(axes) {
    int64_t pitch = kElement;
    for (int d = kAxes; d >= 0; --d) {
      total_[d] = d ? axes[d - 1].output : batch;
      extent_[d] = even_piece(total_[d], most_positions);
      most_positions = extent_[d] < total_[d] ? 1 : most_positions / total_[d];
      count_ *= divide_up(total_[d], extent_[d]);
      pitch_[d] = pitch;
      pitch *= d ? span(axes[d - 1], extent_[d]) : extent_[d];
    }
    plane_floats_ = odd_lines(pitch);
  }

  int64_t count() const { return count_; }
  int64_t most_positions() const { return extent_[0] * extent_[1] * extent_[2] * extent_[3]; }
  int64_t plane_floats() const { return plane_floats_; }

  Slab operator[](int64_t number) const {
    Slab slab;
    for (int d = kAxes; d >= 0; --d) {
      const int64_t across = divide_up(total_[d], extent_[d]);
      slab.first[d] = number % across * extent_[d];
      slab.count[d] = min(extent_[d], total_[d] - slab.first[d]);
      number /= across;
    }
    slab.start = (slab.first[1] * total_[2] + slab.first[2]) * total_[3] + slab.first[3];
    slab.length = slab.count[1] * slab.count[2] * slab.count[3];
    return slab;
  }

  // In bytes, for each tap of each plane.
  void tap_offsets(int64_t* offsets, int64_t planes) const {
    const int64_t counts[] = {planes, axes_[0].taps, axes_[1].taps, axes_[2].taps};
    list_offsets(offsets, counts, plane_floats_, &Axis::dilation);
  }

  // In bytes, for each of the slab's positions.
  void position_offsets(int64_t* offsets, const Slab& slab) const {
    list_offsets(offsets, slab.count, pitch_[0], &Axis::stride);
  }

  // Copies `channels` of x (batch, all_channels, input...), from `channel` on.
  void copy_input(float* copy, const Slab& slab, const Items& x, int64_t all_channels,
                  int64_t channel, int64_t channels) const {
    const int64_t planes = Lanewise ? 1 : channels, area = volume(axes_, &Axis::input);
    int64_t inside[kAxes], source = 0, target = 0;
    bool padded = false;
    for (int d = 0; d < kAxes; ++d) {
      const Axis& axis = axes_[d];
      const int64_t first = slab.first[d + 1] * axis.stride - axis.before;
      const int64_t length = span(axis, slab.count[d + 1]), begin = max(first, 0);
      inside[d] = min(first + length, axis.input) - begin;
      padded |= inside[d] < length;
      source = source * axis.input + begin;
      target += (begin - first) * pitch_[d + 1];
    }
    if (padded) fill_row(copy, planes * plane_floats_, 0);
    if (inside[0] <= 0 || inside[1] <= 0 || inside[2] <= 0) return;

    const int64_t width = axes_[2].input, height = axes_[1].input, pitch = pitch_[2];
    for (int64_t item = 0; item < slab.count[0]; ++item) {
      for (int64_t plane = 0; plane < planes; ++plane) {
        for (int64_t z = 0; z < inside[0]; ++z) {
          const Items from = x + ((slab.first[0] + item) * all_channels + channel + plane) * area +
                             source + z * height * width;
          float* const to =
              copy + plane * plane_floats_ + item * pitch_[0] + target + z * pitch_[1];
          const auto copy_rows = [&](const auto* rows) {
            for (int64_t y = 0; y < inside[1]; ++y)
              copy_short_row(to + y * pitch, rows + y * width, inside[2]);
          };
          if (!Lanewise) with_items(copy_rows, from);
          for (int64_t y = 0; Lanewise && y < inside[1]; ++y)
            spread_lanes(to + y * pitch, from + y * width, area, channels, inside[2]);
        }
      }
    }
  }

 private:
  static constexpr int64_t kElement = Lanewise ? kLanes : 1;

  // How much input, padding included, `outputs` neighbours read.
  static int64_t span(const Axis& axis, int64_t outputs) {
    return (outputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
  }

  // Avoids masked stores, which some CPUs take longer over than over the rest of such a row.
  template <class Item>
  static ZGRAD_INLINE void copy_short_row(float* to, const Item* from, int64_t width) {
    if (width < kLanes) {
      ZGRAD_UNROLL
      for (int i = 0; i < kLanes - 1; ++i)
        if (i < width) to[i] = value_of(from[i]);
      return;
    }
    for (int64_t i = 0; i < width - kLanes; i += kLanes) store(to + i, Whole{}.load(from + i));
    store(to + width - kLanes, Whole{}.load(from + width - kLanes));
  }

  void list_offsets(int64_t* offsets, const int64_t* counts, int64_t outer_step,
                    int64_t Axis::* step) const {
    int64_t steps[kAxes];
    for (int d = 0; d < kAxes; ++d)
      steps[d] = counts[d + 1] > 1 ? axes_[d].*step * pitch_[d + 1] : 0;
    for (int64_t i = 0; i < counts[0]; ++i)
      for (int64_t z = 0; z < counts[1]; ++z)
        for (int64_t y = 0; y < counts[2]; ++y)
          for (int64_t x = 0; x < counts[3]; ++x)
            *offsets++ =
                (i * outer_step + z * steps[0] + y * steps[1] + x * steps[2]) * sizeof(float);
  }

  const Axis* axes_;
  int64_t total_[1 + kAxes], extent_[1 + kAxes], pitch_[1 + kAxes];
  int64_t count_ = 1, plane_floats_;
};

}  // namespace
}  // namespace zgrad
