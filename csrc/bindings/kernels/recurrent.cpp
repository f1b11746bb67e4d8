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

// Holds the dense copies that its arguments point into.
struct Scan {
  const Floats state, value, query, key, decay;
  const MaybeFloats a, b;

  ScanArgs args() const {
    const Shape keys = shape_of(query);
    require(keys.size() == 4 && shape_of(key) == keys && shape_of(decay) == keys &&
                (a && b ? shape_of(*a) == keys && shape_of(*b) == keys : !a && !b),
            "operands of the queries' four dimensions");
    const int64_t rows = last_size(value);
    require(shape_of(value) == Shape{keys[0], keys[1], keys[2], rows} &&
                shape_of(state) == Shape{keys[0], keys[2], rows, keys[3]},
            "a value for each query, and a state for each head");
    return {keys[0],     keys[1],       keys[2],          keys[3],
            rows,        state.items(), value.items(),    query.items(),
            key.items(), decay.items(), items_or_null(a), items_or_null(b)};
  }
};

py::tuple linear_scan(const Floats& state, const Floats& value, const Floats& query,
                      const Floats& key, const Floats& decay, const MaybeFloats& a,
                      const MaybeFloats& b) {
  const Scan scan{dense(state), dense(value), dense(query), dense(key),
                  dense(decay), dense(a),     dense(b)};
  const Floats out = new_floats(shape_of(value)), last = new_floats(shape_of(state));
  launch(value.size() * last_size(key), kernels().linear_scan, scan.args(), out.items(),
         last.items());
  return py::make_tuple(out, last);
}

py::tuple linear_scan_backward(const Floats& grad_out, const Floats& grad_last, const Floats& state,
                               const Floats& value, const Floats& query, const Floats& key,
                               const Floats& decay, const MaybeFloats& a, const MaybeFloats& b) {
  require(shape_of(grad_out) == shape_of(value) && shape_of(grad_last) == shape_of(state),
          "gradients of the results' shapes");
  const Scan scan{dense(state), dense(value), dense(query), dense(key),
                  dense(decay), dense(a),     dense(b)};
  const Floats out = dense(grad_out), last = dense(grad_last);
  const Floats of_state = new_floats(shape_of(state)), of_value = new_floats(shape_of(value));
  MaybeFloats sums[5];
  for (int i = 0; i < (a ? 5 : 3); ++i) fill_with_zeros(sums[i].emplace(new_floats(shape_of(key))));
  launch(value.size() * last_size(key), kernels().linear_scan_backward, scan.args(),
         ScanGradients{out.items(), last.items(), of_state.items(), of_value.items(),
                       sums[0]->items(), sums[1]->items(), sums[2]->items(), items_or_null(sums[3]),
                       items_or_null(sums[4])});
  return py::make_tuple(of_state, of_value, sums[0], sums[1], sums[2], sums[3], sums[4]);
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
  module.def("linear_scan", linear_scan);
  module.def("linear_scan_backward", linear_scan_backward);
}

}  // namespace zgrad
