#include <initializer_list>
#include <utility>

#include "bindings/arrays.h"
#include "bindings/bindings.h"

namespace zgrad {
namespace {

// Each input comes with its number of gates, and the last has one. Returns new arrays with the
// `output_gates`.
py::tuple run_step(void (*kernel)(const StepArgs&),
                   std::initializer_list<std::pair<const Floats&, int>> inputs,
                   std::initializer_list<int> output_gates) {
  const Floats& state = (inputs.end() - 1)->first;
  require(state.ndim() == 2, "a matrix of states");
  StepArgs args{state.shape()[0], state.shape()[1], {}, {}};
  std::vector<Floats> held;
  for (const auto& [array, gates] : inputs) {
    require(shape_of(array) == Shape{args.rows, gates * args.width},
            "a column for each gate's unit");
    const Floats& rows = held.emplace_back(array.step(1) == 1 ? array : dense(array));
    args.in[held.size() - 1] = {rows.items(), rows.step(0)};
  }
  py::tuple outputs(output_gates.size());
  for (size_t i = 0; i < output_gates.size(); ++i) {
    const Floats out = new_floats({args.rows, output_gates.begin()[i] * args.width});
    args.out[i] = out.items();
    outputs[i] = out;
  }
  launch(8 * state.size(), kernel, args);
  return outputs;
}

}  // namespace

void bind_recurrent(py::module_& module) {
  using In = const Floats&;
  module.def("lstm_step", [](In projected, In recurrent, In cell) {
    return run_step(kernels().lstm_step, {{projected, 4}, {recurrent, 4}, {cell, 1}}, {1, 1, 5});
  });
  module.def("lstm_step_backward", [](In grad_hidden, In grad_cell, In saved, In cell) {
    return run_step(kernels().lstm_step_backward,
                    {{grad_hidden, 1}, {grad_cell, 1}, {saved, 5}, {cell, 1}}, {4, 1});
  });
  module.def("gru_step", [](In projected, In recurrent, In hidden) {
    return run_step(kernels().gru_step, {{projected, 3}, {recurrent, 3}, {hidden, 1}}, {1, 4});
  });
  module.def("gru_step_backward", [](In grad, In saved, In hidden) {
    return run_step(kernels().gru_step_backward, {{grad, 1}, {saved, 4}, {hidden, 1}}, {3, 3, 1});
  });
}

}  // namespace zgrad
