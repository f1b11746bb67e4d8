// Pooling and interpolation: each result combines the taps that a table lists for each axis.
//
// A task transposes a band of kLanes planes, so that each has a lane. Every lane then takes the
// same taps, and windows of any size, step or overlap fill the vectors.
#pragma once

#include "kernels/api.h"
#include "kernels/rows.h"
#include "kernels/transpose.h"

namespace zgrad {
namespace {

constexpr int64_t kBandFloats = 16 * 1024, kMostBands = 64;

// Up to kLanes planes, and a range of the output's first axis with the input that it reads.
struct Band {
  Band(const SamplingArgs& args, int64_t first_plane, int64_t begin, int64_t end)
      : axes(args.axes),
        plane(first_plane),
        planes(min(kLanes, args.planes - plane)),
        first(begin),
        last(end),
        input_slice(axes[1].input * axes[2].input),
        output_slice(axes[1].output * axes[2].output) {
    int64_t low = axes[0].input, high = 0;
    for (int64_t tap = axes[0].starts[first]; tap < axes[0].starts[last]; ++tap) {
      low = min(low, axes[0].positions[tap]);
      high = max(high, axes[0].positions[tap] + 1);
    }
    input_start = low * input_slice;
    inputs = max(high - low, 0) * input_slice;
    outputs = (last - first) * output_slice;
  }

  int64_t input_area() const { return axes[0].input * input_slice; }
  int64_t output_area() const { return axes[0].output * output_slice; }

  void read_input(float* vectors, const Items& x) const {
    spread_lanes(vectors, x + plane * input_area() + input_start, input_area(), planes, inputs);
  }
  void read_output(float* vectors, const Items& y) const {
    spread_lanes(vectors, y + plane * output_area() + first * output_slice, output_area(), planes,
                 outputs);
  }
  void write_output(const Items& y, const float* vectors) const {
    transpose_matrix(y + plane * output_area() + first * output_slice, output_area(), vectors,
                     kLanes, outputs, planes);
  }

  // Calls visit(output, row, weight, tap, count) for each output and each row of the input that it
  // reads, in order. Both count from the band's start; the last axis has `count` taps from `tap`
  // on.
  template <class Visit>
  ZGRAD_INLINE void for_each_row(Visit visit) const {
    // A short loop of taps costs more than its body, unless the compiler knows its length.
    switch (common_count(axes[2])) {
      case 1: return for_each_row_of<1>(visit);
      case 2: return for_each_row_of<2>(visit);
      case 3: return for_each_row_of<3>(visit);
      default: return for_each_row_of<0>(visit);
    }
  }

  // How many taps every output has, or zero if they differ.
  static int64_t common_count(const Taps& taps) {
    for (int64_t i = 2; i <= taps.output; ++i)
      if (taps.starts[i] != i * taps.starts[1]) return 0;
    return taps.starts[1];
  }

  template <int Count, class Visit>
  ZGRAD_INLINE __attribute__((flatten)) void for_each_row_of(Visit visit) const {
    const Taps &outer = axes[0], &middle = axes[1];
    const int64_t *const starts = axes[2].starts, width = axes[2].output;
    for (int64_t z = first, output = 0; z < last; ++z) {
      for (int64_t y = 0; y < middle.output; ++y, output += width) {
        for (int64_t i = outer.starts[z]; i < outer.starts[z + 1]; ++i) {
          for (int64_t j = middle.starts[y]; j < middle.starts[y + 1]; ++j) {
            const int64_t row = outer.positions[i] * input_slice +
                                middle.positions[j] * axes[2].input - input_start;
            const float weight = outer.weights[i] * middle.weights[j];
            for (int64_t x = 0; x < width; ++x)
              visit(output + x, row, weight, Count ? x * Count : starts[x],
                    Count ? Count : starts[x + 1] - starts[x]);
          }
        }
      }
    }
  }

  const Taps* axes;
  int64_t plane, planes, first, last, input_slice, output_slice;
  int64_t input_start, inputs, outputs;  // in positions of a plane
};

// Calls body(plane, begin, end) on bands of a first axis of `length`.
template <class Body>
void for_each_band(const SamplingArgs& args, int64_t length, const Body& body) {
  const Taps* axes = args.axes;
  const int64_t floats = kLanes * (axes[0].input * axes[1].input * axes[2].input +
                                   axes[0].output * axes[1].output * axes[2].output);
  const int64_t most = min(min(axes[0].input, axes[0].output), kMostBands);
  const int64_t bands = min(divide_up(floats, kBandFloats), most);
  parallel_for(divide_up(args.planes, kLanes) * bands, floats / bands, [&](int64_t task) {
    const int64_t band = task % bands;
    body(task / bands * kLanes, band * length / bands, (band + 1) * length / bands);
  });
}

// Weighted sums. With the tables transposed, it is its own gradient.
void resample(const SamplingArgs& args) {
  const int64_t* const positions = args.axes[2].positions;
  const float* const weights = args.axes[2].weights;
  for_each_band(args, args.axes[0].output, [&](int64_t plane, int64_t begin, int64_t end) {
    const Band band(args, plane, begin, end);
    float* const x = thread_scratch((band.inputs + band.outputs) * kLanes);
    float* const sums = x + band.inputs * kLanes;
    band.read_input(x, args.x);
    fill_row(sums, band.outputs * kLanes, 0);
    band.for_each_row([=](int64_t output, int64_t row, float weight, int64_t tap, int64_t count) {
      Vec sum{};
      for (; count > 0; --count, ++tap)
        sum = fma(load(x + (row + positions[tap]) * kLanes), splat(weights[tap]), sum);
      store(sums + output * kLanes, fma(sum, splat(weight), load(sums + output * kLanes)));
    });
    band.write_output(args.out, sums);
  });
}

ZGRAD_INLINE Ints splat_position(int64_t position) {
  return static_cast<int32_t>(position) + Ints{};
}

// Finds each window's largest value and, if `Locate`, its position in the plane as an int32: the
// first of equals or the last NaN, as in PyTorch, and -1 if the window has only padding.
template <bool Locate>
void find_largest(const Band& band, const float* x, float* values, float* places) {
  const int64_t *const positions = band.axes[2].positions, start = band.input_start;
  fill_row(values, band.outputs * kLanes, -kInfinity);
  if (Locate) __builtin_memset(places, 0xff, band.outputs * sizeof(Vec));
  band.for_each_row([=](int64_t output, int64_t row, float, int64_t tap, int64_t count) {
    Vec best = load(values + output * kLanes);
    Ints place = Locate ? bit_cast<Ints>(load(places + output * kLanes)) : Ints{};
    for (; count > 0; --count, ++tap) {
      const Vec value = load(x + (row + positions[tap]) * kLanes);
      const auto wins = (value > best) | (value != value);
      if (Locate)
        place = (wins | (place < 0)) ? splat_position(start + row + positions[tap]) : place;
      best = wins ? value : best;
    }
    store(values + output * kLanes, best);
    if (Locate) store(places + output * kLanes, bit_cast<Vec>(place));
  });
}

// With `indices`, args.out gets the positions in place of the values, and its format is kFloat.
void max_pool(const SamplingArgs& args, bool indices) {
  for_each_band(args, args.axes[0].output, [&](int64_t plane, int64_t begin, int64_t end) {
    const Band band(args, plane, begin, end);
    float* const x = thread_scratch((band.inputs + 2 * band.outputs) * kLanes);
    float *const values = x + band.inputs * kLanes, *const places = values + band.outputs * kLanes;
    band.read_input(x, args.x);
    (indices ? find_largest<true> : find_largest<false>)(band, x, values, places);
    band.write_output(args.out, indices ? places : values);
  });
}

// Finds the largest values again, so that forward saves nothing. A task owns a band of the input,
// and takes every window that touches it.
void max_pool_backward(const SamplingArgs& args, Items grad) {
  const Taps& outer = args.axes[0];
  const int64_t* const positions = args.axes[2].positions;
  for_each_band(args, outer.input, [&](int64_t plane, int64_t begin, int64_t end) {
    int64_t first = outer.output, last = 0;
    for (int64_t z = 0; z < outer.output; ++z) {
      const int64_t tap = outer.starts[z], past = outer.starts[z + 1];
      if (tap == past || outer.positions[tap] >= end || outer.positions[past - 1] < begin) continue;
      first = min(first, z);
      last = z + 1;
    }
    const Band band(args, plane, min(first, last), last);
    const int64_t own = begin * band.input_slice, owned = (end - begin) * band.input_slice;
    const int64_t start = min(own, band.input_start), input_start = band.input_start;
    const int64_t length = max(own + owned, band.inputs ? input_start + band.inputs : 0) - start;

    // The input's room serves the sums next, and the values' room the gradient.
    float* const sums = thread_scratch((length + 2 * band.outputs) * kLanes);
    float *const values = sums + length * kLanes, *const places = values + band.outputs * kLanes;
    band.read_input(sums, args.x);
    find_largest<true>(band, sums, values, places);
    band.read_output(values, grad);
    fill_row(sums, length * kLanes, 0);
    band.for_each_row([=](int64_t output, int64_t row, float, int64_t tap, int64_t count) {
      const Vec share = load(values + output * kLanes);
      const Ints place = bit_cast<Ints>(load(places + output * kLanes));
      for (; count > 0; --count, ++tap) {
        const int64_t position = input_start + row + positions[tap];
        float* sum = sums + (position - start) * kLanes;
        store(sum, load(sum) + (place == splat_position(position) ? share : Vec{}));
      }
    });
    transpose_matrix(args.out + plane * band.input_area() + own, band.input_area(),
                     sums + (own - start) * kLanes, kLanes, owned, band.planes);
  });
}

}  // namespace
}  // namespace zgrad
