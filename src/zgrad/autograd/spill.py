"""Saved activations in files that have no name, which the system removes once they are closed."""

import os
import threading
import weakref
from collections.abc import Callable

import numpy as np

from zgrad.backends.storage import Array, byte_offset, empty, retyped, root_of, settle, storage_of
from zgrad.core.tensor import Tensor, wrap

_SMALLEST = 4096  # bytes that are worth writing
# A file goes once nothing in it is needed, so a long-lived graph holds on to little besides itself.
_FILE_BYTES = 256 << 20
_BYTE = np.dtype(np.uint8)


class _File:
    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        import tempfile

        self.size = 0
        self._folder = tempfile.gettempdir() if folder is None else os.fspath(folder)
        with tempfile.TemporaryFile(dir=self._folder) as file:
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)

    def append(self, data: Array) -> int:
        """Returns the position at which `data` begins."""
        start, done = self.size, 0
        try:
            while done < len(data):
                done += os.pwrite(self._descriptor, data[done:].data, start + done)
        except OSError as error:
            cause = f"cannot offload activations ({error.strerror})"
            raise OSError(error.errno, cause, self._folder) from None
        self.size += done
        return start

    def read(self, start: int, size: int) -> Array:
        data, done = empty((size,), _BYTE), 0
        while done < size:
            if not (count := os.preadv(self._descriptor, [data[done:].data], start + done)):
                raise OSError(f"a file of offloaded activations in {self._folder} was cut short")
            done += count
        return data


class _Block:
    """A stretch of one Storage as it was at one time."""

    def __init__(self, file: _File, data: Array) -> None:
        self.source = weakref.ref(root_of(data))
        self._file, self._start, self._size = file, file.append(data), len(data)
        self._loaded: Callable[[], Array | None] = lambda: None

    def load(self) -> Array:
        """Views that are in use at one time share their memory, as they did at first."""
        data = self._loaded()
        if data is None or storage_of(data).version:
            data = self._file.read(self._start, self._size)
            self._loaded = weakref.ref(data)
        return data


class Spill:
    """Writes each activation once, however many ops save it, and keeps its strides."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self._folder = folder
        self._file: Callable[[], _File | None] = lambda: None
        self._blocks = weakref.WeakValueDictionary[tuple[int, ...], _Block]()
        self._lock = threading.Lock()

    def stow(self, tensor: Tensor) -> Callable[[], Tensor] | None:
        array = tensor._array
        shape, strides, dtype = array.shape, array.strides, array.dtype
        span = array.itemsize + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        if min(span, array.nbytes) < _SMALLEST or _is_parameter(tensor):
            return None
        # Views that reach over most of a Storage, as its chunks do, share a block of all of it.
        offset, whole = byte_offset(array), storage_of(array).nbytes
        before, size = (offset, whole) if 2 * span > whole else (0, span)
        with self._lock:
            block = self._block(retyped(settle(array), _BYTE, (size,), (1,), -before))
        return lambda: wrap(retyped(block.load(), dtype, shape, strides, before))

    def _block(self, data: Array) -> _Block:
        storage, root = storage_of(data), root_of(data)
        key = id(root), storage.version, byte_offset(data), len(data)
        block = self._blocks.get(key)
        if block is None or block.source() is not root or storage.aliases:
            file = self._file()
            if file is None or file.size >= _FILE_BYTES:
                file = _File(self._folder)
                self._file = weakref.ref(file)
            block = self._blocks[key] = _Block(file, data)
        return block


def _is_parameter(tensor: Tensor) -> bool:
    """Or a view of one. Its owner keeps it in memory, so writing it would free nothing."""
    base = tensor if tensor._view is None else tensor._view.base
    return type(base) is not Tensor or (base.requires_grad and base.is_leaf)
