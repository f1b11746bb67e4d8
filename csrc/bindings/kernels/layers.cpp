// Kernels that work on dense rows: an array's last dimension is the row, and the others count rows.
#include "bindings/bindings.h"
#include "bindings/formats.h"

namespace zgrad {
namespace {

int64_t row_count(const py::array& x) {
  int64_t rows = 1;
  for (int d = 0; d < x.ndim() - 1; ++d) rows *= x.shape()[d];
  return rows;
}

// The shape of `x`, with rows of another width.
Shape with_width(const Floats& x, int64_t width) {
  Shape shape = shape_of(x);
  require(!shape.empty(), "at least one dimension");
  shape.back() = width;
  return shape;
}

Floats softmax(const Floats& input, bool log) {
  const Floats x = dense(input), out = new_floats(shape_of(x));
  launch(x.size(), kernels().softmax,
         SoftmaxArgs{row_count(x), last_size(x), log, x.items(), nullptr, out.items()});
  return out;
}

Floats softmax_backward(const Floats& grad_out, const Floats& result, bool log) {
  require(shape_of(grad_out) == shape_of(result), "a gradient of the result's shape");
  const Floats grad = dense(grad_out), y = dense(result), out = new_floats(shape_of(y));
  launch(y.size(), kernels().softmax_backward,
         SoftmaxArgs{row_count(y), last_size(y), log, y.items(), grad.items(), out.items()});
  return out;
}

// Holds the dense copies that its arguments point into.
struct Norm {
  const Floats x;
  const MaybeFloats weight, bias;
  const Floats stats;

  NormArgs args(bool centered, float eps, float* out) const {
    const int64_t width = last_size(x);
    require(stats.size() == 2 * row_count(x), "statistics for each row");
    require((!weight || weight->size() == width) && (!bias || bias->size() == width),
            "a weight and a bias for each column");
    return {row_count(x),        width,         centered, eps, x.items(), items_or_null(weight),
            items_or_null(bias), stats.items(), out};
  }
};

py::tuple normalize(const Floats& x, const MaybeFloats& weight, const MaybeFloats& bias, float eps,
                    bool centered) {
  const Norm norm{dense(x), dense(weight), dense(bias), new_floats(with_width(x, 2))};
  const Floats out = new_floats(shape_of(x));
  launch(x.size(), kernels().normalize, norm.args(centered, eps, out.items()));
  return py::make_tuple(out, norm.stats);
}

py::tuple rms_norm_mul_add(const Floats& x, const Floats& factors, const Floats& addends,
                           float eps) {
  const Norm norm{dense(x), {}, {}, new_floats(with_width(x, 2))};
  const Floats weight = dense(factors), bias = dense(addends), out = new_floats(shape_of(x));
  NormArgs args = norm.args(false, eps, out.items());
  const auto row_stride = [&](const Floats& operand) -> int64_t {
    if (operand.size() == args.width) return 0;
    require(shape_of(operand) == shape_of(x), "operands of one row, or of the input's shape");
    return args.width;
  };
  args.weight = weight.items();
  args.weight_stride = row_stride(weight);
  args.bias = bias.items();
  args.bias_stride = row_stride(bias);
  launch(x.size(), kernels().normalize, args);
  return py::make_tuple(out, norm.stats);
}

py::tuple normalize_backward(const Floats& grad_out, const Floats& x, const MaybeFloats& weight,
                             const Floats& stats, bool centered, bool want_x, bool want_weight,
                             bool want_bias) {
  require(shape_of(grad_out) == shape_of(x), "a gradient of the input's shape");
  const Norm norm{dense(x), dense(weight), {}, dense(stats)};
  const Floats grad = dense(grad_out);
  MaybeFloats grad_x, grad_weight, grad_bias;
  if (want_x) grad_x = new_floats(shape_of(x));
  if (want_weight) grad_weight = new_floats({last_size(x)});
  if (want_bias) grad_bias = new_floats({last_size(x)});
  launch(x.size(), kernels().normalize_backward, norm.args(centered, 0, nullptr),
         NormGradients{grad.items(), items_or_null(grad_x), items_or_null(grad_weight),
                       items_or_null(grad_bias)});
  return py::make_tuple(grad_x, grad_weight, grad_bias);
}

// A private copy, which no other thread can change between the check and the use.
Indices checked_ids(const Indices& indices, int64_t limit, std::optional<int64_t> ignored = {}) {
  const Indices source = dense(indices), ids(new_array(source.dtype(), {source.size()}));
  launch(1, [=, from = source.items(), to = ids.items(), count = ids.size()] {
    std::copy_n(from, count, to);
    for (int64_t i = 0; i < count; ++i)
      require((to[i] >= 0 && to[i] < limit) || to[i] == ignored, "indices in range");
  });
  return ids;
}

Floats embedding(const Floats& weight, const Indices& indices) {
  require(weight.ndim() == 2, "a matrix of embeddings");
  const int64_t vocabulary = weight.shape()[0], width = last_size(weight);
  const Indices ids = checked_ids(indices, vocabulary);
  Shape shape = shape_of(indices);
  shape.push_back(width);
  const Floats table = dense(weight), out = new_floats(shape);
  launch(out.size(), kernels().embedding,
         EmbeddingArgs{indices.size(), vocabulary, width, ids.items(), -1, table.items(),
                       out.items()});
  return out;
}

Floats embedding_backward(const Floats& grad_out, const Indices& indices, int64_t vocabulary,
                          int64_t padding_id) {
  const int64_t width = last_size(grad_out);
  require(grad_out.size() == indices.size() * width, "a row of gradient for each index");
  const Indices ids = checked_ids(indices, vocabulary);
  const Floats grad = dense(grad_out), out = new_floats({vocabulary, width});
  launch(out.size() + grad.size(), kernels().embedding_backward,
         EmbeddingArgs{indices.size(), vocabulary, width, ids.items(), padding_id, grad.items(),
                       out.items()});
  return out;
}

py::array dropout(const py::array& input, double probability, const py::object& seed) {
  require(probability >= 0 && probability <= 1, "a probability");
  const py::array x = dense_array(input), out = new_array(x.dtype(), shape_of(x));
  const auto seeded = [kernel = kernels().dropout, drawn = Seed(seed)](DropoutArgs args) {
    args.dropout.seed = drawn.value();
    kernel(args);
  };
  launch(x.size(), seeded,
         DropoutArgs{row_count(x), last_size(x), {0, probability}, items_of(x), items_of(out)});
  return out;
}

struct CrossEntropy {
  const py::array logits;
  const MaybeFloats weight;
  const int64_t ignored;
  const Indices targets;
  const int64_t rows = targets.size();

  CrossEntropy(const py::array& scores, const Indices& indices, const MaybeFloats& class_weight,
               int64_t ignored_target)
      : logits(dense_array(scores)),
        weight(dense(class_weight)),
        ignored(ignored_target),
        targets(checked_ids(indices, last_size(logits), ignored)) {
    require(logits.ndim() == 2 && logits.shape()[0] == rows, "a target for each row");
    require(!weight || weight->size() == last_size(logits), "a weight for each class");
  }

  CrossEntropyArgs args(const Floats& stats) const {
    return {rows,    last_size(logits),     items_of(logits), targets.items(),
            ignored, items_or_null(weight), stats.items()};
  }
};

py::tuple cross_entropy(const py::array& logits, const Indices& targets, const MaybeFloats& weight,
                        int64_t ignored) {
  const CrossEntropy loss(logits, targets, weight, ignored);
  const Floats losses = new_floats({loss.rows}), shares = new_floats({loss.rows});
  const Floats stats = new_floats({loss.rows, 2});
  launch(logits.size(), kernels().cross_entropy, loss.args(stats), losses.items(), shares.items());
  return py::make_tuple(losses, shares, stats);
}

py::array cross_entropy_backward(const Floats& grad_losses, const py::array& logits,
                                 const Indices& targets, const MaybeFloats& weight,
                                 const Floats& saved_stats, int64_t ignored) {
  const CrossEntropy loss(logits, targets, weight, ignored);
  const Floats grad = dense(grad_losses), stats = dense(saved_stats);
  require(grad.size() == loss.rows && stats.size() == 2 * loss.rows,
          "a gradient and statistics for each row");
  const py::array out = new_array(logits.dtype(), shape_of(logits));
  launch(out.size(), kernels().cross_entropy_backward, loss.args(stats), grad.items(),
         items_of(out));
  return out;
}

Floats cross_entropy_to_gradient(const py::array& logits, const Indices& indices, float factor,
                                 int64_t ignored) {
  require(logits.ndim() == 2 && logits.shape()[0] == indices.size(), "a target for each row");
  require_dense_target(logits);
  const Indices targets = checked_ids(indices, last_size(logits), ignored);
  const Floats losses = new_floats({indices.size()});
  launch(logits.size(), kernels().cross_entropy_to_gradient,
         LossGradientArgs{indices.size(), last_size(logits), items_of(logits), targets.items(),
                          ignored, factor, losses.items()});
  return losses;
}

py::tuple ctc(const Floats& scores, const Floats& skip_costs, const Indices& input_lengths,
              const Indices& target_lengths, bool wants_visits) {
  require(scores.ndim() == 3 && last_size(scores) % 2, "scores for an odd number of states");
  const int64_t time = scores.shape()[0], batch = scores.shape()[1], states = last_size(scores);
  require(shape_of(skip_costs) == Shape{batch, states} && input_lengths.size() == batch &&
              target_lengths.size() == batch,
          "skips and lengths for each sequence");
  const Floats emitted = dense(scores), skips = dense(skip_costs), losses = new_floats({batch});
  const Indices durations = dense(input_lengths), lengths = dense(target_lengths);
  MaybeFloats visits;
  if (wants_visits) fill_with_zeros(visits.emplace(new_floats(shape_of(scores))));
  launch(scores.size(), kernels().ctc,
         CtcArgs{time, batch, states, emitted.items(), skips.items(), durations.items(),
                 lengths.items(), losses.items(), items_or_null(visits)});
  return py::make_tuple(losses, visits);
}

}  // namespace

void bind_layers(py::module_& module) {
  module.def("softmax", softmax);
  module.def("softmax_backward", softmax_backward);
  module.def("normalize", normalize);
  module.def("rms_norm_mul_add", rms_norm_mul_add);
  module.def("normalize_backward", normalize_backward);
  module.def("ctc", ctc);
  module.def("embedding", embedding);
  module.def("embedding_backward", embedding_backward);
  module.def("dropout", dropout);
  module.def("cross_entropy", cross_entropy);
  module.def("cross_entropy_to_gradient", cross_entropy_to_gradient);
  module.def("cross_entropy_backward", cross_entropy_backward);
}

}  // namespace zgrad
