"""Arrays that know their Storage.

Every array that a tensor holds leads back, through NumPy's chain of bases, to a Storage that counts
the writes to its memory. Arrays from `empty` have one, views inherit it, and `adopt` gives one to
any other array without copying it.
"""

import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from zgrad.backends import _native
from zgrad.backends.context import context, report_conversions
from zgrad.backends.recording import give_up

Array = NDArray[Any]
Shape = tuple[int, ...]
Storage = _native.Storage
T = TypeVar("T")

_MOST_FORMS = 8  # that are kept of one Storage
_fetching = threading.RLock()

empty = _native.empty
restride = _native.restride
storage_of = _native.storage_of
find_storage = _native.find_storage  # None if the array has none
byte_offset = _native.byte_offset


def empty_like(array: Array, dtype: np.dtype[Any]) -> Array:
    """Keeps the order in which the dimensions lie in memory."""
    if array.dtype.kind != "c" and dtype.kind != "c":
        return _native.empty_like(array, dtype)
    # The native walk takes no items as wide as complex128, nor ones aligned to half their size.
    order = sorted(range(array.ndim), key=lambda dim: -array.strides[dim])
    order = sorted(order) if repeats_elements(array) or array.flags.c_contiguous else order
    return empty([array.shape[dim] for dim in order], dtype).transpose(np.argsort(order))


def retyped(array: Array, dtype: np.dtype[Any], shape: Shape, strides: Shape, offset: int) -> Array:
    """Like `restride`, with items of another dtype."""
    start = restride(array, (0,), (array.itemsize,), 0)
    return restride(start.view(dtype), shape, strides, offset)


def bytes_of(array: Array) -> Array:
    """All of the memory of the array's Storage."""
    size = storage_of(array).nbytes
    return retyped(array, np.dtype(np.uint8), (size,), (1,), -byte_offset(array))


def root_of(array: Array) -> Array:
    """The array that was made with the Storage, and that every view of it keeps alive."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def adopt(array: Array) -> Array:
    return _native.adopt(array, array.flags.writeable)


def settle(array: Array) -> Array:
    """The array, with its contents fetched if an accelerator had them. Call before reading it."""
    if (recorder := context.recorder) is not None:
        recorder.read(array)
    storage = find_storage(array)
    if storage and storage.pending is not None:
        with _fetching:
            _fetch(storage, array)
    if storage and storage.is_on_device:
        _native.fetch(array)
        report_conversions()
    return array


def _fetch(storage: _native.Storage, array: Array) -> None:
    if storage.pending is not None:  # another thread may just have done it
        storage.pending(array)
        storage.pending = None


@dataclass
class Copies:
    """One version of a Storage in other forms, such as 8-bit codes."""

    version: int
    forms: dict[Hashable, Any] = field(default_factory=dict)

    def keep(self, view: Hashable, form: T) -> T:
        if len(self.forms) >= _MOST_FORMS:  # such as batch after batch sliced from one dataset
            self.forms.clear()
        self.forms[view] = form
        return form


def copies_of(array: Array) -> Copies:
    storage = storage_of(array)
    if storage.aliases:  # NumPy can write to it at any time, so keep nothing
        return Copies(storage.version)
    copies: Copies | None = storage.copies
    if copies is None or copies.version != storage.version:
        copies = storage.copies = Copies(storage.version)
    return copies


def lend(array: Array) -> Array:
    """An array through which a user may write. While it lives, no copy of it can be trusted."""
    give_up("shares a tensor's memory with NumPy")
    storage_of(settle(array)).forget_copies()
    return _native.lend(array)


class _Foreign(np.ndarray[Any, Any]):
    """Round trips through NumPy chain arrays without limit. Python frees a chain through its own
    classes in a loop, where NumPy would recurse until the stack overflowed."""


def adopt_foreign(array: Array, writable: bool) -> Array:
    """`adopt`, for an array that may lead back to other tensors."""
    return array if find_storage(array) else _native.alias(array.view(_Foreign), writable)


def borrow(array: Array, writable: bool) -> Array:
    """Adopt a user's array. They keep their own way to write to it."""
    give_up("makes a tensor of a NumPy array; pass the tensor as an argument, or make it before")
    adopted = adopt_foreign(array, writable)
    storage_of(adopted).aliases += 1
    return adopted


def broadcast_view(array: Array, shape: Shape) -> Array:
    """Repeat `array` to a shape that it broadcasts to, without copying."""
    new_dims = len(shape) - array.ndim
    sizes = zip(array.shape, shape[new_dims:], array.strides, strict=True)
    strides = [0] * new_dims + [stride if old == new else 0 for old, new, stride in sizes]
    return restride(array, shape, strides, 0)


def repeats_elements(array: Array) -> bool:
    """Whether several elements share one address, as they do after broadcasting."""
    if array.flags.forc:
        return False
    return any(s == 0 and n > 1 for n, s in zip(array.shape, array.strides, strict=True))


def may_clobber(target: Array, source: Array) -> bool:
    """Whether writing `target` in some order could change `source` before it has been read."""
    if not np.may_share_memory(target, source):
        return False
    same_layout = target.shape == source.shape and target.strides == source.strides
    return not (same_layout and target.ctypes.data == source.ctypes.data)
