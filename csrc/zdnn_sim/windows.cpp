// Convolution and pooling of images (batch, height, width, channels).
#include <algorithm>

#include "zdnn_sim/execute.h"

namespace zdnn {
namespace {

enum Padding : uint32_t { kValid = 0, kSame = 1 };

// A window's course along the height or the width. SAME padding is TensorFlow's: if the amount is
// odd, more goes after.
struct Course {
  Course(int64_t length, int64_t window, int64_t step, uint32_t padding)
      : input(length), taps(window), stride(step) {
    check_fatal(stride ? padding == kSame || taps <= input : taps == input,
                "a window that does not fit its image");
    output = stride ? zgrad::divide_up(padding == kSame ? input : input - taps + 1, stride) : 1;
    before = zgrad::max((output - 1) * stride + taps - input, 0) / 2;
  }

  int64_t input, taps, stride, output, before;
};

struct Window {
  Window(const ZTensor* x, uint32_t padding, uint32_t height, uint32_t width,
         uint32_t stride_height, uint32_t stride_width)
      : down(shape_of(x).dim3, height, stride_height, padding),
        across(shape_of(x).dim2, width, stride_width, padding),
        batch(shape_of(x).dim4),
        channels(shape_of(x).dim1) {}

  int64_t positions() const { return down.output * across.output; }

  void check_result(const ZTensor* out, uint32_t out_channels) const {
    check_fatal(has_dims(out, batch, down.output, across.output, out_channels),
                "an output of another shape than the window gives");
  }

  // Calls visit(tap, pixel) for the taps at one output position that lie inside an image of `x`.
  template <class Visit>
  void for_each_tap(const float* x, int64_t item, int64_t position, Visit visit) const {
    for (int64_t tap = 0; tap < down.taps * across.taps; ++tap) {
      const int64_t row = position / across.output * down.stride + tap / across.taps - down.before;
      const int64_t column =
          position % across.output * across.stride + tap % across.taps - across.before;
      if (row >= 0 && row < down.input && column >= 0 && column < across.input)
        visit(tap, x + ((item * down.input + row) * across.input + column) * channels);
    }
  }

  const Course down, across;
  const int64_t batch, channels;
};

// Returns whether the strides are zero, which asks for one window over the whole image.
bool check_strides(uint32_t padding, uint32_t stride_height, uint32_t stride_width) {
  check(padding <= kSame, kFunctionCode0);
  check(!stride_height == !stride_width, kInvalidStrides);
  check(stride_height || padding == kValid, kInvalidStridePadding);
  return !stride_height;
}

// Padding takes no part in a maximum, a sum or a divisor.
Status pool(Function function, const ZTensor* x, uint32_t padding, uint32_t height, uint32_t width,
            uint32_t stride_height, uint32_t stride_width, ZTensor* output) {
  require_function(function);
  check(height && width, kExceedsMaxDim);
  if (check_strides(padding, stride_height, stride_width)) {
    check(std::max(height, width) <= 1024, kFunctionCode1);
  } else {
    check(std::max(height, width) <= 64, kFunctionCode2);
    check(std::max(stride_height, stride_width) <= 30, kFunctionCode3);
    check(std::max(shape_of(x).dim3, shape_of(x).dim2) <= 1024, kFunctionCode4);
  }
  const Window window(x, padding, height, width, stride_height, stride_width);
  const int64_t channels = window.channels, positions = window.positions();
  window.check_result(output, channels);

  return execute({x}, output, [&](const auto& in, const Values& out) {
    const bool largest = function == kMaxPool;
    zgrad::parallel_for(out.count / channels, channels * height * width, [&](int64_t i) {
      float* const y = out.data + i * channels;
      int64_t count = 0;
      std::fill_n(y, channels, largest ? -zgrad::kInfinity : 0);
      window.for_each_tap(in[0], i / positions, i % positions, [&](int64_t, const float* pixel) {
        ++count;
        for (int64_t c = 0; c < channels; ++c)
          y[c] = largest ? zgrad::maximum(y[c], pixel[c]) : y[c] + pixel[c];
      });
      for (int64_t c = 0; !largest && c < channels; ++c) y[c] /= count;
    });
  });
}

}  // namespace

ZDNN_API Status zdnn_maxpool2d(const ZTensor* x, uint32_t padding, uint32_t height, uint32_t width,
                               uint32_t stride_height, uint32_t stride_width, ZTensor* out) {
  return call(
      [&] { return pool(kMaxPool, x, padding, height, width, stride_height, stride_width, out); });
}

ZDNN_API Status zdnn_avgpool2d(const ZTensor* x, uint32_t padding, uint32_t height, uint32_t width,
                               uint32_t stride_height, uint32_t stride_width, ZTensor* out) {
  return call([&] {
    return pool(kAveragePool, x, padding, height, width, stride_height, stride_width, out);
  });
}

// `filters` is (height, width, input channels, output channels).
ZDNN_API Status zdnn_conv2d(const ZTensor* x, const ZTensor* filters, const ZTensor* bias,
                            uint32_t padding, uint32_t stride_height, uint32_t stride_width,
                            uint32_t relu, const float* clip, ZTensor* output) {
  return call([&] {
    require_function(kConvolution);
    const Descriptor& f = shape_of(filters);
    const bool whole = check_strides(padding, stride_height, stride_width);
    check(relu <= 1, kFunctionCode1);
    check(std::max(f.dim4, f.dim3) <= (whole ? 448 : 64), whole ? kFunctionCode2 : kFunctionCode3);
    check(std::max(stride_height, stride_width) <= 13, kFunctionCode4);
    const float most = ceiling_of(relu ? clip : nullptr);

    const Window window(x, padding, f.dim4, f.dim3, stride_height, stride_width);
    check_fatal(f.dim2 == window.channels && bias && has_dims(bias, 1, 1, 1, f.dim1),
                "a convolution whose operands do not fit");
    // The strictest that any version of the library documents.
    check_fatal(
        whole || padding == kSame || (f.dim4 < shape_of(x).dim3 && f.dim3 < shape_of(x).dim2),
        "strides over an image that is no larger than its filters");
    window.check_result(output, f.dim1);

    const auto convolve = [&](const auto& in, const Values& out) {
      const int64_t m = window.positions(), n = f.dim1, k = element_count(f) / n;
      std::vector<float> patches(m * k);  // the padding's zeros stay from one image to the next
      for (int64_t item = 0; item < window.batch; ++item) {
        zgrad::parallel_for(m, k, [&](int64_t i) {
          window.for_each_tap(in[0], item, i, [&](int64_t tap, const float* pixel) {
            std::copy_n(pixel, window.channels, &patches[i * k + tap * window.channels]);
          });
        });
        multiply(
            {1, m, n, k, {patches.data(), k, 1}, {in[1], n, 1}, in[2], out.data + item * m * n});
      }
      for (int64_t i = 0; relu && i < out.count; ++i)
        out.data[i] = out.data[i] < 0 ? 0 : std::min(out.data[i], most);
    };
    return execute({x, filters, bias}, output, convolve, filters);
  });
}

}  // namespace zdnn
