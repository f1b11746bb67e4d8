// Checking, allocating and walking NumPy arrays on the kernels' behalf.
//
// Ops check their arguments first, and with better messages. The checks here are the last line:
// whatever reaches the module, a kernel must not touch memory outside its arrays.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "bindings/program.h"
#include "kernels/api.h"
#include "runtime/isa.h"

namespace zgrad {

using Shape = std::vector<py::ssize_t>;

// Arguments of these types are never converted: pybind11 refuses any other dtype.
template <class T>
class ArrayOf : public py::array {
 public:
  static bool is_one(PyObject* object) {
    return py::isinstance<py::array_t<T, 0>>(object) &&
           is_aligned(py::reinterpret_borrow<py::array>(object));
  }
  PYBIND11_OBJECT_DEFAULT(ArrayOf, py::array, is_one)

  T* items() const { return static_cast<T*>(const_cast<void*>(data())); }
  int64_t step(int dim) const { return strides()[dim] / static_cast<int64_t>(sizeof(T)); }

 private:
  static bool is_aligned(const py::array& array) {
    auto bits = reinterpret_cast<uintptr_t>(array.data());
    for (int d = 0; d < array.ndim(); ++d) bits |= array.strides()[d];
    return bits % sizeof(T) == 0;
  }
};

using Floats = ArrayOf<float>;
using Indices = ArrayOf<int64_t>;
using MaybeFloats = std::optional<Floats>;

inline void require(bool holds, const char* expectation) {
  if (!holds) throw py::value_error(std::string("a native kernel needs ") + expectation);
}

// Whether items are mere bytes. NumPy's lowest flag marks those that hold object references.
inline bool is_plain(const py::dtype& dtype) { return (dtype.flags() & 1) == 0; }

inline Shape shape_of(const py::array& array) {
  return {array.shape(), array.shape() + array.ndim()};
}

inline int64_t last_size(const py::array& array) {
  return array.ndim() ? array.shape()[array.ndim() - 1] : 1;
}

inline void require_dense_target(const py::array& array) {
  require(array.writeable() && (array.flags() & py::array::c_style), "a dense, writable target");
}

inline float* items_or_null(const MaybeFloats& array) { return array ? array->items() : nullptr; }

// The dispatcher's cache key: a byte for each argument, which for an array names its dtype. None
// if an array's contents are still on an accelerator.
PyObject* signature(PyObject* module, PyObject* arguments);

// Raises the version of a tuple's first arrays. Returns false with a Python error set, if it must.
bool count_writes(PyObject* arguments, int count);

// An uninitialised array over a new Storage. `order` lists its dimensions from the innermost out;
// without it, the array is row-major.
py::array new_array(const py::dtype& dtype, Shape shape, const int* order = nullptr);
Floats new_floats(Shape shape, const int* order = nullptr);

inline void fill_with_zeros(py::array dense) {
  launch(dense.size(), [data = static_cast<char*>(dense.mutable_data()), bytes = dense.nbytes()] {
    std::fill_n(data, bytes, 0);
  });
}

inline py::array new_zeros(const py::dtype& dtype, Shape shape) {
  const py::array zeros = new_array(dtype, std::move(shape));
  fill_with_zeros(zeros);
  return zeros;
}

// The array itself if it is dense and row-major, or else such a copy.
py::array dense_array(const py::array& array);

template <class T>
ArrayOf<T> dense(const ArrayOf<T>& array) {
  return py::reinterpret_steal<ArrayOf<T>>(dense_array(array).release());
}

inline MaybeFloats dense(const MaybeFloats& array) { return array ? dense(*array) : array; }

// Dropout's seed: a number or, so that a Program can draw anew for each run, an array of one.
class Seed {
 public:
  explicit Seed(const py::object& source);
  uint64_t value() const { return place_ ? *place_ : number_; }

 private:
  uint64_t number_ = 0;
  const uint64_t* place_ = nullptr;
};

// Broadcasts operands against each other, and plans the fewest loops that visit them.
class WalkBuilder {
 public:
  void add_input(const py::array& array);
  void add_operand(py::handle float32_array_or_number);

  // The inputs must broadcast to its shape.
  void add_output(const py::array& array);

  // Adds a new output, whose dimensions lie in memory in the order of the inputs' as in PyTorch.
  py::array add_new_output(const py::dtype& dtype);

  // That order, from the innermost dimension out.
  void memory_order(int* order) const;

  // Runs kernel(walk, args...) unless there is nothing to visit.
  template <class Kernel, class... Args>
  void run(Kernel kernel, const Args&... args) const {
    Walk walk;
    if (const int64_t elements = plan(walk)) launch(elements, kernel, walk, args...);
  }

 private:
  int64_t plan(Walk& walk) const;

  // Dimensions count from the last, so that operands of any rank line up.
  int dims_ = 0, operands_ = 0;
  int64_t shape_[kMaxDims];
  int64_t strides_[kMaxDims][kMaxOperands];
  void* data_[kMaxOperands];
  float numbers_[kMaxOperands];
};

}  // namespace zgrad

template <class T>
struct pybind11::detail::handle_type_name<zgrad::ArrayOf<T>> {
  static constexpr auto name =
      const_name("ndarray[") + npy_format_descriptor<T>::name + const_name("]");
};
