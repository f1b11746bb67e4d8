"""Tensors whose memory other processes can reach."""

import gc
import mmap
import os
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from zgrad.backends.storage import (
    Array,
    borrow,
    byte_offset,
    bytes_of,
    find_storage,
    retyped,
    settle,
    storage_of,
)
from zgrad.core.pickling import reduce_for_pickle
from zgrad.core.tensor import Tensor, move


class _Mapping(mmap.mmap):
    """All of a nameless file in memory. Another process is sent the descriptor."""

    descriptor: int

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing.reduction import DupFd  # slow to import

        return _received, (DupFd(self.descriptor),)


_mappings = weakref.WeakValueDictionary[int, _Mapping]()  # by the serial of their Storage


def _mapped(descriptor: int) -> Array:
    mapping = _Mapping(descriptor, 0)
    mapping.descriptor = descriptor
    weakref.finalize(mapping, os.close, descriptor)
    # Other processes' writes go uncounted, as NumPy's do.
    memory = borrow(np.frombuffer(mapping, np.uint8), writable=True)
    _mappings[storage_of(memory).serial] = mapping
    _send_by_reference(Tensor)
    return memory


def _received(sent: Any) -> Array:
    return _mapped(sent.detach())


def _layout(array: Array) -> tuple[Any, ...]:
    return array.dtype, array.shape, array.strides, byte_offset(array)


class _View:
    """Unpickles as an array over the same memory."""

    def __init__(self, array: Array) -> None:
        self.arguments = _mappings[storage_of(array).serial], *_layout(array)

    def __reduce__(self) -> tuple[Any, ...]:
        return retyped, self.arguments


def _send_by_reference(kind: Any) -> None:
    """Tell multiprocessing's pickler, which goes by exact types. Any other still copies values."""
    from multiprocessing.reduction import ForkingPickler

    if kind.__reduce__ is reduce_for_pickle:
        ForkingPickler.register(kind, _reduce)
    for subclass in kind.__subclasses__():
        _send_by_reference(subclass)


def _reduce(tensor: Tensor) -> tuple[Any, ...]:
    *making, (array, *rest) = reduce_for_pickle(tensor)
    return *making, (_View(array) if is_shared(tensor) else array, *rest)


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor)._meta is Tensor._meta and hasattr(tensor, "_array")


def is_shared(self: Tensor) -> bool:
    """Whether `share_memory_` has moved its memory."""
    return _is_plain(self) and storage_of(self._array).serial in _mappings


def share_memory_(self: Tensor) -> Tensor:
    """Move its memory to where the processes that `multiprocessing` gives it to can write too."""
    share([self])
    return self


def share(tensors: Iterable[Tensor]) -> None:
    moved: dict[int, Array] = {}
    for tensor in tensors:
        if not _is_plain(tensor):
            raise NotImplementedError("share_memory_: the tensor is sparse or compressed")
        if (serial := storage_of(tensor._array).serial) not in moved and not is_shared(tensor):
            old, descriptor = bytes_of(settle(tensor._array)), os.memfd_create("zgrad")
            os.posix_fallocate(descriptor, 0, max(old.size, 1))
            moved[serial] = _mapped(descriptor)
            moved[serial][: old.size] = old
    # Views follow their base, and only the collector knows them all.
    for other in gc.get_objects() if moved else ():
        if issubclass(type(other), Tensor) and _is_plain(other):
            storage = find_storage(other._array)
            if storage and storage.serial in moved:
                move(other, retyped(moved[storage.serial], *_layout(other._array)))
