// Batch norm, for which `groups` is zero, group norm, and the L2 norm.
#include "bindings/arrays.h"
#include "bindings/bindings.h"

namespace zgrad {
namespace {

// Holds the dense copies that its arguments point into.
struct ChannelNorm {
  ChannelNorm(const Floats& input, const MaybeFloats& scales, int64_t group_count)
      : x(dense(input)), weight(dense(scales)), groups(group_count) {
    require(x.ndim() >= 2 && x.size(), "a batch of channels that is not empty");
    batch = x.shape()[0], channels = x.shape()[1];
    require(groups == 0 || (groups > 0 && channels % groups == 0),
            "groups that divide the channels");
    require(!weight || weight->size() == channels, "a weight for each channel");
  }

  Shape stats_shape() const { return groups ? Shape{batch, groups, 2} : Shape{channels, 2}; }

  ChannelNormArgs args(const Floats& stats, bool measured, float eps) const {
    require(shape_of(stats) == stats_shape(), "statistics for each set");
    return {batch, channels,  x.size() / batch / channels, groups,       measured,
            eps,   x.items(), items_or_null(weight),       stats.items()};
  }

  const Floats x;
  const MaybeFloats weight;
  int64_t groups, batch, channels;
};

// Returns the result and, unless they were given, the statistics.
py::tuple channel_norm(const Floats& x, const MaybeFloats& weight, const MaybeFloats& maybe_bias,
                       const MaybeFloats& given, int64_t groups, float eps, bool relu) {
  const ChannelNorm norm(x, weight, groups);
  const MaybeFloats bias = dense(maybe_bias);
  require(!bias || bias->size() == norm.channels, "a bias for each channel");
  const Floats stats = given ? dense(*given) : new_floats(norm.stats_shape());
  const Floats out = new_floats(shape_of(x));
  launch(x.size(), kernels().channel_norm, norm.args(stats, !given, eps), items_or_null(bias), relu,
         out.items());
  return py::make_tuple(out, given ? MaybeFloats{} : stats);
}

py::tuple channel_norm_backward(const Floats& grad_out, const Floats& x, const MaybeFloats& weight,
                                const Floats& saved_stats, const MaybeFloats& result,
                                int64_t groups, float eps, bool measured, bool want_x,
                                bool want_weight, bool want_bias) {
  const ChannelNorm norm(x, weight, groups);
  require(shape_of(grad_out) == shape_of(x) && (!result || shape_of(*result) == shape_of(x)),
          "a gradient and a result of the input's shape");
  const Floats grad = dense(grad_out), stats = dense(saved_stats);
  const MaybeFloats rectified = dense(result);
  MaybeFloats grad_x, grad_weight, grad_bias;
  if (want_x) grad_x = new_floats(shape_of(x));
  if (want_weight) grad_weight = new_floats({norm.channels});
  if (want_bias) grad_bias = new_floats({norm.channels});
  launch(x.size(), kernels().channel_norm_backward, norm.args(stats, measured, eps),
         NormGradients{grad.items(), items_or_null(grad_x), items_or_null(grad_weight),
                       items_or_null(grad_bias)},
         items_or_null(rectified));
  return py::make_tuple(grad_x, grad_weight, grad_bias);
}

// Returns the result or, given its gradient, that of the input.
Floats l2_norm(const MaybeFloats& grad_out, const Floats& input, float eps) {
  require(!grad_out || shape_of(*grad_out) == shape_of(input), "a gradient of the input's shape");
  const MaybeFloats grad = dense(grad_out);
  const Floats x = dense(input), out = new_floats(shape_of(x));
  if (x.size())
    launch(x.size(), kernels().l2_norm,
           L2NormArgs{x.size() / x.last_size(), x.last_size(), eps, x.items(), items_or_null(grad),
                      out.items()});
  return out;
}

}  // namespace

void bind_channel_norm(py::module_& module) {
  module.def("l2_norm", l2_norm);
  module.def("channel_norm", channel_norm);
  module.def("channel_norm_backward", channel_norm_backward);
}

}  // namespace zgrad
