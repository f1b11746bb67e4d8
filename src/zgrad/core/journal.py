"""Undoing a block's in-place writes for a while, so that it can run again as it first did."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from zgrad.backends import kernels
from zgrad.backends.context import context
from zgrad.backends.locks import fork_safe_lock
from zgrad.backends.storage import Array, empty, empty_like, storage_of

_undoing = fork_safe_lock()


class Journal:
    """What one thread overwrote in tensors older than the journal, such as running statistics."""

    def __init__(self) -> None:
        self._start = storage_of(empty((), np.dtype(np.uint8))).serial
        self._entries: list[tuple[Array, Array]] = []  # each target, with its earlier values

    @contextmanager
    def recording(self) -> Iterator[None]:
        outer = context.before_writing
        context.before_writing = (*outer, self._note)
        try:
            yield
        finally:
            context.before_writing = outer

    def _note(self, target: Array) -> None:
        if storage_of(target).serial < self._start:
            self._entries.append((target, _clone(target)))

    def preserved(self, array: Array) -> Array:
        """The array, or a copy if the end of `undone` will change it."""
        storage = storage_of(array)
        return _clone(array) if any(storage_of(x) is storage for x, _ in self._entries) else array

    @contextmanager
    def undone(self) -> Iterator[None]:
        """The block finds the earlier values, and leaves no trace in those tensors."""
        with _undoing if self._entries else nullcontext():
            present = [(x, _clone(x), storage_of(x).version) for x, _ in self._entries]
            try:
                for target, earlier in reversed(self._entries):
                    kernels.copy(target, earlier)
                yield
            finally:
                for target, values, version in present:
                    kernels.copy(target, values)
                    storage = storage_of(target)
                    storage.version = version
                    storage.forget_copies()


def _clone(array: Array) -> Array:
    kernels.copy(twin := empty_like(array, array.dtype), array)
    return twin
