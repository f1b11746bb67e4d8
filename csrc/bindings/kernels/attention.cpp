#include "bindings/bindings.h"
#include "bindings/formats.h"

namespace zgrad {
namespace {

py::array with_consecutive_rows(const py::array& x, Format format) {
  require(x.ndim() == 4 && format_of(x) == format,
          "arrays of (batch, heads, length, width) and of one dtype");
  return step_of(x, 3) == 1 ? x : dense_array(x);
}

Heads heads_of(const py::array& x) {
  return {const_cast<void*>(x.data()), step_of(x, 0), step_of(x, 1), step_of(x, 2)};
}

// Heads lie inside positions if they do in `x`, so that joining them again takes no copy.
py::array new_heads_like(const py::array& x, int64_t width) {
  static constexpr int kHeadsInside[] = {3, 1, 2, 0};
  return new_array(x.dtype(), {x.shape()[0], x.shape()[1], x.shape()[2], width},
                   step_of(x, 1) > 0 && step_of(x, 1) < step_of(x, 2) ? kHeadsInside : nullptr);
}

AttentionMask mask_of(const std::optional<py::array>& mask, const Shape& scores) {
  if (!mask) return {};
  const bool is_boolean = py::isinstance<ArrayOf<bool>>(*mask);
  require((is_boolean || py::isinstance<Floats>(*mask)) && mask->ndim() == 4,
          "a boolean or float32 mask of four dimensions");
  int64_t steps[4];
  for (int d = 0; d < 4; ++d) {
    const py::ssize_t size = mask->shape()[d];
    require(size == 1 || size == scores[d], "a mask that broadcasts to the scores");
    steps[d] = size == 1 ? 0 : mask->strides()[d] / mask->itemsize();
  }
  return {mask->data(), is_boolean, steps[0], steps[1], steps[2], steps[3]};
}

// Holds the copies that its arguments may point into.
struct Attention {
  const Format format;
  const py::array query, key, value;
  const Seed drawn;
  std::optional<py::array> spans;
  AttentionArgs args{};

  Attention(const py::array& q, const py::array& k, const py::array& v,
            const std::optional<py::array>& mask, bool causal, float scale, double probability,
            const py::object& seed)
      : format(format_of(q)),
        query(with_consecutive_rows(q, format)),
        key(with_consecutive_rows(k, format)),
        value(with_consecutive_rows(v, format)),
        drawn(seed) {
    args.batch = q.shape()[0];
    args.heads = q.shape()[1];
    args.queries = q.shape()[2];
    args.width = q.shape()[3];
    args.kv_heads = v.shape()[1];
    args.keys = v.shape()[2];
    args.value_width = v.shape()[3];
    require(shape_of(k) == Shape{args.batch, args.kv_heads, args.keys, args.width} &&
                v.shape()[0] == args.batch && args.kv_heads > 0 && args.heads % args.kv_heads == 0,
            "keys and values that match the queries");
    require(probability >= 0 && probability <= 1, "a probability");
    args.format = format;
    args.query = heads_of(query);
    args.key = heads_of(key);
    args.value = heads_of(value);
    if (mask && py::isinstance<ArrayOf<int32_t>>(*mask)) {
      require(shape_of(*mask) == Shape{2, args.keys}, "a first and a last query for each key");
      spans = dense_array(*mask);
      args.spans = static_cast<const int32_t*>(spans->data());
    } else {
      args.mask = mask_of(mask, shape_with(args.keys));
    }
    args.causal = causal;
    args.scale = scale;
    args.dropout.probability = probability;
  }

  Shape shape_with(int64_t last) const { return {args.batch, args.heads, args.queries, last}; }

  template <class Kernel, class... Rest>
  void run(Kernel kernel, const Rest&... rest) const {
    const auto seeded = [kernel, seed = drawn](AttentionArgs planned, const Rest&... others) {
      planned.dropout.seed = seed.value();
      kernel(planned, others...);
    };
    launch(query.size() * args.keys, seeded, args, rest...);
  }

  py::tuple forward() {
    const py::array out = new_heads_like(query, args.value_width);
    const Floats stats = new_floats(shape_with(2));
    args.out = heads_of(out);
    args.stats = stats.items();
    run(kernels().attention);
    return py::make_tuple(out, stats);
  }
};

py::tuple attention(const py::array& query, const py::array& key, const py::array& value,
                    const std::optional<py::array>& mask, bool causal, float scale,
                    double probability, const py::object& seed) {
  return Attention(query, key, value, mask, causal, scale, probability, seed).forward();
}

py::tuple attention_layer_norm(const Floats& query, const Floats& key, const Floats& value,
                               const std::optional<py::array>& mask, const MaybeFloats& norm_weight,
                               const MaybeFloats& norm_bias, float eps, bool causal, float scale,
                               double probability, const py::object& seed) {
  Attention job(query, key, value, mask, causal, scale, probability, seed);
  const int64_t width = job.args.value_width;
  const MaybeFloats weight = dense(norm_weight), bias = dense(norm_bias);
  require((!weight || weight->size() == width) && (!bias || bias->size() == width),
          "a weight and a bias for each column");
  const Floats out = new_floats(job.shape_with(width)), stats = new_floats(job.shape_with(2));
  job.args.norm = {
      stats.size() / 2,    width,         true,       eps, nullptr, items_or_null(weight),
      items_or_null(bias), stats.items(), out.items()};
  const py::tuple attended = job.forward();
  return py::make_tuple(out, stats, attended[0], attended[1]);
}

py::tuple attention_backward(const py::array& grad_out, const py::array& query,
                             const py::array& key, const py::array& value,
                             const std::optional<py::array>& mask, const py::array& result,
                             const Floats& saved_stats, bool causal, float scale,
                             double probability, const py::object& seed) {
  Attention job(query, key, value, mask, causal, scale, probability, seed);
  const Shape out_shape = job.shape_with(job.args.value_width);
  require(shape_of(grad_out) == out_shape && shape_of(result) == out_shape &&
              shape_of(saved_stats) == job.shape_with(2),
          "the forward results, and a gradient of their shape");
  const py::array grad = with_consecutive_rows(grad_out, job.format);
  const py::array out = with_consecutive_rows(result, job.format);
  const Floats stats = dense(saved_stats);
  job.args.out = heads_of(out);
  job.args.stats = stats.items();

  const py::array grad_query = new_heads_like(query, job.args.width);
  const py::array grad_key = new_heads_like(key, job.args.width);
  const py::array grad_value = new_heads_like(value, job.args.value_width);
  job.run(kernels().attention_backward,
          AttentionGradients{heads_of(grad), heads_of(grad_query), heads_of(grad_key),
                             heads_of(grad_value)});
  return py::make_tuple(grad_query, grad_key, grad_value);
}

Floats cached_attention(const Floats& keys, const Floats& values, const Floats& q, const Floats& k,
                        const Floats& v, const Indices& positions, float scale, int64_t window) {
  const py::array query = with_consecutive_rows(q, Format::kFloat);
  const py::array key = with_consecutive_rows(k, Format::kFloat);
  const py::array value = with_consecutive_rows(v, Format::kFloat);
  const int64_t batch = q.shape()[0], heads = q.shape()[1], width = q.shape()[3];
  const int64_t kv_heads = k.shape()[1], room = keys.ndim() == 4 ? keys.shape()[2] : 0;
  require(q.shape()[2] == 1 && kv_heads > 0 && heads % kv_heads == 0 && window > 0 &&
              shape_of(k) == Shape{batch, kv_heads, 1, width} && shape_of(v) == shape_of(k) &&
              shape_of(keys) == Shape{batch, kv_heads, room, width} &&
              shape_of(values) == shape_of(keys) && shape_of(positions) == Shape{batch},
          "one token and one position for each row of the cache");
  require_dense_target(keys);
  require_dense_target(values);
  const Indices places = dense(positions);
  const Floats out = new_floats(shape_of(q));
  launch(out.size() * room, kernels().cached_attention,
         CachedAttentionArgs{batch, heads, kv_heads, room, width, heads_of(keys), heads_of(values),
                             heads_of(query), heads_of(key), heads_of(value), places.items(),
                             window, scale, out.items()});
  return out;
}

}  // namespace

void bind_attention(py::module_& module) {
  module.def("cached_attention", cached_attention);
  module.def("attention", attention);
  module.def("attention_layer_norm", attention_layer_norm);
  module.def("attention_backward", attention_backward);
}

}  // namespace zgrad
