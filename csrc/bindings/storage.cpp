// Storage: the memory behind arrays, with a count of the writes to it.
//
// A Storage is the `base` at the end of a NumPy array's chain, so every view that NumPy makes of
// the array leads back to it. It is a plain CPython type because each op makes one.
#include <Python.h>
#include <structmember.h>

#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "bindings/residence.h"
#include "runtime/memory.h"

namespace zgrad {
namespace {

struct Storage {
  PyObject ob_base;
  char* data;
  long long bytes;
  long long version;
  long long aliases;  // NumPy arrays through which users can write uncounted
  long long serial;   // larger than any older Storage's
  long long
      rebinds;       // times that a tensor over it has moved away, or been frozen, thawed or hooked
  PyObject* lender;  // the foreign array that owns `data`; null if our allocator does
  PyObject* copies;  // the contents as 8-bit codes
  PyObject* pending;  // while the contents lie in a compiled step's memory, what fetches them
  std::shared_ptr<nnpa::Residence>* residence;  // null until the NNPA has had to do with it
};

PyTypeObject* storage_type;

void destroy_storage(PyObject* object) {
  const Storage* storage = reinterpret_cast<Storage*>(object);
  Py_XDECREF(storage->copies);
  Py_XDECREF(storage->pending);
  delete storage->residence;
  if (storage->lender) {
    Py_DECREF(storage->lender);
  } else if (storage->data) {
    release(storage->data, storage->bytes);
  }
  PyObject_Free(object);
  Py_DECREF(storage_type);
}

bool is_on_device(const Storage& storage) {
  return storage.residence && (*storage.residence)->is_pending();
}

void fetch(const Storage& storage) {
  if (!is_on_device(storage)) return;
  const InterpreterUnlocked unlocked;
  (*storage.residence)->fetch();
}

PyObject* get_is_on_device(PyObject* self, void*) {
  return PyBool_FromLong(is_on_device(*reinterpret_cast<Storage*>(self)));
}

PyObject* forget_copies(PyObject* self, PyObject*) {
  Storage& storage = *reinterpret_cast<Storage*>(self);
  if (storage.residence) (*storage.residence)->forget();
  Py_CLEAR(storage.copies);
  Py_RETURN_NONE;
}

py::object define_storage_type() {
  static PyMemberDef members[] = {
      {"version", T_LONGLONG, offsetof(Storage, version), 0, nullptr},
      {"aliases", T_LONGLONG, offsetof(Storage, aliases), 0, nullptr},
      {"serial", T_LONGLONG, offsetof(Storage, serial), READONLY, nullptr},
      {"rebinds", T_LONGLONG, offsetof(Storage, rebinds), 0, nullptr},
      {"lender", T_OBJECT, offsetof(Storage, lender), READONLY, nullptr},
      {"copies", T_OBJECT, offsetof(Storage, copies), 0, nullptr},
      {"pending", T_OBJECT, offsetof(Storage, pending), 0, nullptr},
      {"nbytes", T_LONGLONG, offsetof(Storage, bytes), READONLY, nullptr},
      {}};
  static PyGetSetDef properties[] = {{"is_on_device", get_is_on_device, nullptr, nullptr, nullptr},
                                     {}};
  static PyMethodDef methods[] = {{"forget_copies", forget_copies, METH_NOARGS, nullptr}, {}};
  static PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(destroy_storage)},
                                {Py_tp_members, members},
                                {Py_tp_getset, properties},
                                {Py_tp_methods, methods},
                                {}};
  static PyType_Spec spec = {"zgrad.backends._native.Storage", sizeof(Storage), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  PyObject* type = PyType_FromSpec(&spec);
  if (!type) throw py::error_already_set();
  storage_type = reinterpret_cast<PyTypeObject*>(type);
  return py::reinterpret_borrow<py::object>(type);
}

Storage& fields(const py::object& storage) { return *reinterpret_cast<Storage*>(storage.ptr()); }

py::object new_storage() {
  PyObject* storage = PyType_GenericAlloc(storage_type, 0);
  if (!storage) throw py::error_already_set();
  static long long serials = 0;
  reinterpret_cast<Storage*>(storage)->serial = ++serials;
  return py::reinterpret_steal<py::object>(storage);
}

// Null if the array was not made or adopted here.
Storage* find_storage(const py::handle array) {
  PyObject* base = array.ptr();
  while (base && py::isinstance<py::array>(base)) base = py::detail::array_proxy(base)->base;
  return base && Py_TYPE(base) == storage_type ? reinterpret_cast<Storage*>(base) : nullptr;
}

Storage& storage_of(const py::array& array) {
  Storage* const storage = find_storage(array);
  require(storage, "an array that has a Storage");
  return *storage;
}

Shape strides_of(const py::array& array) {
  return {array.strides(), array.strides() + array.ndim()};
}

// Bytes from an array's first element to the end of its last.
int64_t span(const Shape& shape, const Shape& strides, int64_t item_bytes) {
  require(shape.size() == strides.size(), "a stride for each dimension");
  int64_t bytes = item_bytes;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 0) return 0;
    int64_t reach;
    require(shape[d] > 0 && (strides[d] >= 0 || shape[d] == 1) &&
                !__builtin_mul_overflow(shape[d] - 1, strides[d], &reach) &&
                !__builtin_add_overflow(bytes, reach, &bytes),
            "sizes and strides that are neither negative nor absurd");
  }
  return bytes;
}

// The same elements over another base.
py::array rebased(const py::array& array, const py::object& base, bool writable) {
  const py::array result(array.dtype(), shape_of(array), strides_of(array), array.data(), base);
  if (!writable) result.attr("setflags")(false);
  return result;
}

// The same memory under a new Storage, which knows nothing of any that the array has.
py::array alias(const py::array& array, bool writable) {
  const py::object storage = new_storage();
  fields(storage).bytes = span(shape_of(array), strides_of(array), array.itemsize());
  fields(storage).lender = array.inc_ref().ptr();
  fields(storage).data = static_cast<char*>(const_cast<void*>(array.data()));
  return rebased(array, storage, writable);
}

py::array adopt(const py::array& array, bool writable) {
  return find_storage(array) ? array : alias(array, writable);
}

// An array for users, which its Storage counts as an alias until it and all its views are gone.
py::array lend(const py::array& array) {
  Storage& storage = storage_of(array);
  const py::capsule loan(
      static_cast<const void*>(&storage), +[](void* lent) {
        --static_cast<Storage*>(lent)->aliases;
        Py_DECREF(static_cast<PyObject*>(lent));
      });
  Py_INCREF(&storage);
  ++storage.aliases;
  return rebased(array, loan, array.writeable());
}

// Every op calls these two, so they do without pybind11's wrapping.

PyObject* storage_or_none(PyObject*, PyObject* array) {
  Storage* const storage = find_storage(array);
  return Py_NewRef(storage ? &storage->ob_base : Py_None);
}

PyObject* storage_or_error(PyObject*, PyObject* array) {
  if (Storage* const storage = find_storage(array)) return Py_NewRef(&storage->ob_base);
  return PyErr_Format(PyExc_ValueError, "expected an array that has a Storage");
}

int64_t byte_offset(const py::array& array) {
  return static_cast<const char*>(array.data()) - storage_of(array).data;
}

py::array restride(const py::array& array, const Shape& shape, const Shape& strides,
                   int64_t offset) {
  require(is_plain(array.dtype()), "a plain dtype");
  const int64_t bytes = span(shape, strides, array.itemsize());
  const int64_t before = byte_offset(array), after = storage_of(array).bytes - before;
  require(bytes == 0 || (offset >= -before && offset <= after - bytes),
          "a view that stays inside its storage");
  return {array.dtype(), shape, strides,
          static_cast<const char*>(array.data()) + (bytes ? offset : 0), array};
}

}  // namespace

PyObject* signature(PyObject*, PyObject* arguments) {
  if (!PyTuple_Check(arguments)) return PyErr_Format(PyExc_TypeError, "expected a tuple");
  const Py_ssize_t count = PyTuple_GET_SIZE(arguments);
  PyObject* const key = PyBytes_FromStringAndSize(nullptr, count);
  for (Py_ssize_t i = 0; key && i < count; ++i) {
    PyObject* const argument = PyTuple_GET_ITEM(arguments, i);
    PyBytes_AS_STRING(key)[i] = 0;
    if (!py::isinstance<py::array>(argument)) continue;
    const Storage* const storage = find_storage(argument);
    if (storage && ((storage->pending && storage->pending != Py_None) || is_on_device(*storage))) {
      Py_DECREF(key);
      Py_RETURN_NONE;
    }
    const int dtype = py::reinterpret_borrow<py::array>(argument).dtype().num();
    PyBytes_AS_STRING(key)[i] = static_cast<char>(1 + dtype);
  }
  return key;
}

const std::shared_ptr<nnpa::Residence>& residence_of(const py::array& array) {
  Storage& storage = storage_of(array);
  if (!storage.residence) {
    storage.residence = new auto(std::make_shared<nnpa::Residence>(
        storage.data, storage.bytes, storage.version, storage.aliases));
  }
  return *storage.residence;
}

int64_t span_of(const py::array& array) {
  return span(shape_of(array), strides_of(array), array.itemsize());
}

void fetch_from_device(py::handle argument) {
  if (const Storage* const storage = find_storage(argument)) fetch(*storage);
}

bool count_writes(PyObject* arguments, int count) {
  for (int i = 0; i < count && i < PyTuple_GET_SIZE(arguments); ++i) {
    PyObject* const storage = storage_or_error(nullptr, PyTuple_GET_ITEM(arguments, i));
    if (!storage) return false;
    ++reinterpret_cast<Storage*>(storage)->version;
    Py_DECREF(storage);
  }
  return true;
}

py::array new_array(const py::dtype& dtype, Shape shape, const int* order) {
  const int dims = static_cast<int>(shape.size());
  require(dims <= kMaxDims && is_plain(dtype), "a plain dtype and at most 64 dimensions");
  Shape strides(dims);
  int64_t bytes = dtype.itemsize();
  bool empty = false;
  for (int i = 0; i < dims; ++i) {
    const int d = order ? order[i] : dims - 1 - i;
    require(shape[d] >= 0, "sizes that are not negative");
    strides[d] = bytes;
    empty |= shape[d] == 0;
    if (shape[d] && __builtin_mul_overflow(bytes, shape[d], &bytes)) throw std::bad_alloc();
  }
  const py::object storage = new_storage();
  fields(storage).bytes = empty ? 0 : bytes;
  if (capture) {
    ArrayOf<uint8_t> block(capture->allocate(fields(storage).bytes));
    require(block.size() >= fields(storage).bytes, "as many bytes as it asked for");
    require_dense_target(block);
    fields(storage).data = reinterpret_cast<char*>(block.items());
    fields(storage).lender = block.release().ptr();
  } else {
    fields(storage).data = static_cast<char*>(allocate(fields(storage).bytes));
  }
  return {dtype, std::move(shape), std::move(strides), fields(storage).data, storage};
}

void bind_storage(py::module_& module) {
  module.attr("Storage") = define_storage_type();
  static PyMethodDef unwrapped[] = {{"storage_of", storage_or_error, METH_O, nullptr},
                                    {"find_storage", storage_or_none, METH_O, nullptr},
                                    {"signature", signature, METH_O, nullptr},
                                    {}};
  if (PyModule_AddFunctions(module.ptr(), unwrapped)) throw py::error_already_set();
  module.def("fetch", fetch_from_device);
  module.def("adopt", adopt);
  module.def("alias", alias);
  module.def("lend", lend);
  module.def("byte_offset", byte_offset);
  module.def("restride", restride);
  module.def("empty", [](Shape shape, const py::dtype& dtype) {
    return new_array(dtype, std::move(shape));
  });
  module.def("empty_like", [](const py::array& array, const py::dtype& dtype) {
    WalkBuilder walk;
    walk.add_input(array);
    return walk.add_new_output(dtype);
  });
}

}  // namespace zgrad
