"""Which Python objects can be looked into, and which code has no effect but its result."""

import array
import collections
import functools
import operator
import re
import sys
import types
import weakref
from typing import Any

import numpy as np

from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Size, device

_Types = tuple[type, ...]

UNCHANGING: _Types = (type(None), bool, int, float, complex, str, bytes, range, type(...))
UNCHANGING += (DType, Size, device, np.number, np.bool_, np.dtype)

# The rest of these tables is about the native types from which all classes descend.
INERT: _Types = (*UNCHANGING, type(NotImplemented), np.ufunc, re.Pattern, BaseException)
INERT += (types.CodeType, types.GenericAlias, types.UnionType)
INERT += (types.MemberDescriptorType, types.GetSetDescriptorType, types.ClassMethodDescriptorType)
INERT += (types.MethodDescriptorType, types.WrapperDescriptorType)
INERT += (type(sys.version_info), type(sys.float_info))
INERT += (type(vars(collections.namedtuple("Tuple", "field"))["field"]),)
MAPPINGS = (dict, types.MappingProxyType)
COLLECTIONS: _Types = (list, set, collections.deque, type({0: 0}.keys()), type({0: 0}.values()))
ARRAYS = (np.ndarray, bytearray, array.array, memoryview)
CACHE = type(functools.cache(int))
CACHE_LINK = "_lru_list_elem"  # whose key and result the cache holds too
# What each of these passes on to whoever calls or reads it.
PARTS: dict[type, Any] = {
    object: lambda _: (),
    types.SimpleNamespace: lambda _: (),
    tuple: tuple.__iter__,
    frozenset: frozenset.__iter__,
    slice: operator.attrgetter("start", "stop", "step"),
    property: operator.attrgetter("fget", "fset", "fdel"),
    staticmethod: lambda method: (method.__func__,),
    classmethod: lambda method: (method.__func__,),
    types.MethodType: operator.attrgetter("__func__", "__self__"),
    types.MethodWrapperType: lambda method: (method.__self__,),
    functools.partial: operator.attrgetter("func", "args", "keywords"),
    weakref.ref: lambda reference: (reference(),),
    operator.itemgetter: lambda _: (),
    operator.attrgetter: lambda _: (getattr,),
    operator.methodcaller: lambda _: (getattr,),
}
# Code that has one of these can get at attributes without naming them.
REFLECTIVE: tuple[object, ...] = (getattr, hasattr, setattr, delattr, vars, dir)
REFLECTIVE += (operator.attrgetter, operator.methodcaller)
REFLECTIVE_NAMES = {"__dict__", "__getattribute__", "__reduce__", "__reduce_ex__", "__getstate__"}
REFLECTIVE_NAMES |= {"format", "format_map"}
# By these, code can know an object again without holding it.
IDENTIFYING = (id, hash, weakref.ref)
OF_CONTAINERS = ("collections", "collections.abc", "weakref", "_weakrefset")  # standard modules
# The methods by which code changes a container.
CHANGING = {"__setitem__", "add", "append", "appendleft", "clear", "discard", "extend", "insert"}
CHANGING |= {"pop", "popitem", "popleft", "remove", "reverse", "setdefault", "sort", "update"}

_PURE_MODULES = {"abc", "bisect", "builtins", "cmath", "collections", "functools", "heapq"}
_PURE_MODULES |= {"itertools", "math", "numpy", "operator", "sre", "struct", "types", "typing"}
_PURE_MODULES |= {"weakref", "zgrad"}
_IMPURE = {"__import__", "breakpoint", "eval", "exec", "globals", "input", "open", "print"}
_IMPURE |= {"fromfile", "fromregex", "genfromtxt", "load", "loadtxt", "memmap", "save", "savetxt"}
_IMPURE |= {"savez", "savez_compressed", "set_printoptions", "seterr"}
# These parts of zgrad use files or keep a position in them, and do not tell the recorder.
_WATCHED_PARTS = ("formats", "data", "utils.data", "training", "cli")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_own(module: object) -> bool:
    """Whether a module of this name tells the recorder what its code does."""
    package, _, part = str(module).partition(".")
    return package == "zgrad" and not part.startswith(_WATCHED_PARTS)


def is_numerical(module: object) -> bool:
    """Whether it is a part of NumPy that only computes."""
    return str(module).partition(".")[0] == "numpy" and "random" not in str(module)


def is_standard(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in sys.stdlib_module_names or package.startswith("namedtuple_")


def is_pure(function: Any) -> bool:
    """For a native function or class, or any of NumPy's."""
    module = str(function.__module__)
    is_known = module.partition(".")[0].lstrip("_") in _PURE_MODULES and "random" not in module
    return is_known and function.__name__ not in _IMPURE


def is_native(cls: type) -> bool:
    if cls.__flags__ & _HEAP_TYPE and not cls.__flags__ & _IMMUTABLE_TYPE:
        return isinstance(vars(cls).get("__new__"), types.BuiltinFunctionType)
    return True
