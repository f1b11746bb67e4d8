// The arguments of convolution, pooling, their norms and the recurrent steps. See api.h.
#pragma once

#include <cstdint>

#include "kernels/stored_api.h"

namespace zgrad {

constexpr int kAxes = 3;  // of an image; one that has fewer gets axes of length 1

// A window's course along one axis. At output position o, its tap t reads the input at
// o * stride + t * dilation - before, or zero if that is outside.
struct Axis {
  int64_t input, output, taps, stride, dilation, before;
};

// Each of the three passes reads two of the arrays and writes the other. None may be empty.
struct ConvolutionArgs {
  int64_t batch, groups, inputs, outputs;  // the last two count one group's channels
  Axis axes[kAxes];
  Items x;        // (batch, groups * inputs, input...)
  float* weight;  // (groups * outputs, inputs, taps...)
  Items y;        // (batch, groups * outputs, output...)
};

// A sparse matrix along one axis: output o has the entries from starts[o] up to starts[o + 1].
struct Taps {
  int64_t input, output;
  const int64_t *starts, *positions;
  const float* weights;
};

struct SamplingArgs {
  int64_t planes;
  Taps axes[kAxes];
  Items x;    // (planes, input...), not empty
  Items out;  // (planes, output...), not empty; going backward, the shape of x
};

// A set is what shares a mean: a channel across the batch, or a group of one item's channels.
struct ChannelNormArgs {
  int64_t batch, channels, length;  // none is zero
  int64_t groups;                   // zero for batch norm
  bool measured;                    // whether the statistics are those of x, or were given
  float eps;
  Items x;              // (batch, channels, length)
  const float* weight;  // (channels), or null
  float* stats;         // (sets, 2): mean and variance, which forward writes if they are measured
};

struct ChannelNormGradients {
  Items out;             // (batch, channels, length)
  Items rectified;       // likewise: the forward result if that went through a ReLU, or else null
  Items x;               // likewise, or null if unwanted
  float *weight, *bias;  // (channels), or null if unwanted
};

struct L2NormArgs {
  int64_t rows, width;
  float eps;
  const float* x;     // (rows, width)
  const float* grad;  // (rows, width), or null going forward
  float* out;         // (rows, width): the result, or the gradient of x
};

// One time step of a recurrent layer. Every array is (rows, some multiple of width).
struct StepArgs {
  int64_t rows, width;
  struct {
    const float* data;
    int64_t row_stride;
  } in[4];
  float* out[3];
};

}  // namespace zgrad
