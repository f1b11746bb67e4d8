// Matrix products. Each array may be float32 or bfloat16.
#include <algorithm>
#include <map>

#include "bindings/bindings.h"
#include "bindings/formats.h"

namespace zgrad {
namespace {

int64_t size_from_end(const py::array& x, int place) {
  return place <= x.ndim() ? x.shape()[x.ndim() - place] : 1;
}

// `otherwise` if the dimension has size 1, or is missing, so that its stride means nothing.
int64_t step_from_end(const py::array& x, int place, int64_t otherwise) {
  return size_from_end(x, place) == 1 ? otherwise : step_of(x, static_cast<int>(x.ndim()) - place);
}

// A stride of 1 may spare a packing.
Stored last_matrix(const py::array& x) {
  return {x.data(), step_from_end(x, 2, 1), step_from_end(x, 1, 1), format_of(x)};
}

// One call of the kernel. Holds the copies that its arguments may point into.
class Gemm {
 public:
  // a (..., m, k) @ b (..., k, n). If either is bfloat16, the other is rounded to that.
  Gemm(const py::array& a, const py::array& b) {
    require(a.ndim() >= 2 && b.ndim() >= 2 && size_from_end(a, 1) == size_from_end(b, 2),
            "matrices whose inner sizes agree");
    set_factors(a, last_matrix(b), size_from_end(b, 1));
    args_.rounds |= args_.b.format == Format::kBFloat16;
    for (int place = 3; place <= std::max(a.ndim(), b.ndim()); ++place) {
      const int64_t left = size_from_end(a, place), right = size_from_end(b, place);
      require(left == 1 || right == 1 || left == right, "batches that broadcast");
      const int64_t size = left == 1 ? right : left;
      args_.batch_dims[place - 3] = {size, step_from_end(a, place, 0), step_from_end(b, place, 0)};
      shape_.insert(shape_.begin(), size);
    }
  }

  // a (m, k) @ b (k, n). `b` is rounded if `a` is bfloat16.
  Gemm(const py::array& a, const Stored& b, int64_t k, int64_t n) {
    require(a.ndim() == 2 && size_from_end(a, 1) == k, "matrices whose inner sizes agree");
    set_factors(a, b, n);
  }

  Gemm& with_bias(const MaybeFloats& bias) {
    bias_ = dense(bias);
    if (bias_ && bias_->size() != args_.n) {
      require(shape_of(*bias_) == Shape{args_.m, args_.n}, "a bias for each column or element");
      args_.bias_stride = args_.n;
    }
    args_.bias = items_or_null(bias_);
    return *this;
  }

  py::array product(const py::dtype& dtype) { return run(new_array(dtype, shape_)); }

  // The activated product, and the product.
  py::tuple activated(const py::dtype& dtype, Activation activation) {
    py::array result = new_array(dtype, shape_);
    args_.activation = activation;
    args_.activated = result.mutable_data();
    return py::make_tuple(result, product(dtype));
  }

  void add_to(const py::array& out) {
    require(shape_of(out) == shape_, "matrices whose sizes agree");
    require_dense_target(out);
    args_.accumulate = true;
    run(out);
  }

 private:
  void set_factors(const py::array& a, const Stored& b, int64_t n) {
    args_.m = size_from_end(a, 2);
    args_.k = size_from_end(a, 1);
    args_.n = n;
    args_.a = last_matrix(a);
    args_.b = b;
    args_.rounds = args_.a.format == Format::kBFloat16;
    shape_ = {args_.m, n};
  }

  py::array run(py::array out) {
    args_.out_format = format_of(out);
    if (out.size() == 0) return out;
    args_.out = out.mutable_data();
    args_.batch = out.size() / (args_.m * args_.n);
    const int64_t factors = args_.batch * (args_.m + args_.n) * args_.k;
    launch(out.size() + out.size() / 16 * args_.k + factors, kernels().gemm, args_);
    return out;
  }

  GemmArgs args_{};
  Shape shape_;
  MaybeFloats bias_;
};

// a @ b + bias, in a's dtype
py::array gemm(const py::array& a, const py::array& b, const MaybeFloats& bias) {
  return Gemm(a, b).with_bias(bias).product(a.dtype());
}

// a @ b, in any dtype
py::array gemm_as(const py::array& a, const py::array& b, const py::dtype& dtype) {
  return Gemm(a, b).product(dtype);
}

// out += a @ b
void gemm_add(const py::array& out, const py::array& a, const py::array& b) {
  Gemm(a, b).add_to(out);
}

py::tuple gemm_activated(const py::array& a, const py::array& b, const MaybeFloats& bias,
                         const std::string& name) {
  static const std::map<std::string, Activation> kActivations = {
      {"relu", Activation::kRelu},          {"gelu", Activation::kGelu},
      {"gelu_tanh", Activation::kGeluTanh}, {"silu", Activation::kSilu},
      {"sigmoid", Activation::kSigmoid},    {"tanh", Activation::kTanh}};
  require(kActivations.count(name), "a known activation");
  return Gemm(a, b).with_bias(bias).activated(a.dtype(), kActivations.at(name));
}

// x @ w + bias, or x @ w.T + bias if `transposed`, for a compressed w (rows, width)
py::array compressed_matmul(const py::array& x, const py::array& codes, const MaybeFloats& scales,
                            const MaybeFloats& bias, int64_t width, bool transposed) {
  const Compressed w(codes, scales, width);
  Stored b = w.matrix;
  if (transposed) std::swap(b.row_stride, b.column_stride);
  return Gemm(x, b, transposed ? width : w.rows, transposed ? w.rows : width)
      .with_bias(bias)
      .product(x.dtype());
}

}  // namespace

void bind_matmul(py::module_& module) {
  module.def("gemm", gemm);
  module.def("gemm_as", gemm_as);
  module.def("gemm_add", gemm_add);
  module.def("gemm_activated", gemm_activated);
  module.def("compressed_matmul", compressed_matmul);
}

}  // namespace zgrad
