// Convolution and its transpose, which is also the gradient of its input.
//
// Both are implicit matrix products, (positions, taps) @ (taps, output channels), with vectors
// along the channels, so no stride, dilation or image width wastes a lane. The weights are packed
// once. A task copies one slab's input, and sweeps it with one panel of weights at a time, which
// stays in the first-level cache. The depth is cut by its length alone, so no way of sharing
// changes a bit. Large 3 x 3 convolutions take the shorter way of winograd.h.
#pragma once

#include "kernels/convolution/slabs.h"
#include "kernels/convolution/tile.h"
#include "kernels/convolution/winograd_sweep.h"
#include "kernels/elementwise/activations.h"
#include "kernels/gemm/pack.h"

namespace zgrad {
namespace {

constexpr int64_t kTapBlock = 320;          // rows of a panel that are in use at once
constexpr int64_t kSlabFloats = 48 * 1024;  // of input, which stays in the second-level cache
constexpr int64_t kFewestPositions = 16 * kTileRows, kMostPositions = 64 * kTileRows;

// Adds the bias to a panel's sums (positions, kTileColumns), and writes them to their channels.
inline void write_panel(const Sweep& sweep, const Slab& slab, float* sums, int64_t all_channels,
                        int64_t channel, int64_t columns) {
  if (sweep.bias || sweep.relu) {
    for_each_vector(columns, [&](int64_t j, auto part) {
      const Vec bias = sweep.bias ? part.load(sweep.bias + channel + j) : Vec{};
      for (int64_t i = 0; i < slab.positions(); ++i) {
        const Vec y = load(sums + i * kTileColumns + j) + bias;
        store(sums + i * kTileColumns + j, sweep.relu ? relu(y) : y);
      }
    });
  }
  const int64_t area = sweep.out_area, *steps = sweep.out_steps;
  for (int64_t item = 0; item < slab.count[0]; ++item) {
    const float* from = sums + item * slab.length * kTileColumns;
    const Items out = sweep.out + ((slab.first[0] + item) * all_channels + channel) * area;
    if (area == volume(sweep.axes, &Axis::output)) {
      // A vector of channels at a time, since more rows than that could evict each other.
      for (int64_t j = 0; j < columns; j += kLanes)
        transpose_matrix(out + j * area + slab.start, area, from + j, kTileColumns, slab.length,
                         min(kLanes, columns - j));
      continue;
    }
    for (int64_t z = slab.first[1]; z < slab.first[1] + slab.count[1]; ++z) {
      for (int64_t y = slab.first[2]; y < slab.first[2] + slab.count[2]; ++y) {
        const auto scatter = [&](auto* row) {
          for (int64_t j = 0; j < columns; ++j)
            for (int64_t x = 0; x < slab.count[3]; ++x)
              assign(row[j * area + x * steps[2]], from[x * kTileColumns + j]);
        };
        with_items(scatter, out + z * steps[0] + y * steps[1] + slab.first[3] * steps[2]);
        from += slab.count[3] * kTileColumns;
      }
    }
  }
}

// pack(panel, group, column, columns) fills a panel (planes * taps, kTileColumns) of the weights.
template <bool Lanewise, class Pack>
void run_sweep(const Sweep& sweep, const Groups<Lanewise>& groups, const Pack& pack) {
  const bool suits = groups.count == 1 && sweep.out_area == volume(sweep.axes, &Axis::output) &&
                     suits_winograd(sweep.batch, sweep.axes, groups.planes, groups.outputs);
  if (suits && run_winograd_sweep(sweep, groups.inputs, groups.outputs, pack)) return;

  const int64_t depth = groups.planes * volume(sweep.axes, &Axis::taps);
  const int64_t panels = divide_up(groups.outputs, kTileColumns);
  const int64_t panel_floats = depth * kTileColumns;
  const Buffer weights(groups.count * panels * panel_floats);
  parallel_for(groups.count * panels, panel_floats, [&](int64_t i) {
    const int64_t group = i / panels, column = i % panels * kTileColumns;
    pack(weights.data() + i * panel_floats, group, column,
         min(kTileColumns, groups.outputs_of(group) - column));
  });

  // Slabs shrink to fit the cache and to go round the threads. If too few remain, they share out
  // their panels as well, at the price of copying their input more than once.
  const int64_t wanted = tasks_wanted();
  const int64_t positions = sweep.batch * volume(sweep.axes, &Axis::output);
  int64_t fitting = kSlabFloats / groups.inputs;
  for (int d = 0; d < kAxes; ++d) fitting /= sweep.axes[d].stride;
  const int64_t most = min(min(fitting, kMostPositions), positions * groups.count / (2 * wanted));
  const Slabs<Lanewise> slabs(sweep.batch, sweep.axes, max(most, kFewestPositions));
  const int64_t share = even_piece(panels, panels * groups.count * slabs.count() / wanted);
  const int64_t shares = divide_up(panels, share), block = even_piece(max(depth, 1), kTapBlock);

  const Buffer tap_memory(offset_floats(depth));
  int64_t* const taps = as_offsets(tap_memory.data());
  slabs.tap_offsets(taps, groups.planes);

  const int64_t rows = slabs.most_positions(), copy_floats = groups.planes * slabs.plane_floats();
  const int64_t work_each = rows * share * (depth + kTileColumns);
  parallel_for(slabs.count() * groups.count * shares, work_each, [&](int64_t task) {
    const int64_t group = task / shares % groups.count, first_panel = task % shares * share;
    const Slab slab = slabs[task / shares / groups.count];
    float* const sums = thread_scratch(rows * kTileColumns + offset_floats(rows) + copy_floats);
    int64_t* const offsets = as_offsets(sums + rows * kTileColumns);
    float* const copy = sums + rows * kTileColumns + offset_floats(rows);
    const int64_t channel = group * groups.inputs;
    slabs.position_offsets(offsets, slab);
    if (depth)
      slabs.copy_input(copy, slab, sweep.x, groups.all_inputs, channel,
                       min(groups.inputs, groups.all_inputs - channel));

    for (int64_t panel = first_panel; panel < min(panels, first_panel + share); ++panel) {
      const int64_t column = panel * kTileColumns;
      const int64_t columns = min(kTileColumns, groups.outputs_of(group) - column);
      const float* b = weights.data() + (group * panels + panel) * panel_floats;
      for (int64_t p = 0; p < max(depth, 1); p += block)
        multiply_gathered<Lanewise>(
            {copy, offsets, taps + p, min(block, depth - p), b + p * kTileColumns, sums, p > 0},
            slab.positions(), columns);
      write_panel(sweep, slab, sums, groups.all_outputs, group * groups.outputs + column, columns);
    }
  });
}

// Calls body(groups) with the Groups that suit these channels.
template <class Body>
void with_groups(int64_t groups, int64_t inputs, int64_t outputs, const Body& body) {
  if (inputs == 1 && outputs == 1) return body(Groups<true>(groups, 1, 1));
  body(Groups<false>(groups, inputs, outputs));
}

void convolution(const ConvolutionArgs& args, const float* bias, bool relu) {
  const int64_t depth = args.inputs * volume(args.axes, &Axis::taps);
  const Sweep sweep{
      args.batch, args.axes, args.x, bias, relu, args.y, volume(args.axes, &Axis::output), {}};
  with_groups(args.groups, args.inputs, args.outputs, [&](const auto& groups) {
    run_sweep(sweep, groups, [&](float* panel, int64_t group, int64_t column, int64_t columns) {
      const float* rows = args.weight + (group * groups.outputs + column) * depth;
      pack_panels<kTileColumns>(panel, {rows, 1, depth}, depth, columns);
    });
  });
}

// The input positions that leave one remainder by the stride are all reached by the same taps. So
// their gradient is a convolution of stride 1 over the output's, with those taps in reverse.
struct Phase {
  Axis axis;
  int64_t last_tap, tap_step;
};

inline Phase phase_of(const Axis& axis, int64_t remainder) {
  Phase phase{{axis.output, divide_up(axis.input - remainder, axis.stride), 0, 1, 1, 0}, 0, 0};
  for (int64_t tap = axis.taps - 1; tap >= 0; --tap) {
    const int64_t distance = remainder + axis.before - tap * axis.dilation;
    if (distance % axis.stride) continue;
    if (++phase.axis.taps == 1) {
      phase.last_tap = tap;
      phase.axis.before = -distance / axis.stride;
    } else if (phase.axis.taps == 2) {
      phase.tap_step = phase.last_tap - tap;
      phase.axis.dilation = phase.tap_step * axis.dilation / axis.stride;
    }
  }
  return phase;
}

// Packs a phase's taps of `weight` (outputs, inputs, taps...), for `columns` of its inputs.
inline void pack_reversed(float* panel, const ConvolutionArgs& args, const Phase* phases,
                          const float* weight, int64_t columns) {
  const int64_t taps = volume(args.axes, &Axis::taps);
  const auto tap = [&](int d, int64_t i) { return phases[d].last_tap - i * phases[d].tap_step; };
  for (int64_t output = 0; output < args.outputs; ++output, weight += args.inputs * taps) {
    for (int64_t z = 0; z < phases[0].axis.taps; ++z) {
      for (int64_t y = 0; y < phases[1].axis.taps; ++y) {
        const float* row = weight + (tap(0, z) * args.axes[1].taps + tap(1, y)) * args.axes[2].taps;
        for (int64_t x = 0; x < phases[2].axis.taps; ++x, panel += kTileColumns) {
          if (columns < kTileColumns) fill_row(panel, kTileColumns, 0);
          for (int64_t j = 0; j < columns; ++j) panel[j] = row[j * taps + tap(2, x)];
        }
      }
    }
  }
}

// Writes args.x.
void convolution_transposed(const ConvolutionArgs& args, const float* bias) {
  const int64_t taps = volume(args.axes, &Axis::taps);
  int64_t remainders[kAxes];
  for (int d = 0; d < kAxes; ++d) remainders[d] = min(args.axes[d].stride, args.axes[d].input);

  for (int64_t number = 0; number < remainders[0] * remainders[1] * remainders[2]; ++number) {
    Phase phases[kAxes];
    Axis axes[kAxes];
    Sweep sweep{args.batch, axes, args.y, bias, false, args.x, 1, {}};
    for (int64_t d = kAxes - 1, rest = number; d >= 0; rest /= remainders[d--]) {
      phases[d] = phase_of(args.axes[d], rest % remainders[d]);
      axes[d] = phases[d].axis;
      sweep.out = sweep.out + rest % remainders[d] * sweep.out_area;
      sweep.out_steps[d] = remainders[d] * sweep.out_area;
      sweep.out_area *= args.axes[d].input;
    }
    with_groups(args.groups, args.outputs, args.inputs, [&](const auto& groups) {
      run_sweep(sweep, groups, [&](float* panel, int64_t group, int64_t column, int64_t columns) {
        const int64_t first = group * groups.inputs * args.inputs + column;
        pack_reversed(panel, args, phases, args.weight + first * taps, columns);
      });
    });
  }
}

}  // namespace
}  // namespace zgrad
