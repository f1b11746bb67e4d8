// Products in 8-bit integers.
#include "bindings/arrays.h"
#include "bindings/bindings.h"

namespace zgrad {
namespace {

using Words = ArrayOf<uint32_t>;

Matrix matrix_of(const Floats& x) {
  require(x.ndim() == 2, "a matrix");
  return {x.items(), x.step(0), x.step(1)};
}

Shape codes_shape(int64_t rows, int64_t depth) {
  const int64_t blocks = (depth + kRotated - 1) / kRotated;
  return {(rows + kPanelRows - 1) / kPanelRows, blocks * kRotated / kWordCodes, kPanelRows};
}

Shape scales_shape(int64_t rows, int64_t depth) { return {(depth + kSpan - 1) / kSpan, rows}; }

// Both arrays are dense.
RoundedRows rounded_rows(const Words& codes, const Floats& scales, int64_t depth) {
  const int64_t rows = last_size(scales);
  require(
      shape_of(codes) == codes_shape(rows, depth) && shape_of(scales) == scales_shape(rows, depth),
      "the codes and the scales of rows as long as its input's");
  return {rows, depth, codes.shape()[1], codes.items(), scales.items()};
}

py::tuple round_rows(const Floats& x) {
  const Matrix matrix = matrix_of(x);
  const int64_t rows = x.shape()[0], depth = x.shape()[1];
  const Words codes = new_array(py::dtype::of<uint32_t>(), codes_shape(rows, depth));
  const Floats scales = new_floats(scales_shape(rows, depth));
  if (x.size())
    launch(x.size(), int8_kernels().round_rows, matrix, nullptr,
           rounded_rows(codes, scales, depth));
  return py::make_tuple(codes, scales);
}

// out = addend + (x * gains) @ weight.T
void multiply_rounded(const Floats& out, const Floats& x, const Words& any_codes,
                      const Floats& any_scales, const float* gains, const float* addend,
                      int64_t addend_stride) {
  const Words codes = dense(any_codes);
  const Floats scales = dense(any_scales);
  const Matrix matrix = matrix_of(x);
  const int64_t rows = x.shape()[0];
  const RoundedRows weight = rounded_rows(codes, scales, x.shape()[1]);
  require(shape_of(out) == Shape{rows, weight.rows}, "matrices whose sizes agree");
  if (out.size() == 0) return;
  launch(out.size() + x.size() + codes.size(), int8_kernels().linear,
         Int8LinearArgs{rows, matrix, gains, weight, addend, addend_stride, out.items()});
}

Floats int8_linear(const Floats& x, const Words& codes, const Floats& scales,
                   const MaybeFloats& any_bias, const MaybeFloats& any_gains) {
  require(x.ndim() == 2, "a matrix");
  const MaybeFloats bias = dense(any_bias), gains = dense(any_gains);
  require(!gains || gains->size() == x.shape()[1], "a gain for each input");
  require(!bias || bias->size() == last_size(scales), "a bias for each column");
  const Floats out = new_floats({x.shape()[0], last_size(scales)});
  multiply_rounded(out, x, codes, scales, items_or_null(gains), items_or_null(bias), 0);
  return out;
}

void add_int8_linear(const Floats& out, const Floats& x, const Words& codes, const Floats& scales) {
  require_dense_target(out);
  multiply_rounded(out, x, codes, scales, nullptr, out.items(), last_size(out));
}

}  // namespace

void bind_int8(py::module_& module) {
  module.def("runnable_int8_builds", runnable_int8_builds);
  module.def("select_int8_build", select_int8_build);
  module.def("int8_is_fast", [] { return int8_kernels().is_fast; });
  module.def("round_rows", round_rows);
  module.def("int8_linear", int8_linear);
  module.def("add_int8_linear", add_int8_linear);
}

}  // namespace zgrad
