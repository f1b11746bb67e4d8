"""Floating-point weights in safetensors files, mapped into memory and read one at a time."""

import hashlib
import mmap
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from zgrad.autograd.ops.creation import empty
from zgrad.autograd.tensor import Tensor
from zgrad.backends import dtypes, kernels
from zgrad.backends.storage import adopt
from zgrad.formats import safetensors

_PIECE_BYTES = 16 << 20  # of a file that are resident at once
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
        dtype, flat = self.entry.dtype, target._array.reshape(-1)
        if not dtype.is_floating_point:
            raise ValueError(
                f"{self.path}: tensor {self.entry.name} is {dtype._name}; zgrad reads weights in"
                " F32, F16 and BF16"
            )
        for start in range(0, self.bytes, _PIECE_BYTES):
            size = min(_PIECE_BYTES, self.bytes - start)
            first, count = start // dtype.itemsize, size // dtype.itemsize
            words = np.frombuffer(self.memory, f"<u{dtype.itemsize}", count, self.offset + start)
            if sys.byteorder == "big" or not words.flags.aligned:
                words = words.astype(f"=u{dtype.itemsize}")
            kernels.copy(flat[first : first + count], adopt(words.view(dtype._numpy)))
            self.memory.madvise(mmap.MADV_DONTNEED)


def map_file(path: Path) -> tuple[dict[str, StoredTensor], dict[str, str]]:
    """The tensors and the metadata."""
    with path.open("rb") as file:
        try:
            entries, metadata = safetensors.read_index(file)
        except safetensors.FormatError as error:
            raise ValueError(f"cannot load {path}: {error}") from None
        data_start = file.tell()
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    tensors = {e.name: StoredTensor(path, memory, data_start + e.start, e) for e in entries}
    return tensors, metadata


def fingerprint(tensors: Iterable[StoredTensor]) -> str:
    """Tells models apart by each tensor's name, shape and first bytes, however they are sharded."""
    digest = hashlib.sha256()
    for tensor in sorted(tensors, key=lambda tensor: tensor.entry.name):
        digest.update(f"{tensor.entry.name} {list(tensor.shape)}".encode(errors="replace"))
        end = tensor.offset + min(tensor.bytes, _SAMPLE_BYTES)
        digest.update(tensor.memory[tensor.offset : end])
        tensor.memory.madvise(mmap.MADV_DONTNEED)
    return digest.hexdigest()
