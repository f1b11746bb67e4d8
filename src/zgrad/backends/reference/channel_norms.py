"""Batch norm and group norm of (batch, channels, ...), which is never empty, and the L2 norm.

Statistics are pairs of a mean and a biased variance: (channels, 2) for batch norm, and
(batch, groups, 2) for group norm. A weight or a bias is (channels).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zgrad.backends.storage import Array

MaybeArray = Array | None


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
        mean = self.mean(self.x)
        return np.stack([mean, self.mean((self.x - mean) ** 2)], -1).squeeze(self.axes)

    def standardize(self, stats: Array, eps: float) -> tuple[Array, Array]:
        """The values with their statistics taken out, and 1 / deviation."""
        mean, variance = (stats[..., i].reshape(-1, self.count, 1, 1) for i in range(2))
        scale = 1 / np.sqrt(variance + eps)
        return (self.x - mean) * scale, scale

    def normalize(self, stats: Array, weight: MaybeArray, bias: MaybeArray, eps: float) -> Array:
        unit, _ = self.standardize(stats, eps)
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
        unit, scale = self.standardize(stats, eps)
        rows = grad.reshape(self.shape)
        kept = rows * self.per_channel(weight, 1)
        if measured:
            kept = kept - self.mean(kept) - unit * self.mean(kept * unit)
        sums = (values.sum((0, 3), np.float64).ravel() for values in (rows * unit, rows))
        grads = (kept * scale).reshape(grad.shape), *sums
        return tuple(grad if want else None for grad, want in zip(grads, wanted, strict=True))


def batch_norm(
    x: Array, weight: MaybeArray, bias: MaybeArray, given: MaybeArray, eps: float, relu: bool
) -> tuple[Array, MaybeArray]:
    """The result and, unless they are given, the statistics."""
    sets = _Sets(x, None)
    stats = sets.measure() if given is None else given
    y = sets.normalize(stats, weight, bias, eps).reshape(x.shape)
    return np.maximum(y, 0) if relu else y, stats if given is None else None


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


def group_norm(
    x: Array, weight: MaybeArray, bias: MaybeArray, groups: int, eps: float
) -> tuple[Array, Array]:
    """The result and the statistics."""
    sets = _Sets(x, groups)
    stats = sets.measure()
    return sets.normalize(stats, weight, bias, eps).reshape(x.shape), stats


def group_norm_backward(
    grad: Array, x: Array, weight: MaybeArray, stats: Array, eps: float, *wanted: bool
) -> tuple[MaybeArray, ...]:
    """The gradients of x, weight and bias, where wanted."""
    return _Sets(x, stats.shape[1]).gradients(grad, weight, stats, eps, True, wanted)


def _length(x: Array) -> Any:
    return np.sqrt((x * x).sum(-1, keepdims=True))


def l2_norm(x: Array, eps: float) -> Array:
    """Each row of the last dimension, over its length or `eps`, whichever is larger."""
    return np.ascontiguousarray(x / np.maximum(_length(x), eps))


def l2_norm_backward(grad: Array, x: Array, eps: float) -> Array:
    length, unit = _length(x), l2_norm(x, eps)
    along = np.where(length < eps, 0, (grad * unit).sum(-1, keepdims=True))
    return np.ascontiguousarray((grad - unit * along) / np.maximum(length, eps))
