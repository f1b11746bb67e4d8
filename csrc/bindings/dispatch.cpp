// The common case of a kernel call, which in Python would cost more than a small kernel does.
#include <Python.h>
#include <structmember.h>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "bindings/residence.h"
#include "runtime/threads.h"

namespace zgrad {
namespace {

// The base class of dispatch.Kernel, whose `_dispatch` does all that this does, and the rest.
struct Shortcut {
  PyObject ob_base;
  PyObject* context;     // backends/context.py's
  PyObject* placements;  // from a signature to a dispatch.Placement
  int writes;
};

py::object attribute(PyObject* object, PyObject* name) {
  PyObject* const value = PyObject_GetAttr(object, name);
  if (!value) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(value);
}

// All that decides a call's plan: its arrays' layouts, its other arguments and the thread count.
py::tuple problem(const py::tuple& args) {
  py::tuple key(args.size() + 1);
  key[0] = thread_count();
  for (size_t i = 0; i < args.size(); ++i) {
    key[i + 1] = args[i];
    if (!py::isinstance<py::array>(args[i])) continue;
    const py::array array(args[i]);
    py::ssize_t layout[1 + 2 * kMaxDims] = {array.dtype().num()};
    std::copy_n(array.strides(), array.ndim(),
                std::copy_n(array.shape(), array.ndim(), layout + 1));
    key[i + 1] =
        py::bytes(reinterpret_cast<char*>(layout), (1 + 2 * array.ndim()) * sizeof *layout);
  }
  return key;
}

// Whether the accelerator has said that it leaves such calls alone. See its `staying`.
bool stays_on_cpu(PyObject* kernel, PyObject* args, PyObject* context, PyObject* accelerator) {
  static PyObject* const kStaying = PyUnicode_InternFromString("staying");
  static PyObject* const kPhase = PyUnicode_InternFromString("phase");
  const py::dict kernels = attribute(accelerator, kStaying)[attribute(context, kPhase)];
  const auto arguments = py::reinterpret_borrow<py::tuple>(args);
  if (PyObject* const problems = PyDict_GetItem(kernels.ptr(), kernel))
    return py::reinterpret_borrow<py::object>(problems).contains(problem(arguments));
  for (const py::handle argument : arguments) fetch_from_device(argument);
  return true;
}

// Null unless the call was placed before, and nothing watches or diverts this thread's kernels.
py::object placed_run(PyObject* self, PyObject* args) {
  const Shortcut& kernel = *reinterpret_cast<Shortcut*>(self);
  static PyObject* const kWatchers[] = {PyUnicode_InternFromString("recorder"),
                                        PyUnicode_InternFromString("observers")};
  static PyObject* const kAccelerator = PyUnicode_InternFromString("accelerator");
  if (!kernel.context || !kernel.placements || !PyDict_Check(kernel.placements)) return {};
  for (PyObject* name : kWatchers)
    if (PyObject_IsTrue(attribute(kernel.context, name).ptr())) return {};
  const py::object accelerator = attribute(kernel.context, kAccelerator);
  if (!accelerator.is_none() && !stays_on_cpu(self, args, kernel.context, accelerator.ptr()))
    return {};
  const auto key = py::reinterpret_steal<py::object>(signature(nullptr, args));
  if (!key) throw py::error_already_set();
  PyObject* const placement = PyDict_GetItem(kernel.placements, key.ptr());
  if (!placement || !PyTuple_Check(placement) || PyTuple_GET_SIZE(placement) == 0) return {};
  return py::reinterpret_borrow<py::object>(PyTuple_GET_ITEM(placement, 0));
}

PyObject* call_kernel(PyObject* self, PyObject* args, PyObject* keywords) {
  static PyObject* const kGeneral = PyUnicode_InternFromString("_dispatch");
  try {
    const Shortcut& kernel = *reinterpret_cast<Shortcut*>(self);
    const py::object run = keywords ? py::object() : placed_run(self, args);
    if (!run) return PyObject_Call(attribute(self, kGeneral).ptr(), args, keywords);
    if (!count_writes(args, kernel.writes)) return nullptr;
    return PyObject_Call(run.ptr(), args, nullptr);
  } catch (py::error_already_set& error) {
    error.restore();
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

void destroy_shortcut(PyObject* self) {
  PyTypeObject* const type = Py_TYPE(self);
  Py_XDECREF(reinterpret_cast<Shortcut*>(self)->context);
  Py_XDECREF(reinterpret_cast<Shortcut*>(self)->placements);
  type->tp_free(self);
  Py_DECREF(type);
}

}  // namespace

void bind_dispatch(py::module_& module) {
  static PyMemberDef members[] = {
      {"_context", T_OBJECT, offsetof(Shortcut, context), 0, nullptr},
      {"_placements", T_OBJECT, offsetof(Shortcut, placements), 0, nullptr},
      {"writes", T_INT, offsetof(Shortcut, writes), 0, nullptr},
      {}};
  static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(call_kernel)},
                                {Py_tp_dealloc, reinterpret_cast<void*>(destroy_shortcut)},
                                {Py_tp_members, members},
                                {}};
  static PyType_Spec spec = {"zgrad.backends._native.Shortcut", sizeof(Shortcut), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  PyObject* const type = PyType_FromSpec(&spec);
  if (!type) throw py::error_already_set();
  module.def("problem", problem);
  module.attr("Shortcut") = py::reinterpret_steal<py::object>(type);
}

}  // namespace zgrad
