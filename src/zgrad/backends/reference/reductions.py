"""Reductions. Each keeps the reduced axes, with size 1, and gives a row-major result."""

from typing import Any

import numpy as np

from zgrad.backends.storage import Array, Shape

_HEADROOM = 2.0**64  # more than any count of terms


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
    return np.ldexp(np.sqrt(sum(unit * unit, axes, divisor)), exponent)


def centered(x: Array, axes: Shape) -> tuple[Array, Array]:
    """`x` less its mean, and that mean. The second subtraction takes out the first's rounding."""
    count = np.prod([x.shape[axis] for axis in axes])
    rough = x - (mean := sum(x, axes, count))
    return rough - sum(rough, axes, count), mean


def amax(x: Array, axes: Shape) -> Array:
    return np.asarray(np.max(x, axes, keepdims=True), order="C")


def amin(x: Array, axes: Shape) -> Array:
    return np.asarray(np.min(x, axes, keepdims=True), order="C")


def argmax(x: Array, axis: int) -> Array:
    return np.asarray(np.argmax(x, axis, keepdims=True), np.int64)


def argmin(x: Array, axis: int) -> Array:
    return np.asarray(np.argmin(x, axis, keepdims=True), np.int64)
