"""Kernels on the bits of integers. A shift by a negative count, or by the width, empties a word."""

from typing import Any

import numpy as np

from zgrad.backends.kernels.declaration import elementwise, kernel, per_element
from zgrad.backends.storage import Array, Shape


def _words(x: Array) -> Array:
    """The bits, unsigned. At least a vector, since NumPy 1 promotes 0-d arrays by their values."""
    return np.atleast_1d(x).view(f"u{x.itemsize}")


def _shifted(shift: np.ufunc, x: Array, count: Array) -> Array:
    words, counts, width = _words(x), _words(count), 8 * x.itemsize
    moved: Array = shift(words, counts % width) * (counts < width)
    return moved.view(x.dtype).reshape(np.broadcast_shapes(x.shape, count.shape))


@elementwise(2)
def shift_left(x: Array, count: Array) -> Array:
    return _shifted(np.left_shift, x, count)


@elementwise(2)
def shift_right_logical(x: Array, count: Array) -> Array:
    return _shifted(np.right_shift, x, count)


@elementwise(2)
def shift_right_arithmetic(x: Array, count: Array) -> Array:
    """Copies of the top bit come in, even for an unsigned dtype."""
    signed = f"i{x.itemsize}"
    counts = np.minimum(_words(count), 8 * x.itemsize - 1).view(signed)
    moved: Array = _words(x).view(signed) >> counts
    return moved.view(x.dtype).reshape(np.broadcast_shapes(x.shape, count.shape))


@elementwise(1)
def bit_count(x: Array) -> Array:
    octets = np.ascontiguousarray(x).view(np.uint8).reshape(x.size, x.itemsize)
    return np.asarray(np.unpackbits(octets, 1).sum(1), x.dtype).reshape(x.shape)


@elementwise(1)
def leading_zeros(x: Array) -> Array:
    words = _words(x)
    for power in range(x.itemsize.bit_length() + 2):  # set every bit below the highest one
        words = words | (words >> 2**power)
    return bit_count.reference(~words).view(x.dtype).reshape(x.shape)


@kernel("reduction", 1, per_element(1))
def reduce_bitwise(x: Array, axes: Shape, operation: str) -> Array:
    combine: Any = getattr(np, f"bitwise_{operation}")
    return np.asarray(combine.reduce(x, axes, x.dtype, keepdims=True), order="C")
