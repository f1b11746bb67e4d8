#include <array>

#include "bindings/bindings.h"
#include "bindings/formats.h"

namespace zgrad {
namespace {

using Window = std::vector<std::array<int64_t, 6>>;  // each axis's fields, in Axis's order

// The shapes of a convolution's three arrays.
struct Convolution {
  Convolution(const Window& window, int64_t batch, int64_t groups, int64_t all_inputs,
              int64_t all_outputs) {
    require(!window.empty() && window.size() <= kAxes, "1 to 3 axes");
    require(groups > 0 && all_inputs % groups == 0 && all_outputs % groups == 0,
            "channels that divide into the groups");
    args = {batch, groups, all_inputs / groups, all_outputs / groups, {}, {}, nullptr, {}};
    x = {batch, all_inputs}, weight = {all_outputs, args.inputs}, y = {batch, all_outputs};
    std::fill_n(args.axes, kAxes, Axis{1, 1, 1, 1, 1, 0});
    Axis* axis = args.axes + kAxes - window.size();
    double reach = 1.0 + all_inputs + all_outputs;  // bounds every offset that a kernel forms
    for (const auto& [input, output, taps, stride, dilation, before] : window) {
      require(input >= 0 && output >= 0 && taps > 0 && stride > 0 && dilation > 0,
              "a window of positive sizes and steps");
      *axis++ = {input,
                 output,
                 taps,
                 output > 1 ? stride : std::min(stride, kFar),
                 taps > 1 ? dilation : 1,
                 before};
      reach *= 1.0 + input + std::abs(1.0 * before) + std::max(output - 1.0, 0.0) * stride +
               (taps - 1.0) * dilation;
      x.push_back(input), weight.push_back(taps), y.push_back(output);
    }
    require(reach < kFar, "a window whose padded input could fit in memory");
  }

  // Calls a kernel that writes one of the three arrays. Returns false instead if there is nothing
  // to sum.
  template <class Kernel, class... Rest>
  bool run(Kernel kernel, const py::array& input, const Floats& filters, const py::array& output,
           const Rest&... rest) {
    require(shape_of(input) == x && shape_of(filters) == weight && shape_of(output) == y,
            "arrays of the window's sizes");
    require_same_format(input, output);
    if (!input.size() || !filters.size() || !output.size()) return false;
    args.x = items_of(input), args.weight = filters.items(), args.y = items_of(output);
    launch(input.size() + filters.size() + output.size(), kernel, args, rest...);
    return true;
  }

  static constexpr int64_t kFar = int64_t{1} << 48;
  ConvolutionArgs args;
  Shape x, weight, y;
};

void require_images(const py::array& a, const py::array& b) {
  require(a.ndim() > 2 && b.ndim() > 2, "arrays with channels and at least one axis");
}

// What is left of a result (batch, channels, ...) when there is nothing to sum.
Floats only_bias(const Shape& shape, const MaybeFloats& bias, bool relu) {
  const Floats out = new_floats(shape);
  if (!out.size()) return out;
  const int64_t channels = shape[1], rows = shape[0] * channels, area = out.size() / rows;
  launch(out.size(), [=, values = items_or_null(bias), items = out.items()] {
    for (int64_t row = 0; row < rows; ++row) {
      const float value = values ? values[row % channels] : 0;
      std::fill_n(items + row * area, area, relu && value < 0 ? 0 : value);
    }
  });
  return out;
}

py::array convolution(const py::array& x, const Floats& weight, const MaybeFloats& maybe_bias,
                      const Window& window, int64_t groups, bool relu) {
  require_images(x, weight);
  Convolution shapes(window, x.shape()[0], groups, x.shape()[1], weight.shape()[0]);
  const MaybeFloats bias = dense(maybe_bias);
  require(!bias || bias->size() == shapes.y[1], "a bias for each channel");
  const py::array y = new_array(x.dtype(), shapes.y);
  if (shapes.run(kernels().convolution, dense_array(x), dense(weight), y, items_or_null(bias),
                 relu))
    return y;
  return in_format_of(x, only_bias(shapes.y, bias, relu));
}

py::array convolution_transposed(const py::array& y, const Floats& weight,
                                 const MaybeFloats& maybe_bias, const Window& window,
                                 int64_t groups) {
  require_images(y, weight);
  int64_t inputs;
  require(!__builtin_mul_overflow(groups, weight.shape()[1], &inputs), "fewer groups");
  Convolution shapes(window, y.shape()[0], groups, inputs, y.shape()[1]);
  const MaybeFloats bias = dense(maybe_bias);
  require(!bias || bias->size() == inputs, "a bias for each channel");
  const py::array x = new_array(y.dtype(), shapes.x);
  if (shapes.run(kernels().convolution_transposed, x, dense(weight), dense_array(y),
                 items_or_null(bias)))
    return x;
  return in_format_of(y, only_bias(shapes.x, bias, false));
}

Floats convolution_weight_gradient(const py::array& grad, const py::array& x, const Window& window,
                                   int64_t groups) {
  require_images(grad, x);
  Convolution shapes(window, x.shape()[0], groups, x.shape()[1], grad.shape()[1]);
  const Floats weight = new_floats(shapes.weight);
  if (!shapes.run(kernels().convolution_weight_gradient, dense_array(x), weight, dense_array(grad)))
    fill_with_zeros(weight);
  return weight;
}

}  // namespace

void bind_convolution(py::module_& module) {
  module.def("convolution", convolution);
  module.def("convolution_transposed", convolution_transposed);
  module.def("convolution_weight_gradient", convolution_weight_gradient);
}

}  // namespace zgrad
