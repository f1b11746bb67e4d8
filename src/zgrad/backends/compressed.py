"""A compressed matrix, and how it is made. kernels/quantized.py has the layout."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from zgrad.backends import kernels
from zgrad.backends.dtypes import bfloat16, float32
from zgrad.backends.kernels.quantized import BLOCK, compressed_matmul, expand_rows
from zgrad.backends.storage import Array, adopt, empty, settle

FORMATS = ("bf16", "int8", "int4")


@dataclass(frozen=True, eq=False)
class CompressedMatrix:
    """Stored as (rows, width), with blocks along the width; seen as that or as its transpose."""

    format: str
    codes: Array
    scales: Array | None
    width: int
    transposed: bool = False

    @staticmethod
    def blank(format: str, rows: int, width: int) -> CompressedMatrix:
        """One for `store` to fill."""
        if format == "bf16":
            return CompressedMatrix(format, empty((rows, width), bfloat16._numpy), None, width)
        blocks = -(-width // BLOCK)
        size, dtype = (BLOCK, np.int8) if format == "int8" else (BLOCK // 2, np.uint8)
        codes = empty((rows, blocks * size), np.dtype(dtype))
        return CompressedMatrix(format, codes, empty((rows, blocks), float32._numpy), width)

    def store(self, first: int, values: Array) -> None:
        """Compress finite float32 `values` (count, width) into the stored rows from `first` on."""
        part = slice(first, first + len(values))
        if self.scales is None:
            kernels.copy(self.codes[part], values)
            return
        values = settle(values)
        if spare := -self.width % BLOCK:
            values = np.pad(values, ((0, 0), (0, spare)))
        blocks = values.reshape(len(values), self.scales.shape[1], BLOCK)
        codes, self.scales[part] = (_to_int8 if self.format == "int8" else _to_int4)(blocks)
        self.codes[part] = codes.reshape(len(values), self.codes.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return (self.width, len(self.codes)) if self.transposed else (len(self.codes), self.width)

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + (0 if self.scales is None else self.scales.nbytes)

    @property
    def T(self) -> CompressedMatrix:
        return replace(self, transposed=not self.transposed)

    def __len__(self) -> int:
        return self.shape[0]

    def multiplying(self, x: Array, bias: Array | None = None) -> Array:
        """`x @ self + bias`, in the dtype of `x` (count, rows)."""
        return compressed_matmul(x, self.codes, self.scales, bias, self.width, self.transposed)

    def rows(self, ids: Array) -> Array:
        """Some rows, as float32: (...) -> (..., columns)."""
        if self.transposed:  # its rows cut across every block
            return kernels.embedding(self.expanded(), ids)
        return expand_rows(self.codes, self.scales, ids, self.width)

    def expanded(self) -> Array:
        every = adopt(np.arange(len(self.codes), dtype=np.int64))
        stored = expand_rows(self.codes, self.scales, every, self.width)
        return stored.T if self.transposed else stored


def _in_steps(blocks: Array, scales: Array) -> Array:
    steps: Array = blocks / np.where(scales == 0, np.float32(1), scales)[..., None]
    return np.rint(steps, out=steps)


def _to_int8(blocks: Array) -> tuple[Array, Array]:
    """(..., BLOCK) -> its codes, and scales (...) that make the largest magnitude 127."""
    scales = np.abs(blocks).max(-1) / np.float32(127)
    return _in_steps(blocks, scales).clip(-127, 127).astype(np.int8), scales


def _to_int4(blocks: Array) -> tuple[Array, Array]:
    """The scale's sign gives the largest magnitude the code -8, which has no positive twin."""
    extremes = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1)[..., 0]
    scales = extremes / np.float32(-8)
    codes = (_in_steps(blocks, scales).clip(-8, 7) + 8).astype(np.uint8)
    return codes[..., : BLOCK // 2] | codes[..., BLOCK // 2 :] << 4, scales
