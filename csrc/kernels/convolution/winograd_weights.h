// The gradient of 3 x 3 weights by Winograd's method: for each point, (inputs, squares) @ (squares,
// outputs). As in the direct form, chunks that the shapes fix each sum some bands.
#pragma once

#include "kernels/convolution/winograd_bands.h"

namespace zgrad {
namespace {

// Returns whether args.weight is right, which it is if it is finite.
inline bool winograd_weight_gradient(const ConvolutionArgs& args) {
  constexpr int64_t kMostInputs = 128;  // of a task
  const int64_t inputs = args.inputs, panels = divide_up(args.outputs, kTileColumns);
  const auto outputs_of = [&](int64_t panel) {
    return Windows::of_output(args.y, args.outputs, args.axes)
        .from(panel * kTileColumns, kTileColumns);
  };
  const Bands bands(args.batch, args.axes, min(inputs, kMostInputs));
  const int64_t panel_floats = Points::floats(inputs, kTileColumns), floats = panels * panel_floats;
  const int64_t chunks = chunks_for(bands.count(), floats);

  // A task takes some inputs and some panels of one chunk. Each cut repeats the other's transforms.
  int64_t inputs_each = even_piece(inputs, kMostInputs), panels_each = panels;
  const auto down = [&] { return divide_up(inputs, inputs_each); };
  const auto across = [&] { return divide_up(panels, panels_each); };
  const auto tasks = [&] { return chunks * down() * across(); };
  while (tasks() < tasks_wanted() && tasks() % thread_count()) {
    if (panels_each > 1 && panels_each * kTileColumns >= inputs_each) {
      panels_each = divide_up(panels_each, 2);
    } else if (inputs_each >= 4 * kTileRows) {
      inputs_each = divide_up(inputs_each, 2);
    } else {
      break;
    }
  }

  const Buffer sums(chunks * floats);  // (chunks, panels) of Points (inputs, kTileColumns)
  const int64_t depth = bands.most_squares();
  parallel_tasks(tasks(), [&](int64_t task) {
    const int64_t chunk = task / across() / down(), first_panel = task % across() * panels_each;
    const int64_t end_panel = min(panels, first_panel + panels_each);
    const Windows x = Windows::of_input(args.x, inputs, args.axes)
                          .from(task / across() % down() * inputs_each, inputs_each);
    const int64_t rows = x.count;
    const int64_t input_floats = Points::floats(depth, rows);
    const int64_t grad_floats = Points::floats(depth, kTileColumns);
    float* const memory = thread_scratch(input_floats + grad_floats + bands.pixel_floats());
    const Points input(memory, depth, rows), grad(memory + input_floats, depth, kTileColumns);
    float* const room = memory + input_floats + grad_floats;

    const int64_t first = chunk * bands.count() / chunks;
    for (int64_t band = first; band < (chunk + 1) * bands.count() / chunks; ++band) {
      const int64_t squares = transform_band<window_to_points>(input, bands, band, x, room);
      for (int64_t panel = first_panel; panel < end_panel; ++panel) {
        const Windows y = outputs_of(panel);
        transform_band<square_to_points>(grad, bands, band, y, room);
        const Points own(sums.data() + chunk * floats + panel * panel_floats, inputs, kTileColumns);
        const bool is_last = panel + 1 == end_panel;
        Lookahead lookahead;
        outputs_of(is_last ? first_panel : panel + 1).foresee(lookahead, bands, band + is_last);
        if (is_last) x.foresee(lookahead, bands, band + 1);
        lookahead.spread_over(kPoints * divide_up(rows, kTileRows) * squares);
        for (int point = 0; point < kPoints; ++point) {
          float* const out = own[point][x.first];
          multiply_block(
              {squares, transposed(input[point].matrix()), grad[point].data, kTileColumns,
               band > first ? out : nullptr, kTileColumns, out, kTileColumns, false, &lookahead},
              rows, round_up(y.count, kLanes));
        }
      }
    }
  });

  FiniteCheck finite;
  parallel_for(panels * inputs, chunks * kPoints * kTileColumns, [&](int64_t item) {
    const int64_t panel = item / inputs, channel = item % inputs;
    const Points first(sums.data() + panel * panel_floats, inputs, kTileColumns);
    for (int64_t j = 0; j < outputs_of(panel).count; j += kLanes) {
      for (int point = 0; point < kPoints; ++point) {
        float* const total = first[point][channel] + j;
        Vec sum = load(total);
        for (int64_t chunk = 1; chunk < chunks; ++chunk) sum += load(total + chunk * floats);
        store(total, sum);
      }
      float taps[9 * kLanes];
      transform(points_to_taps, {taps, 3 * kLanes, kLanes}, first.at(channel, j));
      Vec zeros{};
      for (int tap = 0; tap < 9; ++tap)
        zeros += load(taps + tap * kLanes) - load(taps + tap * kLanes);
      finite.note(zeros);
      transpose_matrix(args.weight + ((panel * kTileColumns + j) * inputs + channel) * 9,
                       inputs * 9, taps, kLanes, 9, min(kLanes, outputs_of(panel).count - j));
    }
  });
  return finite.holds();
}

}  // namespace
}  // namespace zgrad
