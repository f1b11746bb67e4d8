#include "bindings/arrays.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <utility>

namespace zgrad {

Floats new_floats(Shape shape, const int* order) {
  return py::reinterpret_steal<Floats>(
      new_array(py::dtype::of<float>(), std::move(shape), order).release());
}

py::array dense_array(const py::array& array) {
  if (array.flags() & py::array::c_style) return array;
  const py::array copy = new_array(array.dtype(), shape_of(array));
  WalkBuilder walk;
  walk.add_input(array);
  walk.add_output(copy);
  walk.run(kernels().copy, static_cast<int>(array.itemsize()));
  return copy;
}

Seed::Seed(const py::object& source) {
  if (!py::isinstance<py::array>(source)) {
    number_ = source.cast<uint64_t>();
    return;
  }
  const ArrayOf<uint64_t> array(source);
  require(array.size() == 1, "one seed");
  place_ = array.items();
}

void WalkBuilder::add_operand(py::handle operand) {
  if (py::isinstance<py::array>(operand))
    return add_input(Floats(py::reinterpret_borrow<py::object>(operand)));
  const double number = PyFloat_AsDouble(operand.ptr());
  if (number == -1 && PyErr_Occurred()) throw py::error_already_set();
  numbers_[operands_] = static_cast<float>(number);
  data_[operands_] = const_cast<float*>(persistent(&numbers_[operands_], 1));
  for (int d = 0; d < dims_; ++d) strides_[d][operands_] = 0;
  ++operands_;
}

void WalkBuilder::add_input(const py::array& array) {
  const int dims = static_cast<int>(array.ndim());
  const int64_t item = array.itemsize();
  require(item == 1 || item == 2 || item == 4 || item == 8, "items of 1, 2, 4 or 8 bytes");
  for (; dims_ < dims; ++dims_) {
    shape_[dims_] = 1;
    std::fill_n(strides_[dims_], kMaxOperands, 0);
  }
  auto alignment = reinterpret_cast<uintptr_t>(array.data());
  for (int d = 0; d < dims_; ++d) {
    const int64_t size = d < dims ? array.shape()[dims - 1 - d] : 1;
    const int64_t stride = size == 1 ? 0 : array.strides()[dims - 1 - d];
    require(size == 1 || shape_[d] == 1 || size == shape_[d], "shapes that broadcast");
    if (size != 1) shape_[d] = size;
    strides_[d][operands_] = stride / item;
    alignment |= stride;
  }
  require(alignment % item == 0, "aligned arrays");
  data_[operands_++] = const_cast<void*>(array.data());
}

void WalkBuilder::add_output(const py::array& array) {
  require(array.writeable(), "a writable output");
  add_input(array);
  require(array.ndim() == dims_ &&
              std::equal(shape_, shape_ + dims_, std::make_reverse_iterator(array.shape() + dims_)),
          "inputs that broadcast to the output's shape");
}

py::array WalkBuilder::add_new_output(const py::dtype& dtype) {
  int order[kMaxDims];
  memory_order(order);
  py::array array = new_array(
      dtype, {std::make_reverse_iterator(shape_ + dims_), std::make_reverse_iterator(+shape_)},
      order);
  add_input(array);
  return array;
}

void WalkBuilder::memory_order(int* order) const {
  // The first operand that moves along both dimensions decides. Zero if none does.
  const auto compare = [&](int a, int b) -> int64_t {
    for (int i = 0; i < operands_; ++i) {
      const int64_t first = std::abs(strides_[a][i]), second = std::abs(strides_[b][i]);
      if (first && second && first != second) return first - second;
    }
    return 0;
  };
  for (int d = 0; d < dims_; ++d) {  // an insertion sort that steps over undecided pairs
    order[d] = d;
    for (int moving = d, other = d - 1; other >= 0; --other) {
      const int64_t verdict = compare(order[other], order[moving]);
      if (verdict < 0) break;
      if (verdict > 0) std::swap(order[other], order[std::exchange(moving, other)]);
    }
  }
  for (int d = 0; d < dims_; ++d) order[d] = dims_ - 1 - order[d];
}

int64_t WalkBuilder::plan(Walk& walk) const {
  // Follow the last output through memory.
  int order[kMaxDims], count = 0;
  int64_t elements = 1;
  const auto reach = [&](int d) { return std::abs(strides_[d][operands_ - 1]); };
  for (int d = 0; d < dims_; ++d) {
    elements *= shape_[d];
    if (shape_[d] == 1) continue;
    int place = count++;
    for (; place > 0 && reach(order[place - 1]) > reach(d); --place)
      order[place] = order[place - 1];
    order[place] = d;
  }

  std::copy_n(data_, operands_, walk.data);
  walk.dims = 0;
  for (int i = 0; i < count; ++i) {
    const int d = order[i], inner = walk.dims - 1;
    bool continues = inner >= 0;  // every operand runs straight on from the inner dimension
    for (int o = 0; continues && o < operands_; ++o)
      continues = strides_[d][o] == walk.strides[inner][o] * walk.shape[inner];
    if (continues) {
      walk.shape[inner] *= shape_[d];
    } else {
      walk.shape[walk.dims] = shape_[d];
      std::copy_n(strides_[d], operands_, walk.strides[walk.dims++]);
    }
  }
  for (; walk.dims < 2; ++walk.dims) {
    walk.shape[walk.dims] = 1;
    std::fill_n(walk.strides[walk.dims], operands_, 1);
  }
  return elements;
}

}  // namespace zgrad
