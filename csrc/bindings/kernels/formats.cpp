// Elementwise kernels on bfloat16, and lookups in compressed tables.
#include "bindings/formats.h"

#include "bindings/bindings.h"

namespace zgrad {
namespace {

// Like the function in `maps`, but any array may be bfloat16. New outputs are of `dtype`.
py::object run_half_map(int index, const py::dtype& dtype, const py::args& operands) {
  HalfMapArgs args{kernels().maps[index], {}};
  const int inputs = args.kernel.inputs, outputs = args.kernel.outputs;
  const int given = static_cast<int>(operands.size());
  require(given == inputs || given == inputs + outputs, "all its operands");

  WalkBuilder walk;
  const auto noted = [&](int position, const py::array& array) {
    args.is_half[position] = format_of(array) == Format::kBFloat16;
    return array;
  };
  for (int i = 0; i < inputs; ++i) args.is_half[i] = add_number_or_items(walk, operands[i]);
  py::tuple results(outputs);
  for (int i = inputs; i < inputs + outputs; ++i) {
    if (given == inputs) {
      results[i - inputs] = noted(i, walk.add_new_output(dtype));
    } else {
      results[i - inputs] = operands[i];
      walk.add_output(noted(i, operands[i]));
    }
  }
  walk.run(kernels().half_map, args);
  return outputs == 1 ? py::object(results[0]) : py::object(results);
}

Floats expand_rows(const py::array& codes, const MaybeFloats& scales, const Indices& indices,
                   int64_t width) {
  const Compressed table(codes, scales, width);
  const Indices ids = dense(indices);
  Shape shape = shape_of(ids);
  shape.push_back(width);
  const Floats out = new_floats(shape);
  launch(out.size(), kernels().expand_rows,
         ExpandArgs{ids.size(), table.rows, width, ids.items(), table.matrix, out.items()});
  return out;
}

}  // namespace

void bind_formats(py::module_& module) {
  py::dict maps;
  for (int index = 0; index < kernels().map_count; ++index) {
    maps[kernels().maps[index].name] =
        py::cpp_function([index](const py::dtype& dtype, const py::args& operands) {
          return run_half_map(index, dtype, operands);
        });
  }
  module.attr("half_maps") = maps;
  module.def("expand_rows", expand_rows);
}

}  // namespace zgrad
