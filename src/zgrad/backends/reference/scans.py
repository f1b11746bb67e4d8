"""Kernels that accumulate: along an axis, or into chosen elements."""

from typing import Any

import numpy as np

from zgrad.backends.reference.movement import selector
from zgrad.backends.storage import Array, Shape


def _wide(x: Array) -> Any:
    return np.promote_types(x.dtype, np.float64) if x.dtype.kind in "fc" else x.dtype


def prod(x: Array, axes: Shape) -> Array:
    return np.asarray(np.prod(x, axes, _wide(x), keepdims=True), x.dtype, order="C")


def cumsum(x: Array, axis: int, backwards: bool) -> Array:
    flipped = (axis,) if backwards else ()
    sums = np.cumsum(np.flip(x, flipped), axis, _wide(x))
    return np.array(np.flip(sums, flipped), x.dtype, order="C")


def cumprod(x: Array, axis: int) -> Array:
    return np.asarray(np.cumprod(x, axis, _wide(x)), x.dtype, order="C")


def logcumsumexp(x: Array, axis: int) -> Array:
    return np.asarray(np.logaddexp.accumulate(x, axis, _wide(x)), order="C")


def running_extreme(x: Array, axis: int, largest: bool) -> Array:
    """The position of the latest extreme so far. NaN beats any number."""
    extremes = (np.maximum if largest else np.minimum).accumulate(x, axis)
    positions = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
    records = np.where((x == extremes) | (x != x), positions, 0)
    return np.asarray(np.maximum.accumulate(records, axis), np.int64, order="C")


def put_reduced(target: Array, values: Array, reduce: str, *indices: Array | None) -> None:
    """Combine `values` into the elements that `take` would read."""
    combine: Any = {"prod": np.multiply, "amax": np.maximum, "amin": np.minimum}[reduce]
    combine.at(target, selector(indices), values)
