"""Data that is kept on disk while a command runs, so that its size does not count in memory."""

import functools
import io
import mmap
import os
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from zgrad.backends.storage import Array

PIECE_BYTES = 1 << 17  # that are written or read at once


class Spool:
    """Bytes in a temporary file that has no name, so that it vanishes however the process ends.

    Less than a piece needs no file.
    """

    def __init__(self) -> None:
        self._unwritten, self._written = bytearray(), 0

    def __len__(self) -> int:
        return self._written + len(self._unwritten)

    def append(self, data: bytes) -> None:
        self._unwritten += data
        if len(self._unwritten) >= PIECE_BYTES:
            self._flush()

    def read(self, start: int, stop: int) -> bytes:
        if not self._written:
            return bytes(self._unwritten[start:stop])
        self._flush()
        return os.pread(self._file.fileno(), stop - start, start)

    def pieces(self, start: int, stop: int) -> Iterator[bytes]:
        for first in range(start, stop, PIECE_BYTES):
            yield self.read(first, min(first + PIECE_BYTES, stop))

    def mapped(self, dtype: str) -> Array:
        """All of it as a read-only array, whose pages the system loads and drops as it likes."""
        if not self._written:
            return np.frombuffer(bytes(self._unwritten), dtype)
        self._flush()
        return np.frombuffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ), dtype)

    @functools.cached_property
    def _file(self) -> io.FileIO:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _flush(self) -> None:
        try:
            while self._unwritten:
                count = self._file.write(self._unwritten)
                del self._unwritten[:count]
                self._written += count
        except OSError as error:
            cause = f"{error.strerror}; set TMPDIR to a folder with room for the data's tokens"
            raise OSError(error.errno, cause, tempfile.tempdir) from None


class SpooledNumbers:
    """A list of numbers on disk. `code` is their type, as `array` and NumPy both spell it."""

    def __init__(self, code: str, numbers: Iterable[int] = ()) -> None:
        self._code, self._spool = code, Spool()
        self._mapped: Array | None = None
        self._count = 0
        self.extend(numbers)

    def __len__(self) -> int:
        return self._count

    def extend(self, numbers: Iterable[Any]) -> None:
        packed = array(self._code, numbers)
        self._spool.append(packed.tobytes())
        self._count, self._mapped = self._count + len(packed), None

    def values(self) -> Array:
        """A read-only array."""
        if self._mapped is None:
            self._mapped = self._spool.mapped(self._code)
        return self._mapped

    def pieces(self) -> Iterator[Array]:
        """The numbers in order, read so that they leave no pages resident."""
        return (np.frombuffer(x, self._code) for x in self._spool.pieces(0, len(self._spool)))
