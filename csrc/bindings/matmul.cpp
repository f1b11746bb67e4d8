#include <algorithm>
#include <map>

#include "bindings/arrays.h"
#include "bindings/bindings.h"

namespace zgrad {
namespace {

// A size-1 dimension's stride means nothing, so it takes the value that spares a packing.
Matrix last_matrix(const Floats& x) {
  const int rows = static_cast<int>(x.ndim()) - 2, columns = rows + 1;
  return {x.items(), x.shape()[rows] == 1 ? 1 : x.step(rows),
          x.shape()[columns] == 1 ? 1 : x.step(columns)};
}

Shape broadcast_batch(const Floats& a, const Floats& b) {
  Shape batch(std::max(a.ndim(), b.ndim()) - 2, 1);
  for (const Floats* x : {&a, &b}) {
    for (py::ssize_t d = 0, skipped = batch.size() + 2 - x->ndim(); d < x->ndim() - 2; ++d) {
      const py::ssize_t size = x->shape()[d];
      py::ssize_t& common = batch[skipped + d];
      require(size == 1 || common == 1 || size == common, "batches that broadcast");
      if (size != 1) common = size;
    }
  }
  return batch;
}

// Where each of the batch's matrices starts in `x`.
std::vector<int64_t> batch_offsets(const Floats& x, const Shape& batch) {
  std::vector<int64_t> offsets{0};
  int own = static_cast<int>(x.ndim()) - 3;
  for (auto size = batch.rbegin(); size != batch.rend(); ++size, --own) {
    const int64_t step = own >= 0 && x.shape()[own] != 1 ? x.step(own) : 0;
    const size_t inner = offsets.size();
    offsets.resize(inner * *size);
    for (size_t i = inner; i < offsets.size(); ++i) offsets[i] = offsets[i - inner] + step;
  }
  return offsets;
}

// Returns a @ b + bias, and writes its activation, if any, to `activated`.
Floats multiply(const Floats& a, const Floats& b, const MaybeFloats& maybe_bias,
                Activation activation, MaybeFloats& activated) {
  require(a.ndim() >= 2 && b.ndim() >= 2 && a.last_size() == b.shape()[b.ndim() - 2],
          "matrices whose inner sizes agree");
  const int64_t m = a.shape()[a.ndim() - 2], n = b.last_size(), k = a.last_size();
  const MaybeFloats bias = dense(maybe_bias);
  require(!bias || bias->size() == n, "a bias for each column");

  const Shape batch = broadcast_batch(a, b);
  Shape shape = batch;
  shape.insert(shape.end(), {m, n});
  const Floats out = new_floats(shape);
  if (activation != Activation::kNone) activated = new_floats(shape);
  if (out.size() == 0) return out;

  const std::vector<int64_t> a_offsets = batch_offsets(a, batch),
                             b_offsets = batch_offsets(b, batch);
  launch(out.size() + out.size() / 16 * k + a.size() + b.size(), kernels().gemm,
         GemmArgs{out.size() / (m * n), m, n, k, last_matrix(a), last_matrix(b), a_offsets.data(),
                  b_offsets.data(), items_or_null(bias), out.items(), activation,
                  items_or_null(activated)});
  return out;
}

Floats gemm(const Floats& a, const Floats& b, const MaybeFloats& bias) {
  MaybeFloats none;
  return multiply(a, b, bias, Activation::kNone, none);
}

// out (m, n) += a (m, k) @ b (k, n)
void gemm_add(const Floats& out, const Floats& a, const Floats& b) {
  require(a.ndim() == 2 && b.ndim() == 2 && a.last_size() == b.shape()[0] &&
              shape_of(out) == Shape{a.shape()[0], b.last_size()},
          "matrices whose sizes agree");
  require_dense_target(out);
  if (out.size() == 0) return;
  const int64_t k = a.last_size(), start = 0;
  launch(out.size() + out.size() / 16 * k + a.size() + b.size(), kernels().gemm,
         GemmArgs{1, a.shape()[0], b.last_size(), k, last_matrix(a), last_matrix(b), &start, &start,
                  nullptr, out.items(), Activation::kNone, nullptr, true});
}

py::tuple gemm_activated(const Floats& a, const Floats& b, const MaybeFloats& bias,
                         const std::string& name) {
  static const std::map<std::string, Activation> kActivations = {
      {"relu", Activation::kRelu},          {"gelu", Activation::kGelu},
      {"gelu_tanh", Activation::kGeluTanh}, {"silu", Activation::kSilu},
      {"sigmoid", Activation::kSigmoid},    {"tanh", Activation::kTanh}};
  require(kActivations.count(name), "a known activation");
  MaybeFloats activated;
  const Floats product = multiply(a, b, bias, kActivations.at(name), activated);
  return py::make_tuple(activated, product);
}

}  // namespace

void bind_matmul(py::module_& module) {
  module.def("gemm", gemm);
  module.def("gemm_add", gemm_add);
  module.def("gemm_activated", gemm_activated);
}

}  // namespace zgrad
