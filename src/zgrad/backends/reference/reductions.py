"""Reductions. Each keeps the reduced axes, with size 1, and gives a row-major result."""

import numpy as np

from zgrad.backends.storage import Array, Shape


def sum(x: Array, axes: Shape) -> Array:
    wide = {"f": np.float64, "c": np.complex128}.get(x.dtype.kind, np.int64)
    return np.asarray(np.sum(x, axes, dtype=wide, keepdims=True), order="C")


def amax(x: Array, axes: Shape) -> Array:
    return np.asarray(np.max(x, axes, keepdims=True), order="C")


def amin(x: Array, axes: Shape) -> Array:
    return np.asarray(np.min(x, axes, keepdims=True), order="C")


def argmax(x: Array, axis: int) -> Array:
    return np.asarray(np.argmax(x, axis, keepdims=True), np.int64)


def argmin(x: Array, axis: int) -> Array:
    return np.asarray(np.argmin(x, axis, keepdims=True), np.int64)
