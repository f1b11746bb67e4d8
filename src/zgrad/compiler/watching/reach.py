"""The Python state that a step can get at, found by following the names that its code uses.

Code reaches an object that is older than the step only from a variable or an argument, through
containers and the attributes that it names. A line's names are followed before the line runs, so
each value is seen before the step could change it.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends.storage import find_storage
from zgrad.compiler.watching import kinds
from zgrad.compiler.watching.bytecode import Names, codes_in, names_by_line
from zgrad.compiler.watching.guards import Guards
from zgrad.compiler.watching.places import (
    MISSING,
    guard_array,
    guard_cache,
    guard_container,
    guard_variable,
)
from zgrad.core.generator import Generator
from zgrad.core.node import Node
from zgrad.core.tensor import Tensor
from zgrad.nn.module import Module
from zgrad.optim.optimizer import Optimizer
from zgrad.optim.schedules.base import LRScheduler

MOST_ITEMS = 100_000  # in all containers; an array counts one for each 32 bytes
# These tell the recorder how zgrad's code uses them, except for the attributes given here.
SELF_REPORTING: dict[type, set[str]] = {
    Tensor: {"_array", "_node"},
    Node: {"hooks"},
    Optimizer: set(),
    LRScheduler: set(),
    Generator: set(),
}


class _Holder(NamedTuple):
    """An object, a class or a Python module, as far as it has attributes."""

    where: str
    owner: Any
    table: Mapping[str, Any]
    unwatched: set[str]  # those that it had at first, less those that have been named since
    had: frozenset[str]
    is_read_by_own: bool  # so that the names in zgrad's code count too
    is_library: bool  # so that only what is spelled out counts


class Reach:
    def __init__(self, guards: Guards, is_exhaustive: bool = False) -> None:
        """If `is_exhaustive`, it goes on past what cannot be watched."""
        self.refusal: str | None = None
        self.stores: set[str] = set()  # the names that its code binds
        self.entries: dict[tuple[int, str], str] = {}  # by their owner's id and their name
        self.containers: dict[int, str] = {}  # by their id
        self.arrays: list[tuple[str, Any]] = []
        self.functions = defaultdict[int, list[FunctionType]](list)  # by their code's id
        self.names: set[str] = set()
        self.seen: dict[int, Any] = {}
        self.methods = {"forward"}
        self._own_names = {"forward"}
        self._guards = guards
        self._pending: list[tuple[str, Any]] = []
        self._holders: list[_Holder] = []
        self._keys: set[str] = set()  # of all the holders
        self._cells: dict[int, set[str]] = {}  # those named so far, for the code that has run
        self._reflected: tuple[type, ...] = ()  # whose instances may be read without names
        self._is_exhaustive, self._room = is_exhaustive, MOST_ITEMS
        self._sealed = (0, 0)

    def visit(self, where: str, value: Any) -> None:
        self._pending.append((where, value))
        self._spread()

    def enter(self, code: CodeType, is_own: bool) -> None:
        """Before it first runs. The lines of zgrad's own code are not told one by one."""
        self._cells[id(code)] = set(code.co_freevars if is_own else ())
        for function in self.functions.get(id(code), ()):
            self._open(function)
        if is_own:
            self._learn(self._own_names, code.co_names)
        self._spread()

    def follow(self, names: Names, code: CodeType, space: dict[str, Any]) -> None:
        """Before a line of `code`, whose globals are `space`, first runs."""
        self.stores |= names.stores
        self._cells[id(code)] |= names.cells
        for function in self.functions.get(id(code), ()) if names.cells else ():
            self._open(function)
        for name in names.globals:
            if self._watch(name, space, space, name) is MISSING:
                self._pending.append((name, vars(sys.modules["builtins"]).get(name)))
        for name in names.imports:
            self._import(name, space.get("__package__") or "")
        if (names.attributes | names.methods) & kinds.REFLECTIVE_NAMES:
            self._reflect(object)
        if names.takes_whole and not kinds.is_standard(space.get("__name__")):
            self._reflect(SimpleNamespace)  # whose `==` and `repr` are native
        if names.methods & {"tofile", "dump"} and self.arrays:
            self._refuse("writes an array to a file")
        self._learn(self.names, names.attributes)
        self._learn(self.methods, names.methods)
        self._spread()

    def explore(self) -> None:
        """Follow every line of each function within reach, whether or not it will run."""
        while unread := self.functions.keys() - self._cells.keys():
            for function in (self.functions[code][0] for code in unread):
                module = function.__globals__.get("__name__")
                is_own = kinds.is_own(module)
                is_followed = module in kinds.OF_CONTAINERS or not kinds.is_standard(module)
                for code in codes_in(function.__code__):
                    self.enter(code, is_own)
                    for names in names_by_line(code).values() if is_followed and not is_own else ():
                        self.follow(names, code, function.__globals__)

    def seal(self) -> None:
        """An attribute that is named, but was not there, must not appear."""
        named = self.names | self.methods
        extent, self._sealed = self._sealed, (len(named), len(self._holders))
        for where, _, table, _, had, _, is_library in self._holders:
            # What a library gains, it gains by lazy imports.
            if extent != self._sealed and table is not _NO_TABLE and not is_library:
                absent = frozenset(named - had)
                new = (f"{where}.{name}" for name in absent if name in table)
                culprit = next(new, f"the attributes of {where}")
                self._guards.expect(True, culprit, frozenset.isdisjoint, absent, table)
        self._guards.seal()

    # From an object to those behind it

    def _spread(self) -> None:
        while self._pending and (self._is_exhaustive or not self.refusal):
            where, value = self._pending.pop()
            if id(value) not in self.seen and type(value) not in kinds.UNCHANGING:
                self.seen[id(value)] = value
                try:
                    self._look_into(where, value)
                except Exception:  # a user's object may do anything, but the step must go on
                    self._refuse(f"uses {where}, whose state cannot be watched")

    def _look_into(self, where: str, value: Any) -> None:
        cls = type(value)
        base = next(filter(kinds.is_native, cls.__mro__))
        if value is MISSING:
            return
        if any(value is each for each in kinds.REFLECTIVE):
            self._reflect(object)
        elif base is FunctionType and not _is_numpys(value):
            self._add_function(where, value)
        elif issubclass(base, type):
            self._add_class(where, value)
        elif base is ModuleType:
            self._add_module(where, value)
        elif base is BuiltinFunctionType and _is_bound(value):
            self._pending.append((where, value.__self__))
        elif base is BuiltinFunctionType or _is_numpys(value):
            self._require_pure(where, value)
        else:
            self._add_contents(where, value, base)
            if cls is not base or base is SimpleNamespace:
                self._add_instance(where, value)

    def _add_contents(self, where: str, value: Any, base: Any) -> None:
        parts: Iterable[Any] = ()
        if base in kinds.PARTS:
            parts = kinds.PARTS[base](value)
        elif issubclass(base, kinds.MAPPINGS):
            self._add_container(where, value, base.keys(value), base.values(value))
            parts = [value.default_factory] if issubclass(base, defaultdict) else ()
        elif issubclass(base, kinds.COLLECTIONS) and type(value).__iter__ is base.__iter__:
            self._add_container(where, value, value)
        elif issubclass(base, kinds.ARRAYS):
            self._add_array(where, value)
        elif base is kinds.CACHE:  # a hit runs no code, and gives one of these
            parts = guard_cache(self._guards, where, value)
        elif not issubclass(base, kinds.INERT) and base.__name__ != kinds.CACHE_LINK:
            self._refuse(f"uses {where}, a {type(value).__name__} whose state cannot be watched")
        self._pending += [(where, part) for part in parts]

    def _add_container(self, where: str, value: Any, *views: Any) -> None:
        self.containers[id(value)] = where
        if self._has_room(where, sum(map(len, views))):
            guard_container(self._guards, where, value, [*views])
            self._pending += [(f"{where}[...]", item) for view in views for item in view]

    def _add_array(self, where: str, value: Any) -> None:
        array = np.asarray(value)
        if array.dtype.hasobject:
            self._refuse(f"uses {where}, an array of objects")
        elif self._has_room(where, array.nbytes // 32):
            guard_array(self._guards, where, value)
            self.arrays.append((where, value))

    def _add_function(self, where: str, function: FunctionType) -> None:
        self.functions[id(function.__code__)].append(function)
        if id(function.__code__) in self._cells:
            self._open(function)
        scope = function.__qualname__.rpartition(".")[0]
        if vars(function) or not scope or scope.endswith("<locals>"):  # which a method is not
            self._add_holder(where, function, vars(function))

    def _open(self, function: FunctionType) -> None:
        """Of a function whose code runs."""
        code, name = function.__code__, function.__name__
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if variable in self._cells[id(code)]:
                self._watch(variable, cell, _NO_TABLE, variable)
        if not kinds.is_own(function.__globals__.get("__name__")):
            for part in ("__code__", "__defaults__", "__kwdefaults__"):
                if getattr(function, part) is not None:
                    self._watch(f"{name}.{part}", function, _NO_TABLE, part)

    def _add_class(self, where: str, cls: type) -> None:
        if kinds.is_native(cls) or kinds.is_numerical(cls.__module__):
            self._require_pure(where, cls)
            return
        is_own = kinds.is_own(cls.__module__)
        is_library = is_own or kinds.is_standard(cls.__module__)
        table = vars(cls)
        # Operators and statements call these without naming them.
        special = [name for name in table if name[:2] == "__" == name[-2:] and not is_own]
        implied = [name for name in special if _is_method(table[name])]
        if is_library:
            self._pending += [(f"{cls.__name__}.{name}", table[name]) for name in implied]
            self._add_holder(cls.__name__, cls, table, is_library=True)
        else:
            self._add_holder(cls.__name__, cls, table, implied, _is_ours(cls))
        bases = (*cls.__bases__, type(cls))
        self._pending += [(base.__name__, base) for base in bases if not kinds.is_native(base)]

    def _add_module(self, where: str, module: ModuleType) -> None:
        name = module.__name__
        if name.startswith("numpy.random"):
            self._refuse(f"uses {where}, whose state cannot be watched")
        is_library = kinds.is_own(name) or kinds.is_numerical(name) or name == "math"
        is_library |= self._is_exhaustive  # or one `getattr` would lead to every module there is
        self._add_holder(where, module, vars(module), {"__getattr__"}, is_library=is_library)

    def _add_instance(self, where: str, value: Any) -> None:
        cls = type(value)
        table = object.__getattribute__(value, "__dict__") if cls.__dictoffset__ else _NO_TABLE
        reported = next((x for base, x in SELF_REPORTING.items() if issubclass(cls, base)), None)
        implied = set(reported or ())
        if issubclass(cls, Module):
            implied = {"training", "_hooks", "_roles", *table.get("_roles", ())}
            implied.update(table.get("_shown", ()))  # which a stateless layer reads by name
        if not kinds.is_native(cls):
            self._pending.append((cls.__name__, cls))
        if not kinds.is_own(cls.__module__) or issubclass(cls, Module):
            self._guards.add(where, type, value)
            if table is not _NO_TABLE and not issubclass(cls, Module):
                self._guards.add(where, vars, value)
        is_composite = issubclass(cls, Tensor) and (cls.is_sparse or cls.is_compressed)
        is_read_by_own = is_composite or (reported is None and _is_ours(cls))
        self._add_holder(where, value, table, implied, is_read_by_own, issubclass(cls, Node))

    def _import(self, name: str, package: str) -> None:
        """It may be relative to any of the enclosing packages."""
        above = package.split(".")
        paths = [".".join(filter(None, (*above[:depth], name))) for depth in range(len(above) + 1)]
        if not (found := [path for path in paths if path in sys.modules]):
            self._refuse(f"imports {name}")
        found.append(name.partition(".")[0])
        self._pending += [(path, sys.modules.get(path)) for path in found]

    # Attributes

    def _add_holder(
        self,
        where: str,
        owner: Any,
        table: Mapping[str, Any],
        implied: Iterable[str] = (),
        is_read_by_own: bool = False,
        is_library: bool = False,
    ) -> None:
        keys = {*table, *_slots_of(type(owner))}
        holder = _Holder(where, owner, table, keys, frozenset(keys), is_read_by_own, is_library)
        self._holders.append(holder)
        self._keys |= keys
        self._watch_attributes(holder, keys.intersection(implied))
        self._watch_named(holder, keys)
        self._watch_whole(holder)

    def _learn(self, known: set[str], names: Iterable[str]) -> None:
        new = set(names) - known
        known |= new
        if new := new & self._keys:
            for holder in self._holders:
                if not new.isdisjoint(holder.unwatched):
                    self._watch_named(holder, new & holder.unwatched)

    def _watch_named(self, holder: _Holder, candidates: set[str]) -> None:
        named = candidates & self.names
        if holder.is_read_by_own:
            named |= candidates & self._own_names
        for name in candidates & self.methods:
            value = holder.table.get(name, callable)
            if callable(value) or hasattr(type(value), "__get__"):  # not a namesake that is data
                named.add(name)
        self._watch_attributes(holder, named)

    def _reflect(self, kind: type) -> None:
        if not issubclass(kind, self._reflected):
            self._reflected += (kind,)
            for holder in self._holders:
                self._watch_whole(holder)

    def _watch_whole(self, holder: _Holder) -> None:
        if holder.is_library or not issubclass(type(holder.owner), self._reflected):
            return
        self._guards.add_items(f"the attributes of {holder.where}", holder.table.keys())
        hidden = ("_",) if isinstance(holder.owner, tuple(SELF_REPORTING)) else ("__", "_abc_")
        self._watch_attributes(holder, {x for x in holder.unwatched if not x.startswith(hidden)})

    def _watch_attributes(self, holder: _Holder, names: set[str]) -> None:
        holder.unwatched.difference_update(names)
        for name in sorted(names):
            self._watch(
                f"{holder.where}.{_PUBLIC_NAMES.get(name, name)}", holder.owner, holder.table, name
            )

    def _watch(self, where: str, owner: object, table: Mapping[str, Any], name: str) -> Any:
        """Guard a variable or an attribute, once, and follow it."""
        if (id(owner), name) in self.entries:
            return None
        self.entries[id(owner), name] = where
        if issubclass(type(owner), Tensor) and name in ("_grad", "_view"):
            return None
        value = guard_variable(self._guards, where, owner, table, name)
        # Only kernels read the memory that zgrad's own objects hold, and replays run those.
        is_memory = type(value) is np.ndarray and find_storage(value) and name not in self.names
        if not (is_memory and _is_ours(type(owner))):
            self._pending.append((where, value))
        return value

    # Refusing

    def _require_pure(self, where: str, function: Any) -> None:
        if not kinds.is_pure(function):
            self._refuse(f"calls {where}, which a replay would not do again")

    def _has_room(self, where: str, size: int) -> bool:
        if size > self._room:
            self._refuse(f"can read more Python values than a replay could check, through {where}")
            return False
        self._room -= size
        return True

    def _refuse(self, reason: str) -> None:
        self.refusal = self.refusal or reason


_PUBLIC_NAMES = {"_array": "data", "_node": "grad_fn"}
_NO_TABLE: Mapping[str, Any] = {}


def _is_method(value: object) -> bool:
    return isinstance(value, classmethod) or (callable(value) and not isinstance(value, type))


def _is_ours(cls: type) -> bool:
    """Whether zgrad's code may read any of its attributes."""
    return any(kinds.is_own(base.__module__) and base is not Module for base in cls.__mro__)


def _is_bound(function: Any) -> bool:
    """Whether a native function is some object's method, and so as pure as that object is."""
    is_free = function.__self__ is None or isinstance(function.__self__, ModuleType)
    return not (is_free or kinds.is_own(function.__module__))


def _is_numpys(value: object) -> bool:
    if type(value) is FunctionType:
        return kinds.is_numerical(value.__globals__.get("__name__"))
    return type(value) is type(np.sum)


def _slots_of(cls: type) -> list[str]:
    declared = [vars(base).get("__slots__", ()) for base in cls.__mro__]
    private = (f"_{base.__name__.lstrip('_')}" for base in cls.__mro__)
    names = (
        prefix + name if name.startswith("__") else name
        for prefix, slots in zip(private, declared, strict=True)
        for name in ([slots] if isinstance(slots, str) else slots)
    )
    return [name for name in names if type(getattr(cls, name, None)) is MemberDescriptorType]
