// Arrays of float32 or bfloat16, and matrices of codes, as the kernels take them.
#pragma once

#include "bindings/arrays.h"

namespace zgrad {

inline int64_t step_of(const py::array& array, int dim) {
  return array.strides()[dim] / array.itemsize();
}

// NumPy has no bfloat16: it is a record of two bytes.
inline bool is_bfloat16(const py::array& array) {
  if (array.itemsize() != 2 || array.dtype().kind() != 'V') return false;
  auto bits = reinterpret_cast<uintptr_t>(array.data());
  for (int d = 0; d < array.ndim(); ++d) bits |= array.strides()[d];
  return bits % 2 == 0;
}

inline Format format_of(const py::array& array) {
  if (py::isinstance<Floats>(array)) return Format::kFloat;
  if (!is_bfloat16(array)) throw py::type_error("a native kernel needs float32 or bfloat16");
  return Format::kBFloat16;
}

// For a dense array.
inline Items items_of(const py::array& array) {
  return {const_cast<void*>(array.data()), format_of(array)};
}

inline void require_same_format(const py::array& a, const py::array& b) {
  if (format_of(a) != format_of(b))
    throw py::type_error("a native kernel needs arrays of one dtype");
}

// Adds an input to the walk, and returns whether it is bfloat16.
inline bool add_number_or_items(WalkBuilder& walk, py::handle operand) {
  if (!py::isinstance<py::array>(operand)) return walk.add_operand(operand), false;
  const auto array = py::reinterpret_borrow<py::array>(operand);
  const Format format = format_of(array);
  walk.add_input(array);
  return format == Format::kBFloat16;
}

// `wide` itself, or a rounded copy if `model` is bfloat16.
inline py::array in_format_of(const py::array& model, const Floats& wide) {
  if (format_of(model) == Format::kFloat) return wide;
  WalkBuilder walk;
  walk.add_input(wide);
  const py::array narrow = walk.add_new_output(model.dtype());
  walk.run(kernels().cast, Cast::kFloatToBFloat16);
  return narrow;
}

// A compressed (rows, width) matrix. Holds the copies that it may point into.
struct Compressed {
  const py::array codes;
  const MaybeFloats scales;
  int64_t rows = 0;
  Stored matrix{};

  Compressed(const py::array& any_codes, const MaybeFloats& any_scales, int64_t width)
      : codes(dense_array(any_codes)), scales(dense(any_scales)) {
    require(codes.ndim() == 2 && width >= 0, "a matrix of codes");
    rows = codes.shape()[0];
    const int64_t columns = codes.shape()[1];
    if (!scales) {
      require(is_bfloat16(codes) && columns == width, "bfloat16 of that width, or else scales");
      matrix = {codes.data(), width, 1, Format::kBFloat16};
      return;
    }
    const bool is_int8 = py::isinstance<ArrayOf<int8_t>>(codes);
    const int64_t padded = is_int8 ? columns : 2 * columns;
    require((is_int8 || py::isinstance<ArrayOf<uint8_t>>(codes)) && padded % kCodeBlock == 0 &&
                width <= padded && shape_of(*scales) == Shape{rows, padded / kCodeBlock},
            "whole blocks of int8 or uint8 codes, with a scale for each");
    matrix = {codes.data(), padded, 1, is_int8 ? Format::kInt8 : Format::kInt4, scales->items()};
  }
};

}  // namespace zgrad
