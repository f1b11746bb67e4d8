// Adding routines to a plan. This is part of nnpa.cpp's unit.
#pragma once

#include "bindings/arrays.h"
#include "nnpa/routines/routines.h"

namespace zgrad::nnpa {

// A method that adds the step which `make` returns.
template <class... Args>
auto adding(Step (*make)(Args...)) {
  return [=](Plan& plan, Args... args) { plan.steps.push_back(make(args...)); };
}

inline void bind_routines(py::module_& module, py::class_<Plan, std::shared_ptr<Plan>>& plans) {
  py::class_<AttentionProblem>(module, "AttentionProblem", py::is_final())
      .def(py::init<Function, Function, Function, int64_t, int64_t, int64_t, bool, float, double,
                    int, int, int, std::array<int64_t, 4>, int, int>());
  py::class_<Int8Problem>(module, "Int8Problem", py::is_final())
      .def(py::init<Function, int64_t, int64_t, int64_t, std::array<int64_t, 2>, int, int, int, int,
                    int, int>());
  plans.def("attention", adding(attention))
      .def("attention_backward", adding(attention_backward))
      .def("int8_linear", adding(int8_linear))
      .def("join_columns", adding(join_columns))
      .def("check_largest", adding(check_largest))
      .def("check_rows", adding(check_rows));
}

}  // namespace zgrad::nnpa
