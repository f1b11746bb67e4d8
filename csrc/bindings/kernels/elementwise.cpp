// Kernels that take arrays of any shape and strides: maps, copies, reductions and the optimizer.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <utility>

#include "bindings/bindings.h"
#include "bindings/formats.h"

namespace zgrad {
namespace {

// Takes the inputs, each an array or a number, and optionally the outputs after them.
py::object run_map(int index, const py::args& operands) {
  const MapKernel& kernel = kernels().maps[index];
  const int given = static_cast<int>(operands.size());
  require(given == kernel.inputs || given == kernel.inputs + kernel.outputs, "all its operands");

  WalkBuilder walk;
  for (int i = 0; i < kernel.inputs; ++i) walk.add_operand(operands[i]);
  py::tuple outputs(kernel.outputs);
  for (int i = 0; i < kernel.outputs; ++i) {
    if (given == kernel.inputs) {
      outputs[i] = walk.add_new_output(py::dtype::of<float>());
    } else {
      outputs[i] = operands[kernel.inputs + i];
      walk.add_output(Floats(outputs[i]));
    }
  }
  walk.run(kernel.run);
  return kernel.outputs == 1 ? py::object(outputs[0]) : py::object(outputs);
}

template <class Kernel, class Option>
void transfer(const py::array& target, const py::array& source, Kernel kernel, Option option) {
  require(is_plain(target.dtype()) && is_plain(source.dtype()), "plain dtypes");
  WalkBuilder walk;
  walk.add_input(source);
  walk.add_output(target);
  walk.run(kernel, option);
}

void copy(const py::array& target, const py::array& source) {
  require(target.itemsize() == source.itemsize(), "items of one size");
  transfer(target, source, kernels().copy, static_cast<int>(target.itemsize()));
}

void cast(const py::array& target, const py::array& source, bool bfloat16) {
  const bool narrowing = source.itemsize() == 4;
  require(target.itemsize() * source.itemsize() == 8 && (narrowing || source.itemsize() == 2),
          "one 16-bit and one 32-bit array");
  const Cast down = bfloat16 ? Cast::kFloatToBFloat16 : Cast::kFloatToFloat16;
  const Cast up = bfloat16 ? Cast::kBFloat16ToFloat : Cast::kFloat16ToFloat;
  transfer(target, source, kernels().cast, narrowing ? down : up);
}

// Keeps the axes, with size 1. Each run of neighbouring axes takes one pass.
Floats reduce_wide(const py::array& input, const std::vector<int>& axes, const std::string& name) {
  static const std::map<std::string, Reduction> kReductions = {
      {"sum", Reduction::kSum},
      {"sum_of_squares", Reduction::kSumOfSquares},
      {"amax", Reduction::kMax},
      {"amin", Reduction::kMin}};
  require(kReductions.count(name), "a known reduction");
  Reduction reduction = kReductions.at(name);

  const int dims = static_cast<int>(input.ndim());
  std::vector<bool> pending(dims);
  for (const int axis : axes) {
    require(axis >= 0 && axis < dims, "axes that exist");
    pending[axis] = true;
  }
  py::array x = dense_array(input);
  do {  // at least once, since the result must be fresh
    Shape shape = shape_of(x);
    int64_t inner = 1, length = 1, outer = 1;
    int d = dims - 1;
    for (; d >= 0 && !pending[d]; --d) inner *= shape[d];
    for (; d >= 0 && (pending[d] || shape[d] == 1); --d) {
      length *= std::exchange(shape[d], 1);
      pending[d] = false;
    }
    for (; d >= 0; --d) outer *= shape[d];
    const Floats out = new_floats(shape);
    launch(x.size(), kernels().reduce,
           ReduceArgs{reduction, outer, length, inner, items_of(x), out.items()});
    x = out;
    if (reduction == Reduction::kSumOfSquares) reduction = Reduction::kSum;
  } while (std::find(pending.begin(), pending.end(), true) != pending.end());
  return x;
}

double element(const Items& x, int64_t index) {
  if (x.format == Format::kFloat) return static_cast<const float*>(x.data)[index];
  const uint32_t bits = uint32_t{static_cast<const uint16_t*>(x.data)[index]} << 16;
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// The sums of a dense array down to the shape `kept`, in double.
std::vector<double> precise_sums(const Items& x, const Shape& shape, const Shape& kept) {
  Shape steps(shape.size()), index(shape.size());  // a step is through the sums
  int64_t count = 1, size = 1, at = 0;
  for (size_t d = shape.size(); d--; count *= kept[d], size *= shape[d])
    steps[d] = kept[d] == 1 ? 0 : count;
  std::vector<double> sums(count);
  for (int64_t i = 0; i < size; ++i) {
    sums[at] += element(x, i);
    for (size_t d = shape.size(); d--; at -= std::exchange(index[d], 0) * steps[d]) {
      at += steps[d];
      if (++index[d] < shape[d]) break;
    }
  }
  return sums;
}

py::array reduce(const py::array& x, const std::vector<int>& axes, const std::string& name) {
  return in_format_of(x, reduce_wide(x, axes, name));
}

// The sum over `divisor`. One that overflows on the way is taken again.
py::array sum(const py::array& input, const std::vector<int>& axes, double divisor) {
  const py::array x = dense_array(input);
  const Floats sums = reduce_wide(x, axes, "sum");
  launch(sums.size(), [divisor, items = items_of(x), shape = shape_of(x), kept = shape_of(sums),
                       out = sums.items(), count = sums.size()] {
    const auto overflowed = [=](int64_t i) { return !(std::abs(out[i]) <= FLT_MAX); };
    int any = 0;
    for (int64_t i = 0; i < count; ++i) any |= overflowed(i);
    const float rounded = static_cast<float>(divisor);
    if (rounded != 1)
      for (int64_t i = 0; i < count; ++i) out[i] /= rounded;
    if (!any) return;
    const std::vector<double> precise = precise_sums(items, shape, kept);
    for (int64_t i = 0; i < count; ++i)
      if (overflowed(i)) out[i] = static_cast<float>(precise[i] / divisor);
  });
  return in_format_of(x, sums);
}

// `settings` holds AdamWArgs's fields after the step, in order.
void adamw_step(const Floats& parameter, const Floats& average, const Floats& square_average,
                const Floats& steps, const Floats& grad, const ArrayOf<double>& settings) {
  require(steps.size() == 1 && steps.writeable(), "one writable count of steps");
  require(shape_of(settings) == Shape{7} && settings.step(0) == 1, "seven settings");
  WalkBuilder walk;
  for (const Floats* input : {&parameter, &average, &square_average, &grad}) walk.add_input(*input);
  for (const Floats* output : {&parameter, &average, &square_average}) walk.add_output(*output);
  float* const step = steps.items();
  launch(1, [step] { ++*step; });
  walk.run([step, kernel = kernels().adamw_step, x = settings.items()](const Walk& planned) {
    kernel(planned, AdamWArgs{*step, x[0], x[1], x[2], x[3], x[4], x[5], x[6] != 0});
  });
}

// The root of the sum of each array's sum of squares. If those leave the range of floats, they are
// taken again in double.
Floats joint_norm(const py::args& arrays) {
  struct Part {
    const float *items, *squares;
    int64_t count;
  };
  std::vector<Floats> held;
  std::vector<Part> parts;
  for (const py::handle each : arrays) {
    const Floats array = dense(Floats(py::reinterpret_borrow<py::object>(each)));
    std::vector<int> axes(array.ndim());
    std::iota(axes.begin(), axes.end(), 0);
    const Floats squares = reduce_wide(array, axes, "sum_of_squares");
    held.insert(held.end(), {array, squares});
    parts.push_back({array.items(), squares.items(), array.size()});
  }
  const Floats norm = new_floats({});
  launch(1, [parts, out = norm.items()] {
    double total = 0;
    for (const Part& part : parts) total += *part.squares;
    if (total < 0x1p-90 || std::isinf(total)) {
      total = 0;
      for (const Part& part : parts)
        for (int64_t i = 0; i < part.count; ++i) total += double{part.items[i]} * part.items[i];
    }
    *out = static_cast<float>(std::sqrt(total));
  });
  return norm;
}

}  // namespace

void bind_elementwise(py::module_& module) {
  py::dict maps;
  for (int index = 0; index < kernels().map_count; ++index) {
    maps[kernels().maps[index].name] =
        py::cpp_function([index](const py::args& operands) { return run_map(index, operands); });
  }
  module.attr("maps") = maps;
  module.def("copy", copy);
  module.def("cast", cast);
  module.def("reduce", reduce);
  module.def("sum", sum, py::arg("x"), py::arg("axes"), py::arg("divisor") = 1.0);
  module.def("joint_norm", joint_norm);
  module.def("adamw_step", adamw_step);
}

}  // namespace zgrad
