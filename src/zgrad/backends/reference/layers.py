"""Softmax, norms, embeddings and cross-entropy. A row is the last dimension."""

from typing import Any

import numpy as np

from zgrad.backends.reference.reductions import centered, length
from zgrad.backends.storage import Array

MaybeArray = Array | None


def row_sum(x: Array) -> Any:
    return x.sum(-1, keepdims=True)


def row_max(x: Array) -> Any:
    return x.max(-1, keepdims=True, initial=-np.inf)


def _row_mean(x: Array) -> Any:
    return row_sum(x) / x.shape[-1]


def _log_sum_exp(shifted: Array) -> Any:
    """Of rows whose largest element is 0. Its 1 is kept apart, since it may drown the others."""
    is_largest = shifted == 0
    ties = np.maximum(row_sum(is_largest) - 1, 0)
    return np.log1p(row_sum(np.where(is_largest, 0, np.exp(shifted))) + ties)


def softmax(x: Array) -> Array:
    powers = np.exp(x - row_max(x))
    return np.ascontiguousarray(powers / row_sum(powers))


def softmax_backward(grad: Array, y: Array) -> Array:
    return np.asarray(y * (grad - row_sum(grad * y)))


def log_softmax(x: Array) -> Array:
    shifted = x - row_max(x)
    return np.ascontiguousarray(shifted - _log_sum_exp(shifted), x.dtype)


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


def layer_norm(x: Array, weight: MaybeArray, bias: MaybeArray, eps: float) -> tuple[Array, Array]:
    """The result, and each row's mean and inverse deviation as (..., 2)."""
    return _normalize(x, True, weight, bias, eps)


def rms_norm(x: Array, weight: MaybeArray, eps: float) -> tuple[Array, Array]:
    """`layer_norm`, with every mean taken as zero."""
    return _normalize(x, False, weight, None, eps)


def _normalize_backward(
    grad: Array, x: Array, weight: MaybeArray, stats: Array, centers: bool, wanted: list[bool]
) -> list[MaybeArray]:
    scale = stats[..., 1:]
    unit = _deviations(x, centers)[0] * scale
    weighted = grad if weight is None else grad * weight
    shift = _row_mean(weighted) if centers else 0
    grad_x = scale * (weighted - shift - unit * _row_mean(weighted * unit))
    rows = tuple(range(x.ndim - 1))
    grads = grad_x, (grad * unit).sum(rows), grad.sum(rows)
    return [grad if want else None for grad, want in zip(grads, wanted, strict=False)]


def layer_norm_backward(
    grad: Array, x: Array, weight: MaybeArray, stats: Array, *wanted: bool
) -> tuple[MaybeArray, ...]:
    """The gradients of x, weight and bias, where wanted."""
    return tuple(_normalize_backward(grad, x, weight, stats, True, list(wanted)))


def rms_norm_backward(
    grad: Array, x: Array, weight: MaybeArray, stats: Array, *wanted: bool
) -> tuple[MaybeArray, ...]:
    """The gradients of x and weight, where wanted."""
    return tuple(_normalize_backward(grad, x, weight, stats, False, list(wanted)))


def embedding(weight: Array, ids: Array) -> Array:
    return np.take(weight, ids, axis=0)


def embedding_backward(grad: Array, ids: Array, vocabulary: int, padding_id: int) -> Array:
    """`padding_id` gets no gradient; -1 means that there is none."""
    total = np.zeros((vocabulary, grad.shape[-1]), grad.dtype)
    np.add.at(total, ids, grad)
    if padding_id >= 0:
        total[padding_id] = 0
    return total


def _class_weights(targets: Array, weight: MaybeArray) -> Any:
    return np.ones(len(targets)) if weight is None else weight[targets]


def cross_entropy(
    logits: Array, targets: Array, weight: MaybeArray, ignored: int
) -> tuple[Array, Array, Array]:
    """Each row's weighted loss, its weight, and its (largest logit, log-sum past that logit).

    `logits` is (rows, classes). An ignored row gets zeros.
    """
    losses, shares, stats = (np.zeros((len(targets), *tail)) for tail in ((), (), (2,)))
    rows = np.flatnonzero(targets != ignored)
    largest = row_max(logits[rows])
    log_sum = _log_sum_exp(logits[rows] - largest)
    stats[rows] = np.concatenate([largest, log_sum], -1)
    shares[rows] = _class_weights(targets[rows], weight)
    losses[rows] = shares[rows] * (log_sum[:, 0] - (logits[rows, targets[rows]] - largest[:, 0]))
    return losses, shares, stats


def cross_entropy_backward(
    grad: Array, logits: Array, targets: Array, weight: MaybeArray, stats: Array, ignored: int
) -> Array:
    result = np.zeros(logits.shape)
    rows = np.flatnonzero(targets != ignored)
    result[rows] = logits[rows] - stats[rows, :1] - stats[rows, 1:]
    own = np.expm1(result[rows, targets[rows]])
    result[rows] = np.exp(result[rows])
    result[rows, targets[rows]] = own
    result[rows] *= (grad[rows] * _class_weights(targets[rows], weight))[:, None]
    return result


def cross_entropy_gradient_(logits: Array, targets: Array, factor: float, ignored: int) -> Array:
    """Each row's loss. The logits become `factor` times its gradient."""
    losses, _, stats = cross_entropy(logits, targets, None, ignored)
    factors = np.full(len(targets), factor)
    logits[...] = cross_entropy_backward(factors, logits, targets, None, stats, ignored)
    return losses
