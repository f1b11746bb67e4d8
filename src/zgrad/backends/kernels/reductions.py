"""Reductions, which keep the reduced axes with size 1, and scans. Results are row-major."""

from typing import Any

import numpy as np

from zgrad.backends.kernels.declaration import kernel, per_element
from zgrad.backends.storage import Array, Shape

_HEADROOM = 2.0**64  # more than any count of terms


@kernel("reduction", 1, per_element(1), takes_complex=True)
def sum(x: Array, axes: Shape, divisor: float = 1) -> Array:
    """Over `divisor`, so that a mean need not overflow with its sum."""
    wide = {"f": np.float64, "c": np.complex128}.get(x.dtype.kind, np.int64)
    total: Array = np.sum(x, axes, dtype=wide, keepdims=True)
    total = total if divisor == 1 else total / np.float64(divisor)
    if x.dtype == np.float64 and not np.isfinite(total).all():
        shrunk = np.sum(x / _HEADROOM, axes, keepdims=True)
        total = np.where(np.isfinite(total), total, shrunk / np.float64(divisor) * _HEADROOM)
    return np.asarray(total, order="C")


def length(x: Array, axes: Shape, divisor: float = 1) -> Any:
    """`sqrt(sum(x ** 2) / divisor)` in float64, also where the squares are out of its range."""
    _, exponent = np.frexp(np.max(np.abs(x), axes, keepdims=True, initial=0))
    unit = np.ldexp(x.astype(np.float64), -exponent)
    return np.ldexp(np.sqrt(sum.reference(unit * unit, axes, divisor)), exponent)


def centered(x: Array, axes: Shape) -> tuple[Array, Array]:
    """`x` less its mean, and that mean. The second subtraction takes out the first's rounding."""
    count = np.prod([x.shape[axis] for axis in axes])
    rough = x - (mean := sum.reference(x, axes, count))
    return rough - sum.reference(rough, axes, count), mean


@kernel("reduction", 1, per_element(1))
def amax(x: Array, axes: Shape) -> Array:
    return np.asarray(np.max(x, axes, keepdims=True), order="C")


@kernel("reduction", 1, per_element(1))
def amin(x: Array, axes: Shape) -> Array:
    return np.asarray(np.min(x, axes, keepdims=True), order="C")


@kernel("reduction", 1, per_element(1))
def argmax(x: Array, axis: int) -> Array:
    return np.asarray(np.argmax(x, axis, keepdims=True), np.int64)


@kernel("reduction", 1, per_element(1))
def argmin(x: Array, axis: int) -> Array:
    return np.asarray(np.argmin(x, axis, keepdims=True), np.int64)


def _wide(x: Array) -> Any:
    return np.promote_types(x.dtype, np.float64) if x.dtype.kind in "fc" else x.dtype


@kernel("reduction", 1, per_element(1), takes_complex=True)
def prod(x: Array, axes: Shape) -> Array:
    return np.asarray(np.prod(x, axes, _wide(x), keepdims=True), x.dtype, order="C")


@kernel("scan", 1, per_element(1), takes_complex=True)
def cumsum(x: Array, axis: int, backwards: bool) -> Array:
    flipped = (axis,) if backwards else ()
    sums = np.cumsum(np.flip(x, flipped), axis, _wide(x))
    return np.array(np.flip(sums, flipped), x.dtype, order="C")


@kernel("scan", 1, per_element(1), takes_complex=True)
def cumprod(x: Array, axis: int) -> Array:
    return np.asarray(np.cumprod(x, axis, _wide(x)), x.dtype, order="C")


@kernel("scan", 1, per_element(4))
def logcumsumexp(x: Array, axis: int) -> Array:
    return np.asarray(np.logaddexp.accumulate(x, axis, _wide(x)), order="C")


@kernel("scan", 1, per_element(1))
def running_extreme(x: Array, axis: int, largest: bool) -> Array:
    """The position of the latest extreme so far. NaN beats any number."""
    extremes = (np.maximum if largest else np.minimum).accumulate(x, axis)
    positions = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
    records = np.where((x == extremes) | (x != x), positions, 0)
    return np.asarray(np.maximum.accumulate(records, axis), np.int64, order="C")
