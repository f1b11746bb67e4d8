// The common case of a kernel call, which in Python would cost more than a small kernel does.
#include <Python.h>
#include <structmember.h>

#include "bindings/arrays.h"
#include "bindings/bindings.h"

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

// Null unless the call was placed before, and nothing watches or diverts this thread's kernels.
py::object placed_run(const Shortcut& kernel, PyObject* args) {
  static PyObject* const kWatchers[] = {PyUnicode_InternFromString("recorder"),
                                        PyUnicode_InternFromString("accelerator"),
                                        PyUnicode_InternFromString("observers")};
  if (!kernel.context || !kernel.placements || !PyDict_Check(kernel.placements)) return {};
  for (PyObject* name : kWatchers)
    if (PyObject_IsTrue(attribute(kernel.context, name).ptr())) return {};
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
    const py::object run = keywords ? py::object() : placed_run(kernel, args);
    if (!run) return PyObject_Call(attribute(self, kGeneral).ptr(), args, keywords);
    if (!count_writes(args, kernel.writes)) return nullptr;
    return PyObject_Call(run.ptr(), args, nullptr);
  } catch (py::error_already_set& error) {
    error.restore();
    return nullptr;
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
  module.attr("Shortcut") = py::reinterpret_steal<py::object>(type);
}

}  // namespace zgrad
