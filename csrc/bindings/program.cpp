#include "bindings/program.h"

#include <unistd.h>

#include "bindings/arrays.h"
#include "bindings/bindings.h"

namespace zgrad {

InterpreterUnlocked::~InterpreterUnlocked() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    // Python is exiting, and ends this daemon thread by unwinding it. That would abort the process,
    // so wait for the exit instead.
    for (;;) pause();
  }
}

namespace {

// Calls `function`, whose launches join the program and whose new arrays come from `allocate`. The
// caller must keep all the memory that they use for as long as the program may run.
py::object capture_call(Program& program, py::object allocate, const py::function& function) {
  require(!capture, "one capture at a time");
  const auto finish = [](Program* captured) {
    capture = nullptr;
    captured->allocate = {};
  };
  const std::unique_ptr<Program, decltype(finish)> scope(capture = &program, finish);
  program.allocate = std::move(allocate);
  return function();
}

void run_launches(const Program& program, size_t begin, size_t end) {
  require(begin <= end && end <= program.launches.size(), "launches that exist");
  const InterpreterUnlocked unlocked;
  for (size_t i = begin; i < end; ++i) program.launches[i]();
}

}  // namespace

void bind_program(py::module_& module) {
  py::class_<Program>(module, "Program", py::is_final())
      .def(py::init<>())
      .def("__len__", [](const Program& program) { return program.launches.size(); })
      .def("capture", capture_call)
      .def("run", run_launches);
}

}  // namespace zgrad
