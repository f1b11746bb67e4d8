"""Pooling and interpolation over an array's last axes, each of which has a table of taps."""

import itertools
import math
from typing import Any

import numpy as np

from zgrad.backends.kernels.declaration import kernel
from zgrad.backends.storage import Array
from zgrad.backends.windows import Tables


def _tap_count(images: Array, *rest: Any) -> int:
    """planes * taps"""
    tables: Tables = rest[-1]
    planes = math.prod(images.shape[: -len(tables)])
    return planes * math.prod(len(taps.positions) for taps in tables)


def _weighted_tap_flops(*args: Any) -> int:
    """2 * planes * taps"""
    return 2 * _tap_count(*args)


def _resample(x: Array, tables: Tables) -> Array:
    for axis, taps in enumerate(tables, x.ndim - len(tables)):
        rows = np.moveaxis(x, axis, -1)
        sums = np.zeros((*rows.shape[:-1], taps.output))
        for outputs, entries in taps.by_rank():
            sums[..., outputs] += rows[..., taps.positions[entries]] * taps.weights[entries]
        x = np.moveaxis(sums, -1, axis)
    return np.ascontiguousarray(x)


@kernel("pooling", 1, _weighted_tap_flops)
def avg_pool(x: Array, tables: Tables) -> Array:
    """The weighted sum of each result's taps."""
    return _resample(x, tables)


@kernel("pooling", 1, _weighted_tap_flops)
def avg_pool_backward(grad: Array, tables: Tables) -> Array:
    return _resample(grad, tuple(taps.transposed for taps in tables))


@kernel("pooling", 1, _weighted_tap_flops)
def interpolate(x: Array, tables: Tables) -> Array:
    """The same sums as `avg_pool`, under a name of their own in the profile."""
    return avg_pool.reference(x, tables)


@kernel("pooling", 1, _weighted_tap_flops)
def interpolate_backward(grad: Array, tables: Tables) -> Array:
    return avg_pool_backward.reference(grad, tables)


def _largest(x: Array, tables: Tables) -> tuple[Array, Array]:
    shape = (*x.shape[: -len(tables)], *(taps.output for taps in tables))
    best = np.full(shape, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min, x.dtype)
    places = np.full(shape, -1, np.int32)
    for ranks in itertools.product(*(taps.by_rank() for taps in tables)):
        outputs: Any = (..., *np.ix_(*(outputs for outputs, _ in ranks)))
        inputs: Any = np.ix_(
            *(t.positions[entries] for t, (_, entries) in zip(tables, ranks, strict=True))
        )
        values = x[(..., *inputs)]
        wins = (values > best[outputs]) | (values != values) | (places[outputs] < 0)
        flat = np.ravel_multi_index(inputs, x.shape[-len(tables) :])
        best[outputs] = np.where(wins, values, best[outputs])
        places[outputs] = np.where(wins, flat, places[outputs])
    return best, places


@kernel("pooling", 1, _tap_count)
def max_pool(x: Array, tables: Tables) -> Array:
    return _largest(x, tables)[0]


@kernel("pooling", 1, _tap_count)
def max_pool_indices(x: Array, tables: Tables) -> Array:
    """Each largest value's position in its plane: the first of equals, or the last NaN.

    A window that has only padding gets -1.
    """
    return _largest(x, tables)[1]


@kernel("pooling", 2, _tap_count)
def max_pool_backward(grad: Array, x: Array, tables: Tables) -> Array:
    planes, area = math.prod(x.shape[: -len(tables)]), math.prod(x.shape[-len(tables) :])
    rows = planes, math.prod(grad.shape[-len(tables) :])
    sums = np.zeros((planes, area + 1), grad.dtype)  # position -1 gets a column of its own
    places = max_pool_indices.reference(x, tables).reshape(rows)
    np.add.at(sums, (np.arange(planes)[:, None], places), grad.reshape(rows))
    return np.ascontiguousarray(sums[:, :area]).reshape(x.shape)
