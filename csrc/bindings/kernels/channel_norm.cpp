// Batch norm, for which `groups` is zero, group norm, and the L2 norm.
#include "bindings/bindings.h"
#include "bindings/formats.h"

namespace zgrad {
namespace {

using MaybeArray = std::optional<py::array>;

// Holds the dense copies that its arguments point into.
struct ChannelNorm {
  ChannelNorm(const py::array& input, const MaybeFloats& scales, int64_t group_count)
      : x(dense_array(input)), weight(dense(scales)), groups(group_count) {
    require(x.ndim() >= 2 && x.size(), "a batch of channels that is not empty");
    batch = x.shape()[0], channels = x.shape()[1];
    require(groups == 0 || (groups > 0 && channels % groups == 0),
            "groups that divide the channels");
    require(!weight || weight->size() == channels, "a weight for each channel");
  }

  Shape stats_shape() const { return groups ? Shape{batch, groups, 2} : Shape{channels, 2}; }

  ChannelNormArgs args(const Floats& stats, bool measured, float eps) const {
    require(shape_of(stats) == stats_shape(), "statistics for each set");
    return {batch, channels,    x.size() / batch / channels, groups,       measured,
            eps,   items_of(x), items_or_null(weight),       stats.items()};
  }

  const py::array x;
  const MaybeFloats weight;
  int64_t groups, batch, channels;
};

// Returns the result and, unless they were given, the statistics.
py::tuple channel_norm(const py::array& x, const MaybeFloats& weight, const MaybeFloats& maybe_bias,
                       const MaybeFloats& given, int64_t groups, float eps, bool relu) {
  const ChannelNorm norm(x, weight, groups);
  const MaybeFloats bias = dense(maybe_bias);
  require(!bias || bias->size() == norm.channels, "a bias for each channel");
  const Floats stats = given ? dense(*given) : new_floats(norm.stats_shape());
  const py::array out = new_array(x.dtype(), shape_of(x));
  launch(x.size(), kernels().channel_norm, norm.args(stats, !given, eps), items_or_null(bias), relu,
         items_of(out));
  return py::make_tuple(out, given ? MaybeFloats{} : stats);
}

py::tuple channel_norm_backward(const py::array& grad_out, const py::array& x,
                                const MaybeFloats& weight, const Floats& saved_stats,
                                const MaybeArray& result, int64_t groups, float eps, bool measured,
                                bool want_x, bool want_weight, bool want_bias) {
  const ChannelNorm norm(x, weight, groups);
  require(shape_of(grad_out) == shape_of(x) && (!result || shape_of(*result) == shape_of(x)),
          "a gradient and a result of the input's shape");
  require_same_format(grad_out, x);
  if (result) require_same_format(*result, x);
  const py::array grad = dense_array(grad_out);
  const Floats stats = dense(saved_stats);
  MaybeArray rectified, grad_x;
  MaybeFloats grad_weight, grad_bias;
  if (result) rectified = dense_array(*result);
  if (want_x) grad_x = new_array(x.dtype(), shape_of(x));
  if (want_weight) grad_weight = new_floats({norm.channels});
  if (want_bias) grad_bias = new_floats({norm.channels});
  launch(x.size(), kernels().channel_norm_backward, norm.args(stats, measured, eps),
         ChannelNormGradients{items_of(grad), rectified ? items_of(*rectified) : Items{},
                              grad_x ? items_of(*grad_x) : Items{}, items_or_null(grad_weight),
                              items_or_null(grad_bias)});
  return py::make_tuple(grad_x, grad_weight, grad_bias);
}

// Returns the result or, given its gradient, that of the input.
Floats l2_norm(const MaybeFloats& grad_out, const Floats& input, float eps) {
  require(!grad_out || shape_of(*grad_out) == shape_of(input), "a gradient of the input's shape");
  const MaybeFloats grad = dense(grad_out);
  const Floats x = dense(input), out = new_floats(shape_of(x));
  if (x.size())
    launch(x.size(), kernels().l2_norm,
           L2NormArgs{x.size() / last_size(x), last_size(x), eps, x.items(), items_or_null(grad),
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
