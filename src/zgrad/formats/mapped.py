"""Floating-point weights in safetensors files, mapped into memory and read one at a time."""

import errno
import hashlib
import mmap
import sys
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from zgrad.backends import dtypes, kernels
from zgrad.backends.simd.settings import get_num_threads
from zgrad.backends.storage import Array, adopt
from zgrad.core.tensor import Tensor, wrap
from zgrad.formats import safetensors
from zgrad.ops.tensor.creation import empty

_PIECE_BYTES = 16 << 20  # of a file that are resident at once
_GATHERED_BYTES = 4 << 20
_SLICE_ELEMENTS = 1 << 18
_HASHED_BYTES = 2 << 20  # by each thread at once
_SAMPLE_BYTES = 64 << 10


class StoredTensor(NamedTuple):
    path: Path
    memory: mmap.mmap
    offset: int
    entry: safetensors.Entry

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entry.shape

    @property
    def bytes(self) -> int:
        return self.entry.end - self.entry.start

    def read(self) -> Tensor:
        """The values as float32."""
        result = empty(self.shape, dtype=dtypes.float32)
        self.read_into(result)
        return result

    def read_into(self, target: Tensor) -> None:
        """Convert the values into a dense tensor of this shape, and give the pages back."""
        self._convert(target._array.reshape(-1), 0)

    def slices(self) -> Iterator[tuple[int, Tensor]]:
        """A matrix as float32, a few rows at a time, each with the number of its first row."""
        rows, width = self.shape
        step = max(1, _SLICE_ELEMENTS // max(width, 1))
        for first in range(0, rows, step):
            yield first, wrap(self.rows(slice(first, min(first + step, rows))))

    def rows(self, part: slice) -> Array:
        """Consecutive rows of a matrix, as float32."""
        result = empty((part.stop - part.start, self.shape[1]), dtype=dtypes.float32)._array
        self._convert(result.reshape(-1), part.start * self.shape[1])
        return result

    def gather(self, ids: Array) -> Array:
        """Any rows of a matrix, as float32."""
        dtype, (rows, width) = self.entry.dtype, self.shape
        words = np.frombuffer(self.memory, f"<u{dtype.itemsize}", rows * width, self.offset)
        chosen = np.empty((*ids.shape, width), f"=u{dtype.itemsize}")
        # To touch a page maps its neighbours too, so a few rows could bring in the whole matrix.
        regions = ids * (width * dtype.itemsize) // _GATHERED_BYTES
        for region in np.unique(regions):
            chosen[regions == region] = words.reshape(rows, width)[ids[regions == region]]
            self.memory.madvise(mmap.MADV_DONTNEED)
        result = empty(chosen.shape, dtype=dtypes.float32)._array
        kernels.copy(result, adopt(chosen.view(dtype._numpy)))
        return result

    def crc32(self) -> int:
        """Of the stored bytes, whose pages are given back."""
        checksum, end = 0, self.offset + self.bytes
        for start in range(self.offset, end, _HASHED_BYTES):
            stop, page = min(start + _HASHED_BYTES, end), start - start % mmap.PAGESIZE
            checksum = zlib.crc32(memoryview(self.memory)[start:stop], checksum)
            self.memory.madvise(mmap.MADV_DONTNEED, page, stop - page)
        return checksum

    def _convert(self, flat: Array, skipped: int) -> None:
        dtype = self.entry.dtype
        if not dtype.is_floating_point:
            raise ValueError(
                f"{self.path}: tensor {self.entry.name} is {dtype._name}; zgrad reads weights in"
                " F32, F16 and BF16"
            )
        size, step = dtype.itemsize, _PIECE_BYTES // dtype.itemsize
        for first in range(0, len(flat), step):
            part, start = flat[first : first + step], self.offset + (skipped + first) * size
            words = np.frombuffer(self.memory, f"<u{size}", len(part), start)
            if sys.byteorder == "big" or not words.flags.aligned:
                words = words.astype(f"=u{size}")
            kernels.copy(part, adopt(words.view(dtype._numpy)))
            self.memory.madvise(mmap.MADV_DONTNEED)


def map_file(path: Path) -> tuple[dict[str, StoredTensor], dict[str, str]]:
    """The tensors and the metadata."""
    with safetensors.opened(path) as file:
        entries, metadata = safetensors.read_index(file)
        data_start = file.tell()
        try:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            if error.errno != errno.ENOMEM:
                raise
            raise MemoryError(f"there is no room to map {path}") from None
    tensors = {e.name: StoredTensor(path, memory, data_start + e.start, e) for e in entries}
    return tensors, metadata


def fingerprint(tensors: Iterable[StoredTensor]) -> str:
    """Tells models apart by every byte of every tensor, however they are sharded."""
    ordered, digest = sorted(tensors, key=lambda tensor: tensor.entry.name), hashlib.sha256()
    with ThreadPoolExecutor(get_num_threads()) as pool:
        for tensor, checksum in zip(ordered, pool.map(StoredTensor.crc32, ordered), strict=True):
            line = f"{tensor.entry.name} {tensor.entry.dtype._name} {list(tensor.shape)} {checksum}"
            digest.update(f"{line}\n".encode(errors="replace"))
    return digest.hexdigest()


def sampled_fingerprint(tensors: Iterable[StoredTensor]) -> str:
    """As runs of versions 1 and 2 have it: of each tensor's name, shape and first bytes."""
    digest = hashlib.sha256()
    for tensor in sorted(tensors, key=lambda tensor: tensor.entry.name):
        digest.update(f"{tensor.entry.name} {list(tensor.shape)}".encode(errors="replace"))
        end = tensor.offset + min(tensor.bytes, _SAMPLE_BYTES)
        digest.update(tensor.memory[tensor.offset : end])
        tensor.memory.madvise(mmap.MADV_DONTNEED)
    return digest.hexdigest()
