"""Which products run in 8-bit integers, and where their weights' codes come from."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from zgrad.backends import kernels
from zgrad.backends.compressed import CompressedMatrix
from zgrad.backends.context import context
from zgrad.backends.dtypes import float32, int8
from zgrad.backends.kernels.int8_products import PANEL, ROTATED, SPAN, WORD_CODES
from zgrad.backends.storage import Array, adopt, byte_offset, copies_of, empty, settle
from zgrad.backends.streamed import Rounded, StreamedMatrix, blank_codes, pieces

FrozenMatrix = CompressedMatrix | StreamedMatrix
Codes = tuple[Array, Array]  # and scales

_QUIETEST = 0.25  # of the median: a column that is silent in one batch may not be in the next


def is_large(*sizes: int) -> bool:
    """A thinner product would spend more on rounding and padding than it saves."""
    return min(sizes) >= ROTATED


@dataclass(frozen=True)
class Rounding:
    """Forward's decision to multiply in integers, which its backward follows."""

    keeps_codes: bool

    @staticmethod
    def of(x: Array, *sizes: int) -> Rounding | None:
        """For a product of `x` that has these sizes, unless it is to run on floats."""
        if context.autocast is int8 and x.dtype == float32._numpy and is_large(*sizes):
            return Rounding(context.autocast_caches)
        return None


@dataclass(frozen=True, eq=False)
class Int8Matrix:
    """A matrix whose products run in 8-bit integers, for the length of one op."""

    values: Array | FrozenMatrix
    rounding: Rounding
    is_centered: bool = False

    @cached_property
    def T(self) -> Int8Matrix:
        return Int8Matrix(self.values.T, self.rounding)

    @property
    def centered(self) -> Int8Matrix:
        """For an `x` whose rows sum to zero, and so cancel whatever this matrix's rows share.

        Rounding would spoil that, so a mean of the rows is taken away first.
        """
        return Int8Matrix(self.values, self.rounding, is_centered=True)

    def __len__(self) -> int:
        return len(self.values)

    def multiplying(self, x: Array, bias: Array | None = None) -> Array:
        """`x @ self + bias`"""
        is_streamed = isinstance(self.values, StreamedMatrix)
        codes, scales, gains = self._kept(x) if is_streamed else Rounded(*self._codes)
        return kernels.int8_linear(x, codes, scales, bias, gains)

    def _kept(self, x: Array) -> Rounded:
        """A streamed matrix is rounded once each way, and for forward to suit its first input."""
        values = cast(StreamedMatrix, self.values)
        if (key := (values.transposed, self.is_centered)) not in values.rounded:
            gains = _balancing_gains(x, values) if context.phase == "forward" else None
            room = values.rooms.pop(values.transposed, None)
            values.rounded[key] = Rounded(*self._round(gains, room), gains)
        return values.rounded[key]

    @cached_property
    def _codes(self) -> Codes:
        values = self.values
        # To keep a compressed matrix's codes would undo its saving, and a replay must round the
        # values that it finds.
        if not (isinstance(values, np.ndarray) and self.rounding.keeps_codes) or context.recorder:
            return self._round()
        copies = copies_of(values)
        view = byte_offset(values), values.shape, values.strides, self.is_centered
        codes: Codes = copies.forms.get(view) or copies.keep(view, self._round())
        return codes

    def _round(self, gains: Array | None = None, room: Array | None = None) -> Codes:
        """The codes of its columns. A frozen matrix's values never exist all at once."""
        values, (depth, columns) = self.values, self.values.shape
        if not isinstance(values, np.ndarray) and values.transposed:
            parts = (x if gains is None else kernels.div(x, gains) for x in _pieces_of(values.T))
            return _joined(map(kernels.round_rows, parts), depth, columns, room, along_depth=False)
        if isinstance(values, np.ndarray) and not self.is_centered:
            return kernels.round_rows(values.T)
        rows = _centered(_pieces_of(values)) if self.is_centered else _pieces_of(values)
        if gains is not None:
            rows = map(kernels.div, rows, (gains[part, None] for part in pieces(depth)))
        return _joined(
            (kernels.round_rows(x.T) for x in rows), depth, columns, room, along_depth=True
        )


def _balancing_gains(x: Array, matrix: StreamedMatrix) -> Array | None:
    """For the columns of `x`, to make each as large as the row of the matrix that it meets.

    Rounding's error grows with the product of both factors' norms, which is least then. It matters
    since a pretrained model has a few huge activations, which meet small weights.
    """

    def squares(array: Array, axis: int) -> Array:
        return settle(kernels.sum(kernels.mul(array, array), (axis,))).ravel().astype(np.float64)

    def sizes(sums: Array) -> Array:
        return np.asarray(np.sqrt(sums) + _QUIETEST * np.sqrt(np.median(sums)))

    if matrix.transposed:
        of_matrix = np.sum([squares(part, 0) for part in _pieces_of(matrix.T)], 0)
    else:
        of_matrix = np.concatenate([squares(part, 1) for part in _pieces_of(matrix)])
    with np.errstate(all="ignore"):
        gains = np.sqrt(sizes(of_matrix) / sizes(squares(x, 0)))
        gains = (gains / np.median(gains)).astype(np.float32)
    return adopt(gains) if np.isfinite(gains).all() and gains.all() else None


def _pieces_of(matrix: Array | FrozenMatrix) -> Iterator[Array]:
    for part in pieces(len(matrix)):
        if isinstance(matrix, CompressedMatrix):
            yield matrix.rows(adopt(np.arange(part.start, part.stop, dtype=np.int64)))
        else:
            yield matrix.source.read(part) if isinstance(matrix, StreamedMatrix) else matrix[part]


def _centered(parts: Iterator[Array]) -> Iterator[Array]:
    """The first piece's mean row does as well as the whole's, and spares a pass."""
    mean = None
    for part in parts:
        mean = kernels.div(kernels.sum(part, (0,)), len(part)) if mean is None else mean
        yield kernels.sub(part, mean)


def _joined(
    parts: Iterator[Codes], depth: int, rows: int, room: Array | None, along_depth: bool
) -> Codes:
    """The codes of a (rows, depth) matrix, from those of its pieces."""
    if room is None and (depth if along_depth else rows) <= SPAN:
        return next(parts)
    codes = blank_codes(depth, rows) if room is None else room
    scales = empty((-(-depth // SPAN), rows), float32._numpy)

    def nth(size: int, n: int) -> slice:
        return slice(n * size, (n + 1) * size)

    for n, (own_codes, own_scales) in enumerate(parts):
        if along_depth:
            kernels.copy(codes[:, nth(SPAN // WORD_CODES, n)], own_codes)
            kernels.copy(scales[nth(1, n)], own_scales)
        else:
            kernels.copy(codes[nth(SPAN // PANEL, n)], own_codes)
            kernels.copy(scales[:, nth(SPAN, n)], own_scales)
    return codes, scales


def weight_gradient(grad: Array, x: Array, total: Array | None = None) -> Array:
    """`grad.T @ x`, added to `total` if there is one. It sums over rows, which may be too few."""
    if not is_large(len(x)):
        if total is None:
            return kernels.matmul(grad.T, x)
        kernels.add_matmul_(total, grad.T, x)
    elif total is None:
        return kernels.int8_linear(grad.T, *kernels.round_rows(x.T), None, None)
    else:
        kernels.add_int8_linear_(total, grad.T, *kernels.round_rows(x.T))
    return total
