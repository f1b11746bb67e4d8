"""An unpickler that builds only what it is told to admit."""

import pickle
import pkgutil
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from zgrad.formats.safetensors import FormatError

Global = Any  # a class or a function, or a pair of one and the dotted name that files give it

_safe_globals: list[Global] = []


class Refused(FormatError, pickle.UnpicklingError):
    """A file names a class or a function that it may not use."""


def add_safe_globals(safe_globals: Iterable[Global]) -> None:
    """Let `load` use these classes and functions from now on."""
    _safe_globals.extend(safe_globals)


def get_safe_globals() -> list[Global]:
    """The classes and functions that `load` has been allowed to use."""
    return list(_safe_globals)


def clear_safe_globals() -> None:
    """Forget the classes and functions that `load` has been allowed to use."""
    _safe_globals.clear()


@contextmanager
def safe_globals(safe_globals: Iterable[Global]) -> Iterator[None]:
    """Let `load` use these classes and functions within a `with` block.

    Args:
        safe_globals: Those that a file needs, and that you trust with any arguments.

    Example:
        >>> zgrad.save(nn.Linear(2, 3), "layer.pt")
        >>> with zgrad.serialization.safe_globals([nn.Linear]):
        ...     zgrad.load("layer.pt").weight.shape
        zgrad.Size([3, 2])
    """
    added = list(safe_globals)
    add_safe_globals(added)
    try:
        yield
    finally:
        for entry in added:
            if entry in _safe_globals:
                _safe_globals.remove(entry)


def _bytes(text: str = "", _encoding: str = "latin1") -> bytes:
    """As protocol 2 writes them."""
    return text.encode("latin1")


_OPCODES: dict[int, Any] = pickle._Unpickler.dispatch
_PLAIN: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    "builtins.complex": complex,
    "builtins.bytes": _bytes,
    "_codecs.encode": _bytes,
}


class Unpickler(pickle._Unpickler):
    """Python's own, since the faster one in C cannot be kept from changing what it has built."""

    stack: list[Any]
    dispatch: ClassVar[dict[int, Any]] = dict(_OPCODES)

    def __init__(self, file: Any, weights_only: bool) -> None:
        super().__init__(file, encoding="utf-8")
        self.weights_only = weights_only
        self.admitted: dict[str, Any] = {}
        for entry in _safe_globals:
            value, name = entry if isinstance(entry, tuple) else (entry, self.name_of(entry))
            self.admitted[name] = value

    def name_of(self, value: Any) -> str:
        return f"{value.__module__}.{value.__qualname__}"

    def find_class(self, module: str, name: str) -> Any:
        module = {"__builtin__": "builtins", "copy_reg": "copyreg"}.get(module, module)
        path = f"{module}.{name}"
        if path in self.admitted or path in _PLAIN:
            return self.admitted.get(path, _PLAIN.get(path))
        if self.weights_only:
            raise Refused(
                f"it needs {path}, which is neither a tensor nor a plain container, and could run"
                " code; if you trust the file, load it with weights_only=False, or allow that"
                " name with zgrad.serialization.safe_globals"
            )
        try:
            return pkgutil.resolve_name(f"{module}:{name}")
        except (ImportError, AttributeError):
            raise FormatError(f"it needs {path}, which cannot be imported here") from None

    def _check_target(self, target: Any) -> None:
        """A file must not alter a class, a dtype or a tensor."""
        kinds = (OrderedDict, Counter, dict, list, set, *self.admitted.values())
        if self.weights_only and not any(type(target) is kind for kind in kinds):
            raise Refused(f"it changes a {type(target).__name__}, which it may not")

    def _build(self) -> None:
        self._check_target(self.stack[-2])
        _OPCODES[pickle.BUILD[0]](self)

    def _byte_array(self) -> None:
        """The usual one allocates whatever length the file claims."""
        _OPCODES[pickle.BINBYTES8[0]](self)
        self.stack[-1] = bytearray(self.stack[-1])

    dispatch[pickle.BUILD[0]] = _build
    dispatch[pickle.BYTEARRAY8[0]] = _byte_array


@contextmanager
def reporting_damage() -> Iterator[None]:
    """A damaged pickle or archive can raise nearly any kind of error."""
    try:
        yield
    except (FormatError, MemoryError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".removesuffix(": ").splitlines()[0]
        raise FormatError(f"it is damaged or truncated ({cause[:200]})") from error
