"""Sorting and searching, along the last axis. NaN comes after every number."""

import numpy as np

from zgrad.backends.kernels.declaration import kernel, no_flops
from zgrad.backends.storage import Array


@kernel("elementwise", 1, no_flops, converts=True)
def total_order(x: Array) -> Array:
    """For floats, integers in the order -NaN < -inf < -0 < 0 < inf < NaN."""
    bits = np.atleast_1d(x).view(f"i{x.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits).reshape(x.shape)


def _keys(x: Array) -> Array:
    """Integers that sort as `x` does, with both zeros alike and all NaNs alike."""
    if x.dtype.kind != "f":
        return x
    keys = total_order.reference(x + x.dtype.type(0))
    return np.where(np.isnan(x), keys.dtype.type(np.iinfo(keys.dtype).max), keys)


@kernel("ordering", 1, no_flops)
def argsort(x: Array, count: int, descending: bool) -> Array:
    """The positions of the first `count` elements in sorted order. Ties keep their order."""
    keys = ~_keys(x) if descending else _keys(x)
    if not 0 < 8 * count < x.shape[-1]:
        return np.asarray(np.argsort(keys, kind="stable")[..., :count], np.int64, order="C")
    # A few of many are cheaper to select first, and sort then.
    last = np.partition(keys, count - 1)[..., count - 1 : count]
    better, tied = keys < last, keys == last
    chosen = better | (tied & (tied.cumsum(-1) <= count - better.sum(-1, keepdims=True)))
    positions = np.nonzero(chosen)[-1].reshape(*x.shape[:-1], count)
    order = np.argsort(np.take_along_axis(keys, positions, -1), kind="stable")
    return np.asarray(np.take_along_axis(positions, order, -1), np.int64, order="C")


@kernel("ordering", 2, no_flops)
def searchsorted(rows: Array, values: Array, right: bool) -> Array:
    """Where (..., m) values go in sorted (..., n) rows; or any values in a single row."""
    places = np.empty(values.shape, np.int64)
    for row in np.ndindex(*rows.shape[:-1]):
        places[row] = np.searchsorted(rows[row], values[row], "right" if right else "left")
    return places
