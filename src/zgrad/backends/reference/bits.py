"""Kernels on the bits of integers. A shift by a negative count, or by the width, empties a word."""

from typing import Any

import numpy as np

from zgrad.backends.reference.dropout import split_mix
from zgrad.backends.storage import Array, Shape


def _words(x: Array) -> Array:
    """The bits, unsigned. At least a vector, since NumPy 1 promotes 0-d arrays by their values."""
    return np.atleast_1d(x).view(f"u{x.itemsize}")


def _shifted(shift: np.ufunc, x: Array, count: Array) -> Array:
    words, counts, width = _words(x), _words(count), 8 * x.itemsize
    moved: Array = shift(words, counts % width) * (counts < width)
    return moved.view(x.dtype).reshape(np.broadcast_shapes(x.shape, count.shape))


def shift_left(x: Array, count: Array) -> Array:
    return _shifted(np.left_shift, x, count)


def shift_right_logical(x: Array, count: Array) -> Array:
    return _shifted(np.right_shift, x, count)


def shift_right_arithmetic(x: Array, count: Array) -> Array:
    """Copies of the top bit come in, even for an unsigned dtype."""
    signed = f"i{x.itemsize}"
    counts = np.minimum(_words(count), 8 * x.itemsize - 1).view(signed)
    moved: Array = _words(x).view(signed) >> counts
    return moved.view(x.dtype).reshape(np.broadcast_shapes(x.shape, count.shape))


def bit_count(x: Array) -> Array:
    octets = np.ascontiguousarray(x).view(np.uint8).reshape(x.size, x.itemsize)
    return np.asarray(np.unpackbits(octets, 1).sum(1), x.dtype).reshape(x.shape)


def leading_zeros(x: Array) -> Array:
    words = _words(x)
    for power in range(x.itemsize.bit_length() + 2):  # set every bit below the highest one
        words = words | (words >> 2**power)
    return bit_count(~words).view(x.dtype).reshape(x.shape)


def reduce_bitwise(x: Array, axes: Shape, operation: str) -> Array:
    combine: Any = getattr(np, f"bitwise_{operation}")
    return np.asarray(combine.reduce(x, axes, x.dtype, keepdims=True), order="C")


def random_bits(state: Array, count: int) -> Array:
    """The next 64-bit words of the stream whose key and position are `state`."""
    key, first = (number % 2**64 for number in state.tolist())
    # Mixing the key first keeps the streams of neighbouring keys unrelated.
    mixed = int(split_mix(key, np.zeros(1))[0])
    return split_mix(mixed, np.arange(count, dtype=np.uint64) + np.uint64(first)).view(np.int64)
