"""A frozen matrix whose values stay in their file, and are read a piece at a time when needed."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from zgrad.backends import kernels
from zgrad.backends.kernels.int8_products import PANEL, ROTATED, SPAN, WORD_CODES
from zgrad.backends.storage import Array, empty


class RowSource(Protocol):
    """Gives a matrix's rows as float32."""

    def read(self, part: slice) -> Array: ...

    def gather(self, ids: Array) -> Array: ...


class Rounded(NamedTuple):
    """A matrix as `int8_linear` takes it."""

    codes: Array
    scales: Array
    gains: Array | None = None  # what its rows were divided by


def blank_codes(depth: int, rows: int) -> Array:
    words = -(-depth // ROTATED) * ROTATED // WORD_CODES
    return empty((-(-rows // PANEL), words, PANEL), np.dtype(np.uint32))


def pieces(rows: int) -> Iterator[slice]:
    """Each has scales of its own in either orientation, so it can be rounded alone."""
    return (slice(first, min(first + SPAN, rows)) for first in range(0, rows, SPAN))


@dataclass(frozen=True, eq=False)
class StreamedMatrix:
    """It acts as a `CompressedMatrix` of exact values. Memory holds only its 8-bit codes."""

    source: RowSource
    stored_shape: tuple[int, int]
    transposed: bool = False
    rounded: dict[Hashable, Rounded] = field(default_factory=dict)  # shared with `T`
    rooms: dict[bool, Array] = field(
        default_factory=dict
    )  # for codes, by `transposed`; also shared
    format = "int8"

    def reserve(self) -> StreamedMatrix:
        """Later, the allocator would lend its codes the larger blocks of activations, for good."""
        self.rooms.update({side.transposed: blank_codes(*side.shape) for side in (self, self.T)})
        return self

    @property
    def shape(self) -> tuple[int, int]:
        return self.stored_shape[::-1] if self.transposed else self.stored_shape

    @property
    def nbytes(self) -> int:
        return sum(
            array.nbytes
            for arrays in self.rounded.values()
            for array in arrays
            if array is not None
        )

    @cached_property
    def T(self) -> StreamedMatrix:
        return replace(self, transposed=not self.transposed)

    def __len__(self) -> int:
        return self.shape[0]

    def multiplying(self, x: Array, bias: Array | None = None) -> Array:
        """`x @ self + bias`, in float32."""
        first, *rest = pieces(self.stored_shape[0])
        if not self.transposed:
            result = kernels.linear(x[:, first], self.source.read(first).T, bias)
            for part in rest:
                kernels.add_matmul_(result, x[:, part], self.source.read(part))
            return result
        if not rest:
            return kernels.linear(x, self.source.read(first), bias)
        result = empty((len(x), self.shape[1]), x.dtype)
        for part in (first, *rest):
            own = None if bias is None else bias[part]
            kernels.copy(result[:, part], kernels.linear(x, self.source.read(part), own))
        return result

    def rows(self, ids: Array) -> Array:
        """(...) -> (..., columns)"""
        if self.transposed:
            return kernels.embedding(self.expanded(), ids)
        return self.source.gather(ids)

    def expanded(self) -> Array:
        stored = self.source.read(slice(0, self.stored_shape[0]))
        return stored.T if self.transposed else stored
