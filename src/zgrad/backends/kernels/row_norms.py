"""Softmax and the norms of rows. A row is the last dimension."""

from typing import Any

import numpy as np

from zgrad.backends.kernels.declaration import kernel, per_element
from zgrad.backends.kernels.reductions import centered, length
from zgrad.backends.storage import Array

MaybeArray = Array | None


def row_sum(x: Array) -> Any:
    return x.sum(-1, keepdims=True)


def row_max(x: Array) -> Any:
    return x.max(-1, keepdims=True, initial=-np.inf)


def _row_mean(x: Array) -> Any:
    return row_sum(x) / x.shape[-1]


def log_sum_exp(shifted: Array) -> Any:
    """Of rows whose largest element is 0. Its 1 is kept apart, since it may drown the others."""
    is_largest = shifted == 0
    ties = np.maximum(row_sum(is_largest) - 1, 0)
    return np.log1p(row_sum(np.where(is_largest, 0, np.exp(shifted))) + ties)


@kernel("normalization", 1, per_element(5))
def softmax(x: Array) -> Array:
    powers = np.exp(x - row_max(x))
    return np.ascontiguousarray(powers / row_sum(powers))


@kernel("normalization", 2, per_element(4))
def softmax_backward(grad: Array, y: Array) -> Array:
    return np.asarray(y * (grad - row_sum(grad * y)))


@kernel("normalization", 1, per_element(5))
def log_softmax(x: Array) -> Array:
    shifted = x - row_max(x)
    return np.ascontiguousarray(shifted - log_sum_exp(shifted), x.dtype)


@kernel("normalization", 2, per_element(4))
def log_softmax_backward(grad: Array, y: Array) -> Array:
    return np.asarray(grad - np.exp(y) * row_sum(grad))


def _deviations(x: Array, centers: bool) -> tuple[Array, Array]:
    """From each row's mean, or from zero; and that."""
    return centered(x, (-1,)) if centers else (x, np.zeros((*x.shape[:-1], 1)))


def _normalize(
    x: Array, centers: bool, weight: MaybeArray, bias: MaybeArray, eps: float
) -> tuple[Array, Array]:
    deviations, mean = _deviations(x, centers)
    scale = 1 / np.hypot(length(deviations, (-1,), x.shape[-1]), np.sqrt(eps))
    y = deviations * scale
    y = y if weight is None else y * weight
    y = y if bias is None else y + bias
    return np.ascontiguousarray(y, x.dtype), np.concatenate([mean, scale], -1).astype(x.dtype)


@kernel("normalization", 3, per_element(7))
def layer_norm(x: Array, weight: MaybeArray, bias: MaybeArray, eps: float) -> tuple[Array, Array]:
    """The result, and each row's mean and inverse deviation as (..., 2)."""
    return _normalize(x, True, weight, bias, eps)


@kernel("normalization", 2, per_element(4))
def rms_norm(x: Array, weight: MaybeArray, eps: float) -> tuple[Array, Array]:
    """`layer_norm`, with every mean taken as zero."""
    return _normalize(x, False, weight, None, eps)


def _normalize_backward(
    grad: Array, x: Array, weight: MaybeArray, stats: Array, centers: bool, *wanted: bool
) -> tuple[MaybeArray, ...]:
    scale = stats[..., 1:]
    unit = _deviations(x, centers)[0] * scale
    weighted = grad if weight is None else grad * weight
    shift = _row_mean(weighted) if centers else 0
    grad_x = scale * (weighted - shift - unit * _row_mean(weighted * unit))
    rows = tuple(range(x.ndim - 1))
    grads = grad_x, (grad * unit).sum(rows), grad.sum(rows)
    return tuple(grad if want else None for grad, want in zip(grads, wanted, strict=False))


@kernel("normalization", 4, per_element(13))
def layer_norm_backward(
    grad: Array, x: Array, weight: MaybeArray, stats: Array, *wanted: bool
) -> tuple[MaybeArray, ...]:
    """The gradients of x, weight and bias, where wanted."""
    return _normalize_backward(grad, x, weight, stats, True, *wanted)


@kernel("normalization", 4, per_element(9))
def rms_norm_backward(
    grad: Array, x: Array, weight: MaybeArray, stats: Array, *wanted: bool
) -> tuple[MaybeArray, ...]:
    """The gradients of x and weight, where wanted."""
    return _normalize_backward(grad, x, weight, stats, False, *wanted)


@kernel("normalization", 3, per_element(5))
def rms_norm_mul_add(x: Array, weight: Array, addend: Array, eps: float) -> tuple[Array, Array]:
    """The result and the norm's statistics. `weight` and `addend` are one row, or shaped as `x`."""
    y, stats = rms_norm.reference(x, weight, eps)
    return y + addend, stats


@kernel("normalization", 1, per_element(3))
def l2_norm(x: Array, eps: float) -> Array:
    """Each row of the last dimension, over its length or `eps`, whichever is larger."""
    return np.ascontiguousarray(x / np.maximum(length(x, (-1,)), eps))


@kernel("normalization", 2, per_element(8))
def l2_norm_backward(grad: Array, x: Array, eps: float) -> Array:
    size, unit = length(x, (-1,)), l2_norm.reference(x, eps)
    along = np.where(size < eps, 0, (grad * unit).sum(-1, keepdims=True))
    return np.ascontiguousarray((grad - unit * along) / np.maximum(size, eps))
