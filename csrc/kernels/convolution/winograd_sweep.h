// A 3 x 3 sweep by Winograd's method: for each point, (squares, inputs) @ (inputs, outputs).
#pragma once

#include "kernels/convolution/winograd_bands.h"
#include "kernels/elementwise/activations.h"

namespace zgrad {
namespace {

// Writes a band's results for at most kLanes channels, from the `column` of their sums.
// Returns what a FiniteCheck notes.
inline Vec write_band(const Sweep& sweep, const Bands& bands, int64_t band, const Points& sums,
                      int64_t column, const Windows& out, float* room) {
  const Lattice pixels = bands.pixels(room);
  const Tail lanes{static_cast<int>(out.count)};
  const Vec bias = sweep.bias ? lanes.load(sweep.bias + out.first) : Vec{};
  const bool rectifies = sweep.relu;
  Vec zeros{};
  bands.for_each_patch(band, [&](const Patch& patch) {
    patch.for_each_square([=](int64_t square, int64_t i, int64_t j) {
      transform(points_to_square, pixels.from(i, j), sums.at(square, column));
    });
    const int64_t width = out.columns(patch).size();
    for (int64_t i = 0; i < out.rows(patch).size(); ++i) {
      Vec row_zeros{};
      for (int64_t j = 0; j < width; ++j) {
        const Vec y = load(pixels.at(i, j)) + bias;
        row_zeros += y - y;
        store(pixels.at(i, j), rectifies ? relu(y) : y);
      }
      zeros += row_zeros;
      transpose_matrix(sweep.out + out.offset(patch, patch.top + i), out.area(), pixels.at(i, 0),
                       kLanes, width, out.count);
    }
  });
  return zeros;
}

// `pack` is as for run_sweep. Returns whether the results are right, which they are if finite.
template <class Pack>
bool run_winograd_sweep(const Sweep& sweep, int64_t inputs, int64_t outputs, const Pack& pack) {
  const int64_t panels = divide_up(outputs, kTileColumns);
  const int64_t panel_floats = Points::floats(inputs, kTileColumns);
  const Buffer weight_memory(panels * panel_floats);
  const auto weights = [&](int64_t panel) {
    return Points(weight_memory.data() + panel * panel_floats, inputs, kTileColumns);
  };
  parallel_for(panels, panel_floats, [&](int64_t panel) {
    float* const taps = thread_scratch(inputs * 9 * kTileColumns);
    pack(taps, 0, panel * kTileColumns, min(kTileColumns, outputs - panel * kTileColumns));
    for (int64_t c = 0; c < inputs; ++c)
      for (int64_t j = 0; j < kTileColumns; j += kLanes)
        transform(taps_to_points, weights(panel).at(c, j),
                  {taps + c * 9 * kTileColumns + j, 3 * kTileColumns, kTileColumns});
  });

  // If the bands are too few, they share out their panels, and each share transforms the input.
  const Bands bands(sweep.batch, sweep.axes, inputs);
  const int64_t share = even_piece(panels, panels * bands.count() / tasks_wanted());
  const int64_t shares = divide_up(panels, share), rows = bands.most_squares();
  const Windows x = Windows::of_input(sweep.x, inputs, sweep.axes);
  const Windows y = Windows::of_output(sweep.out, outputs, sweep.axes);
  FiniteCheck finite;
  parallel_tasks(bands.count() * shares, [&](int64_t task) {
    const int64_t band = task / shares, first_panel = task % shares * share;
    const int64_t input_floats = Points::floats(rows, inputs);
    const int64_t sum_floats = Points::floats(rows, kTileColumns);
    float* const memory = thread_scratch(input_floats + sum_floats + bands.pixel_floats());
    const Points input(memory, rows, inputs), sums(memory + input_floats, rows, kTileColumns);
    float* const room = memory + input_floats + sum_floats;
    const int64_t squares = transform_band<window_to_points>(input, bands, band, x, room);

    for (int64_t panel = first_panel; panel < min(panels, first_panel + share); ++panel) {
      const Windows out = y.from(panel * kTileColumns, kTileColumns);
      Lookahead lookahead;
      if (panel == first_panel) x.foresee(lookahead, bands, band + 1);
      out.foresee(lookahead, bands, band);
      lookahead.spread_over(kPoints * divide_up(squares, kTileRows) * inputs);
      for (int point = 0; point < kPoints; ++point)
        multiply_block({inputs, input[point].matrix(), weights(panel)[point].data, kTileColumns,
                        nullptr, 0, sums[point].data, kTileColumns, false, &lookahead},
                       squares, round_up(out.count, kLanes));
      for (int64_t j = 0; j < out.count; j += kLanes)
        finite.note(write_band(sweep, bands, band, sums, j, out.from(j, kLanes), room));
    }
  });
  return finite.holds();
}

}  // namespace
}  // namespace zgrad
