"""Batch norm and group norm of (batch, channels, ...), which is never empty.

Statistics are pairs of a mean and a biased variance: (channels, 2) for batch norm, and
(batch, groups, 2) for group norm. A weight or a bias is (channels).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zgrad.backends.kernels.declaration import kernel, per_element
from zgrad.backends.kernels.reductions import centered, length
from zgrad.backends.storage import Array

MaybeArray = Array | None


def _are_lossy(stats: Array, eps: float) -> bool:
    """Whether a variance has left its dtype's range, or a mean's rounding error shows beside it."""
    mean, spread = stats[..., 0], np.sqrt(stats[..., 1] + eps)
    return not ((spread > 2.0**-50) & (spread < np.inf) & (np.abs(mean) < 256 * spread)).all()


class _Sets:
    """Views an array as (batch, sets, channels in a set, length). No `groups` means batch norm."""

    def __init__(self, x: Array, groups: int | None) -> None:
        self.count = groups or x.shape[1]
        self.axes = (2, 3) if groups else (0, 2, 3)
        self.shape = len(x), self.count, x.shape[1] // self.count, -1
        self.x = x.reshape(self.shape)

    def mean(self, values: Array) -> Any:
        return values.mean(self.axes, np.float64, keepdims=True)

    def per_channel(self, values: MaybeArray, default: float) -> Any:
        return default if values is None else values.reshape(self.count, -1, 1)

    def measure(self) -> Array:
        deviations, mean = centered(self.x, self.axes)
        return np.stack([mean, self.mean(deviations**2)], -1).squeeze(self.axes)

    def standardize(self, given: MaybeArray, eps: float) -> tuple[Array, Array]:
        """The values with their own or the given statistics taken out, and 1 / deviation."""
        if given is None:  # not through the variance, which may overflow
            deviations, mean = centered(self.x, self.axes)
            spread = length(deviations, self.axes, self.x.size / mean.size)
            scale = 1 / np.hypot(spread, np.sqrt(eps))
            return deviations * scale, scale
        mean, variance = (given[..., i].reshape(-1, self.count, 1, 1) for i in range(2))
        scale = 1 / np.sqrt(variance + eps)
        return (self.x - mean) * scale, scale

    def normalize(
        self, given: MaybeArray, weight: MaybeArray, bias: MaybeArray, eps: float
    ) -> Array:
        unit, _ = self.standardize(given, eps)
        return np.ascontiguousarray(unit * self.per_channel(weight, 1) + self.per_channel(bias, 0))

    def gradients(
        self,
        grad: Array,
        weight: MaybeArray,
        stats: Array,
        eps: float,
        measured: bool,
        wanted: Sequence[bool],
    ) -> tuple[MaybeArray, ...]:
        unit, scale = self.standardize(None if measured and _are_lossy(stats, eps) else stats, eps)
        rows = grad.reshape(self.shape)
        kept = rows * self.per_channel(weight, 1)
        if measured:
            kept = kept - self.mean(kept) - unit * self.mean(kept * unit)
        sums = (values.sum((0, 3), np.float64).ravel() for values in (rows * unit, rows))
        grads = (kept * scale).reshape(grad.shape), *sums
        return tuple(grad if want else None for grad, want in zip(grads, wanted, strict=True))


@kernel("normalization", 4, per_element(7))
def batch_norm(
    x: Array, weight: MaybeArray, bias: MaybeArray, given: MaybeArray, eps: float, relu: bool
) -> tuple[Array, MaybeArray]:
    """The result and, unless they are given, the statistics."""
    sets = _Sets(x, None)
    y = sets.normalize(given, weight, bias, eps).reshape(x.shape)
    return np.maximum(y, 0) if relu else y, sets.measure() if given is None else None


@kernel("normalization", 5, per_element(10))
def batch_norm_backward(
    grad: Array,
    x: Array,
    weight: MaybeArray,
    stats: Array,
    rectified: MaybeArray,
    eps: float,
    measured: bool,
    *wanted: bool,
) -> tuple[MaybeArray, ...]:
    """The gradients of x, weight and bias, where wanted. `rectified` is the result of a ReLU."""
    grad = grad if rectified is None else np.where(rectified <= 0, 0, grad)
    return _Sets(x, None).gradients(grad, weight, stats, eps, measured, wanted)


@kernel("normalization", 3, per_element(7))
def group_norm(
    x: Array, weight: MaybeArray, bias: MaybeArray, groups: int, eps: float
) -> tuple[Array, Array]:
    """The result and the statistics."""
    sets = _Sets(x, groups)
    return sets.normalize(None, weight, bias, eps).reshape(x.shape), sets.measure()


@kernel("normalization", 4, per_element(10))
def group_norm_backward(
    grad: Array, x: Array, weight: MaybeArray, stats: Array, eps: float, *wanted: bool
) -> tuple[MaybeArray, ...]:
    """The gradients of x, weight and bias, where wanted."""
    return _Sets(x, stats.shape[1]).gradients(grad, weight, stats, eps, True, wanted)
