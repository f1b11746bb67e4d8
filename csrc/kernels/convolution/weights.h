// The gradient of a convolution's weights: (taps, positions) @ (positions, output channels).
//
// The depth is the whole batch, and the result is small. So the slabs are dealt into chunks, whose
// number the shapes alone decide; each chunk sums its own slabs, and then the chunks are summed.
#pragma once

#include "kernels/convolution/convolution.h"
#include "kernels/convolution/winograd_weights.h"
#include "kernels/reduce.h"

namespace zgrad {
namespace {

constexpr int64_t kBlockRows = 640, kBlockColumns = 64;  // a task's sums, which stay in the cache

// The slab's gradient for `columns` channels from `channel` on, as (positions, kTileColumns).
inline void pack_gradient(float* panel, const ConvolutionArgs& args, const Slab& slab,
                          int64_t channel, int64_t columns) {
  const int64_t area = volume(args.axes, &Axis::output), channels = args.groups * args.outputs;
  if (columns % kLanes) fill_row(panel, slab.positions() * kTileColumns, 0);
  for (int64_t item = 0; item < slab.count[0]; ++item)
    transpose_matrix(panel + item * slab.length * kTileColumns, kTileColumns,
                     args.y + ((slab.first[0] + item) * channels + channel) * area + slab.start,
                     area, columns, slab.length);
}

template <bool Lanewise>
void sum_weight_gradient(const ConvolutionArgs& args, const Groups<Lanewise>& groups) {
  const Slabs<Lanewise> slabs(args.batch, args.axes, kTapBlock);
  const int64_t taps = volume(args.axes, &Axis::taps), rows = groups.planes * taps;
  const int64_t panels = divide_up(groups.outputs, kTileColumns);
  const int64_t panel_floats = rows * kTileColumns, floats = groups.count * panels * panel_floats;
  const int64_t chunks = chunks_for(slabs.count(), floats);

  // A task takes some planes and some panels of one chunk: fewer of each, if threads would idle.
  int64_t planes_each = even_piece(groups.planes, kBlockRows / taps);
  int64_t panels_each = even_piece(panels, kBlockColumns / kTileColumns);
  const auto down = [&] { return divide_up(groups.planes, planes_each); };
  const auto across = [&] { return divide_up(panels, panels_each); };
  while (chunks * groups.count * down() * across() < tasks_wanted()) {
    if (panels_each > 1) {
      panels_each = divide_up(panels_each, 2);
    } else if (planes_each > 1 && planes_each * taps >= 8 * kTileRows) {
      planes_each = divide_up(planes_each, 2);
    } else {
      break;
    }
  }

  const Buffer tap_memory(offset_floats(planes_each * taps));
  int64_t* const tap_offsets = as_offsets(tap_memory.data());
  slabs.tap_offsets(tap_offsets, planes_each);
  const Buffer sums(chunks * floats);  // (chunks, groups, panels, rows, kTileColumns)

  const int64_t depth = slabs.most_positions(), blocks = down() * across();
  const int64_t work_each = slabs.count() / chunks * depth * planes_each * taps * panels_each;
  parallel_for(chunks * groups.count * blocks, work_each, [&](int64_t task) {
    const int64_t chunk = task / blocks / groups.count, group = task / blocks % groups.count;
    const int64_t plane = task % blocks / across() * planes_each;
    const int64_t planes = min(planes_each, groups.planes - plane);
    const int64_t first_panel = task % across() * panels_each;
    float* const gradient =
        thread_scratch(depth * kTileColumns + offset_floats(depth) + planes * slabs.plane_floats());
    int64_t* const offsets = as_offsets(gradient + depth * kTileColumns);
    float* const copy = gradient + depth * kTileColumns + offset_floats(depth);

    const int64_t first = chunk * slabs.count() / chunks;
    for (int64_t number = first; number < (chunk + 1) * slabs.count() / chunks; ++number) {
      const Slab slab = slabs[number];
      slabs.position_offsets(offsets, slab);
      slabs.copy_input(copy, slab, args.x, groups.all_inputs, group * groups.inputs + plane,
                       Lanewise ? groups.outputs_of(group) : planes);
      for (int64_t panel = first_panel; panel < min(panels, first_panel + panels_each); ++panel) {
        const int64_t column = panel * kTileColumns;
        const int64_t columns = min(kTileColumns, groups.outputs_of(group) - column);
        float* out = sums.data() + chunk * floats + (group * panels + panel) * panel_floats +
                     plane * taps * kTileColumns;
        if (number == first) fill_row(out, planes * taps * kTileColumns, 0);
        pack_gradient(gradient, args, slab, group * groups.outputs + column, columns);
        multiply_gathered<Lanewise>(
            {copy, tap_offsets, offsets, slab.positions(), gradient, out, true}, planes * taps,
            columns);
      }
    }
  });

  const Buffer total(chunks > 1 ? floats : 0);
  if (chunks > 1) reduce_middle<Sum>(total.data(), sums.data(), 1, chunks, floats);
  parallel_for(groups.count * panels, panel_floats, [&](int64_t i) {
    const int64_t group = i / panels, column = i % panels * kTileColumns;
    transpose_matrix(args.weight + (group * groups.outputs + column) * rows, rows,
                     (chunks > 1 ? total : sums).data() + i * panel_floats, kTileColumns, rows,
                     min(kTileColumns, groups.outputs_of(group) - column));
  });
}

// Writes args.weight, from the input args.x and the output's gradient args.y.
void convolution_weight_gradient(const ConvolutionArgs& args) {
  const bool suits =
      args.groups == 1 && suits_winograd(args.batch, args.axes, args.inputs, args.outputs);
  if (suits && winograd_weight_gradient(args)) return;
  with_groups(args.groups, args.inputs, args.outputs,
              [&](const auto& groups) { sum_weight_gradient(args, groups); });
}

}  // namespace
}  // namespace zgrad
